"""A proposal for a model's posterior, or for a log-density, from nothing else."""

from dataclasses import replace
from typing import Any

import numpy as np

from fboost.adoption import HasFit, adopt, confine, require_alike
from fboost.composition import rough_fit, sample_of
from fboost.defence import DEFENSIVE_WEIGHT
from fboost.densities.charted import Constrained
from fboost.densities.density import Density
from fboost.densities.foreign import Foreign
from fboost.densities.mixture import blend
from fboost.densities.tails import Tails
from fboost.densities.warped import Warped, through
from fboost.fit import Fit
from fboost.fitting.boosting import Options
from fboost.fitting.mixtures import cover
from fboost.fitting.warping import warped
from fboost.grading import FOR_A_PROPOSAL, Attempt
from fboost.host import Host, Model
from fboost.inputs.draws import by_known_names, model_layout
from fboost.inputs.sites import Survey, survey
from fboost.inputs.supports import read_support
from fboost.records import find
from fboost.space.chart import Chart
from fboost.space.layout import Layout, Site
from fboost.target_fitter import Goal, as_sample, fit_goal
from fboost.targets import ModelPrior, function_target, is_log_density, model_target

_MIN_BUDGET = 5000
_PATCH_WEIGHT = 0.1
_ROUGH_ROWS = 2048


def fit_proposal(
    model: Model,
    base: Any,
    support: Any,
    budget: int,
    options: Options,
    seed: int,
    progress: bool | None,
) -> tuple[Fit, Host]:
    rng = np.random.default_rng([seed, 4])
    if budget < _MIN_BUDGET:
        raise ValueError(f"max_evaluations must be at least {_MIN_BUDGET:,}, not {budget}.")
    if is_log_density(model):
        model = model.suited_to([base])
        layout = _layout_of(model.host, base, support)
        target, absorbed = function_target(model, layout), ""
    else:
        found = survey(model)
        if not (names := list(found.latents)):
            raise ValueError("The model has no latent sites, so it has no posterior to fit.")
        model = model.suited_to(facts.distribution for facts in found.latents.values())
        layout = model_layout(model, found, names, by_known_names(support, names))
        target, absorbed = model_target(model, layout, found), found.earlier_fits()
    host = model.host
    if base is None:
        start = _prior_start(model, layout, found, rng)
    else:
        adopted = adopt(host, base)
        require_alike(base, adopted, layout)
        start = confine(adopted, layout, Chart.unscaled(layout.regions), rng).density
    goal = Goal(layout, start, target, FOR_A_PROPOSAL, int(budget))
    fit = _defended(*fit_goal(host, goal, options, seed, progress), rng)
    return replace(fit, absorbed=absorbed), host


def _prior_start(model: Model, layout: Layout, found: Survey, rng: np.random.Generator) -> Density:
    if improper := [name for name, facts in found.latents.items() if not facts.drawable]:
        raise ValueError(
            f"{improper} have no proper prior. Give them one, leave out any reparam handler that "
            "made them, or pass base= to start from."
        )
    prior = Foreign.of(ModelPrior(model, layout, found))
    if all(facts.proper for facts in found.latents.values()):
        return prior
    # Given a fixed site, the rest of a joint prior has draws but no normalised density.
    return rough_fit(layout, sample_of(layout, prior, _ROUGH_ROWS, rng), rng)


def _layout_of(host: Host, base: Any, support: Any) -> Layout:
    if base is None:
        raise TypeError("Pass model_args for a model or, for a log-density, a base to start from.")
    if isinstance(base, HasFit) and support is None:
        return base._numpy_fit().layout
    regions, shape = adopt(host, base).regions, (*base.batch_shape, *base.event_shape)
    if support is not None:
        regions = read_support(host, support, shape, "the target")
    return Layout((Site("", shape, regions),))


def _defended(attempt: Attempt, start_chart: Chart, rng: np.random.Generator) -> Fit:
    """With a wide patch where the fit is too thin, and heavy tails as wide as the start."""
    fit, chart = attempt.fit, attempt.fit.frame.chart
    thin = chart.standardise(as_sample(fit.layout, attempt.draws.rows, rng, attempt.thin_weights))
    # In a funnel's neck, only a Gaussian that is warped as the fit is can be of any use.
    warps = next((part.warps for part in find(fit.density, Warped)), ())
    patch = Constrained(
        chart, through(warps, cover(warped(thin, warps), 2, rng, blur=2.0).density())
    )
    widths = np.where(start_chart.heavy, 1.0, 1.2)
    tails = Constrained(
        start_chart, Tails.around(np.zeros(chart.freedom), widths, start_chart.heavy)
    )
    defence = _PATCH_WEIGHT + DEFENSIVE_WEIGHT
    density = blend([fit.density, patch, tails], [1 - defence, _PATCH_WEIGHT, DEFENSIVE_WEIGHT])
    notes = (*fit.report.notes, f"{defence:.0%} of the mass is defensive, wider than the target")
    return replace(fit, density=density, report=replace(fit.report, notes=notes))
