"""A proposal for a model's posterior, or for a log-density, from nothing else."""

from dataclasses import replace
from typing import Any

import numpy as np

from fboost.adoption import HasFit, adopt, confine, require_alike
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
from fboost.inputs.draws import check_support_names, model_layout
from fboost.inputs.sites import require_proper, survey
from fboost.inputs.supports import read_support
from fboost.records import find
from fboost.space.chart import Chart
from fboost.space.layout import Layout, Site
from fboost.target_fitter import Goal, as_sample, fit_goal
from fboost.targets import ModelPrior, function_target, is_log_density, model_target

_MIN_BUDGET = 5000
_PATCH_WEIGHT = 0.1


def fit_proposal(
    model: Model,
    base: Any,
    support: Any,
    budget: int,
    options: Options,
    seed: int,
    progress: bool | None,
) -> Fit:
    host, rng = model.host, np.random.default_rng([seed, 4])
    if budget < _MIN_BUDGET:
        raise ValueError(f"max_evaluations must be at least {_MIN_BUDGET:,}, not {budget}.")
    if is_log_density(model):
        layout = _layout_of(host, base, support)
        target = function_target(model, layout)
    else:
        found = survey(model, {})
        if not found.sites:
            raise ValueError("The model has no latent sites, so it has no posterior to fit.")
        check_support_names(support, list(found.sites))
        layout = model_layout(model, found, list(found.sites), support)
        target = model_target(model, layout, found)
        if base is None:
            require_proper(found, layout.names, "Give them one, or pass base= to start from.")
    if base is None:
        start: Density = Foreign.of(ModelPrior(model, layout))
    else:
        adopted = adopt(host, base)
        require_alike(base, adopted, layout)
        start = confine(adopted, layout, Chart.unscaled(layout.regions), rng).density
    goal = Goal(layout, start, target, FOR_A_PROPOSAL, int(budget))
    return _defended(*fit_goal(host, goal, options, seed, progress), rng)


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
