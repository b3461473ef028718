"""Splines that make single columns Gaussian."""

import numpy as np
from scipy.special import ndtri

from fboost.backend import NUMPY, Array
from fboost.densities.density import LOG_SQRT_2PI
from fboost.densities.splines import Spline, rises
from fboost.fitting.sample import Sample
from fboost.fitting.univariate import Column, Univariate, fit_univariate
from fboost.space.scalars import FAR

_MAX_KNOTS = 64
_TOLERANCE = 0.02  # nats, of the log-slope where there is mass
_REACH = 5.5  # the normal score past which a spline is straight
_SHARP = 5.0  # a ratio of densities


def gaussianising(mixtures: dict[int, Univariate], dim: int) -> Spline:
    """Takes each of these columns from its mixture to a standard normal."""
    return Spline.through({index: _tabulate(one) for index, one in mixtures.items()}, dim)


def _tabulate(mixture: Univariate) -> tuple[Array, Array, Array]:
    near = np.arange(-_REACH, _REACH + 0.01, 0.1)
    points = mixture.points(near)
    between = np.linspace(points[:-1], points[1:], 17)[1:-1]  # across the gaps
    gaps = np.diff(points) > np.sqrt(mixture.squares(points[1:], 0).min(0)) * mixture.widths.min()
    points = np.union1d(points, between[:, gaps]).clip(-FAR, FAR)
    points = np.unique(points.astype(np.float32)).astype(float)
    below, above = mixture.cdf(points), mixture.cdf(points, -1)
    scores = np.where(below < above, ndtri(below), -ndtri(above))
    log_density = NUMPY.logsumexp(mixture.log_terms(points))
    log_slopes = log_density + 0.5 * scores**2 + LOG_SQRT_2PI
    # Deep in a gap or a tail, only the order of magnitude matters.
    depth = np.sqrt(mixture.squares(points, 0).min(0)) if mixture.degrees == np.inf else abs(scores)
    tolerance = _TOLERANCE * (1 + (depth / 3) ** 4)
    kept = [0, len(points) - 1]
    while len(kept) < _MAX_KNOTS:
        errors = np.abs(np.interp(points, points[kept], log_slopes[kept]) - log_slopes) / tolerance
        if errors.max() < 1:
            break
        kept = sorted([*kept, int(errors.argmax())])
    knots, scores, log_slopes = points[kept], scores[kept], log_slopes[kept]
    # A chord lies to one side of its curve, and that bias would add up along the column.
    wanted = np.diff(scores).clip(0) + 1e-9
    for _ in range(4):
        short = np.log(wanted / (rises(knots, log_slopes) + 1e-9))
        log_slopes += np.convolve(short * wanted, [1, 1]) / np.convolve(wanted, [1, 1])
    images = np.append(0, np.cumsum(rises(knots, log_slopes)))
    middle = np.abs(scores).argmin()
    return knots, images - images[middle] + scores[middle], log_slopes


def sharp_columns(sample: Sample, heavy: Array) -> dict[int, Univariate]:
    """The mixture of each column that has a spike, a gap, or a core far narrower than its tails."""
    columns = (Column(sample, values) for values in sample.rows.T)
    found = {
        index: fit_univariate(column, heavy[index]).mixture
        for index, column in enumerate(columns)
        if _is_sharp(column)
    }
    return {index: one for index, one in found.items() if not one.is_gaussian}


def _is_sharp(column: Column) -> bool:
    """By the widths of windows that hold equal shares of the rows."""
    windows = int(min(column.size / 12, 400))
    if windows < 8:
        return False
    edges = column.quantiles(np.linspace(0, 1, windows + 1))
    widths = np.diff(edges) + 1e-300
    # A valley has denser windows on both sides.
    sides = np.maximum(np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1])
    if (widths > 4 * _SHARP * sides).any():
        return True
    # A spike is far denser than the densest half of the rows, or than the densest nine tenths.
    counts = 1, windows // 8, windows // 2, 9 * windows // 10, windows - 2
    least = np.array([(edges[count:] - edges[:-count]).min() / count for count in counts])
    return bool((least[2:] > _SHARP * np.array([least[0], least[1], 2 * least[2]])).any())
