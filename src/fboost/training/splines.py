"""Splines that make single columns Gaussian."""

import numpy as np
from scipy.special import ndtr, ndtri

from fboost.core import FAR, NUMPY, TINY, Array, Rng, Sample, find, rewrite, to_float32
from fboost.densities.density import LOG_SQRT_2PI, Density, draw
from fboost.densities.transformed import Warped
from fboost.training.univariate import Column, Univariate, fit_univariate, quick_univariate
from fboost.transforms.splines import Spline, rises
from fboost.transforms.transform import Transform

_MAX_KNOTS = 64  # jax compares each value with all of them
_TOLERANCE = 0.02  # nats, of the log-slope where there is mass, which costs a KL of under 0.0002
_REACH = 5.5  # the normal score past which a spline is straight: one draw in 50 million
_DRAWS = 20_000  # which measure a mass to a third of the slip below
_LEVELS = np.array([0.001, *np.arange(0.025, 1, 0.025), 0.999])
# Worth a further spline: a share that would show in a spike's mass, and a ratio of far quantiles.
_MASS_SLIP, _TAIL_SLIP = 0.012, 2.0
_SHARP = 5.0  # a ratio of densities that no Gaussian or skewed column shows


def gaussianising(mixtures: dict[int, Univariate], dim: int) -> Spline:
    """Takes each of these columns from its mixture to a standard normal."""
    return Spline.through({at: select_knots(*_tabulate(one)) for at, one in mixtures.items()}, dim)


def calibrated(density: Density, rng: Rng) -> Density:
    """With its draws standard normal again in each column where a spline has made the rows so.

    What follows a spline is fitted for its likelihood, which lets a column's margin slip. That
    would shift the mass of a spike, and under a power law widen a tail by decades.
    """

    def mend(node: Warped) -> Warped:
        if not find(node.warps, Spline):
            return node
        rows = draw(node.inner, _DRAWS, rng)
        warps: list[Transform] = []
        for warp in node.warps[::-1]:
            if type(warp) is Spline and (slipped := _slipped(rows.T, warp)):
                warps.append(to_float32(Spline.through(slipped, node.dim)))
                rows = warps[-1].inverse_rows(NUMPY, rows)
            warps.append(warp)
            rows = warp.inverse_rows(NUMPY, rows)
        return Warped(tuple(warps[::-1]), node.inner)

    return rewrite(density, mend, Warped)


def _slipped(columns: Array, spline: Spline) -> dict[int, tuple[Array, Array, Array]]:
    """The knots that take a standard normal to each of the spline's columns that needs them."""
    scores, normal = np.quantile(columns, _LEVELS, axis=1).T, ndtri(_LEVELS) + 0 * columns[:, :1]
    drawn, wanted = (spline.inverse_rows(NUMPY, one.T).T for one in (scores, normal))
    middle, gaps = wanted[:, [len(_LEVELS) // 2]], np.diff(wanted[:, 1:-1])
    far = (np.abs(drawn - middle) > _TAIL_SLIP * np.abs(wanted - middle))[:, [0, -1]].any(1)
    sharp = gaps.max(1) > _SHARP**2 * gaps.min(1)
    shifted = sharp & (np.abs(ndtr(scores) - _LEVELS).max(1) > _MASS_SLIP)
    sample, found = Sample.independent(columns.T), {}
    for index in np.flatnonzero((far | shifted) & spline.selector.any(0)):
        column = Column(sample, columns[index])
        points, scores, log_slopes, tolerance = _tabulate(fit_univariate(column, False).mixture)
        kept = np.unique(scores.astype(np.float32), return_index=True)[1]
        found[int(index)] = select_knots(
            scores[kept], points[kept], -log_slopes[kept], tolerance[kept]
        )
    return found


def _tabulate(mixture: Univariate) -> tuple[Array, Array, Array, Array]:
    """Many points, their normal scores, the log-slope of those, and how near to that to stay."""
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
    depth = np.sqrt(mixture.squares(points, 0).min(0))
    depth = depth if mixture.degrees == np.inf else np.abs(scores)
    return points, scores, log_slopes, _TOLERANCE * (1 + (depth / 3) ** 4)


def select_knots(
    points: Array, images: Array, log_slopes: Array, tolerance: Array, most: int = _MAX_KNOTS
) -> tuple[Array, Array, Array]:
    """A few of the points, with the images and log-slopes of a spline that follows them all."""
    kept = [0, len(points) - 1]
    while len(kept) < most:
        errors = np.abs(np.interp(points, points[kept], log_slopes[kept]) - log_slopes) / tolerance
        if errors.max() < 1:
            break
        kept = sorted([*kept, int(errors.argmax())])
    knots, images, log_slopes = points[kept], images[kept], log_slopes[kept]
    # A chord lies to one side of its curve, and that bias would add up along the column.
    wanted = np.diff(images).clip(0) + 1e-9
    for _ in range(4):
        short = np.log(wanted / (rises(knots, log_slopes) + 1e-9))
        log_slopes += np.convolve(short * wanted, [1, 1]) / np.convolve(wanted, [1, 1])
    risen = np.append(0, np.cumsum(rises(knots, log_slopes)))
    middle = np.abs(images).argmin()
    return knots, risen - risen[middle] + images[middle], log_slopes


def is_sharp(sample: Sample, least: float = _SHARP) -> Array:
    """Which columns have a spike, a gap, or a core far narrower than their tails."""
    free = sample.rows.T[sample.given :]
    return np.array([False] * sample.given + [_sharpness(Column(sample, x)) > least for x in free])


def sharp_columns(sample: Sample, least: float = _SHARP) -> dict[int, Univariate]:
    """A quick mixture for each of those."""
    sharp = np.flatnonzero(is_sharp(sample, least)).tolist()
    found = {at: quick_univariate(Column(sample, sample.rows[:, at])).mixture for at in sharp}
    return {at: one for at, one in found.items() if not one.is_gaussian}


def _sharpness(column: Column) -> float:
    """A ratio of densities, from the widths of windows that hold equal shares of the rows."""
    windows = int(min(column.size / 12, 400))
    if windows < 8:
        return 1.0
    edges = column.quantiles(np.linspace(0, 1, windows + 1))
    widths = np.diff(edges) + TINY
    # A valley has denser windows on both sides. Chance alone gives a ratio of up to ten.
    sides = np.maximum(np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1])
    # A spike is far denser than the densest half of the rows, or nine tenths, or nearly all.
    counts = 1, windows // 8, windows // 2, 9 * windows // 10, windows - 2
    least = np.array([(edges[count:] - edges[:-count]).min() / count for count in counts]) + TINY
    return max((widths / sides).max() / 4, *(least[2:] / least[:3] / [1, 1, 2]))
