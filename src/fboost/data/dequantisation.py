"""Repeated rows, rounded values, point masses and values on a bound, which have no density."""

import math
from functools import partial

import numpy as np

from fboost.core import Array, Interval, Layout, Rng, Sample
from fboost.data.grids import off_grid, on_grid
from fboost.data.point_masses import point_mass_values, spike

_GAP = Interval(0.0, math.inf)


def merge_repeats(
    rows: Array, weights: Array, point_masses: dict[int, Array], rng: Rng, given: int
) -> tuple[Array, Array]:
    """One row for each draw that was repeated, with their joint weight, in the original order.

    A row with a point mass in every column is a draw of its own, or as many as its weight says.
    """
    massed = np.zeros(len(rows), bool)
    if len(point_masses) == rows.shape[1] - given:
        massed = np.all([np.isin(rows[:, at], values) for at, values in point_masses.items()], 0)
        if not massed.all():
            usual = weights[~massed] @ weights[~massed] / weights[~massed].sum()
            copies = np.where(massed, np.ceil(weights / usual - 1e-9), 1).clip(1, 10**5).astype(int)
            rows, weights, massed = (x.repeat(copies, 0) for x in (rows, weights / copies, massed))
    prints = np.where(massed, np.arange(len(rows), dtype=np.uint64), _fingerprints(rows))
    _, first, inverse = np.unique(prints, return_index=True, return_inverse=True)
    if len(first) == len(rows):
        return rows, weights
    # On a coarse grid, separate draws coincide by chance. Shuffling the columns shows how often.
    if all(on_grid(column) for column in rows.T):
        shuffled = rng.permuted(rows, axis=0)
        if len(np.unique(_fingerprints(shuffled))) < 0.99 * len(rows):
            return rows, weights
    order = np.argsort(first)
    return rows[first[order]], np.bincount(inverse, weights)[order]


def _fingerprints(rows: Array) -> Array:
    hashes = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        mixed = hashes ^ (hashes >> np.uint64(29)) ^ (column + 0.0).view(np.uint64)
        hashes = mixed * np.uint64(0x9E3779B97F4A7C15)
    return hashes


def dequantise(layout: Layout, sample: Sample, point_masses: dict[int, Array], rng: Rng) -> None:
    """In place: point masses become spikes, rounded values fill their cells, none is on a bound."""
    rows = sample.rows
    for constraint, column in layout.scalar_columns()[sample.given :]:
        values, massed = rows[:, column], point_masses.get(column, ())
        places, rest = [values == value for value in massed], ~np.isin(values, massed)
        others = values[rest]
        values[rest] = off_grid(others, constraint, rng)
        for value, place in zip(massed, places, strict=True):
            values[place] = spike(value, others, constraint, place.sum(), rng)
    off_bounds(layout, rows, rng, keep_point_masses=True)


def off_bounds(layout: Layout, rows: Array, rng: Rng, keep_point_masses: bool = False) -> Array:
    """Move values that are on a bound, or rounded past it, a little inside, in place."""
    off_zero = partial(_off_zero, rng=rng, keep_point_masses=keep_point_masses)
    for constraint, span in layout.constraint_columns():
        rows[:, span] = constraint.moved_inside(rows[:, span], off_zero)
    return rows


def _off_zero(gaps: Array, rng: Rng, keep_point_masses: bool) -> Array:
    """Zeros as a spike if they are a point mass, else over the stretch with as many others."""
    zero = gaps <= 0
    if not zero.any() or zero.all():
        return gaps
    others = np.sort(gaps[~zero])
    column, even = gaps.clip(0)[:, None], np.ones(len(gaps))
    if keep_point_masses and 0 in point_mass_values(column, 0, _GAP, even):
        return np.where(zero, spike(0.0, others, _GAP, len(gaps), rng), gaps)
    reach = others[min(zero.sum(), len(others) // 10)]
    return np.where(zero, reach * rng.uniform(0.01, 1, len(gaps)), gaps)
