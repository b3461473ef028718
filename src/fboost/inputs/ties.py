"""Repeated rows, rounded values, piles and values on a bound, none of which has a density."""

import math
from functools import partial

import numpy as np

from fboost.backend import Array
from fboost.inputs.grids import off_grid, on_grid
from fboost.inputs.piles import piled_values, spike
from fboost.space.layout import Layout, Region

_GAP = Region("interval", 1, 0.0, math.inf)


def merge_repeats(
    rows: Array, weights: Array, piles: dict[int, Array], rng: np.random.Generator
) -> tuple[Array, Array]:
    """One row for each draw that was repeated, with their joint weight, in the original order.

    A row that is in a pile in every column is a draw of its own, or as many as its weight says.
    """
    piled = np.zeros(len(rows), bool)
    if len(piles) == rows.shape[1]:
        piled = np.all([np.isin(rows[:, column], values) for column, values in piles.items()], 0)
        if not piled.all():
            usual = weights[~piled] @ weights[~piled] / weights[~piled].sum()
            copies = np.where(piled, np.ceil(weights / usual - 1e-9), 1).clip(1, 10**5).astype(int)
            rows, weights, piled = (
                part.repeat(copies, 0) for part in (rows, weights / copies, piled)
            )
    prints = np.where(piled, np.arange(len(rows), dtype=np.uint64), _fingerprints(rows))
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
        hashes = (hashes ^ (hashes >> np.uint64(29)) ^ (column + 0.0).view(np.uint64)) * np.uint64(
            0x9E3779B97F4A7C15
        )
    return hashes


def untie(layout: Layout, rows: Array, piles: dict[int, Array], rng: np.random.Generator) -> None:
    """In place: piles become spikes, rounded values fill their cells, and none stays on a bound."""
    for region, span in layout.region_columns():
        if region.is_scalar:
            values, piled = rows[:, span.start], piles.get(span.start, ())
            places = [values == value for value in piled]
            rest = ~np.isin(values, piled)
            others = values[rest]
            values[rest] = off_grid(others, region, rng)
            for value, place in zip(piled, places, strict=True):
                values[place] = spike(value, others, region, place.sum(), rng)
    off_bounds(layout, rows, rng, keep_piles=True)


def off_bounds(
    layout: Layout, rows: Array, rng: np.random.Generator, keep_piles: bool = False
) -> Array:
    """Move values that are on a bound, or rounded past it, a little inside, in place."""
    off_zero = partial(_off_zero, rng=rng, keep_piles=keep_piles)
    for region, span in layout.region_columns():
        if region.is_scalar:
            values = rows[:, span.start]
            for bound, sign in ((region.low, 1), (region.high, -1)):
                gaps = sign * (values - bound)
                values[gaps <= 0] = bound + sign * off_zero(gaps)[gaps <= 0]
        elif region.kind == "simplex":
            parts = np.column_stack([off_zero(part) for part in rows[:, span].T])
            rows[:, span] = parts / parts.sum(1, keepdims=True)
        elif region.kind in ("ordered", "positive_ordered"):
            steps = np.diff(rows[:, span], prepend=0)
            for index in range(region.kind == "ordered", region.size):
                steps[:, index] = off_zero(steps[:, index])
            rows[:, span] = steps.cumsum(1)
    return rows


def _off_zero(gaps: Array, rng: np.random.Generator, keep_piles: bool) -> Array:
    """Zeros as a spike if they are a pile, and else over the stretch that holds as many others."""
    zero = gaps <= 0
    if not zero.any() or zero.all():
        return gaps
    others = np.sort(gaps[~zero])
    if keep_piles and 0 in piled_values(gaps.clip(0)[:, None], 0, _GAP, np.ones(len(gaps))):
        return np.where(zero, spike(0.0, others, _GAP, len(gaps), rng), gaps)
    reach = others[min(zero.sum(), len(others) // 10)]
    return np.where(zero, reach * rng.uniform(0.01, 1, len(gaps)), gaps)
