"""Fitting a density that can be evaluated but not sampled.

Tempered particles find the target. Then fits to weighted draws, each from the fit before,
close in on it until the weights are even.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fboost.backend import NUMPY, Array
from fboost.densities.density import Density, sample_in_chunks
from fboost.fitter import Fitter, progress_bar
from fboost.fitting.boosting import Options
from fboost.fitting.sample import Sample
from fboost.grading import Attempt, Standard, Weighted, grade, weigh_start
from fboost.host import Host
from fboost.inputs.ties import off_bounds
from fboost.space.chart import Chart
from fboost.space.layout import Layout
from fboost.targets import Target, is_extreme
from fboost.tempering import Path, temper

DEFAULT_BUDGET = 2_000_000
_MAX_PARTICLES = 2048
_DRAWS = 20_480  # for each refit
_MAX_QUICK_FITS, _MAX_FULL_FITS = 5, 4  # the quick ones have no networks and no boosting
_FIRST_ROWS, _MAX_ROWS = 8000, 32_000
_DIRECT = 0.05  # the effective share of a start's draws, past which it needs no tempering
_POOR, _PROGRESS = 0.1, 0.03  # as grades


class Goal(NamedTuple):
    layout: Layout
    start: Density
    target: Target
    standard: Standard
    budget: int = DEFAULT_BUDGET


def fit_goal(
    host: Host, goal: Goal, options: Options, seed: int, progress: bool | None
) -> tuple[Attempt, Chart]:
    """The best attempt, and a chart that standardises the start."""
    with progress_bar(progress, "fboost") as bar:
        bar.set_postfix_str("tempering", refresh=False)
        search = _Search(host, goal, seed)

        def improve(most: int, options: Options, quick: bool) -> None:
            for _ in range(most):
                if search.is_over:
                    return
                done, before = len(search.attempts), search.grade
                bar.set_postfix_str(f"fit {done + 1}", refresh=False)
                bar.update(100 - 80 * 0.7**done - bar.n)
                search.refit(options, quick)
                if done > 1 and _POOR < search.grade < before + _PROGRESS:
                    return

        improve(_MAX_QUICK_FITS, replace(options, rounds=0), quick=True)
        if search.grade < goal.standard.passable:
            improve(_MAX_FULL_FITS, options, quick=False)
    best = max(search.attempts, key=lambda attempt: attempt.grade)
    note = f"importance weights for the target were worth {best.grade:.0%} of the draws"
    if not goal.standard.as_proposal:
        note = (
            f"the refit is about {abs(np.log(best.grade + 1e-300)):.3f} nats from the exact density"
        )
    if best.grade < _POOR:
        note += (
            ", so the fit is poor. Raise max_evaluations, reparameterise, or fit MCMC draws instead"
        )
        warnings.warn(f"fboost: {note}.", RuntimeWarning, stacklevel=4)
    report = replace(best.fit.report, model_evaluations=search.path.evaluations, notes=(note,))
    return best._replace(fit=replace(best.fit, report=report)), search.path.chart


class _Search:
    """Weighted draws that grow better with every fit to them."""

    def __init__(self, host: Host, goal: Goal, seed: int) -> None:
        self._host, self._goal, self._seed = host, goal, seed
        self._rng = rng = np.random.default_rng([seed, 5])
        self._count = count = int(np.clip(goal.budget // 200, 128, _MAX_PARTICLES))
        rows = sample_in_chunks(NUMPY, goal.start, rng, _MAX_PARTICLES).astype(float)
        self.path = Path(host, _start_chart(goal.layout, rows, rng), goal.start, goal.target, count)
        self.attempts: list[Attempt] = []
        if weigh_start(self.path, rows[:count]).weights.sum() > _DIRECT * count:
            more = sample_in_chunks(NUMPY, goal.start, rng, min(_DRAWS, goal.budget // 4))
            self._first = weigh_start(self.path, more.astype(float))
        else:
            particles, beta = temper(self.path, count, int(0.6 * goal.budget), rng)
            self._first = Weighted(particles, np.full(count, 0.25 if beta == 1 else 0.01))
        self._batch = min(_DRAWS, (goal.budget - self.path.evaluations) // 3)

    @property
    def grade(self) -> float:
        return max((attempt.grade for attempt in self.attempts), default=0.0)

    @property
    def is_over(self) -> bool:
        """The first fit is never the last: its draws are the first that can show what it missed."""
        reached = len(self.attempts) > 1 and self.grade > self._goal.standard.good_enough
        return reached or self.path.evaluations + self._batch > self._goal.budget

    def refit(self, options: Options, quick: bool) -> None:
        pool = [attempt.draws for attempt in self.attempts]
        # Particles depend on each other, so they go once there are better rows.
        if len(self._first.rows) > self._count or sum(w.sum() for _, w in pool) < self._count:
            pool.append(self._first)
        rows, weights = map(np.concatenate, zip(*pool, strict=True))
        layout, done = self._goal.layout, len(self.attempts)
        sample = as_sample(layout, rows, self._rng, weights)
        # A Gaussian that did well on a few particles needs only better moments.
        polish = done == 1 and self.grade > 0.5 and self.attempts[0].fit.is_gaussian
        if not polish:
            sample = sample.at_most(_FIRST_ROWS if done < 2 else _MAX_ROWS, self._rng)
        base, seed = "gaussian" if polish else "auto", self._seed + done
        fit = Fitter(self._host, layout, sample, base, options, seed, networks=not quick).run()
        self.attempts.append(grade(self.path, fit, self._batch, self._goal.standard, self._rng))


def _start_chart(layout: Layout, rows: Array, rng: np.random.Generator) -> Chart:
    """Centred on draws of ordinary size: most of a vague prior's can underflow or overflow."""
    ordinary = ~is_extreme(rows)
    return Chart.fitted(
        layout.regions, as_sample(layout, rows[ordinary] if ordinary.sum() > 20 else rows, rng)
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
