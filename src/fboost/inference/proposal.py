"""`fit_target`: the best candidate of a search, defended so that no weight is huge."""

import warnings
from dataclasses import replace

import numpy as np

from fboost.boosting.options import Options
from fboost.core import Rng, Stream, find
from fboost.data.cleaning import as_sample
from fboost.data.validation import beyond_float32
from fboost.densities.density import Density
from fboost.densities.student import StudentT
from fboost.densities.taught import TaughtDensity
from fboost.densities.transformed import (
    Constrained,
    Standardised,
    Warped,
    constrained,
    standard_form,
    through,
)
from fboost.fits.fit import Fit
from fboost.fits.scores import scored
from fboost.inference.adaptation import POOR, Aim, Search
from fboost.inference.defensive import DEFENSIVE_WEIGHT
from fboost.inference.problems import Problem
from fboost.models.evaluator import counting
from fboost.training.em import cover
from fboost.training.layers import box_of, boxed
from fboost.training.warps import warped

_PATCH_WEIGHT = 0.1  # which costs at most that share of the effective size
# Past the second, a better proposal would save at most a fifth of the draws.
_AIM = Aim(passable=0.65, enough=0.8, is_frugal=False)


def fit_proposal(problem: Problem, options: Options, seed: int, progress: bool | None) -> Fit:
    layout, evaluator, rng = problem.layout, problem.evaluator, Stream.DEFENCE.of(seed)
    with counting(evaluator, progress) as tell:
        search = Search(
            problem, _AIM._replace(is_frugal=evaluator.is_black_box), options, seed, tell
        )
        search.run()
    best = search.best
    notes = [f"importance weights for the target were worth {best.quality:.0%} of the draws"]
    if best.quality < POOR:
        notes[0] += (
            ", so the fit is poor. Raise max_evaluations, reparameterise, or fit MCMC draws instead"
        )
        warnings.warn(f"fboost: {notes[0]}.", RuntimeWarning, stacklevel=3)
    if not search.is_complete:
        notes.append("the budget cut short the search for modes")
    fresh = as_sample(layout, best.draws.rows, rng, best.draws.weights)
    report = replace(best.candidate.report, model_evaluations=evaluator.count, notes=tuple(notes))
    fit = Fit.of(layout, search.support, fresh, best.candidate.density, report)
    fit = replace(fit, needs_float64=beyond_float32(layout, fresh), absorbed=problem.absorbed)
    start = search.start_support
    widths = np.where(start.heavy, 1.0, 1.2)
    tails = Constrained(start, StudentT.from_parameters(0 * widths, widths, start.heavy))
    parts, shares = [patch(search, rng), tails], (_PATCH_WEIGHT, DEFENSIVE_WEIGHT)
    note = f"{sum(shares):.0%} of the mass is defensive, wider than the target"
    return scored(fit.mixed_with(parts, shares, note), fresh)


def patch(search: Search, rng: Rng) -> Density:
    """A wide density where the best candidate is too thin."""
    iterate = search.best
    density = iterate.candidate.density
    if isinstance(taught := getattr(density, "inner", None), TaughtDensity):
        density = constrained(search.support, taught.base)
    support = standard_form(search.support, density).support
    thin = as_sample(search.problem.layout, iterate.draws.rows, rng, iterate.thin_weights)
    # In a funnel's neck, only a Gaussian that is warped as the fit is can be of any use.
    is_nested = bool(find(density, Standardised))
    warps = () if is_nested else next((part.warps for part in find(density, Warped)), ())
    wide = cover(warped(support.standardise(thin), warps), 2, rng, blur=2.0).density()
    return Constrained(
        support, boxed(through(warps, wide), None if is_nested else box_of(support), rng)
    )
