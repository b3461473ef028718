"""Sequential Monte Carlo from a start to a target, in which no mode is lost by chance."""

import math

import numpy as np
from scipy import special

from fboost.core import (
    NUMPY,
    Array,
    Progress,
    Rng,
    largest_power,
    relative_weights,
    resample,
)
from fboost.densities.density import Density
from fboost.densities.transformed import Constrained
from fboost.inference.clusters import cluster_gaussians, grouped, relabel
from fboost.inference.particles import Kernel, Particles, TemperingPath, standard_draws
from fboost.models.evaluator import Evaluator
from fboost.transforms.support import SupportTransform

_KEPT_SHARE = 0.4  # of the effective size from one temperature to the next
_DEAD = 1e-8  # of the heaviest cluster's mass, under which one is given up
_RETAINED = 0.5  # of its old place by the mean particle, at which a temperature's moves end
# Evaluations for each particle at one temperature, and more for each column. Weighted draws will
# mend what so few leave undone.
_COST, _BLIND_COST, _A_COLUMN = 3, 6, 0.05
_USEFUL_JUMPS = 0.15  # the share that must be accepted for another to be worth its cost
_HURRIED = 2.0  # times the step in temperature that the weights allow


class NoMassError(ValueError):
    """The start's draws have not found the target."""


class Population:
    """Its `log_weights` take the particles to the tempered density."""

    def __init__(self, path: TemperingPath, particles: Particles, beta: float, rng: Rng) -> None:
        self.path, self.particles, self.beta, self._rng = path, particles, beta, rng
        self.log_weights, self.labels = np.zeros(count := len(particles.rows)), np.zeros(count, int)
        self.log_evidence, self.is_hurried, self.jumped = 0.0, False, 1.0
        self._steps = np.full(count, 0.5)

    @classmethod
    def from_start(
        cls, path: TemperingPath, start: Density, count: int, budget: int, rng: Rng
    ) -> Population:
        """With more draws, if the target has mass at few."""
        evaluator, least = path.evaluator, path.support.dim + 5
        last, tried, found = evaluator.count + budget, 0, None
        while found is None or (
            len(found.rows) < max(count / 8, least) and evaluator.count + count <= last
        ):
            more = path.at(standard_draws(path.support, start, count, rng))
            more = more.take(np.isfinite(more.log_ratio))
            found, tried = more if found is None else found.joined(more), tried + count
        if len(found.rows) < least:
            raise NoMassError(
                "The target is zero or NaN at nearly every draw from the start. Check the model on "
                "its data, raise max_evaluations, or start from a base that is nearer the target."
            )
        made = cls(path, found, 0.0, rng)
        made.log_evidence = math.log(len(found.rows) / tried)
        return made

    @classmethod
    def at_target(
        cls, evaluator: Evaluator, support: SupportTransform, rows: Array, rng: Rng
    ) -> Population:
        """From draws of the target, in the user's coordinates."""
        path = TemperingPath(evaluator, support, None)
        found = path.at(support.forward(NUMPY, rows)[0], 1.0)
        if (usable := np.isfinite(found.log_ratio)).mean() < 0.5:
            raise NoMassError(
                "The target is zero or NaN at most of the draws. Pass those of this very model."
            )
        made = cls(path, found.take(usable), 1.0, rng)
        made.labels = grouped(made.particles.rows, rng)
        made._fit(made.log_weights)
        return made

    @property
    def rows(self) -> Array:
        """In the user's coordinates."""
        return self.path.support.inverse_rows(NUMPY, self.particles.rows)

    def mixture(self, evened: bool = False) -> Density:
        """Of its clusters, in the user's coordinates."""
        clusters = self.kernel.evened if evened else self.clusters
        return Constrained(self.path.support, clusters.density())

    def temper(self, count: int, budget: int, tell: Progress) -> None:
        """To the target, in longer steps than are safe if the budget demands it."""
        evaluator = self.path.evaluator
        last = evaluator.count + budget
        while self.beta < 1:
            self.labels = relabel(self.particles.rows, self.labels, self._rng)
            safe, left = self._safe_step(), (last - evaluator.count) / count
            step, cost = _paced(self.beta, safe, left)
            self.is_hurried |= step > _HURRIED * safe
            beta = 1.0 if step == 1 - self.beta else self.beta + step
            self._advance(beta, min(step, _HURRIED * safe), count)
            self._move(min(cost, self._usual_cost))
            tell(30 * self.beta**0.25, "tempering")
        self.labels = relabel(self.particles.rows, self.labels, self._rng)
        self._fit(self.log_weights)

    def settle(self, cost: int) -> None:
        """More moves at this temperature, for this many evaluations of each particle."""
        self.labels = relabel(self.particles.rows, self.labels, self._rng)
        self._advance(self.beta, 0.0, self.path.evaluator.whole_batches(len(self.labels)))
        self._move(cost, cost)

    @property
    def _usual_cost(self) -> float:
        if self.path.evaluator.no_gradient:
            return _BLIND_COST + 2 * _A_COLUMN * self.path.support.dim
        return _COST + min(_A_COLUMN * self.path.support.dim, 4)

    def _safe_step(self) -> float:
        """Within the clusters: a difference between those costs no particles."""
        ratios = self.particles.log_ratio
        tops = [np.quantile(ratios[self.labels == k], 0.75) for k in range(self.labels.max() + 1)]
        ratios = ratios - np.array(tops)[self.labels] if self.beta else ratios
        return largest_power(ratios, _KEPT_SHARE * len(ratios), 1 - self.beta)

    def _fit(self, log_weights: Array) -> Array:
        """The clusters and their kernel, and which particles are in one that is still alive."""
        masses = np.bincount(self.labels, relative_weights(log_weights))
        alive = np.flatnonzero(masses[self.labels] > _DEAD * masses.max())
        some = self.particles.take(alive)
        labels = np.unique(self.labels[alive], return_inverse=True)[1]
        gradients = some.tempered(self.beta)[1]
        self.clusters = cluster_gaussians(some.rows, gradients, log_weights[alive], labels)
        self.kernel = Kernel(self.path, self.clusters, self.beta, self._rng)
        return alive

    def _advance(self, beta: float, step: float, count: int) -> None:
        """Reweigh by this step, which is short of the true one in a hurry, and resample."""
        log_weights = self.log_weights + step * self.particles.log_ratio
        self.log_evidence += special.logsumexp(log_weights) - special.logsumexp(self.log_weights)
        self.beta = beta
        alive = self._fit(log_weights)
        chances = log_weights[alive] + self.kernel.log_tilt(self.particles.rows[alive])
        chosen = alive[resample(relative_weights(chances), count, self._rng)]
        self.particles, self._steps = self.particles.take(chosen), self._steps[chosen]

    def _move(self, most: float, least: int = 2) -> None:
        kernel, retained, cost = self.kernel, np.ones(len(self._steps)), 0
        jumps = self.jumped > _USEFUL_JUMPS / 3 or self._rng.random() < 0.3
        while (cost < least or retained.mean() > _RETAINED) and cost + 1 <= most:
            if jumps and most >= 2:
                # One counts for half, since it cannot lead past the particles that F was fitted to.
                self.particles, moved = kernel.jump(self.particles)
                retained, self.jumped = retained * (1 - 0.5 * moved), float(moved.mean())
                cost, jumps = cost + 1, False
                continue
            leaps = min(kernel.leaps(self._steps), int(most - cost))
            self.particles, kept, self._steps = kernel.turn(self.particles, self._steps, leaps)
            retained, cost = retained * kept, cost + leaps
            jumps = self.jumped > _USEFUL_JUMPS and bool(self.path.evaluator.no_gradient)
        rows = self.particles.rows
        self.log_weights, self.labels = -kernel.log_tilt(rows), kernel.labels(rows)


def _paced(beta: float, safe: float, left: float) -> tuple[float, float]:
    """The next step and its cost, with `left` evaluations of each particle to reach the end."""
    affordable = max(left / 2, 1)  # temperatures, in a geometric series
    forced = beta ** (1 - 1 / affordable) - beta if beta or affordable == 1 else 0
    to_go = 1 + (math.log(1 / beta) / math.log1p(safe / beta) if beta else 10)
    return min(max(safe, forced), 1 - beta), max(left / to_go, min(2, left))
