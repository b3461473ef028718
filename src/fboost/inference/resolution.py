"""How much of a target lies nearer to a bound than its float type can tell."""

import numpy as np

from fboost.core import HUGE, NUMPY, TINY, Array, Constraint, Layout
from fboost.transforms.scalars import log_limit

_BAND = 32.0  # the ratio of the ends of each band of distances, wide enough to hold some rows


def unresolved_share(layout: Layout, rows: Array, shares: Array, dtype: Array) -> float:
    """From weighted rows, as if the density followed a power of the distance from the bound."""
    steps = _steps_from_a_bound(layout, rows.astype(float), dtype)
    on, near, further = np.histogram(steps, [-np.inf, 1, _BAND, _BAND**2], weights=shares)[0]
    # Each band holds near / further times the mass of the next, so the rest is a geometric series.
    return float(max(on, near**2 / max(further - near, 0.1 * near, TINY)))


def _steps_from_a_bound(layout: Layout, rows: Array, dtype: Array) -> Array:
    """For each row, in the least distance that a fit can tell from none."""
    bounds = [_bounds(one) for one in layout.constraints for _ in range(one.size)]
    least, steps = np.exp(-log_limit(NUMPY, np.zeros(0, dtype))), np.full(len(rows), np.inf)
    for ends in np.transpose(bounds):
        finite = np.isfinite(ends)
        step = np.maximum(2 * float(np.finfo(dtype).eps) * np.abs(ends[finite]), least)
        gaps = np.minimum(np.abs(rows[:, finite] - ends[finite]), HUGE)
        steps = np.fmin(steps, (gaps / step).min(1, initial=np.inf))
    return steps


def _bounds(constraint: Constraint) -> tuple[float, float]:
    return (-np.inf, np.inf) if constraint.is_periodic else (constraint.low, constraint.high)
