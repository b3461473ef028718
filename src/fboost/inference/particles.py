"""Particles on the way from a start to a target, and the two moves that keep them on it.

A mixture M of the clusters' Gaussians, weighted by their masses, is near the tempered density p.
The same Gaussians with more even weights give F. The particles follow p F / M, so a light cluster
keeps enough of them, and both moves are accepted by the change in p / M.
"""

import math
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from fboost.core import FAR, HUGE, NUMPY, Array, Rng
from fboost.densities.density import Density, draw, log_prob
from fboost.densities.gaussian import widening
from fboost.densities.transformed import Standardised
from fboost.models.evaluator import Evaluator
from fboost.models.targets import Target
from fboost.training.em import Components
from fboost.transforms.support import SupportTransform

_FLATTENING = 0.3  # the power of a cluster's mass that gives its share of the particles
_WIDENING = 0.2  # of each Gaussian, in the spread of its squared radius
_MAX_LEAPS = 6
_ACCEPTANCE, _BLIND_ACCEPTANCE = 0.65, 0.3  # the best with gradients, and without


class Particles(NamedTuple):
    """In standardised coordinates."""

    rows: Array
    log_start: Array
    log_ratio: Array  # of the target to the start
    by_start: Array  # gradients, which may be NaN
    by_ratio: Array

    def take(self, index: Array) -> Self:
        return type(self)(*(array[index] for array in self))

    def joined(self, other: Self) -> Self:
        return type(self)(*map(np.concatenate, zip(self, other, strict=True)))

    def replaced(self, which: Array, other: Self) -> Self:
        pairs = zip(other, self, strict=True)
        return type(self)(*(np.where(which, new.T, old.T).T for new, old in pairs))

    def tempered(self, beta: float) -> tuple[Array, Array]:
        return self.log_start + beta * self.log_ratio, self.by_start + beta * self.by_ratio


class TemperingPath:
    """The densities start^(1 - beta) target^beta."""

    def __init__(
        self, evaluator: Evaluator, support: SupportTransform, start: Density | None
    ) -> None:
        self.evaluator, self.support, self.start = evaluator, support, start
        host = evaluator.host
        placed: Any = host.place(start)
        self._start = Evaluator(host, Target(lambda rows: placed.log_prob(host.ops, rows)), 0)
        self._start.batch = evaluator.batch

    def at(self, rows: Array, beta: float = 0.0) -> Particles:
        """Where either end is undefined, there is no mass. At a `beta` of one the start is moot."""
        values, gradients = self.evaluator.with_gradient(self.support, rows)
        if beta == 1 or self.start is None:
            log_start, by_start = np.zeros(len(rows)), np.zeros_like(rows)
        elif self.evaluator.no_gradient:
            with np.errstate(all="ignore"):
                log_start = log_prob(Standardised(self.support, self.start), rows)
            by_start = gradients
        else:
            log_start, by_start = self._start.with_gradient(self.support, rows)
        usable = np.isfinite(values) & np.isfinite(log_start)
        log_start = np.where(usable, log_start, 0)
        with np.errstate(invalid="ignore"):
            by_ratio = gradients - by_start
        return Particles(
            rows, log_start, np.where(usable, values - log_start, -np.inf), by_start, by_ratio
        )


class Kernel:
    """For one temperature."""

    def __init__(self, path: TemperingPath, clusters: Components, beta: float, rng: Rng) -> None:
        wider = clusters.covariances * widening(_WIDENING, path.support.dim)
        self._path, self._beta, self._rng = path, beta, rng
        self._clusters = clusters._replace(covariances=wider)
        self._roots = np.linalg.cholesky(wider)
        self._whiteners = np.linalg.inv(self._roots)
        self._log_terms = partial(self._clusters.density().log_terms, NUMPY)  # of M
        self.evened = self._clusters._replace(counts=clusters.counts**_FLATTENING).weighing(1)
        self._log_tilts = np.log(self.evened.counts / clusters.weighing(1).counts)[:, None]

    def log_tilt(self, rows: Array) -> Array:
        """log F / M."""
        terms = self._log_terms(rows)
        return NUMPY.logsumexp(terms + self._log_tilts) - NUMPY.logsumexp(terms)

    def labels(self, rows: Array) -> Array:
        """A cluster for each row, by chance in proportion to its part of F."""
        terms = self._log_terms(rows) + self._log_tilts
        return (terms + self._rng.gumbel(size=terms.shape)).argmax(0)

    def jump(self, old: Particles) -> tuple[Particles, Array]:
        """To fresh draws from F, which cross between modes; and which particles went."""
        labels = self._rng.choice(len(self._roots), len(old.rows), p=self.evened.counts)
        new = self._at(labels, self._rng.standard_normal(old.rows.shape))
        return self._accepted(old, new, 0.0)

    def turn(self, old: Particles, steps: Array, leaps: int) -> tuple[Particles, Array, Array]:
        """Hamiltonian steps that are exact for each one's Gaussian (Beskos et al. 2011).

        So a few serve in any number of columns. Without gradients it is a Crank-Nicolson step.
        It gives the share of its old place that each particle retains, and adapted steps.
        """
        rng, labels = self._rng, self.labels(old.rows)
        is_blind = bool(self._path.evaluator.no_gradient)
        sizes = np.bincount(labels)
        steps = np.exp(np.bincount(labels, np.log(steps))[labels] / sizes[labels])
        # A range of steps serves the narrow and the wide parts of one cluster.
        angles = np.minimum(steps * np.exp(rng.normal(-0.1, 0.5, len(steps))), math.pi / 2 / leaps)
        white = _by_cluster(self._whiteners, labels, old.rows - self._clusters.means[labels])
        momentum, new, energy = rng.standard_normal(white.shape), old, np.zeros(len(steps))
        cos, sin = np.cos(angles)[:, None], np.sin(angles)[:, None]

        def kicked(momentum: Array) -> Array:
            slopes = new.tempered(self._beta)[1] - self._mixture_gradient(new.rows)
            force = _by_cluster(self._roots.mT, labels, slopes)
            force = np.where(np.abs(force) < FAR, force, 0) * np.tan(angles / 2)[:, None]
            energy[:] += (force * (momentum + force / 2)).sum(1)
            return momentum + force

        with np.errstate(all="ignore"):  # a leap that diverges is rejected
            for _ in range(leaps):
                momentum = momentum if is_blind else kicked(momentum)
                white, momentum = cos * white + sin * momentum, cos * momentum - sin * white
                new = self._at(labels, white)
                momentum = momentum if is_blind else kicked(momentum)
        new, moved = self._accepted(old, new, energy)
        aim = _BLIND_ACCEPTANCE if is_blind else _ACCEPTANCE
        surplus = (np.bincount(labels, moved)[labels] + aim) / (sizes[labels] + 1) - aim
        adapted = np.clip(steps * np.exp(2 * surplus), 1e-6, math.pi / 2)
        return new, np.where(moved, np.cos(leaps * angles), 1), adapted

    def leaps(self, steps: Array) -> int:
        """The evaluations that one turn takes for each particle."""
        if self._path.evaluator.no_gradient:
            return 1
        return int(np.clip(round(1.2 / np.median(steps)), 1, _MAX_LEAPS))

    def _mixture_gradient(self, rows: Array) -> Array:
        white = (rows - self._clusters.means[:, None]) @ self._whiteners.mT
        shares = special.softmax(self._log_terms(rows), axis=0)
        return -((shares[..., None] * white) @ self._whiteners).sum(0)

    def _at(self, labels: Array, white: Array) -> Particles:
        rows = self._clusters.means[labels] + _by_cluster(self._roots, labels, white)
        return self._path.at(np.clip(rows, -FAR, FAR), self._beta)

    def _accepted(self, old: Particles, new: Particles, energy: Array) -> tuple[Particles, Array]:
        def excess(some: Particles) -> Array:
            log_mixture = special.logsumexp(self._log_terms(some.rows), axis=0)
            return np.fmax(some.log_start + self._beta * some.log_ratio, -HUGE) - log_mixture

        moved = excess(new) - excess(old) - energy > -self._rng.standard_exponential(len(old.rows))
        return old.replaced(moved := moved & np.isfinite(new.log_ratio), new), moved


def _by_cluster(matrices: Array, labels: Array, vectors: Array) -> Array:
    """Each vector times its own cluster's matrix."""
    result = np.empty_like(vectors)
    for label, matrix in enumerate(matrices):
        own = labels == label
        result[own] = vectors[own] @ matrix.T
    return result


def standard_draws(support: SupportTransform, start: Density, count: int, rng: Rng) -> Array:
    """A vague prior's may overflow, or round onto a bound."""
    with np.errstate(all="ignore"):
        rows = support.forward(NUMPY, draw(start, count, rng, float))[0]
    return np.clip(np.nan_to_num(rows), -FAR, FAR)
