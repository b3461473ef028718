"""Chains on a target from weighted draws of it. They go where those draws' proposal did not."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fboost.core import NUMPY, Array, Layout, Rng, Sample, relative_weights, resample
from fboost.inference.draws import WeightedDraws
from fboost.inference.smc import Population
from fboost.models.evaluator import Evaluator
from fboost.teaching.local_scales import centring
from fboost.teaching.teacher import Evaluations
from fboost.transforms.support import SupportTransform

_CHAINS, _A_COLUMN, _FEWEST = 256, 5, 64
_LEAST_BUDGET = 2400
_COST = 7  # evaluations of a chain in a round
_KEPT_SHARE = 0.6  # of the rounds, which are the last
_MAX_ROUNDS, _ROUNDS_APART = 40, 3  # and those between visits that are about independent


class Visits(NamedTuple):
    draws: WeightedDraws
    log_target: Array
    support: SupportTransform  # in which the chains ran


def least_budget(layout: Layout) -> int:
    """For a second opinion: a few rounds or, in many columns, one."""
    return max(_LEAST_BUDGET, (_COST + 2) * (layout.size + _FEWEST))


def run_chains(
    evaluator: Evaluator, layout: Layout, sample: Sample, budget: int, rng: Rng
) -> Visits | None:
    """None if the budget, or the sample, is too small for the columns."""
    last, wanted = evaluator.count + budget, max(_CHAINS, _A_COLUMN * layout.size)
    count = min(wanted, budget // (_COST + 2)) // evaluator.batch * evaluator.batch
    if min(count, 2 * sample.effective_size) < max(_FEWEST, layout.size):
        return None
    rows = sample.rows[sample.draw(count, rng)]
    support = SupportTransform.fitted(layout.constraints, sample)
    chains = Population.at_target(evaluator, support, rows, rng)
    first = chains.particles
    if warps := centring(support, Evaluations(first.rows, *first.tempered(1.0))):
        support = replace(support, warps=warps)
        chains = Population.at_target(evaluator, support, rows, rng)
    visits: list[tuple[Array, Array]] = []
    while evaluator.count + _COST * count <= last and len(visits) < _MAX_ROUNDS:
        chains.settle(_COST)
        chosen = resample(relative_weights(chains.log_weights), count, rng)
        visits.append((chains.particles.rows[chosen], chains.particles.log_ratio[chosen]))
    kept = visits[int((1 - _KEPT_SHARE) * len(visits)) :]
    standard, values = map(np.concatenate, zip(*kept, strict=True))
    rows, log_jacobian = support.inverse(NUMPY, standard)
    weights = np.full(len(rows), max(1 / len(kept), 1 / _ROUNDS_APART))
    return Visits(WeightedDraws(rows, weights), values - log_jacobian, support)
