"""Records as pytrees, whose structure holds only what decides the compiled code."""

import json
from dataclasses import fields, replace

import jax
import numpy as np

from fboost.core import Array, Constant, Record, is_static
from fboost.fits.fit import Fit
from fboost.fits.report import Report
from fboost.io.schema import decode, encode

_PAGE = 2048  # bytes, to which a fit's text is padded so that its length seldom differs
_UNREAD = Report("unknown while the fit is traced")

for _kind in Record.kinds:
    if not issubclass(_kind, Constant):
        _fields = fields(_kind)  # type: ignore[arg-type]
        jax.tree_util.register_dataclass(
            _kind,
            data_fields=[field.name for field in _fields if not is_static(field)],
            meta_fields=[field.name for field in _fields if is_static(field)],
        )


def packed(fit: Fit) -> tuple[Fit, Array]:
    """The fit without its text, and that text as an array.

    In the structure, a report would make each new fit compile anew. Left out, it would be lost in
    `jax.device_put`. So it is a leaf, and of floats like all the others, which `jax.grad` needs.
    """
    text = json.dumps(encode((fit.report, fit.needs_float64, fit.absorbed))).encode()
    codes = np.frombuffer(text + b" " * (-len(text) % _PAGE), np.uint8)
    bare = replace(fit, report=_UNREAD, needs_float64="", absorbed="")
    return bare, jax.device_put(codes.astype(np.float32))


def unpacked(bare: Fit, codes: Array) -> Fit:
    if isinstance(codes, jax.core.Tracer):
        return bare
    report, needs_float64, absorbed = decode(json.loads(np.asarray(codes, np.uint8).tobytes()))
    return replace(bare, report=report, needs_float64=needs_float64, absorbed=absorbed)
