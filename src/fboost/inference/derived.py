"""A fit to a density that is known but has no draws: find it, then let it teach."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fboost.boosting.options import read_options
from fboost.core import Array, Layout, Model, Stream, fixed_stream
from fboost.data.distributions import joint_of
from fboost.densities.density import draw
from fboost.fits.bases import AUTO
from fboost.fits.fit import Fit
from fboost.fits.fitter import Fitter
from fboost.inference.chains import run_chains
from fboost.inference.draws import MOST_DRAWS, first_draws, joined
from fboost.inference.problems import Problem, prior_start
from fboost.models.draws import model_layout
from fboost.models.evaluator import counting
from fboost.models.structure import read_structure
from fboost.models.targets import model_target
from fboost.teaching.fitter import MAX_BUDGET, CannotTeachError, Lesson, Taught, teach
from fboost.teaching.lessons import CLOSE
from fboost.training.preconditioning import PRECONDITIONER_ROWS

_FAR_SHARE = 0.05  # of a new fit that may lie past what an old one knew, before the user is told
_CHAINS_SHARE, _CHAINS_BUDGET = 0.2, 25_000  # of what tempering leaves, and at the most
_POOR = 0.5  # nats of KL, past which a note is not enough


def fit_known(
    problem: Problem, seed: int, progress: bool | None = None, close: float = CLOSE
) -> Taught:
    evaluator, rng = problem.evaluator, Stream.ADAPTATION.of(seed)
    with counting(evaluator, progress) as tell:
        first, _, population = first_draws(problem, MOST_DRAWS, rng, tell)
        sample = joined(problem.layout, [first], rng)
        budget = min(int(_CHAINS_SHARE * problem.left), _CHAINS_BUDGET)
        if population and (visits := run_chains(evaluator, problem.layout, sample, budget, rng)):
            sample = joined(problem.layout, [first, visits.draws], rng)
        fitter = Fitter(
            evaluator.host, problem.layout, sample, AUTO, read_options(evaluator.host), seed
        )
        scouts = draw(problem.start, PRECONDITIONER_ROWS, rng, float)
        try:
            lesson = Lesson(evaluator, min(MAX_BUDGET, problem.left), True, scouts, close)
            taught = teach(fitter, lesson, lambda percent, doing: tell(30 + 0.7 * percent, doing))
        except CannotTeachError as reason:
            raise ValueError(
                f"The target cannot be learned: {reason}. Run MCMC on it, and fit the draws."
            ) from None
    fit = taught.fit.reporting(model_evaluations=evaluator.count)
    if (kl := fit.report.kl or 0) > _POOR:
        message = f"fboost: the fit is {kl:.1f} nats from its target. Fit MCMC draws instead."
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    return taught._replace(fit=fit)


def noting_extrapolation(fit: Fit, earlier: Sequence[Fit]) -> Fit:
    """With a note, if it lies where an earlier fit, of some or all of its sites, only guesses."""
    rows = fit.resampled(PRECONDITIONER_ROWS, fixed_stream())
    share = max(
        float(old.beyond(rows_for(old.layout, fit.layout, np, rows)).mean()) for old in earlier
    )
    note = f"{share:.0%} of the mass lies past what an earlier fit was fitted on"
    return fit.noting(note * (share > _FAR_SHARE))


def rows_for(part: Layout, whole: Layout, xp: Any, rows: Array) -> Array:
    """The columns of some sites, and of a plate that has grown only the first entries."""
    if not whole.named:
        return rows
    named = whole.unflatten(rows)
    return part.flatten(xp, {one.name: one.leading(named[one.name]) for one in part.sites})


def update(model: Model, prior: Fit, budget: int, seed: int, progress: bool | None) -> Fit:
    """The model already has this fit as its prior."""
    rng, found = Stream.UPDATE.of(seed), read_structure(model)
    if discrete := [name for name, facts in found.latents.items() if facts.discrete]:
        raise ValueError(
            f"update cannot fit the discrete sites {discrete}. Sum them out of the model."
        )
    model = model.suited_to(facts.distribution for facts in found.latents.values())
    names = list(dict.fromkeys([*prior.layout.names, *found.latents]))
    layout = model_layout(model, found, names, None)
    joint: Any = joint_of(found.latents[names[0]].distribution)
    start = (within := joint.placed.to_numpy()).density
    if layout.labels == within.layout.labels:
        layout = within.layout
    else:
        start = prior_start(model, layout, found, rng)
    problem = Problem.of(model.host, layout, start, model_target(model, layout, found), budget)
    fit, evidence = fit_known(problem, seed, progress)
    se = math.hypot(evidence.se, within.report.log_z_se)
    fit = replace(fit, absorbed=found.earlier_fits()).reporting(
        log_evidence=evidence.value, log_evidence_se=se
    )
    return noting_extrapolation(fit, [prior])
