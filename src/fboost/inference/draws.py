"""The first weighted draws of a target, from its start or from the user."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fboost.core import (
    FAR,
    NUMPY,
    Array,
    Layout,
    Progress,
    Rng,
    Sample,
    effective_size,
    largest_power,
    relative_weights,
    truncated_weights,
)
from fboost.data.cleaning import as_sample
from fboost.densities.density import draw, log_prob
from fboost.inference.particles import TemperingPath, standard_draws
from fboost.inference.problems import Problem, start_support
from fboost.inference.smc import Population
from fboost.models.evaluator import Evaluator
from fboost.teaching.teacher import Evaluations, Teacher
from fboost.transforms.support import SupportTransform

MOST_DRAWS = 20_480  # for any one fit
_A_COLUMN, _USUAL, _MOST = 32, 384, 1024  # particles, and their usual range
_A_PARTICLE, _FEWEST = 80, 128  # of the budget, and the fewest particles for a small one
_DIRECT = 0.05  # the effective share of a start's draws, past which it needs no tempering
_CHECKED = 32  # rows, at which the gradient is checked
_WORTH, _MOST_WORTH = 0.4, 4.0  # in independent draws: of a particle, and of any one row
_GIVEN_ROWS, _GIVEN_SHARE = 4096, 0.1  # of the user's draws that are evaluated, and of the budget


class WeightedDraws(NamedTuple):
    rows: Array  # in the user's coordinates
    weights: Array  # toward the target; they sum to their effective size

    @classmethod
    def of(cls, rows: Array, log_weights: Array, least: float = 0.0) -> WeightedDraws:
        """With weights that are flattened, if they would be worth fewer than `least`."""
        weights = truncated_weights(largest_power(log_weights, least) * log_weights)
        # Flattened ones follow their proposal in part, and so count for less.
        size = effective_size(weights)
        worth = min(size, math.sqrt(size * effective_size(relative_weights(log_weights))))
        return cls(rows, weights * (worth / weights.sum()))


def joined(layout: Layout, parts: Sequence[WeightedDraws], rng: Rng) -> Sample:
    """With the copies of a row made one. Those of a stuck chain would be fitted as a spike."""
    rows, weights = map(np.concatenate, zip(*parts, strict=True))
    rows, copies = np.unique(rows, axis=0, return_inverse=True)
    weights = np.minimum(np.bincount(copies.ravel(), weights), _MOST_WORTH)
    return as_sample(layout, rows, rng, weights / weights.max())


class FirstDraws(NamedTuple):
    draws: WeightedDraws
    support: SupportTransform  # which standardises the start
    population: Population | None  # None if the start's own draws would do


def first_draws(
    problem: Problem, direct: int, rng: Rng, tell: Progress, checks_gradient: bool = False
) -> FirstDraws:
    """Tempered particles or, if the start is near enough, up to `direct` of its own draws."""
    evaluator, support = problem.evaluator, start_support(problem.layout, problem.start, rng)
    if checks_gradient:
        evaluator.check_gradient(support, standard_draws(support, problem.start, _CHECKED, rng))
    if given := problem.draws:
        count = evaluator.whole_batches(int(min(_GIVEN_ROWS, _GIVEN_SHARE * problem.budget)))
        rows = given.rows[given.draw(min(count, len(given)), rng)]
        own = SupportTransform.fitted(problem.layout.constraints, given)
        population = Population.at_target(evaluator, own, rows, rng)
        return FirstDraws(_particle_draws(population), support, population)
    most = np.clip(_A_COLUMN * support.dim, _USUAL, _MOST)
    count = evaluator.whole_batches(int(np.clip(problem.budget // _A_PARTICLE, _FEWEST, most)))
    path, budget = TemperingPath(evaluator, support, problem.start), problem.budget // 2
    population = Population.from_start(path, problem.start, count, budget // 2, rng)
    weights = relative_weights(population.particles.log_ratio)
    tried = len(weights) / math.exp(population.log_evidence)  # with those that had no mass
    if effective_size(weights) > _DIRECT * tried:
        rows = draw(problem.start, min(direct, problem.budget // 4), rng, float)
        log_weights = weighed(evaluator, support, rows)[0] - log_prob(problem.start, rows)
        usable = np.isfinite(log_weights)
        return FirstDraws(WeightedDraws.of(rows[usable], log_weights[usable]), support, None)
    population.temper(count, budget - evaluator.count, tell)
    return FirstDraws(_particle_draws(population), support, population)


def _particle_draws(population: Population) -> WeightedDraws:
    rows, weights = WeightedDraws.of(population.rows, population.log_weights)
    return WeightedDraws(rows, _WORTH * weights)


def weighed(
    evaluator: Evaluator, support: SupportTransform, rows: Array
) -> tuple[Array, Evaluations]:
    """The target's log-density at rows in the user's coordinates, and what it can teach."""
    with np.errstate(all="ignore"):
        standard, log_jacobian = support.forward(NUMPY, rows)
        found = Teacher(evaluator, support, len(rows))(np.clip(standard, -FAR, FAR))
        # The target was evaluated at the nearest row in the support, which may be far likelier.
        has_underflowed = ((rows == 0) & (support.inverse_rows(NUMPY, standard) != 0)).any(1)
    return np.where(has_underflowed, -np.inf, found.values + log_jacobian), found
