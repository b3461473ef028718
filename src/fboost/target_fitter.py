"""Fitting a density that can be evaluated but not sampled.

Tempered particles find the target. Then fits to weighted draws, each from the fit before,
close in on it until the weights are even.
"""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fboost.adoption import HasFit, adopt, confine, require_alike
from fboost.backend import NUMPY, Array
from fboost.defence import DEFENSIVE_WEIGHT, best_defence
from fboost.densities.charted import Constrained
from fboost.densities.density import Density, sample_in_chunks
from fboost.densities.foreign import Foreign
from fboost.densities.mixture import blend
from fboost.densities.tails import Tails
from fboost.fit import Fit
from fboost.fitter import Fitter, progress_bar
from fboost.fitting.boosting import Options
from fboost.fitting.mixtures import cover
from fboost.fitting.sample import Sample, effective_size, log_prob, relative_weights
from fboost.host import Host, Model
from fboost.inputs.draws import check_support_names, model_layout
from fboost.inputs.sites import survey
from fboost.inputs.supports import read_support
from fboost.inputs.ties import off_bounds
from fboost.space.chart import Chart
from fboost.space.layout import Layout, Site
from fboost.targets import ModelPrior, Target, function_target, is_log_density, model_target
from fboost.tempering import Path, largest_power, temper

DEFAULT_BUDGET = 2_000_000
_MIN_BUDGET = 5000
_MAX_PARTICLES = 2048
_DRAWS = 20_480  # for each refit
_BLURRED_WEIGHT = 0.12
_MAX_FITS = 6
_QUICK_FITS = 2  # of Gaussian mixtures alone, which are often enough
_START_SHARE = 0.1  # of each batch of draws, which bounds the weights where a fit is too thin
_POOR = 0.1  # effective share of the draws


class _Batch(NamedTuple):
    rows: Array
    weights: Array  # which sum to their effective size


def fit_model(
    model: Model,
    base: Any,
    support: Any,
    budget: int,
    options: Options,
    seed: int,
    progress: bool | None,
) -> Fit:
    """A proposal for the model's posterior, with a defensive part as wide as where it started."""
    host, rng = model.host, np.random.default_rng([seed, 4])
    if budget < _MIN_BUDGET:
        raise ValueError(f"max_evaluations must be at least {_MIN_BUDGET:,}, not {budget}.")
    if is_log_density(model):
        if base is None:
            raise TypeError(
                "Pass model_args for a model, or base=<a distribution to start from> for a log-density."
            )
        layout = _layout_of(host, base, support)
        target = function_target(model, layout)
    else:
        found = survey(model, {})
        if not found.sites:
            raise ValueError("The model has no latent sites, so it has no posterior to fit.")
        check_support_names(support, list(found.sites))
        layout = model_layout(model, found, list(found.sites), support)
        target = model_target(model, layout, found)
        if base is None and (
            improper := [name for name, facts in found.sites.items() if not facts.proper]
        ):
            raise ValueError(
                f"{improper} have no proper prior to start from. Give them one, or pass base=."
            )
    if base is None:
        start: Density = Foreign.of(ModelPrior(model, layout))
    else:
        adopted = adopt(host, base)
        require_alike(base, adopted, layout)
        start = confine(adopted, layout, Chart.unscaled(layout.regions), rng).density
    fit, chart = fit_density(host, layout, start, target, budget, options, seed, progress)
    return _defended(fit, chart, rng)


def _defended(fit: Fit, start_chart: Chart, rng: np.random.Generator) -> Fit:
    """With a blurred copy for its near tails, and heavy ones as wide as the start for the far."""
    chart = fit.frame.chart
    rough = cover(
        chart.standardise(_inside(fit.layout, fit.draws(4096, rng), rng)), 3, rng, blur=3.0
    )
    widths = np.where(start_chart.heavy, 1.0, 1.2)
    tails = Tails.around(np.zeros(chart.freedom), widths, start_chart.heavy)
    parts = [fit.density, Constrained(chart, rough.density()), Constrained(start_chart, tails)]
    density = blend(
        parts, [1 - _BLURRED_WEIGHT - DEFENSIVE_WEIGHT, _BLURRED_WEIGHT, DEFENSIVE_WEIGHT]
    )
    note = (
        f"{_BLURRED_WEIGHT + DEFENSIVE_WEIGHT:.0%} of the mass is defensive, wider than the target"
    )
    return replace(
        fit, density=density, report=replace(fit.report, notes=(*fit.report.notes, note))
    )


def _layout_of(host: Host, base: Any, support: Any) -> Layout:
    if isinstance(base, HasFit) and support is None:
        return base._numpy_fit().layout
    regions = adopt(host, base).regions
    shape = (*base.batch_shape, *base.event_shape)
    return Layout(
        (
            Site(
                "",
                shape,
                regions if support is None else read_support(host, support, shape, "the target"),
            ),
        )
    )


def fit_density(
    host: Host,
    layout: Layout,
    start: Density,
    target: Target,
    budget: int,
    options: Options,
    seed: int,
    progress: bool | None,
    good_enough: float = 0.9,
) -> tuple[Fit, Chart]:
    """The fit, and a chart that standardises the start."""
    rng = np.random.default_rng([seed, 5])
    count = int(np.clip(budget // 200, 128, _MAX_PARTICLES))
    chart = Chart.fitted(
        layout.regions, _inside(layout, sample_in_chunks(NUMPY, start, rng, count), rng)
    )
    path = Path(host, chart, start, target, count)
    with progress_bar(progress, "fboost") as bar:
        bar.set_postfix_str("tempering", refresh=False)
        particles, beta = temper(path, count, int(0.6 * budget), rng)
        draws = min(_DRAWS, (budget - path.evaluations) // 3)
        pool = [_Batch(particles, np.full(count, 0.25 if beta == 1 else 0.01))]
        best: tuple[float, Fit] | None = None
        for done in range(_MAX_FITS):
            bar.set_postfix_str(f"fit {done + 1}", refresh=False)
            bar.update(100 - 80 * 0.7**done - bar.n)
            rows, weights = map(np.concatenate, zip(*pool, strict=True))
            quick = done < _QUICK_FITS
            fitter = Fitter(
                host,
                layout,
                _inside(layout, rows, rng, weights),
                "auto",
                replace(options, rounds=0) if quick else options,
                seed + done,
                networks=not quick,
            )
            fit = fitter.run()
            batch, share = _weigh(path, fit.density, draws, rng)
            stalled = best is not None and done > _QUICK_FITS and _POOR < share < best[0] + 0.03
            if best is None or share > best[0]:
                best = share, fit
            if (done and share > good_enough) or stalled or path.evaluations + draws > budget:
                break
            # The particles depend on each other, so they go once there are better rows.
            pool = [batch] if not done and batch.weights.sum() > count else [*pool, batch]
    assert best is not None
    share, fit = best
    notes = [f"importance weights for the target were worth {share:.0%} of the draws"]
    if share < _POOR:
        notes[0] += (
            ", so the fit is poor. Raise max_evaluations, reparameterise, or fit MCMC draws instead"
        )
        warnings.warn(f"fboost: {notes[0]}.", RuntimeWarning, stacklevel=4)
    return replace(
        fit, report=replace(fit.report, model_evaluations=path.evaluations, notes=tuple(notes))
    ), chart


def _weigh(
    path: Path, density: Density, count: int, rng: np.random.Generator
) -> tuple[_Batch, float]:
    """Weighted draws of the target, and the effective share that `density` would give as a proposal."""
    proposal = blend([density, path.start], [1 - _START_SHARE, _START_SHARE])
    rows = sample_in_chunks(NUMPY, proposal, rng, count).astype(float)
    log_fit, log_start = log_prob(density, rows), log_prob(path.start, rows)
    log_weights, _, share = best_defence(path.log_target(rows), log_fit, log_start, _START_SHARE)
    return _Batch(rows, _tamed(log_weights, 50 + 20 * path.chart.freedom)), share


def _inside(
    layout: Layout, rows: Array, rng: np.random.Generator, weights: Array | None = None
) -> Sample:
    """As a sample, with copies of one particle in one group and no row rounded onto a bound."""
    rows = np.array(rows, float)
    groups = np.unique(rows[:, -1] + rows[:, 0], return_inverse=True)[1]
    sample = Sample(
        off_bounds(layout, rows, rng), np.ones(len(rows)) if weights is None else weights, groups
    )
    return sample[sample.weights > 1e-9]


def _tamed(log_weights: Array, wanted_size: float) -> Array:
    """Weights that sum to their effective size, flattened if a few draws would carry it all."""
    weights = relative_weights(largest_power(log_weights, wanted_size) * log_weights)
    weights = np.minimum(weights, weights.mean() * np.sqrt(len(weights)))
    return weights * (effective_size(weights) / weights.sum())
