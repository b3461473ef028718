"""A proposal for a model's posterior, or for a log-density, from nothing else."""

from dataclasses import replace
from typing import Any

import numpy as np

from fboost.boosting.options import Options
from fboost.core import Host, Layout, Model, Rng, Site, Stream, find
from fboost.data.cleaning import as_sample
from fboost.data.selection import by_known_names
from fboost.data.supports import read_support
from fboost.densities.density import Density
from fboost.densities.external import ExternalDensity
from fboost.densities.student import StudentT
from fboost.densities.transformed import Constrained, Warped, standard_form, through
from fboost.fits.fit import Fit, sample_of
from fboost.fits.scores import scored
from fboost.fits.wrapping import truncate, wrap
from fboost.inference.adaptation import MIN_PROBLEM_BUDGET, Problem, adapt, rough_fit
from fboost.inference.defensive import DEFENSIVE_WEIGHT
from fboost.inference.diagnostics import Iterate
from fboost.models.draws import model_layout
from fboost.models.structure import Structure, read_structure
from fboost.models.targets import ModelPrior, function_target, is_log_density, model_target
from fboost.training.em import cover
from fboost.training.layers import box_of, boxed
from fboost.training.preconditioning import PRECONDITIONER_ROWS
from fboost.training.warps import warped
from fboost.transforms.support import SupportTransform

_PATCH_WEIGHT = 0.1  # which costs at most that share of the effective size


def fit_proposal(
    model: Model,
    base: Fit | Any,
    support: Any,
    budget: int,
    options: Options,
    seed: int,
    progress: bool | None,
) -> tuple[Fit, Host]:
    rng = Stream.PROPOSAL.of(seed)
    if budget < MIN_PROBLEM_BUDGET:
        raise ValueError(f"max_evaluations must be at least {MIN_PROBLEM_BUDGET:,}, not {budget}.")
    if is_log_density(model):
        model = model.suited_to([base])
        layout = _layout_of(model.host, base, support)
        target, absorbed = function_target(model, layout), ""
    else:
        found = read_structure(model)
        if not (names := list(found.latents)):
            raise ValueError("The model has no latent sites, so it has no posterior to fit.")
        model = model.suited_to(facts.distribution for facts in found.latents.values())
        layout = model_layout(model, found, names, by_known_names(support, names))
        target, absorbed = model_target(model, layout, found), found.earlier_fits()
    host = model.host
    if base is None:
        start = prior_start(model, layout, found, rng)
    else:
        start = truncate(wrap(host, base, layout), layout, rng).density
    problem = Problem(layout, start, target, int(budget))
    fit = _defended(*adapt(host, problem, options, seed, progress), rng)
    return replace(fit, absorbed=absorbed), host


def prior_start(model: Model, layout: Layout, found: Structure, rng: Rng) -> Density:
    if improper := [name for name, facts in found.latents.items() if not facts.drawable]:
        raise ValueError(
            f"{improper} have no proper prior. Give them one, leave out any reparam handler that "
            "made them, or pass base= to start from."
        )
    prior = ExternalDensity.of(ModelPrior(model, layout, found))
    if all(facts.proper for facts in found.latents.values()):
        return prior
    # Given a fixed site, the rest of a joint prior has draws but no normalised density.
    return rough_fit(layout, sample_of(layout, prior, PRECONDITIONER_ROWS, rng), rng)


def _layout_of(host: Host, base: Any, support: Any) -> Layout:
    if base is None:
        raise TypeError("Pass model_args for a model or, for a log-density, a base to start from.")
    layout = wrap(host, base).layout
    if support is None:
        return layout
    shape = layout.event_shape
    return Layout((Site("", shape, read_support(host, support, shape, "the target")),))


def _defended(iterate: Iterate, start_support: SupportTransform, rng: Rng) -> Fit:
    """With a wide patch where the fit is too thin, and heavy tails as wide as the start."""
    fit, support = iterate.fit, standard_form(iterate.fit.support, iterate.fit.density).support
    thin = support.standardise(as_sample(fit.layout, iterate.draws.rows, rng, iterate.thin_weights))
    # In a funnel's neck, only a Gaussian that is warped as the fit is can be of any use.
    warps = next((part.warps for part in find(fit.density, Warped)), ())
    wide = cover(warped(thin, warps), 2, rng, blur=2.0).density()
    patch = Constrained(support, boxed(through(warps, wide), box_of(support), rng))
    widths = np.where(start_support.heavy, 1.0, 1.2)
    student = StudentT.from_parameters(np.zeros(support.dim), widths, start_support.heavy)
    tails = Constrained(start_support, student)
    shares = _PATCH_WEIGHT, DEFENSIVE_WEIGHT
    note = f"{sum(shares):.0%} of the mass is defensive, wider than the target"
    fresh = as_sample(fit.layout, iterate.draws.rows, rng, iterate.draws.weights)
    return scored(fit.mixed_with([patch, tails], shares, note), fresh)
