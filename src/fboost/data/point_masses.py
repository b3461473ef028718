"""Point masses: values that far more rows share than their neighbours. They become spikes."""

import numpy as np

from fboost.core import TINY, Array, Constraint, Layout, Rng, Sample

_MIN_ROWS = 8  # fewer tie by chance, in a rounded column or a sticky chain
_CONTRAST = 5.0  # over its neighbours, which the peak of a smooth density on a grid does not reach
_NEIGHBOURS = 16  # on each side: enough that two other point masses among them hide nothing
_WIDTH = 1e-4  # of the other values' spread: a point to any likelihood, yet wide in float32
_FLOAT32_STEPS = 128  # the least width, so that the spike's shape survives rounding
_LOG_SD = 0.5  # of a spike's distance from the bound that it sits on, which keeps it compact


def find_point_masses(layout: Layout, rows: Array, weights: Array, given: int) -> dict[int, Array]:
    """The point masses of each scalar column that has any."""
    pairs = layout.scalar_columns()[given:]
    found = {column: point_mass_values(rows, column, one, weights) for one, column in pairs}
    return {column: values for column, values in found.items() if len(values)}


def point_mass_values(rows: Array, column: int, constraint: Constraint, weights: Array) -> Array:
    """A chain that stays put and a resampled particle repeat values too, and do not count."""
    values = rows[:, column]
    ordered = np.sort(values)
    if not (ordered[_MIN_ROWS - 1 :] == ordered[: 1 - _MIN_ROWS]).any() and np.ptp(weights) == 0:
        return ordered[:0]
    levels, first, level = np.unique(values, return_index=True, return_inverse=True)
    counts = np.bincount(level)
    masses = np.bincount(level, weights)
    visits = np.bincount(level[np.diff(level, prepend=-1) != 0])
    if np.mean(counts > 1) > 0.05:  # repeats are everywhere, so only different rows count
        differs = (rows != rows[first[level]]).any(1)
        visits = np.minimum(visits, 1 + np.bincount(level, differs))
    # No sampler lands on a bound or a round number by accident, so there every row counts.
    marked = (levels == constraint.low) | (levels == constraint.high) | (levels == 0)
    special = marked | _is_round(levels)
    sizes = np.maximum(np.where(special, counts, visits), marked * masses / np.median(masses))
    visited = masses * visits / counts
    candidates = np.flatnonzero(sizes >= _MIN_ROWS).tolist()
    return levels[[at for at in candidates if _towers(masses if special[at] else visited, at)]]


def _is_round(levels: Array) -> Array:
    """To four significant digits, in float32 or better."""
    scaled = levels / 10.0 ** (np.floor(np.log10(np.abs(levels) + TINY)) - 3)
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


def spike(value: float, others: Array, constraint: Constraint, count: int, rng: Rng) -> Array:
    """Values to stand for a point mass, which are Gaussian in unconstrained coordinates."""
    spread = Sample.independent(others[:, None]).spread()[0]
    scale = min(spread or np.inf, 5 * np.quantile(np.abs(others - value), 0.1))
    resolved = _FLOAT32_STEPS * float(np.spacing(np.float32(abs(value))))
    # A small point mass must be narrower, to stand out from chance.
    width = np.clip(resolved, _WIDTH * scale * np.clip(count / 100, 0.1, 1), 100 * _WIDTH * scale)
    noise = rng.standard_normal(count)
    room = min(value - constraint.low, constraint.high - value)
    if constraint.is_periodic:
        return constraint.wrap(value + width * noise)
    if room > 0:
        return value + min(width, room / 8) * noise
    return value + np.where(value == constraint.low, width, -width) * np.exp(_LOG_SD * noise)
