"""The evidence to a given precision: a search, then weighted draws until second opinions agree."""

import math

import numpy as np

from fboost.boosting.options import read_options
from fboost.core import Progress, Rng, Stream
from fboost.densities.mixture import blend
from fboost.inference.adaptation import POOR, Aim, Search
from fboost.inference.defensive import DEFENSIVE_WEIGHT
from fboost.inference.problems import Problem
from fboost.inference.proposal import patch
from fboost.inference.results import ImportanceResult, Weighing, warned
from fboost.models.evaluator import counting

_AIM = Aim(passable=0.6, enough=0.6, is_frugal=True, share=0.6)
_PATCH_SHARE, _GUARD_SHARE = 0.06, 0.02
_MAX_ESS = 10_000  # that is asked for besides the standard error, so that `resample` is of use
_FIRST_DRAWS, _GROWTH = 4096, 3  # and the most by which their number is multiplied at once
_CHAINS, _MOST_CHAINS = 2000, 100_000  # evaluations for a proposal of good quality, and at the most
_ATTEMPTS = 4
_TEMPERING_LEAD = 3.0  # nats: an unbiased estimate is so high at most one time in twenty
_REMEDY = "Raise max_evaluations, reparameterise the model, or pass MCMC draws as draws=."


def run_evidence(
    problem: Problem, tolerance: float, seed: int, progress: bool | None
) -> ImportanceResult:
    evaluator, rng = problem.evaluator, Stream.EVIDENCE.of(seed)
    aim = _AIM._replace(log_z_se=min(_AIM.log_z_se, tolerance / 3))
    with counting(evaluator, progress) as tell:
        search = Search(problem, aim, read_options(evaluator.host), seed, tell)
        for attempt in range(_ATTEMPTS):
            search.run()
            may_retry = attempt < _ATTEMPTS - 1 and problem.left > problem.budget // 3
            weighing, faults = _weigh(search, tolerance, may_retry, rng, tell)
            if not (faults and may_retry and problem.left > problem.budget // 5):
                break
    found = weighing.weights()
    if found.se > tolerance:
        faults.append(f"the budget ended at a standard error of {found.se:.2g}")
    if not search.is_complete:
        faults.append("the budget cut short the search for modes")
    elif search.tempered > found.log_mean + _TEMPERING_LEAD:
        faults.append(f"tempering gave {search.tempered:.1f}, so some mass may have been lost")
    return warned(weighing.result(faults, _REMEDY))


def _weigh(
    search: Search, tolerance: float, may_retry: bool, rng: Rng, tell: Progress
) -> tuple[Weighing, list[str]]:
    """Draws from the best proposal so far, until they suffice or show that it can be bettered."""
    problem, best = search.problem, search.best
    parts = best.candidate.density, patch(search, best, rng), search.guard, problem.start
    shares = _PATCH_SHARE, _GUARD_SHARE, DEFENSIVE_WEIGHT
    proposal, log_z_se = blend(parts, [1 - sum(shares), *shares]), best.candidate.report.log_z_se
    weighing = Weighing(problem.evaluator, problem.layout, proposal, log_z_se, rng)
    wanted = min(tolerance**-2, _MAX_ESS)
    tell(90, "weighing")
    first = max(_FIRST_DRAWS, int(0.5 * wanted / max(best.quality, POOR)))
    weighing.extend(min(problem.evaluator.whole_batches(first), _affordable(problem, 0.7)))
    doubt = max(
        len(weighing.log_weights) / max(weighing.weights().ess, 1), 1 / max(best.quality, 0.01)
    )
    visits = weighing.consult_chains(int(min(_CHAINS * doubt**2, _MOST_CHAINS, problem.left // 3)))
    while True:
        found, count = weighing.weights(), len(weighing.log_weights)
        faults = weighing.faults(even=count * tolerance / 2)
        shortfall = max((found.se / tolerance) ** 2, wanted / max(found.ess, 1))
        if DEBUG:
            print("   weigh", count, found, faults, problem.evaluator.count)
        if may_retry and (found.missed > tolerance or (shortfall * count > problem.left / 2)):
            faults = faults or ["the proposal is poor"]
            break
        if (shortfall <= 1 and not faults) or not problem.left or (faults and shortfall <= 0.5):
            break
        more = count * float(np.clip(1.03 * shortfall - 1, 0.5 if faults else 0.03, _GROWTH - 1))
        weighing.extend(min(problem.evaluator.whole_batches(math.ceil(more)), problem.left))
    if faults and may_retry and found.ess:
        search.learn_from(visits, POOR / 4)
    return weighing, faults


def _affordable(problem: Problem, share: float) -> int:
    return min(problem.evaluator.whole_batches(int(share * problem.left)), problem.left)


DEBUG = False
