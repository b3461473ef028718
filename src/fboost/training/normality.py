"""Telling early that rows, or some of their columns, are simply Gaussian."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtr, chdtri, ndtr, ndtri

from fboost.core import JITTER, NEGLIGIBLE, NEGLIGIBLE_KL, TINY, Array, Sample
from fboost.densities.gaussian import Gaussian
from fboost.training.univariate import SCAN_LIMIT, Column

_FALSE_ALARMS = 1e-3  # of each test, so that a dozen together seldom slow a Gaussian's fit
_SCANNED_ROWS = 20_000  # in which a spike of a thousandth of the mass still has twenty
_STARTS, _THIN_STARTS = 48, 4  # the most for FastICA, whose time grows with them
_SLABS = (0.4, 0.3, 0.2, 0.15, 0.1, 0.1)  # in sd; each is wide enough to hold the last one's error
_OUTLYING = 10.0  # standard units, which no Gaussian row reaches
_BLURRED, _LEAST_LOADING = 1.2, 0.01  # a ratio of log-likelihoods; and of the largest, in an axis
_BINS = 8  # of one column, which is enough to show a curve or a funnel in another
_MIN_ROWS = 300  # independent ones, below which no column can be shown to be Gaussian


def looks_gaussian(sample: Sample) -> bool:
    """Whether no family of Hermite polynomials, and no narrow window, could gain on a Gaussian."""
    plain, white = _standard(sample), _white(sample)
    shares, dim, size = sample.shares, sample.dim, sample.effective_size
    # Capped, or one far row would make some of the many products stand out.
    second = _standard(replace(sample, rows=np.minimum(white * white, 9)))
    squared_radii, crossed = (white * white).sum(1), ~np.eye(dim, dtype=bool)
    # Each score is the mean of a polynomial that has mean 0 and variance 1 under a Gaussian.
    mardia = shares @ squared_radii**2 - dim * (dim + 2) * (size - 1) / (size + 1)
    families = [
        ((second.T * shares) @ white)[crossed],
        ((second.T * shares) @ second)[np.triu(crossed)],
        np.array([mardia / np.sqrt(8 * dim * (dim + 2))]),
        *_skew_and_kurtosis(white, shares),
        *_skew_and_kurtosis(plain, shares),
    ]
    if 3 <= dim <= 32:
        triples = np.stack([(white.T * (shares * column)) @ white for column in white.T])
        first, middle, last = np.indices(triples.shape)
        families.append(triples[(first < middle) & (middle < last)])
    for scores in filter(len, families):
        # A score s is worth about s^2 / 2 nats a row.
        gains = scores**2 / 2
        together = gains.sum() - chdtri(len(gains), _FALSE_ALARMS) / (2 * size)
        if together > NEGLIGIBLE_KL / 2 or _stand_out(gains, 1, size).any():
            return False
    if _stand_out(_histogram_gains(plain, shares), 2 * _BINS - 3, size).any():
        return False
    if dim == 1:
        return not _crowded(sample, plain).any()
    gains = _dependence(replace(sample, rows=white), white) if size >= _MIN_ROWS else np.zeros(1)
    if _stand_out(gains, 2 * (_BINS - 1), size).any():
        return False
    # Whitened by their own moments, few rows have radii that are more alike than chi-squared.
    levels = chdtr(dim, squared_radii).clip(NEGLIGIBLE, 1 - NEGLIGIBLE)
    radii = ndtri(levels)[:, None][:, : size > 10 * dim]
    views = _standard(replace(sample, rows=np.hstack([plain, white[:, 1:], radii])))
    if _crowded(sample, views).any():
        return False
    # An axis that was searched for gains up to a nat or two a column by chance.
    slanted = plain @ peaked_axis(sample)[:, None]
    return not _crowded(sample, slanted, allowance=2 * dim).any()


def gaussian_columns(sample: Sample) -> Array:
    """Which columns look Gaussian alone, and like a linear regression on all the others."""
    # An outlying row says nothing against the columns in which it is ordinary.
    outlying, sample = (np.abs(sample.rows) > _OUTLYING).any(0), sample.without_outliers()
    shares, dim, size = sample.shares, sample.dim, sample.effective_size
    if dim == 1 or size < max(_MIN_ROWS, 3 * dim):
        return np.zeros(dim, bool)
    plain = _standard(sample)
    left = _unexplained(sample, plain)
    both = np.hstack([plain, left])
    odd = _stand_out(np.square(_skew_and_kurtosis(both, shares)).sum(0) / 2, 2, size)
    odd = odd.reshape(2, dim).any(0) | outlying
    if not odd.all():
        tied = _stand_out(_dependence(sample, left), 2 * (_BINS - 1), size)
        odd |= tied.any(0) | tied.any(1)
    odd[~odd] = _crowded(sample, plain[:, ~odd]) | _crowded(sample, left[:, ~odd])
    if odd.any() and not odd.all():
        odd |= _in_a_slanted_spike(sample, plain, odd)
    # What hides from every column and pair, such as a slanted spike, may still show in them all.
    hidden = not odd.all() and not looks_gaussian(replace(sample, rows=plain[:, ~odd]))
    return ~odd & (not hidden)


def nonlinear_gain(sample: Sample) -> float:
    """About the nats a row that curves and funnels between pairs of columns are worth."""
    sample = sample.without_outliers()
    gains = _dependence(sample, _unexplained(sample, _standard(sample)))
    return float(gains[_stand_out(gains, 2 * (_BINS - 1), sample.effective_size)].sum())


def _unexplained(sample: Sample, plain: Array) -> Array:
    """Each column's standardised residual, from a linear regression on all the others."""
    correlation = replace(sample, rows=plain).moments()[1] + NEGLIGIBLE * np.eye(sample.dim)
    return _standard(replace(sample, rows=plain @ np.linalg.inv(correlation)))


def _in_a_slanted_spike(sample: Sample, plain: Array, odd: Array) -> Array:
    """The columns of a spike that the odd ones alone would blur, though some seem Gaussian."""
    axis = peaked_axis(sample)
    views = _standard(replace(sample, rows=plain @ np.column_stack([axis, axis * odd])))
    whole, part = (Column(sample, values).scan(ndtr)[0] for values in views.T)
    is_blurred = whole > _BLURRED * part + SCAN_LIMIT + 2 * sample.dim
    return is_blurred & (np.abs(axis) > _LEAST_LOADING * np.abs(axis).max())


def peaked_axis(sample: Sample) -> Array:
    """Weights of the standardised columns, whose sum is as sharply peaked as can be found."""
    sample = sample[:: 1 + len(sample) // _SCANNED_ROWS]
    standard = replace(sample, rows=_standard(sample))
    normal = _gaussian(standard)
    white, shares = normal.whiten(standard.rows).astype("f4"), sample.shares.astype("f4")[:, None]
    # FastICA (Hyvärinen 1999), from the axes of the greatest fourth moments.
    fourth = (white.T * (shares[:, 0] * (white * white).sum(1))) @ white
    axes = np.linalg.eigh(fourth)[1][:, -min(_STARTS, 1 + sample.dim**2 // 16) :]
    # With many columns those are lost in noise, but a spike also makes its direction thin.
    thinnest = np.linalg.eigh(standard.moments()[1])[1][:, : min(_THIN_STARTS, sample.dim // 16)]
    thinnest = np.linalg.solve(normal.whitener, thinnest)
    axes = np.hstack([axes, thinnest / np.linalg.norm(thinnest, axis=0)], dtype="f4")
    for _ in range(min(5 + sample.dim, 25)):
        along = white @ axes
        near = np.exp(-0.5 * np.minimum(along * along, 60)) * shares
        axes = axes * (near * (1 - along * along)).sum(0) - white.T @ (near * along)
        axes /= np.linalg.norm(axes, axis=0) + 1e-30
    axis = axes[:, near.sum(0).argmax()]
    # Then the thinnest direction of the rows in an ever narrower slab, if enough are in it.
    for width in _SLABS:
        near = np.exp(-0.5 * np.minimum((white @ axis / width) ** 2, 60)) * shares[:, 0]
        if near.sum() * sample.effective_size > 10 * sample.dim:
            axis = np.linalg.eigh((white.T * near) @ white)[1][:, 0]
    return normal.whitener @ axis


def _standard(sample: Sample) -> Array:
    centred = sample.rows - sample.shares @ sample.rows
    return centred / np.sqrt(sample.shares @ centred**2 + TINY)


def _gaussian(sample: Sample) -> Gaussian:
    mean, covariance = sample.moments()
    return Gaussian.from_moments(mean, covariance + JITTER * np.diag(np.diag(covariance)))


def _white(sample: Sample) -> Array:
    return _gaussian(sample).whiten(sample.rows)


def _skew_and_kurtosis(rows: Array, shares: Array) -> tuple[Array, Array]:
    squares = rows * rows
    skew = shares @ (rows * (squares - 3)) / np.sqrt(6)
    return skew, shares @ (squares * (squares - 6) + 3) / np.sqrt(24)


def _histogram_gains(rows: Array, shares: Array) -> Array:
    """Each column's, over a Gaussian. They show a ripple that is too wide for any one window."""
    count = 2 * _BINS
    bins = np.searchsorted(ndtri(np.arange(1, count) / count), rows.T)
    masses = np.stack([np.bincount(column, shares, count) for column in bins])
    return ((count * masses - 1) ** 2).mean(1) / 2


def _stand_out(gains: Array, degrees: int, size: float) -> Array:
    """Which of these gains, in nats a row, are more than chance gives the best of them."""
    return gains - chdtri(degrees, _FALSE_ALARMS / gains.size) / (2 * size) > NEGLIGIBLE_KL / 2


def _crowded(sample: Sample, standard: Array, allowance: float = 0.0) -> Array:
    """Which standardised columns have a window with more rows than a Gaussian can explain."""
    stride = slice(None, None, 1 + len(sample) // _SCANNED_ROWS)
    some = sample[stride]
    chance = SCAN_LIMIT + allowance + np.log(max(standard.shape[1], 1))
    limit = chance + NEGLIGIBLE_KL / 2 * some.effective_size
    return np.array([Column(some, values).scan(ndtr)[0] for values in standard[stride].T]) > limit


def _dependence(sample: Sample, left: Array) -> Array:
    """The nats that each column's bins (by row) tell of each residual's mean and spread."""
    shares, edges = sample.shares, sample.quantiles(list(np.arange(1, _BINS) / _BINS))
    # Bounded, so that the scores of a heavy-tailed residual are Gaussian too.
    signals = np.hstack([np.tanh(left / 2), np.tanh(left * left / 4)])
    signals = (_standard(replace(sample, rows=signals)) * shares[:, None]).astype(np.float32)
    bins, gains = (sample.rows > edges[:, None]).sum(0), np.zeros((sample.dim, 2 * sample.dim))
    for index in range(_BINS):
        inside = (bins == index).astype(np.float32)
        gains = gains + (inside.T @ signals) ** 2 / (2 * shares @ inside + NEGLIGIBLE)[:, None]
    return sum(np.hsplit(gains, 2)) * ~np.eye(sample.dim, dtype=bool)
