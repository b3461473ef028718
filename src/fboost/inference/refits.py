"""New fits that have no closed form in terms of the old: marginal, conditional and tempered."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fboost.boosting.options import read_options
from fboost.core import NUMPY, Array, Host, Layout, Model, Rng, Site, Stream, find, rewrite
from fboost.data.cleaning import as_sample
from fboost.data.selection import pick_names
from fboost.densities.boosted import FactoredDensity
from fboost.densities.density import Density
from fboost.densities.external import ExternalDensity
from fboost.densities.mixture import blend
from fboost.densities.transformed import Boxed, Truncated
from fboost.fits.bases import AUTO
from fboost.fits.composition import robustify
from fboost.fits.fit import Fit, sample_of
from fboost.fits.fitter import Fitter
from fboost.fits.placed import log_prob_of
from fboost.fits.wrapping import truncate, wrap
from fboost.inference.derived import fit_known
from fboost.inference.problems import Problem, rough_fit
from fboost.models.requirements import require_parents, require_partners, require_shapes
from fboost.models.structure import read_structure
from fboost.models.targets import ModelPrior, Target
from fboost.teaching.lessons import CLOSE
from fboost.teaching.marginals import gaussian_marginal, taught_marginal
from fboost.training.preconditioning import PRECONDITIONER_ROWS
from fboost.transforms.support import SupportTransform

_ROUGH = 0.3  # nats of a surrogate's error, of which the ripples of a fit to draws explain less
_REFIT_ROWS = 30_000  # several times those of a usual fit, so that refitting adds little error


def marginal(host: Host, fit: Fit, names: Sequence[str] | Sequence[int], seed: int) -> Fit:
    layout, columns = _select(fit.layout, names)
    rng = Stream.MARGINAL.of(seed)
    sample = as_sample(fit.layout, fit.resampled(_REFIT_ROWS, rng), rng)
    own = replace(sample, rows=sample.rows[:, columns])
    fitter = Fitter(host, layout, own, AUTO, read_options(host), seed)
    if fit.is_taught:
        return taught_marginal(fit, sample, columns, fitter, rng)
    if (normal := fit.gaussian) and fit.report.kl is not None:
        return gaussian_marginal(fit, normal, columns, fitter)
    return fitter.run(None)


def host_log_prob(host: Host, density: Density, rows: Array) -> Array:
    return host.run(log_prob_of, density, rows, (density.dim,))


def _select(layout: Layout, keys: Any) -> tuple[Layout, list[int]]:
    """Some sites by name or, without names, some columns by number."""
    if layout.named:
        spans = {site.name: (site, span) for site, span in layout.site_columns()}
        chosen = [spans[name] for name in pick_names(keys, layout.names)]
        indices = [index for _, span in chosen for index in range(span.start, span.stop)]
        return Layout(tuple(site for site, _ in chosen)), indices
    columns = np.atleast_1d(keys).tolist()
    if not 0 < len(columns) == len(set(columns) & set(range(layout.size))):
        raise ValueError(
            f"This fit has no names. Choose different column numbers below {layout.size}, not "
            f"{keys}."
        )
    if not all(constraint.is_scalar for constraint in layout.constraints):
        raise ValueError(
            f"The columns of a {layout.constraints[0]} cannot be parted. Fit the ones you want on "
            "their own."
        )
    shape = (len(columns),) if np.ndim(keys) else ()
    site = Site("", shape, tuple(layout.constraints[column] for column in columns))
    return Layout((site,)), columns


def condition(host: Host, fit: Fit, values: Mapping[Any, Any], seed: int) -> Fit:
    given_layout, given_columns = _select(fit.layout, list(values))
    others = [key for key in fit.layout.names or range(fit.layout.size) if key not in values]
    if not others:
        raise ValueError(
            "Every site is given, so nothing is left to have a distribution. Leave at least "
            "one free."
        )
    layout, columns = _select(fit.layout, others)
    arrays = [np.asarray(host.to_numpy(value), float) for value in values.values()]
    shapes = [site.shape for site in given_layout.sites] if layout.named else [()] * len(arrays)
    if [array.shape for array in arrays] != shapes:
        raise ValueError(f"The values for {list(values)} must have the shapes {shapes}.")
    given = np.concatenate([array.ravel() for array in arrays])
    if not SupportTransform.unscaled(given_layout.constraints).contains(NUMPY, given[None]).all():
        raise ValueError(f"The values for {list(values)} must be finite and inside the support.")

    rng = Stream.CONDITION.of(seed)
    sample = sample_of(fit.layout, fit.density, PRECONDITIONER_ROWS, rng)
    density, fixed = host.place((fit.density, given))
    order = np.argsort(columns + given_columns).tolist()

    def log_density(rows: Array) -> Array:
        repeated = host.ops.xp.broadcast_to(fixed, (rows.shape[0], len(given)))
        whole = host.ops.xp.concat([rows, repeated], axis=-1)
        return host_log_prob(host, density, whole[:, order])

    start = rough_fit(layout, replace(sample, rows=sample.rows[:, columns]), rng)
    return refit(host, layout, start, log_density, seed, closeness(fit))


def temper(host: Host, fit: Fit, beta: float, prior: Any, model: Model | None, seed: int) -> Fit:
    layout, rng = fit.layout, Stream.TEMPER.of(seed)
    has_prior = prior is not None or model is not None
    if prior is not None and model is not None:
        raise ValueError("Give the original prior once: as prior= or through model=.")
    if not (0 <= beta <= 1 if has_prior else 0 < beta < math.inf):
        raise ValueError(
            f"beta must be above 0, or from 0 to 1 with the original prior, not {beta}."
        )
    if beta == 1:
        return fit
    # A small power would turn thin tails, which are only a safeguard, into most of the mass.
    core = (
        fit.density
        if fit.is_taught
        else rewrite(fit.density, lambda node: node.without_tails(), Density)
    )
    core = host.place(core)
    if has_prior:
        original = _original_prior(host, fit, prior, model, rng)
        placed = host.place(original)

        def log_density(rows: Array) -> Array:
            return (1 - beta) * host_log_prob(host, placed, rows) + beta * host_log_prob(
                host, core, rows
            )

        start = blend([original, fit.density], [1, 1])
        return refit(host, layout, start, log_density, seed, closeness(fit))

    support = host.place(fit.support)
    standard = fit.support.standardise(sample_of(layout, fit.density, PRECONDITIONER_ROWS, rng))
    reach = np.quantile(np.abs(standard.rows), 0.999, axis=0)
    radius = host.to_host(4 * reach / math.sqrt(min(beta, 1)))

    def flattened(rows: Array) -> Array:
        free, log_jacobian = support.forward(host.ops, rows)
        # A window that is flat over the bulk keeps any power of any tail integrable.
        window = (host.ops.clip(free / radius, -1e4, 1e4) ** 4).sum(-1)
        return beta * host_log_prob(host, core, rows) + (1 - beta) * log_jacobian - window

    start = blend([_widened(fit.base.density, 1 / beta), robustify(fit, 0.5).density], [2, 1])
    return refit(host, layout, start, flattened, seed, closeness(fit))


def _widened(density: Density, factor: float) -> Density:
    """With each Gaussian's covariance multiplied, which is roughly what a power does to it."""

    # A boosted or truncated part would no longer be normalised.
    if find(density, FactoredDensity | Truncated | Boxed):
        return density
    return rewrite(density, lambda node: node.widened(factor), Density)


def _original_prior(host: Host, fit: Fit, prior: Any, model: Model | None, rng: Rng) -> Density:
    layout = fit.layout
    if model is None:
        return truncate(wrap(host, prior, layout), layout, rng).density
    layout.require_names("temper(model=...)")
    found = read_structure(model, runs=1)
    require_shapes(layout, found)
    require_partners(found, layout.names)
    require_parents(model, layout.names, found.latents)
    if improper := [name for name in layout.names if not found.latents[name].proper]:
        raise ValueError(f"{improper} have no proper prior. Temper without the model instead.")
    return ExternalDensity.of(ModelPrior(model, layout, found))


def refit(
    host: Host, layout: Layout, start: Density, log_density: Any, seed: int, close: float
) -> Fit:
    """To a density of fits alone, which costs the user no evaluations."""
    problem = Problem.of(host, layout, start, Target(log_density))
    return fit_known(problem, seed, close=close).fit.reporting(model_evaluations=0)


def closeness(fit: Fit) -> float:
    """How near to come to a density made from this one: there is no use in learning its noise."""
    return CLOSE if fit.is_taught else _ROUGH
