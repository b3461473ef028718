"""Following a density along one direction, with a Gaussian across it at every step.

A posterior is often nearly Gaussian once one direction is fixed, such as a hierarchy's scale. That
is the one along which the density grows steeper. Each slice's Gaussian
comes from gradients at draws from the last, so the walk can follow a funnel's neck, where no chain
could go.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from fboost.boosting.ceiling import log_mean_exp
from fboost.boosting.mala import ValueAndGradient
from fboost.core import (
    EXP_LIMIT,
    FAR,
    HUGE,
    JITTER,
    NEGLIGIBLE,
    NUMPY,
    Array,
    Rng,
    Sample,
)
from fboost.densities.density import log_prob
from fboost.densities.gaussian import Gaussian, GaussianMixture
from fboost.teaching.gaussian import from_gradients
from fboost.transforms.transform import Warps, forward_all, inverse_all

_SLANTED = 0.65  # the cosine to the nearest column, under which the direction is not made that one
_LONGEST, _CHANGE = 0.8, 1.8  # a step in sd, and the sd of the log-ratio of neighbouring slices
_MAX_SLICES = 28  # on each side, which follow a funnel of ten columns for twelve e-folds
_DEPTH = 12.0  # nats under the heaviest slice, past which the rest has no mass to speak of
_UNDERESTIMATE = 2.0  # nats, the most by which a few hundred weights from the last slice fall short
_OVERLAP = 0.65  # the sd of a slice along the direction, in steps
_FLATTENING = 0.7  # a power of each slice's mass, which favours the tails
_STEP = 1e-3  # of the differences that give a warp's derivatives, in float64


class _Slice(NamedTuple):
    place: float
    across: Gaussian
    log_mass: float  # for each unit of the direction


class Walk:
    """In coordinates that whiten a sample, of which the first is the direction."""

    def __init__(self, sample: Sample, gradients: Array) -> None:
        self._mean, covariance = sample.moments()
        root = np.linalg.cholesky(covariance + JITTER * np.eye(sample.dim)).T
        white = (sample.rows - self._mean) @ np.linalg.inv(root)
        steepness = np.log(((gradients @ root.T) ** 2).sum(1) + NEGLIGIBLE)
        steepness -= sample.shares @ steepness
        first, columns = (sample.shares * steepness) @ white, root / np.linalg.norm(root, axis=0)
        # In many columns, chance gives the direction most of its length.
        chance = sample.dim * (sample.shares @ steepness**2) / sample.effective_size
        if (along := (first @ columns) ** 2).max() >= _SLANTED**2 * (first @ first - chance):
            first = columns[:, along.argmax()]
        axes = np.linalg.qr(np.column_stack([first, np.eye(sample.dim)]))[0]
        self._root = axes.T @ root
        self._ends = replace(sample, rows=white @ axes[:, :1]).quantiles([0.001, 0.999])[:, 0]

    def slices(self, evaluate: ValueAndGradient, count: int, rng: Rng) -> list[_Slice]:
        """In order along the direction, each from this many rows."""
        dim, measure = len(self._mean) - 1, partial(self._measured, evaluate, count, rng)
        start = _Slice(0.0, Gaussian.from_moments(np.zeros(dim), np.eye(dim)), -math.inf)
        start = measure(0.0, (measure(0.0, start.across) or start).across) or start
        found = [start]
        for side, end in zip((-1, 1), self._ends, strict=True):
            last, trend, step = start, np.zeros(dim), _LONGEST / 2
            for _ in range(_MAX_SLICES):
                guess = replace(last.across, mean=last.across.mean + trend * step)
                if (new := measure(last.place + side * step, guess)) is None:
                    break
                found.append(new)
                is_light = new.log_mass < max(one.log_mass for one in found) - _DEPTH
                if is_light and side * (new.place - end) > 0:
                    break
                stretches = np.linalg.svd(new.across.root @ guess.whitener, compute_uv=False)
                change = math.sqrt(2 * (np.log(stretches) ** 2).sum()) + NEGLIGIBLE
                last, trend = new, (new.across.mean - last.across.mean) / step
                step = min(step * float(np.clip(_CHANGE / change, 0.7, 2)), _LONGEST)
        return sorted(found, key=lambda one: one.place)

    def mixture(self, slices: list[_Slice]) -> GaussianMixture:
        places, means = (
            np.array([one.place for one in slices]),
            np.stack([one.across.mean for one in slices]),
        )
        steps, trends = np.full(1, 1 / _OVERLAP), 0 * means
        if len(slices) > 1:
            steps, trends = np.gradient(places), np.gradient(means, places, axis=0)
        along = np.column_stack([np.ones(len(slices)), trends]) * (_OVERLAP * steps)[:, None]
        across = np.stack([np.pad(one.across.root, ((0, 0), (1, 0))) for one in slices])
        # Without the covariances, which would square a neck's thinness.
        roots = np.linalg.qr(np.hstack([along[:, None], across]) @ self._root).R.mT
        roots = roots * np.sign(np.einsum("kii->ki", roots))[:, None]
        log_masses = np.array([one.log_mass for one in slices]).clip(-HUGE) + np.log(steps)
        log_weights = special.log_softmax(_FLATTENING * log_masses).clip(-EXP_LIMIT)
        centres = self._mean + np.column_stack([places, means]) @ self._root
        return GaussianMixture.from_parameters(log_weights, centres, roots)

    def _measured(
        self, evaluate: ValueAndGradient, count: int, rng: Rng, place: float, guess: Gaussian
    ) -> _Slice | None:
        rest = guess.mean + rng.standard_normal((count, guess.dim)) @ guess.root
        values, gradients = evaluate(self._mean + place * self._root[0] + rest @ self._root[1:])
        kept = np.isfinite(values) & (np.abs(gradients) < FAR).all(1)
        if kept.mean() < 0.9:
            return None
        # In the guess's own units, since a neck's spread may be a millionth of its length.
        white, slopes = guess.whiten(rest[kept]), gradients[kept] @ (guess.root @ self._root[1:]).T
        own = from_gradients(Sample.independent(white), slopes)
        across = Gaussian.from_parameters(guess.mean + own.mean @ guess.root, own.root @ guess.root)
        # The first is exact for a Gaussian; the second is low, but holds for any density.
        gaussian = np.median(values[kept] - log_prob(across, rest[kept]))
        weighed = log_mean_exp(values[kept] - log_prob(guess, rest[kept]))
        return _Slice(place, across, min(float(gaussian), weighed + _UNDERESTIMATE))


def through_warps(warps: Warps, rows: Array, values: Array, gradients: Array) -> tuple[Array, ...]:
    """Rows, and a log-density's values and gradients, after warps of each column alone."""
    if not warps:
        return rows, values, gradients
    rows, gradients = restated(lambda step: forward_all(NUMPY, warps, rows + step)[0], gradients)
    return rows, values + inverse_all(NUMPY, warps, rows)[1], gradients


def restated(image: Callable[[float], Array], gradients: Array) -> tuple[Array, Array]:
    """Rows and gradients in new coordinates, each a function of one old one.

    `image` gives the new rows, once a step has been added to every old coordinate.
    """
    below, at, above = map(image, (-_STEP, 0, _STEP))
    with np.errstate(all="ignore"):  # a row that rounds onto a bound has no gradient
        slopes = (above - below) / (2 * _STEP)
        return at, (gradients - (above - 2 * at + below) / _STEP**2 / slopes) / slopes
