"""Piles, which become narrow spikes: values that far more rows share than their neighbours."""

import numpy as np

from fboost.backend import Array
from fboost.fitting.sample import Sample
from fboost.space.layout import Layout, Region

_MIN_ROWS = 8
_CONTRAST = 5.0
_NEIGHBOURS = 16  # on each side
_WIDTH = 1e-4  # of the other values' spread
_FLOAT32_STEPS = 128  # the least width
_LOG_SD = 0.5  # of a spike's distance from the bound that it sits on


def find_piles(layout: Layout, rows: Array, weights: Array) -> dict[int, Array]:
    """The piled values of each scalar column that has any."""
    found = {
        span.start: piled_values(rows, span.start, region, weights)
        for region, span in layout.region_columns()
        if region.is_scalar
    }
    return {column: values for column, values in found.items() if len(values)}


def piled_values(rows: Array, column: int, region: Region, weights: Array) -> Array:
    """A chain that stays put and a resampled particle repeat values too, and are no piles."""
    values = rows[:, column]
    ordered = np.sort(values)
    if not (ordered[_MIN_ROWS - 1 :] == ordered[: 1 - _MIN_ROWS]).any() and np.ptp(weights) == 0:
        return ordered[:0]
    levels, first, level = np.unique(values, return_index=True, return_inverse=True)
    counts = np.bincount(level)
    masses, visits = (
        np.bincount(level, weights),
        np.bincount(level[np.diff(level, prepend=-1) != 0]),
    )
    if np.mean(counts > 1) > 0.05:  # repeats are everywhere, so only different rows count
        differs = (rows != rows[first[level]]).any(1)
        visits = np.minimum(visits, 1 + np.bincount(level, differs))
    # No sampler lands on a bound or a round number by accident, so there every row counts.
    marked = (levels == region.low) | (levels == region.high) | (levels == 0)
    special = marked | _is_round(levels)
    sizes = np.maximum(np.where(special, counts, visits), marked * masses / np.median(masses))
    visited = masses * visits / counts
    candidates = np.flatnonzero(sizes >= _MIN_ROWS).tolist()
    return levels[[at for at in candidates if _towers(masses if special[at] else visited, at)]]


def _is_round(levels: Array) -> Array:
    """To four significant digits, in float32 or better."""
    scaled = levels / 10.0 ** (np.floor(np.log10(np.abs(levels) + 1e-300)) - 3)
    return np.abs(scaled - scaled.round()) <= 1e-7 * np.abs(scaled)


def _towers(masses: Array, index: int) -> bool:
    """Over all but two of the levels nearby, and on a coarse grid over the next ones too."""
    left, right = masses[max(index - _NEIGHBOURS, 0) : index], masses[index + 1 :][:_NEIGHBOURS]
    others = np.sort(np.append(left, right))
    if len(others) < 3:
        return False
    beside = np.append(left[-1:], right[:1]).max()
    on_a_grid = others[-3] > 2 * others[0] or len(masses) < 2 * _NEIGHBOURS
    return bool(masses[index] > _CONTRAST * max(others[-3], beside * on_a_grid))


def spike(
    value: float, others: Array, region: Region, count: int, rng: np.random.Generator
) -> Array:
    """Values to stand for a pile, which are Gaussian once the support is mapped to the line."""
    spread = Sample.independent(others[:, None]).spread()[0]
    scale = min(spread or np.inf, 5 * np.quantile(np.abs(others - value), 0.1))
    resolved = _FLOAT32_STEPS * float(np.spacing(np.float32(abs(value))))
    # A small pile must be narrower, to stand out from chance.
    width = np.clip(resolved, _WIDTH * scale * np.clip(count / 100, 0.1, 1), 100 * _WIDTH * scale)
    noise = rng.standard_normal(count)
    room = min(value - region.low, region.high - value)
    if region.kind == "periodic":
        return region.low + (value + width * noise - region.low) % (region.high - region.low)
    if room > 0:
        return value + min(width, room / 8) * noise
    return value + np.where(value == region.low, width, -width) * np.exp(_LOG_SD * noise)
