"""Autocorrelation, which would let held-out rows give away their neighbours."""

import math

import numpy as np

from fboost.backend import Array
from fboost.fitting.sample import Sample

_MIN_BLOCKS = 48
_MAX_ROWS = 50_000


def in_blocks(rows: Array, weights: Array) -> Sample:
    """Rows grouped in stretches so long that different stretches are about independent."""
    count = len(rows)
    times = _correlation_times(rows[:_MAX_ROWS])
    if times.max() == 1:
        return Sample.independent(rows, weights)
    length = math.ceil(min(10 * times.max(), count / _MIN_BLOCKS))
    redundancy = float(np.clip(times.mean(), 1, max(1, count / (_MIN_BLOCKS + 2 * rows.shape[1]))))
    return Sample(rows, weights, np.arange(count) // length, redundancy)


def _correlation_times(rows: Array) -> Array:
    """For each column, the rows that are worth one independent row."""
    times = np.ones(rows.shape[1])
    horizon = len(rows) // 20
    steps = np.diff(rows, axis=0)
    monotone = (steps >= 0).all(0) | (steps <= 0).all(0)
    # Sorted rows are no chain, and holding out stretches of them would leave holes in the rest.
    # A column of equal steps only counts the draws.
    if horizon < 4 or (monotone & (steps != steps[0]).any(0)).any():
        return times
    lags = np.unique(np.geomspace(1, horizon, 14).astype(int))
    plateau = _variogram(rows, horizon)
    alive = ~monotone & (plateau > 0)
    noise = 0.05 + 5 / math.sqrt(len(rows))
    for lag, width in zip(lags, np.diff(lags), strict=False):
        correlation = 1 - _variogram(rows, lag) / np.where(alive, plateau, 1)
        alive &= correlation > noise
        if not alive.any():
            break
        times += 2 * width * correlation * alive
    return times


def _variogram(rows: Array, lag: int) -> Array:
    """Squared differences at this lag, less the largest, which may straddle two stacked groups."""
    squares = (rows[lag:] - rows[:-lag]) ** 2
    kept = int(0.8 * len(squares))
    return np.partition(squares, kept, axis=0)[:kept].mean(0)
