"""One bounded coordinate's density, as a power of the gap to each bound times a smooth shape.

The families are exponential ones in the link v, where gap^(a - 1) becomes a tail exp(-a |v|). They
hold the gamma, beta, truncated normal, half-Cauchy and von Mises distributions.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

from fboost.core import EXP_LIMIT, NUMPY, Array, Sample
from fboost.training.sinh_arcsinh import fit_sinh_arcsinh
from fboost.training.univariate import Column
from fboost.transforms.splines import rises

# Nats that a parameter must gain: a shape's, and a power, which is the simpler account of a density
# that vanishes. A power near one is dearer, since a hair off it takes the density at the bound to
# zero or to infinity. A tail without a variance costs more besides, as few rows cannot rule it out.
_PENALTY, _POWER_PENALTY, _NEAR_ONE_PENALTY, _HEAVY_PENALTY = 3.0, 2.5, 4.5, 2.5
_NEAR_ONE = 1.5  # a ratio of powers that a misfit further in could feign
_LOCAL_ROWS = 20, 1000  # of those: the fewest that show a power, and enough to fix it to 0.06
_MISFIT = 9.0  # nats in one window of rows, which chance gives about one column in fifty
_REACH = 1.0  # from the median's v to the last row's, short of which a bound plays no part

Feature = Callable[[Array], Array]


class PowerLaw(NamedTuple):
    points: Array  # of v, which reach far past the rows
    log_density: Array  # there
    powers: tuple[float, ...]  # at each bound
    score: float  # the log-likelihood of all the rows, less the penalties

    def masses(self) -> tuple[Array, Array]:
        """Below each point, and above it."""
        between = rises(self.points, self.log_density)
        below, above = np.append(0, between.cumsum()), np.append(between[::-1].cumsum()[::-1], 0)
        return below / below[-1], above / below[-1]

    def fits(self, column: Column) -> bool:
        return column.scan(partial(np.interp, xp=self.points, fp=self.masses()[0]))[0] < _MISFIT


def fit_power_law(
    column: Column, two_sided: bool, periodic: bool
) -> tuple[PowerLaw, list[bool]] | None:
    """With which of its powers the rows show. None if they show none. A lone bound lies below."""
    if periodic:
        return _best(column, [[1.0], [1.0]], _BETA, _CIRCULAR_SHAPES), [True, True]
    median, sides = column.quantiles(0.5), (1, -1)[: 1 + two_sided]
    reached = [side * (median - column.values[::side][0]) > _REACH for side in sides]
    if not any(reached):
        return None
    gaps, shapes = (_BETA, _BOUNDED_SHAPES) if two_sided else ([lambda v: v], _shapes(column))
    local = [
        _local_power(column, side, gaps[0]) if near else None
        for side, near in zip(sides, reached, strict=True)
    ]
    options = [[1.0] if found == (1.0, True) else [1.0, None] for found in local]
    law, smooth = _best(column, options, gaps, shapes), fit_sinh_arcsinh(column)
    rival = smooth.log_likelihood * column.size - _PENALTY * (2 + 2 * (smooth.gain > 0))
    if rival > law.score and not smooth.gain and column.scan(smooth.cdf)[0] < _MISFIT:
        return None
    if law.fits(column):
        return (law, reached) if min(law.powers) <= 1 or law.score > rival else None
    # Only the rows nearest a bound can tell, and a later stage must fit the rest.
    shown = [found is not None and found[0] <= 1 for found in local]
    options = [
        [found[0] if found and known else None] for found, known in zip(local, shown, strict=True)
    ]
    return (
        (_best(column, options, gaps, shapes[:1] if two_sided else shapes), shown)
        if any(shown)
        else None
    )


def _local_power(column: Column, side: int, log_gap: Feature) -> tuple[float, bool] | None:
    """From the rows nearest one bound: the power, or one if they allow that, and whether they
    are many and put it near one. None if they follow no power, or hardly reach the bound."""
    log_gaps, shares = log_gap(side * column.values[::side]), column.shares[::side]
    count = np.clip(column.size / 4, *_LOCAL_ROWS)
    while count >= _LOCAL_ROWS[0]:
        kept = min(np.searchsorted(shares.cumsum(), count / column.size) + 2, len(shares) - 1)
        rows = log_gaps[:kept, None] - log_gaps[kept]
        sample = Sample(rows, shares[:kept], np.arange(kept), column.redundancy)
        near, count = Column(sample, rows[:, 0]), count / 2
        # A flat density has a quarter of these rows in a quarter of their range. One that has far
        # fewer rises too steeply to show its power, and may be only a tail of outliers.
        if kept < _LOCAL_ROWS[0] // 2 or near.quantiles(0.1) > math.log(0.25):
            continue
        points = _grid(near)
        points = np.append(points[points < 0], 0)
        one, free = (
            _maximise(near, points, [power], [lambda v: v], [np.exp]) for power in (1.0, None)
        )
        if (best := max(one, free, key=lambda law: law.score)).fits(near):
            return best.powers[0], kept > 100 and _is_near_one(free.powers[0])
    return None


def _is_near_one(powers: Array) -> Array:
    return (powers > 1 / _NEAR_ONE) & (powers < _NEAR_ONE)


def _best(
    column: Column,
    options: Sequence[Sequence[float | None]],
    gaps: Sequence[Feature],
    shapes: Sequence[tuple[Sequence[Feature], float]],
) -> PowerLaw:
    points, laws = _grid(column), []
    for powers, (shape, penalty) in product(product(*options), shapes):
        law = _maximise(column, points, powers, gaps, shape)
        laws.append(law._replace(score=law.score - penalty))
    return max(laws, key=lambda law: law.score)


def _maximise(
    column: Column,
    points: Array,
    powers: Sequence[float | None],
    gaps: Sequence[Feature],
    shape: Sequence[Feature],
) -> PowerLaw:
    """By Newton's method, over the shape's coefficients and the powers that are None."""
    features = [*gaps, *shape]
    at_points = np.stack([feature(points) for feature in features])
    means = np.stack([feature(column.values) for feature in features]) @ column.shares
    free = np.array([power is None for power in powers] + [True] * len(shape))
    theta = np.array([power or 1.0 for power in powers] + [-1.0] * len(shape))
    log_widths = np.log(np.gradient(np.pad(points, 1, "edge"))[1:-1])

    def likelihood(theta: Array) -> tuple[float, Array]:
        terms = theta @ at_points + log_widths
        log_z = NUMPY.logsumexp(terms)
        return theta @ means - log_z, np.exp(terms - log_z)

    value, masses = likelihood(theta)
    for _ in range(50 * free.any()):
        centred = at_points[free] - (expected := at_points[free] @ masses)[:, None]
        slope, step = means[free] - expected, np.zeros(len(theta))
        step[free] = np.linalg.lstsq((centred * masses) @ centred.T, slope)[0]
        if slope @ step[free] * column.size < 0.01:
            break
        while not (trial := likelihood(theta + step))[0] >= value and np.abs(step).max() > 1e-6:
            step /= 2
        if not trial[0] > value:
            break
        theta, (value, masses) = theta + step, trial
    fitted = theta[: len(powers)][free[: len(powers)]]
    penalty = np.where(_is_near_one(fitted), _NEAR_ONE_PENALTY, _POWER_PENALTY).sum()
    penalty += _PENALTY * len(shape)
    log_density = theta @ at_points + value - theta @ means
    return PowerLaw(points, log_density, tuple(theta[: len(powers)]), value * column.size - penalty)


def _grid(column: Column) -> Array:
    low, median, high = column.quantiles([0, 0.5, 1])
    far = np.geomspace(0.01, 40, 120) * max(1, (high - low) / 10)
    even = np.linspace(0, 1, 250)[1:] ** 1.5  # finer at the median, where the curvature is
    below, above = median - (median - low) * even, median + (high - median) * even
    return np.unique(np.concatenate([low - far, below, [median], above, high + far]))


def _shapes(column: Column) -> list[tuple[list[Feature], float]]:
    """For one bound: tails like an exponential's, a Gaussian's or a Student-t's."""
    log_mean = NUMPY.logsumexp(column.values + np.log(column.shares))

    def gap(v: Array, power: int = 1) -> Array:
        return np.exp(power * np.minimum(v - log_mean, EXP_LIMIT))

    def student(power: int, log_scale: float) -> Feature:
        return lambda v: NUMPY.softplus(power * (v - log_scale))

    square = partial(gap, power=2)
    light: list[list[Feature]] = [[gap], [square], [gap, square], [gap, square, student(1, 0)]]
    heavy = [[student(*one)] for one in ((2, 0), (2, 1), (1, 0), (1, 1), (1, 2))]
    return [(shape, 0.0) for shape in light] + [(shape, _HEAVY_PENALTY) for shape in heavy]


def _harmonics(count: int) -> list[Feature]:
    def wave(order: int, phase: float, v: Array) -> Array:
        return np.cos(2 * np.pi * order * special.expit(v) + phase)

    return [partial(wave, *pair) for pair in product(range(1, count + 1), (0, np.pi / 2))]


_BETA: list[Feature] = [special.log_expit, lambda v: special.log_expit(-v)]
_POLYNOMIAL: list[Feature] = [special.expit, lambda v: special.expit(v) ** 2]
_BOUNDED_SHAPES = [(_POLYNOMIAL[:degree], 0.0) for degree in range(3)]
_CIRCULAR_SHAPES = [(_harmonics(count), 0.0) for count in range(3)]
