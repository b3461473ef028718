"""The evidence to a given precision: a search, then weighted draws until second opinions agree."""

import math

import numpy as np

from fboost.boosting.options import read_options
from fboost.core import Rng, Stream
from fboost.densities.mixture import blend
from fboost.inference.adaptation import POOR, Aim, Search
from fboost.inference.chains import Visits, least_budget
from fboost.inference.defensive import DEFENSIVE_WEIGHT
from fboost.inference.problems import Problem
from fboost.inference.proposal import patch
from fboost.inference.results import ImportanceResult, Weighing, warned
from fboost.models.evaluator import counting

_AIM = Aim(passable=0.6, enough=0.6, is_frugal=True, share=0.6)
_Z_SHARE = 0.4  # of the tolerance, that the error of a proposal's own Z may be
_PATCH_SHARE, _GUARD_SHARE = 0.05, 0.01
_MAX_ESS = 10_000  # that is asked for besides the standard error, so that `resample` is of use
_FIRST_DRAWS, _GROWTH = 4096, 0.6  # and the most that are added at once, as a share
# Evaluations for the chains: over the square of the quality, and at the most.
_CHAINS, _MOST_CHAINS = 1800, 100_000
_RETRIES = 3
_TEMPERING_LEAD = 3.0  # nats: an unbiased estimate is so high at most one time in twenty
_REMEDY = "Raise max_evaluations, reparameterise the model, or pass MCMC draws as draws=."


def run_evidence(
    problem: Problem, tolerance: float, seed: int, progress: bool | None
) -> ImportanceResult:
    evaluator, rng = problem.evaluator, Stream.EVIDENCE.of(seed)
    aim = _AIM._replace(log_z_se=_Z_SHARE * min(tolerance, _MAX_ESS**-0.5))
    evaluator.economise()
    with counting(evaluator, progress) as tell:
        search = Search(problem, aim, read_options(evaluator.host), seed, tell)
        for retries in range(_RETRIES, -1, -1):
            search.run()
            tell(90, "weighing")
            weighing, visits = _first_weighing(search, tolerance, rng)
            if _weigh(weighing, problem, tolerance, may_retry=retries > 0):
                break
            search.learn_from(visits)
    found, faults = weighing.weights(), _faults(weighing, tolerance)
    if found.se > tolerance:
        faults.append(f"the budget ended at a standard error of {found.se:.3g}")
    if not search.is_complete:
        faults.append("the budget cut short the search for modes")
    elif search.tempered > found.log_mean + _TEMPERING_LEAD:
        faults.append(f"tempering gave {search.tempered:.1f}, so some mass may have been lost")
    return warned(weighing.result(faults, _REMEDY))


def _first_weighing(search: Search, tolerance: float, rng: Rng) -> tuple[Weighing, Visits | None]:
    """Some draws from the best proposal, and chains that are longer the poorer it seems."""
    problem, best = search.problem, search.best
    parts = best.candidate.density, patch(search, rng), search.guard, problem.start
    shares = _PATCH_SHARE, _GUARD_SHARE, DEFENSIVE_WEIGHT
    proposal, log_z_se = blend(parts, [1 - sum(shares), *shares]), best.candidate.report.log_z_se
    weighing = Weighing(problem.evaluator, problem.layout, proposal, log_z_se, rng)
    count = max(_FIRST_DRAWS, int(0.5 * _wanted_ess(tolerance) / max(best.quality, POOR)))
    weighing.extend(problem.evaluator.whole_batches(min(count, problem.left // 2)))
    share = max(weighing.weights().ess, 1) / len(weighing.log_weights)
    wanted = np.clip(
        _CHAINS / (share * max(best.quality, POOR)), least_budget(problem.layout), _MOST_CHAINS
    )
    return weighing, weighing.consult_chains(min(int(wanted), problem.left // 2))


def _weigh(weighing: Weighing, problem: Problem, tolerance: float, may_retry: bool) -> bool:
    """Add draws until they suffice, or the budget ends. False if a new proposal would do better."""
    while True:
        found, count = weighing.weights(), len(weighing.log_weights)
        shortfall = max((found.se / tolerance) ** 2, _wanted_ess(tolerance) / max(found.ess, 1))
        faults = _faults(weighing, tolerance)
        is_stuck = bool(faults) and shortfall <= 0.5  # more draws have not mended them
        is_slow = found.ess < POOR * count and shortfall * count > problem.left / 2
        is_poor = is_stuck or is_slow or found.missed > tolerance
        if is_poor and may_retry and problem.left > problem.budget / 3:
            return False
        if is_stuck or not problem.left or (shortfall <= 1 and not faults):
            return True
        more = count * float(np.clip(1.02 * shortfall - 1, 0.3 if faults else 0.02, _GROWTH))
        weighing.extend(min(problem.evaluator.whole_batches(math.ceil(more)), problem.left))


def _wanted_ess(tolerance: float) -> float:
    return min(tolerance**-2, _MAX_ESS)


def _faults(weighing: Weighing, tolerance: float) -> list[str]:
    """The weights' tail is moot while no one draw moves the estimate by half the tolerance."""
    return weighing.faults(even=len(weighing.log_weights) * tolerance / 2)
