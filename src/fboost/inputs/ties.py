"""Repeated rows, rounded values and values on a bound, any of which would fit as spikes."""

import numpy as np
from scipy.ndimage import median_filter

from fboost.backend import Array
from fboost.space.layout import Layout


def merge_repeats(rows: Array, weights: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """One row for each draw that was repeated, with their joint weight, in the original order."""
    _, first, inverse = np.unique(_fingerprints(rows), return_index=True, return_inverse=True)
    if len(first) == len(rows):
        return rows, weights
    # On a coarse grid, separate draws coincide by chance. Shuffling the columns shows how often.
    if all(_on_grid(column) for column in rows.T):
        shuffled = rng.permuted(rows, axis=0)
        if len(np.unique(_fingerprints(shuffled))) < 0.99 * len(rows):
            return rows, weights
    order = np.argsort(first)
    return rows[first[order]], np.bincount(inverse, weights)[order]


def _fingerprints(rows: Array) -> Array:
    hashes = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        hashes = (hashes ^ (hashes >> np.uint64(29)) ^ (column + 0.0).view(np.uint64)) * np.uint64(
            0x9E3779B97F4A7C15
        )
    return hashes


def _on_grid(values: Array) -> bool:
    """Whether many of the gaps between neighbouring values are the same."""
    gaps = np.diff(np.unique(values))
    repeats = np.unique(np.log(gaps).round(2), return_counts=True)[1]
    return not len(gaps) or repeats.max() >= max(2, 0.2 * len(gaps))


def off_grid(layout: Layout, rows: Array, rng: np.random.Generator) -> Array:
    """Spread rounded values evenly over their cells, in place."""
    for region, span in layout.region_columns():
        if region.is_scalar and (step := _grid_step(values := rows[:, span.start])) is not None:
            low, high = values - step / 2, values + step / 2
            if region.kind == "periodic":
                values[:] = region.low + (rng.uniform(low, high) - region.low) % (
                    region.high - region.low
                )
            else:
                values[:] = rng.uniform(np.maximum(low, region.low), np.minimum(high, region.high))
    return rows


def off_bounds(layout: Layout, rows: Array, rng: np.random.Generator) -> Array:
    """Move values that are on a bound, or rounded past it, a little inside, in place."""
    for region, span in layout.region_columns():
        if region.is_scalar:
            values = rows[:, span.start]
            for bound, sign in ((region.low, 1), (region.high, -1)):
                gaps = sign * (values - bound)
                values[gaps <= 0] = bound + sign * _off_zero(gaps, rng)[gaps <= 0]
        elif region.kind == "simplex":
            parts = np.column_stack([_off_zero(part, rng) for part in rows[:, span].T])
            rows[:, span] = parts / parts.sum(1, keepdims=True)
        elif region.kind != "corr_cholesky":
            steps = np.diff(rows[:, span], prepend=0)
            for index in range(region.kind == "ordered", region.size):
                steps[:, index] = _off_zero(steps[:, index], rng)
            rows[:, span] = steps.cumsum(1)
    return rows


def _grid_step(values: Array) -> Array | None:
    """The width of each value's cell, or None if values are not tied."""
    levels, counts = np.unique(values, return_counts=True)
    # The commonest levels set the step, so a few finer values do not hide a coarse grid.
    ranked = np.argsort(-counts, kind="stable")
    common = ranked[: max(3, np.searchsorted(counts[ranked].cumsum(), 0.8 * len(values)) + 1)]
    tied = np.sort(common[counts[common] > 1])
    if len(tied) < 3 or counts[tied].sum() < 0.3 * len(values):
        return None
    gaps = np.diff(levels[tied])
    # Rounding to significant digits gives a step that grows with the value.
    local = median_filter(gaps, size=7, mode="mirror")
    if len(gaps) < 7 or np.mean(gaps < 1.01 * gaps.min()) > 0.8:
        local = np.full(len(gaps), np.quantile(gaps, 0.25, method="lower"))
    return np.interp(values, levels[tied][:-1] + gaps / 2, local)


def _off_zero(gaps: Array, rng: np.random.Generator) -> Array:
    """Zeros, spread over the stretch that holds as many of the other values."""
    zero = gaps <= 0
    if not zero.any() or zero.all():
        return gaps
    others = np.sort(gaps[~zero])
    reach = others[min(zero.sum(), len(others) // 10)]
    return np.where(zero, reach * rng.uniform(0.01, 1, len(gaps)), gaps)
