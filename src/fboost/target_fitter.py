"""Fitting a density that can be evaluated but not sampled.

Tempered particles find the target. Then fits to weighted draws, each from the fit before,
close in on it until the weights are even.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fboost.backend import NUMPY, Array
from fboost.defence import best_defence
from fboost.densities.density import Density, sample_in_chunks
from fboost.densities.mixture import blend
from fboost.fit import Fit
from fboost.fitter import Fitter, progress_bar
from fboost.fitting.boosting import Options
from fboost.fitting.sample import Sample, effective_size, log_prob, relative_weights
from fboost.host import Host
from fboost.inputs.ties import off_bounds
from fboost.space.chart import Chart
from fboost.space.layout import Layout
from fboost.targets import Target, is_extreme
from fboost.tempering import Path, largest_power, temper

DEFAULT_BUDGET = 2_000_000
_MAX_PARTICLES = 2048
_DRAWS = 20_480  # for each refit
_MAX_FITS = 6
_QUICK_FITS = 2  # of Gaussian mixtures alone, which are often enough
_START_SHARE = 0.1  # of each batch of draws, which bounds the weights where a fit is too thin
_POOR = 0.1  # effective share of the draws


class Goal(NamedTuple):
    layout: Layout
    start: Density
    target: Target
    good_enough: float  # the effective share of weighted draws at which to stop
    budget: int = DEFAULT_BUDGET


class Attempt(NamedTuple):
    """A fit, and what fresh draws say of it."""

    fit: Fit
    share: float  # the effective share of its draws, as a proposal
    rows: Array
    weights: Array  # toward the target; they sum to their effective size
    thin_weights: Array  # toward where the fit falls short of the target


def fit_goal(
    host: Host, goal: Goal, options: Options, seed: int, progress: bool | None
) -> tuple[Attempt, Chart]:
    """The best attempt, and a chart that standardises the start."""
    layout, budget, rng = goal.layout, goal.budget, np.random.default_rng([seed, 5])
    count = int(np.clip(budget // 200, 128, _MAX_PARTICLES))
    chart = _start_chart(layout, sample_in_chunks(NUMPY, goal.start, rng, _MAX_PARTICLES), rng)
    path = Path(host, chart, goal.start, goal.target, count)
    attempts: list[Attempt] = []
    with progress_bar(progress, "fboost") as bar:
        bar.set_postfix_str("tempering", refresh=False)
        particles, beta = temper(path, count, int(0.6 * budget), rng)
        draws = min(_DRAWS, (budget - path.evaluations) // 3)
        while not _finished(attempts, goal.good_enough) and path.evaluations + draws <= budget:
            done, quick = len(attempts), len(attempts) < _QUICK_FITS
            bar.set_postfix_str(f"fit {done + 1}", refresh=False)
            bar.update(100 - 80 * 0.7**done - bar.n)
            pool = [(attempt.rows, attempt.weights) for attempt in attempts]
            # The particles depend on each other, so they go once there are better rows.
            if sum(weights.sum() for _, weights in pool) < count:
                pool.append((particles, np.full(count, 0.25 if beta == 1 else 0.01)))
            rows, weights = map(np.concatenate, zip(*pool, strict=True))
            sample, boosting = (
                as_sample(layout, rows, rng, weights),
                replace(options, rounds=0) if quick else options,
            )
            fit = Fitter(
                host, layout, sample, "auto", boosting, seed + done, networks=not quick
            ).run()
            attempts.append(_weigh(path, fit, draws, rng))
    best = max(attempts, key=lambda attempt: attempt.share)
    note = f"importance weights for the target were worth {best.share:.0%} of the draws"
    if best.share < _POOR:
        note += (
            ", so the fit is poor. Raise max_evaluations, reparameterise, or fit MCMC draws instead"
        )
        warnings.warn(f"fboost: {note}.", RuntimeWarning, stacklevel=4)
    report = replace(best.fit.report, model_evaluations=path.evaluations, notes=(note,))
    return best._replace(fit=replace(best.fit, report=report)), chart


def _start_chart(layout: Layout, rows: Array, rng: np.random.Generator) -> Chart:
    """Centred on draws of ordinary size: most of a vague prior's can underflow or overflow."""
    ordinary = ~is_extreme(rows)
    return Chart.fitted(
        layout.regions, as_sample(layout, rows[ordinary] if ordinary.sum() > 20 else rows, rng)
    )


def _finished(attempts: list[Attempt], good_enough: float) -> bool:
    if len(attempts) < 2:
        return False
    *earlier, latest = (attempt.share for attempt in attempts)
    stalled = len(earlier) > _QUICK_FITS and _POOR < latest < max(earlier) + 0.03
    return latest > good_enough or stalled or len(attempts) == _MAX_FITS


def _weigh(path: Path, fit: Fit, count: int, rng: np.random.Generator) -> Attempt:
    proposal = blend([fit.density, path.start], [1 - _START_SHARE, _START_SHARE])
    rows = sample_in_chunks(NUMPY, proposal, rng, count).astype(float)
    log_target, log_fit = path.log_target(rows), log_prob(fit.density, rows)
    log_weights, _, share = best_defence(
        log_target, log_fit, log_prob(path.start, rows), _START_SHARE
    )
    size = 50 + 20 * path.chart.freedom
    shortfall = log_target - np.maximum(log_fit, -1e30)
    return Attempt(
        fit, share, rows, _tamed(log_weights, size), _tamed(log_weights + 5 * shortfall, 3 * size)
    )


def as_sample(
    layout: Layout, rows: Array, rng: np.random.Generator, weights: Array | None = None
) -> Sample:
    """Our own draws, with copies of one particle in one group and no row rounded onto a bound."""
    usable = (np.abs(rows) < 1e30).all(1)
    rows, weights = np.array(rows[usable], float), None if weights is None else weights[usable]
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
