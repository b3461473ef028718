"""Records as pytrees, whose structure holds only what decides the compiled code."""

import json
from dataclasses import fields, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fboost.core import Constant, Record, Shape, is_static
from fboost.fits.cdf import DistributionFunction
from fboost.fits.fit import Fit
from fboost.fits.report import Report
from fboost.io.schema import decode, encode

_PAGE = 2048  # bytes, to which a fit's text is padded so that its length seldom differs
_BATCH_RANK = 4  # more axes than a batch of censored observations has
_UNREAD = Report("unknown while the fit is traced")

for _kind in Record.kinds:
    if not issubclass(_kind, Constant):
        _fields = fields(_kind)  # type: ignore[arg-type]
        jax.tree_util.register_dataclass(
            _kind,
            data_fields=[field.name for field in _fields if not is_static(field)],
            meta_fields=[field.name for field in _fields if is_static(field)],
        )


def packed(fit: Fit, table: DistributionFunction | None) -> tuple[Any, ...]:
    """The fit without its text, that text as an array, and any table of its cdf.

    In the structure, a report would make each new fit compile anew. Left out, it would be lost in
    `jax.device_put`. So it is a leaf, and of floats like all the others, which `jax.grad` needs.
    """
    text = json.dumps(encode((fit.report, fit.needs_float64, fit.absorbed))).encode()
    codes = np.frombuffer(text + b" " * (-len(text) % _PAGE), np.uint8).astype(np.float32)
    leaves = replace(fit, report=_UNREAD, needs_float64="", absorbed=""), jnp.asarray(codes), table
    return _padded(leaves) if fit.layout.size == 1 else leaves


def unpacked(leaves: tuple[Any, ...]) -> tuple[Fit, DistributionFunction | None]:
    fit, _, table = _unpadded(leaves) if leaves[0].layout.size == 1 else leaves
    if isinstance(leaves[1], jax.core.Tracer):
        return fit, table
    text = np.asarray(leaves[1], np.uint8).tobytes()
    report, needs_float64, absorbed = decode(json.loads(text))
    return replace(fit, report=report, needs_float64=needs_float64, absorbed=absorbed), table


@jax.jit
def _padded[Tree](leaves: Tree) -> Tree:
    """NumPyro's censored distributions need each leaf of their base to broadcast with the batch."""
    return jax.tree.map(lambda leaf: leaf.reshape(leaf.shape + (1,) * _BATCH_RANK), leaves)


@jax.jit
def _unpadded[Tree](leaves: Tree) -> Tree:
    return jax.tree.map(lambda leaf: leaf.reshape(leaf.shape[:-_BATCH_RANK]), leaves)


def stacked_shape(leaves: tuple[Any, ...]) -> Shape:
    """The leading axes that `scan` or `vmap` has given to every leaf."""
    return leaves[1].shape[: -1 - _BATCH_RANK * (leaves[0].layout.size == 1)]
