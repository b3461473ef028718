"""Autocorrelation, which would let held-out rows give away their neighbours."""

import math

import numpy as np
from scipy.fft import irfft, next_fast_len, rfft

from fboost.core import TINY, Array, Sample

_MIN_BLOCKS = 48  # so that a held-out eighth has six, from which to judge a standard error
_MAX_ROWS = 50_000  # a chain's start shows its correlation as well as the whole does
_MIN_CYCLES = 100  # through the groups of a table, in which a walker would have moved on
_MAX_COLUMNS = 16  # that are searched for walkers, which take turns in every column alike
_BLOCK_TIMES = 10  # correlation times in a block, so that only its ends touch its neighbours


def count_walkers(rows: Array) -> int:
    """How many chains take turns in these rows, as emcee's flat chain has them; 1 if none do."""
    rows = rows[: 4 * _MAX_ROWS, :: 1 + rows.shape[1] // _MAX_COLUMNS]
    count = len(rows)
    if count < 2 * _MIN_BLOCKS:
        return 1
    # Signs, which no outlier sways.
    signs = np.sign(rows - np.median(rows, axis=0)).T
    signs -= signs.mean(1, keepdims=True)
    size = next_fast_len(count + count // 2 + 2, real=True)
    sums = irfft((np.abs(rfft(signs, size)) ** 2).sum(0), size)[: count // 2 + 2]
    correlations = sums / (sums[0] + TINY)
    # A walker's own last step stands out from the rows on either side of it.
    peaks = correlations[2:-1] - np.maximum(correlations[1:-2], correlations[3:])
    lag = 2 + int(peaks.argmax())
    # Six standard errors, since this is the best of many lags.
    noise = 0.02 + 6 / math.sqrt(count)
    if peaks.max() < noise or correlations[lag] < max(correlations[1], 0) + noise:
        return 1
    # A table that cycles through a few groups never forgets them, and its rows are independent.
    far = count // 4 // lag * lag
    lasting = correlations[far] * count / (count - far) > correlations[lag] - noise / 2
    return 1 if lasting and count >= _MIN_CYCLES * lag else lag


def in_blocks(rows: Array, weights: Array) -> Sample:
    """Rows grouped in stretches so long that different stretches are about independent."""
    count = len(rows)
    times = correlation_times(rows[:_MAX_ROWS])
    if times.max() == 1:
        return Sample.independent(rows, weights)
    length = math.ceil(min(_BLOCK_TIMES * times.max(), count / _MIN_BLOCKS))
    redundancy = float(np.clip(times.mean(), 1, max(1, count / (_MIN_BLOCKS + 2 * rows.shape[1]))))
    return Sample(rows, weights, np.arange(count) // length, redundancy)


def correlation_times(rows: Array) -> Array:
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
    # Five standard errors, so that no column of independent draws is taken for a chain.
    noise = 0.05 + 5 / math.sqrt(len(rows))
    before = np.zeros(rows.shape[1])
    for lag, step in zip(lags, np.diff(lags, prepend=0), strict=True):
        correlation = 1 - _variogram(rows, lag) / np.where(alive, plateau, 1)
        # Twice the sum over the lags since the last that was measured, along a straight line.
        times += alive * ((step - 1) * before + (step + 1) * correlation * (correlation > noise))
        alive &= (before := correlation) > noise
        if not alive.any():
            break
    return times


def _variogram(rows: Array, lag: int) -> Array:
    """Squared differences at this lag, less the largest, which may straddle two stacked groups."""
    squares = (rows[lag:] - rows[:-lag]) ** 2
    kept = int(0.8 * len(squares))
    return np.partition(squares, kept, axis=0)[:kept].mean(0)
