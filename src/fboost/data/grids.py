"""Values on a grid, which are spread evenly over its cells."""

import numpy as np
from scipy.ndimage import median_filter

from fboost.core import Array, Constraint, Layout, Rng, Sample

_HISTOGRAM_ROWS = 30_000  # whose noise costs a fit about a thousandth of a nat
_MIN_FILL = 0.1  # of a lattice's points that a table lists; rounded draws in 3-D fill far less


def on_grid(values: Array) -> bool:
    """Whether many of the gaps between neighbouring values are the same."""
    gaps = np.diff(np.unique(values))
    repeats = np.unique(np.log(gaps).round(2), return_counts=True)[1]
    return not len(gaps) or int(repeats.max()) >= max(2, 0.2 * len(gaps))


def off_grid(values: Array, constraint: Constraint, rng: Rng) -> Array:
    """Rounded values, spread over their cells. Others stay as they are."""
    step = _grid_step(values)
    if step is None:
        return values
    return _within(values - step / 2, values + step / 2, constraint, rng)


def _within(low: Array, high: Array, constraint: Constraint, rng: Rng) -> Array:
    if constraint.is_periodic:
        return constraint.wrap(rng.uniform(low, high))
    return rng.uniform(np.maximum(low, constraint.low), np.minimum(high, constraint.high))


def _grid_step(values: Array) -> Array | None:
    """The width of each value's cell, or None if values are not tied."""
    levels, counts = np.unique(values, return_counts=True)
    # A few finer values must not hide a coarse grid, so far rarer levels do not set the step.
    ranked = np.sort(counts)[::-1]
    rank = max(2, int(np.searchsorted(ranked.cumsum(), 0.8 * len(values))))
    usual = ranked[min(rank, len(ranked) - 1)]
    tied = np.flatnonzero(counts > max(1, usual / 4))
    if len(tied) < 3 or counts[tied].sum() < 0.3 * len(values):
        return None
    gaps = np.diff(levels[tied])
    # Rounding to significant digits gives a step that grows with the value.
    local = median_filter(gaps, size=7, mode="mirror")
    if len(gaps) < 7 or np.mean(gaps < 1.01 * gaps.min()) > 0.8:
        local = np.full(len(gaps), np.quantile(gaps, 0.25, method="lower"))
    return np.interp(values, levels[tied][:-1] + gaps / 2, local)


def is_lattice(layout: Layout, rows: Array) -> bool:
    """Whether the rows list points of a grid once each, as a table of probabilities does."""
    if not all(one.is_scalar for one in layout.constraints) or not np.isfinite(rows).all():
        return False
    points = 1.0
    for column in rows.T:
        levels = np.unique(column)
        points *= len(levels)
        if len(levels) < 3 or _MIN_FILL * points > len(rows):
            return False
        # The gaps of a grid change smoothly, if at all; those of draws do not.
        ratios = np.abs(np.diff(np.log(np.diff(levels))))
        crossed = len(rows) >= 3 * len(levels)
        smooth = len(levels) >= 6 and np.mean(np.abs(np.diff(ratios)) < 0.1) > 0.7
        if not (crossed or smooth or np.mean(ratios < 0.01) >= 0.5):
            return False
    return len(np.unique(rows, axis=0)) == len(rows)


def histogram(layout: Layout, lattice: Array, rows: Array, weights: Array, rng: Rng) -> Sample:
    """Draws that fill the cells of these rows of a lattice, each with its row's weight."""
    copies = np.ceil(_HISTOGRAM_ROWS * weights / weights.sum()).astype(int)
    order = rng.permutation(np.repeat(np.arange(len(rows)), copies))
    columns = []
    for constraint, values, listed in zip(
        layout.constraints, rows[order].T, lattice.T, strict=True
    ):
        levels = np.unique(listed)
        gaps = np.diff(levels)
        # A cell reaches halfway to the next level, unless some levels in between are missing.
        gaps = np.minimum(gaps, 1.5 * median_filter(gaps, size=3, mode="nearest"))
        below, above = np.append(gaps[0], gaps), np.append(gaps, gaps[-1])
        level = np.searchsorted(levels, values).clip(0, len(levels) - 1)
        cell = values - below[level] / 2, values + above[level] / 2
        columns.append(_within(*cell, constraint, rng))
    return Sample.independent(np.column_stack(columns), (weights / copies)[order])
