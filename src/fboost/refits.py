"""New fits that have no closed form in terms of the old: marginal, conditional and tempered."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fboost import evaluation
from fboost.adoption import adopt, confine, require_alike
from fboost.backend import NUMPY, Array
from fboost.composition import robustify, rough_fit, sample_of
from fboost.densities.boosted import Boosted
from fboost.densities.charted import Truncated, Vague
from fboost.densities.density import Density
from fboost.densities.foreign import Foreign
from fboost.densities.gaussian import Gaussian, GaussianMixture
from fboost.densities.mixture import Mixture, blend
from fboost.densities.tails import Contamination, Tails
from fboost.fit import Fit
from fboost.fitter import Fitter, read_options
from fboost.fitting.sample import Sample
from fboost.grading import FOR_A_PRIOR
from fboost.host import Host, Model
from fboost.inputs.selection import pick_names
from fboost.inputs.sites import (
    require_parents,
    require_partners,
    require_shapes,
    survey,
)
from fboost.records import find, rewrite
from fboost.space.chart import Chart
from fboost.space.layout import Layout, Site
from fboost.target_fitter import Goal, fit_goal
from fboost.targets import ModelPrior, Target

_REFIT_ROWS = 30_000
_ROUGH_ROWS = 4096


def marginal(host: Host, fit: Fit, names: Sequence[str] | Sequence[int], seed: int) -> Fit:
    layout, columns = _select(fit.layout, names)
    rows = sample_of(fit.layout, fit.density, _REFIT_ROWS, np.random.default_rng([seed, 7])).rows[
        :, columns
    ]
    return Fitter(host, layout, Sample.independent(rows), "auto", read_options(host), seed).run(
        None
    )


def _log_prob(host: Host, density: Density, rows: Array) -> Array:
    return host.run(evaluation.log_prob, density, rows, (density.dim,))


def _select(layout: Layout, keys: Any) -> tuple[Layout, list[int]]:
    """Some sites by name or, without names, some columns by number."""
    if layout.named:
        spans = {site.name: (site, span) for site, span in layout.site_columns()}
        chosen = [spans[name] for name in pick_names(keys, layout.names)]
        return Layout(tuple(site for site, _ in chosen)), [
            index for _, span in chosen for index in range(span.start, span.stop)
        ]
    columns = np.atleast_1d(keys).tolist()
    if (
        not columns
        or len(set(columns)) < len(columns)
        or any(column not in range(layout.size) for column in columns)
    ):
        raise ValueError(
            f"This fit has no names. Choose different column numbers below {layout.size}, not "
            f"{keys}."
        )
    if not all(region.is_scalar for region in layout.regions):
        raise ValueError(
            f"The columns of a {layout.regions[0]} cannot be parted. Fit the ones you want on "
            "their own."
        )
    shape = (len(columns),) if np.ndim(keys) else ()
    return Layout((Site("", shape, tuple(layout.regions[column] for column in columns)),)), columns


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
    if not Chart.unscaled(given_layout.regions).unconstrain(NUMPY, given[None]).inside.all():
        raise ValueError(f"The values for {list(values)} must be finite and inside the support.")

    rng = np.random.default_rng([seed, 8])
    sample = sample_of(fit.layout, fit.density, _ROUGH_ROWS, rng)
    density, fixed = host.place((fit.density, given))
    order = np.argsort(columns + given_columns).tolist()

    def log_density(rows: Array) -> Array:
        whole = host.xp.concat(
            [rows, host.xp.broadcast_to(fixed, (rows.shape[0], len(given)))], axis=-1
        )
        return _log_prob(host, density, whole[:, order])

    start = rough_fit(layout, replace(sample, rows=sample.rows[:, columns]), rng)
    return _refit(host, layout, start, log_density, seed)


def temper(host: Host, fit: Fit, beta: float, prior: Any, model: Model | None, seed: int) -> Fit:
    layout, rng = fit.layout, np.random.default_rng([seed, 9])
    has_prior = prior is not None or model is not None
    if prior is not None and model is not None:
        raise ValueError("Give the original prior once: as prior= or through model=.")
    if not (0 <= beta <= 1 if has_prior else 0 < beta < math.inf):
        raise ValueError(
            f"beta must be above 0, or from 0 to 1 with the original prior, not {beta}."
        )
    if beta == 1:
        return fit
    core = host.place(_without_tails(fit.density))
    if has_prior:
        original = _original_prior(host, fit, prior, model, rng)
        placed = host.place(original)

        def log_density(rows: Array) -> Array:
            return (1 - beta) * _log_prob(host, placed, rows) + beta * _log_prob(host, core, rows)

        return _refit(host, layout, blend([original, fit.density], [1, 1]), log_density, seed)

    chart = host.place(fit.frame.chart)
    standard = fit.frame.chart.standardise(sample_of(layout, fit.density, _ROUGH_ROWS, rng)).rows
    radius = host.to_host(
        4 * np.quantile(np.abs(standard), 0.999, axis=0) / math.sqrt(min(beta, 1))
    )

    def flattened(rows: Array) -> Array:
        free, log_jacobian, _ = chart.unconstrain(host, rows)
        # A window that is flat over the bulk keeps any power of any tail integrable.
        window = (host.clip(free / radius, -1e4, 1e4) ** 4).sum(-1)
        return beta * _log_prob(host, core, rows) + (1 - beta) * log_jacobian - window

    start = blend([_widened(fit.base.density, 1 / beta), robustify(fit, 0.5).density], [2, 1])
    return _refit(host, layout, start, flattened, seed)


def _widened(density: Density, factor: float) -> Density:
    """With each Gaussian's covariance multiplied, which is roughly what a power does to it."""

    def widen(node: Any) -> Any:
        if isinstance(node, Gaussian):
            root = node.root.astype(float)
            return Gaussian.from_moments(node.mean, factor * root.T @ root)
        if isinstance(node, GaussianMixture):
            roots, weights = node.roots.astype(float), np.exp(node.log_weights)
            return GaussianMixture.from_moments(weights, node.means, factor * roots @ roots.mT)
        return node

    # A boosted or truncated part would no longer be normalised.
    fragile = [*find(density, Boosted), *find(density, Truncated)]
    return density if fragile else rewrite(density, widen)


def _original_prior(
    host: Host, fit: Fit, prior: Any, model: Model | None, rng: np.random.Generator
) -> Density:
    layout = fit.layout
    if model is None:
        adopted = adopt(host, prior)
        require_alike(prior, adopted, layout)
        return confine(adopted, layout, fit.frame.chart, rng).density
    layout.require_names("temper(model=...)")
    found = survey(model, runs=1)
    require_shapes(layout, found)
    require_partners(found, layout.names)
    require_parents(model, layout.names, found.latents)
    if improper := [name for name in layout.names if not found.latents[name].proper]:
        raise ValueError(f"{improper} have no proper prior. Temper without the model instead.")
    return Foreign.of(ModelPrior(model, layout, found))


def _without_tails(density: Density) -> Density:
    """A small power would turn thin tails, which are only a safeguard, into most of the mass."""

    def strip(node: Any) -> Any:
        if isinstance(node, Contamination):
            return None
        if not isinstance(node, Mixture):
            return node
        kept = [
            not (isinstance(part, Vague) or isinstance(getattr(part, "inner", part), Tails))
            for part in node.parts
        ]
        return blend(node.parts, np.exp(node.log_weights) * kept) if any(kept) else node

    return rewrite(density, strip)


def _refit(host: Host, layout: Layout, start: Density, log_density: Any, seed: int) -> Fit:
    goal = Goal(layout, start, Target(log_density), FOR_A_PRIOR)
    fit = fit_goal(host, goal, read_options(host), seed, None)[0].fit
    return replace(fit, report=replace(fit.report, model_evaluations=0))
