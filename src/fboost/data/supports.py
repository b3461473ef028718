"""The hosts' constraints, which have the same names in both, as our own."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fboost.core import (
    REAL,
    Circle,
    Constraint,
    CorrCholesky,
    CorrMatrix,
    Host,
    Interval,
    LowerCholesky,
    Ordered,
    PositiveDefinite,
    PositiveOrdered,
    Shape,
    Simplex,
    Vector,
    ZeroSum,
)

_VECTORS: dict[str, type[Vector]] = {
    "_Simplex": Simplex,
    "_OrderedVector": Ordered,
    "_PositiveOrderedVector": PositiveOrdered,
    "_ZeroSum": ZeroSum,
    "_CorrCholesky": CorrCholesky,
    "_CorrMatrix": CorrMatrix,
    "_LowerCholesky": LowerCholesky,
    "_SoftplusLowerCholesky": LowerCholesky,
    "_ScaledUnitLowerCholesky": LowerCholesky,
    "_PositiveDefinite": PositiveDefinite,
}


class FittedSupport:
    """The support of a fit, as a front end's constraint."""

    constraints: tuple[Constraint, ...]


def innermost(support: Any) -> Any:
    """Without the wrappers that make a batch into an event."""
    return innermost(support.base_constraint) if hasattr(support, "base_constraint") else support


def has_bounds(support: Any) -> bool:
    return hasattr(support, "lower_bound") or hasattr(support, "upper_bound")


def read_support(host: Host, support: Any, shape: Shape, what: str) -> tuple[Constraint, ...]:
    """The constraints that cover one value of this shape."""
    size = math.prod(shape)
    if isinstance(support, list | tuple):
        return _read_list(host, support, size, what)
    if support is None or isinstance(support, Constraint):
        return (support or REAL,) * size
    if isinstance(support, FittedSupport):
        return support.constraints * (size // sum(one.size for one in support.constraints))
    if not isinstance(support, host.frontend.constraints.Constraint):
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
    if kind in _VECTORS:
        # Pyro's positive ordered vectors claim to be scalars.
        return _read_vectors(_VECTORS[kind], max(support.event_dim, 1), shape, what)
    if kind == "_Real" or has_bounds(support):
        return _read_bounds(host, support, shape, what)
    raise unknown_support(what, support)


def unknown_support(what: str, support: Any) -> ValueError:
    return ValueError(
        f"{what} has the support {support}, which cannot be fitted. Supports can be real, "
        "bounded, periodic, simplex, ordered, zero-sum, or correlation or covariance matrices or "
        "their Cholesky factors: declare one of those, or leave the site out."
    )


def _read_vectors(kind: type[Vector], rank: int, shape: Shape, what: str) -> tuple[Constraint, ...]:
    event = tuple(map(int, shape[len(shape) - rank :]))
    if len(shape) < rank or min(event) < 2 or (kind.is_matrix and event[0] != event[1]):
        raise ValueError(
            f"{what} has shape {shape}, which cannot be {kind.name}. Check its support."
        )
    return (kind(event),) * (math.prod(shape) // math.prod(event))


def _read_list(host: Host, supports: Sequence[Any], size: int, what: str) -> tuple[Constraint, ...]:
    if len(supports) != size:
        raise ValueError(
            f"support lists {len(supports)} constraints, but {what} has {size} columns. Give "
            "one for each."
        )
    return tuple(
        read_support(host, support, (), f"column {index} of {what}")[0]
        for index, support in enumerate(supports)
    )


def _read_bounds(host: Host, support: Any, shape: Shape, what: str) -> tuple[Constraint, ...]:
    ends = [getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)]
    try:
        arrays = (np.broadcast_to(host.to_numpy(end), shape) for end in ends)
        lows, highs = (array.astype(float).ravel().tolist() for array in arrays)
    except ValueError:
        raise ValueError(f"The bounds of {what} do not match its shape, {shape}.") from None
    if not all(np.less(lows, highs)):
        raise ValueError(
            f"The support of {what} is empty: each lower bound must be below its upper bound."
        )
    return tuple(
        map(Circle if type(support).__name__ == "_Circular" else Interval, lows, highs, strict=True)
    )
