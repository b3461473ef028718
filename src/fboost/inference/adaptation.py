"""Fitting a density that can be evaluated but not sampled.

Tempered particles find the target. Then fits to weighted draws, each from the fit before,
close in on it until the weights are even.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fboost.boosting.options import Options
from fboost.core import Array, Host, Layout, Rng, Sample, Stream, progress_bar
from fboost.data.cleaning import as_sample
from fboost.densities.density import Density, draw
from fboost.densities.mixture import blend
from fboost.densities.student import StudentT
from fboost.densities.transformed import Constrained
from fboost.fits.bases import AUTO, QUICK, BaseRecipe
from fboost.fits.fitter import Fitter
from fboost.inference.diagnostics import Iterate, WeightedDraws, diagnose, weighted
from fboost.inference.smc import TemperingPath, run_smc
from fboost.models.targets import Target, is_extreme
from fboost.training.em import cover
from fboost.transforms.support import SupportTransform

DEFAULT_BUDGET = 2_000_000  # evaluations: some 150 temperatures, and then every refit
MIN_PROBLEM_BUDGET = 5000  # which just pays for a few temperatures and two small fits
_MAX_PARTICLES = 2048  # which fix a mode's weight to a few percent
_DRAWS = 20_480  # for each refit, in five whole batches of the target
_MAX_QUICK_FITS, _MAX_FULL_FITS = 5, 4  # the quick ones have no networks and no boosting
_FIRST_ROWS, _MAX_ROWS = 8000, 32_000  # the first fits only lead to better draws, so must be quick
_DIRECT = 0.05  # the effective share of a start's draws, past which it needs no tempering
_POOR = 0.1  # a quality at which the weights can hardly show what a fit has missed
# Effective shares: past the first the slow fits are not worth their time, and past the second a
# better proposal would save at most a fifth of the draws.
_PASSABLE, _GOOD_ENOUGH = 0.65, 0.8
_PROGRESS = 0.03  # in quality, which is about its noise


class Problem(NamedTuple):
    layout: Layout
    start: Density
    target: Target
    budget: int = DEFAULT_BUDGET


def adapt(
    host: Host, problem: Problem, options: Options, seed: int, progress: bool | None
) -> tuple[Iterate, SupportTransform]:
    """The best iterate, and a support transform that standardises the start."""
    with progress_bar(progress) as tell:
        tell(0, "tempering")
        search = _Search(host, problem, seed)

        def improve(most: int, recipe: BaseRecipe, options: Options) -> None:
            for _ in range(most):
                if search.is_over:
                    return
                done, before = len(search.iterates), search.quality
                tell(100 - 80 * 0.7**done, f"fit {done + 1}")
                search.refit(recipe, options)
                if done > 1 and _POOR < search.quality < before + _PROGRESS:
                    return

        improve(_MAX_QUICK_FITS, QUICK, options._replace(rounds=0))
        if search.quality < _PASSABLE:
            improve(_MAX_FULL_FITS, AUTO, options)
    best = max(search.iterates, key=lambda iterate: iterate.quality)
    note = f"importance weights for the target were worth {best.quality:.0%} of the draws"
    if best.quality < _POOR:
        note += (
            ", so the fit is poor. Raise max_evaluations, reparameterise, or fit MCMC draws instead"
        )
        warnings.warn(f"fboost: {note}.", RuntimeWarning, stacklevel=4)
    report = replace(best.fit.report, model_evaluations=search.path.evaluations, notes=(note,))
    return best._replace(fit=replace(best.fit, report=report)), search.path.support


def first_draws(host: Host, problem: Problem, rng: Rng) -> tuple[TemperingPath, WeightedDraws, int]:
    """Weighted draws from the start if those will do, else tempered particles and their count."""
    count = int(np.clip(problem.budget // 200, 128, _MAX_PARTICLES))
    rows = draw(problem.start, _MAX_PARTICLES, rng, float)
    support = _start_support(problem.layout, rows, rng)
    path = TemperingPath(host, support, problem.start, problem.target, count)
    first = path.start_draws(rows[:count])
    if weighted(first).weights.sum() > _DIRECT * count:
        more = draw(problem.start, min(_DRAWS, problem.budget // 4), rng, float)
        return path, weighted(path.start_draws(more)), 0
    particles, beta = run_smc(path, first, count, int(0.6 * problem.budget), rng)
    return path, WeightedDraws(particles, np.full(count, 0.25 if beta == 1 else 0.01)), count


class _Search:
    """Weighted draws that grow better with every fit to them."""

    def __init__(self, host: Host, problem: Problem, seed: int) -> None:
        self._host, self._problem, self._seed = host, problem, seed
        self._rng = rng = Stream.ADAPTATION.of(seed)
        self.path, self._first, self._particles = first_draws(host, problem, rng)
        self.iterates: list[Iterate] = []
        self._batch = min(_DRAWS, (problem.budget - self.path.evaluations) // 3)

    @property
    def quality(self) -> float:
        return max((iterate.quality for iterate in self.iterates), default=0.0)

    @property
    def is_over(self) -> bool:
        """The first fit is never the last: its draws are the first that can show what it missed."""
        reached = len(self.iterates) > 1 and self.quality > _GOOD_ENOUGH
        return reached or self.path.evaluations + self._batch > self._problem.budget

    def refit(self, recipe: BaseRecipe, options: Options) -> None:
        pool = [iterate.draws for iterate in self.iterates]
        # Particles depend on each other, so they go once there are better rows.
        if not self._particles or sum(w.sum() for _, w in pool) < self._particles:
            pool.append(self._first)
        rows, weights = map(np.concatenate, zip(*pool, strict=True))
        layout, done = self._problem.layout, len(self.iterates)
        sample = as_sample(layout, rows, self._rng, weights)
        sample = sample.at_most(_FIRST_ROWS if done < 2 else _MAX_ROWS, self._rng)
        fit = Fitter(self._host, layout, sample, recipe, options, self._seed + done).run()
        self.iterates.append(diagnose(self.path, fit, self._batch, self._rng))


def _start_support(layout: Layout, rows: Array, rng: Rng) -> SupportTransform:
    """Centred on draws of ordinary size: most of a vague prior's can underflow or overflow."""
    ordinary = ~is_extreme(rows)
    sample = as_sample(layout, rows[ordinary] if ordinary.sum() > 20 else rows, rng)
    return SupportTransform.fitted(layout.constraints, sample)


def rough_fit(layout: Layout, sample: Sample, rng: Rng) -> Density:
    """A quick mixture with heavy tails, wide enough to propose from."""
    support = SupportTransform.fitted(layout.constraints, sample)
    mixture = cover(support.standardise(sample), 4, rng).density()
    tails = StudentT.floor(support.heavy, support.scale)
    return Constrained(support, blend([mixture, tails], [0.95, 0.05]))
