"""The hosts' constraints, which have the same names in both, as regions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fboost.host import Host
from fboost.space.layout import REAL, Region

_VECTOR_KINDS = {
    "_Simplex": "simplex",
    "_OrderedVector": "ordered",
    "_PositiveOrderedVector": "positive_ordered",
    "_ZeroSum": "zero_sum",
    "_CorrCholesky": "corr_cholesky",
    "_CorrMatrix": "corr_matrix",
    "_LowerCholesky": "lower_cholesky",
    "_SoftplusLowerCholesky": "lower_cholesky",
    "_ScaledUnitLowerCholesky": "lower_cholesky",
    "_PositiveDefinite": "positive_definite",
}


class FittedSupport:
    """The support of a fit, as a front end's constraint."""

    regions: tuple[Region, ...]


def innermost(support: Any) -> Any:
    """Without the wrappers that make a batch into an event."""
    return innermost(support.base_constraint) if hasattr(support, "base_constraint") else support


def has_bounds(support: Any) -> bool:
    return hasattr(support, "lower_bound") or hasattr(support, "upper_bound")


def read_support(host: Host, support: Any, shape: tuple[int, ...], what: str) -> tuple[Region, ...]:
    """The regions that cover one value of this shape."""
    size = math.prod(shape)
    if isinstance(support, list | tuple):
        return _read_list(host, support, size, what)
    if support is None or isinstance(support, Region):
        return (support or REAL,) * size
    if isinstance(support, FittedSupport):
        return support.regions * (size // sum(region.size for region in support.regions))
    if not isinstance(support, host.constraints.Constraint):
        raise TypeError(
            f"The support of {what} must be one of the host's constraints or periodic(low, "
            f"high), not {support!r}."
        )
    if hasattr(support, "base_constraint"):
        return read_support(host, support.base_constraint, shape, what)
    if support.is_discrete:
        raise ValueError(
            f"{what} is discrete, so it has no density. Leave it out with sites=[...]."
        )
    kind = type(support).__name__
    if kind in _VECTOR_KINDS:
        # Pyro's positive ordered vectors claim to be scalars.
        return _read_vectors(_VECTOR_KINDS[kind], max(support.event_dim, 1), shape, what)
    if kind == "_Real" or has_bounds(support):
        return _read_bounds(host, support, shape, what)
    raise unknown_support(what, support)


def unknown_support(what: str, support: Any) -> ValueError:
    return ValueError(
        f"{what} has the support {support}, which cannot be fitted. Supports can be real, "
        "bounded, periodic, simplex, ordered, zero-sum, or correlation or covariance matrices or "
        "their Cholesky factors: declare one of those, or leave the site out."
    )


def _read_vectors(kind: str, rank: int, shape: tuple[int, ...], what: str) -> tuple[Region, ...]:
    event = tuple(shape[len(shape) - rank :])
    region = Region(kind, math.prod(event), shape=event if kind == "zero_sum" else ())
    if len(shape) < rank or min(event) < 2 or (region.is_matrix and event[0] != event[1]):
        raise ValueError(f"{what} has shape {shape}, which cannot be {kind}. Check its support.")
    return (region,) * (math.prod(shape) // region.size)


def _read_list(host: Host, supports: Sequence[Any], size: int, what: str) -> tuple[Region, ...]:
    if len(supports) != size:
        raise ValueError(
            f"support lists {len(supports)} constraints, but {what} has {size} columns. Give "
            "one for each."
        )
    return tuple(
        read_support(host, support, (), f"column {index} of {what}")[0]
        for index, support in enumerate(supports)
    )


def _read_bounds(host: Host, support: Any, shape: tuple[int, ...], what: str) -> tuple[Region, ...]:
    ends = [getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)]
    try:
        lows, highs = (
            np.broadcast_to(host.to_numpy(end), shape).astype(float).ravel().tolist()
            for end in ends
        )
    except ValueError:
        raise ValueError(f"The bounds of {what} do not match its shape, {shape}.") from None
    if not all(np.less(lows, highs)):
        raise ValueError(
            f"The support of {what} is empty: each lower bound must be below its upper bound."
        )
    kind = "periodic" if type(support).__name__ == "_Circular" else "interval"
    return tuple(Region(kind, 1, low, high) for low, high in zip(lows, highs, strict=True))
