"""A proposal for a density that can be evaluated but not sampled.

Tempered particles and scouts find the target. Then fits to weighted draws, each from the fit
before, close in on it until the weights are even.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fboost.boosting.ceiling import LOG_Z_SE, log_mean_exp
from fboost.boosting.options import Options
from fboost.core import HUGE, NUMPY, Array, Progress, Sample, Stream, resample
from fboost.data.cleaning import as_sample
from fboost.densities.density import draw, log_prob
from fboost.densities.mixture import blend
from fboost.densities.transformed import Constrained, Standardised
from fboost.fits.bases import AUTO, QUICK, BaseRecipe
from fboost.fits.fitter import Fitter
from fboost.fits.report import Report
from fboost.inference.chains import Visits, run_chains
from fboost.inference.defensive import defensive_mixture
from fboost.inference.draws import WeightedDraws, first_draws, weighed
from fboost.inference.problems import Problem
from fboost.inference.scouts import Modes, Scouts
from fboost.inference.smc import NoMassError, Population
from fboost.inference.taught_proposals import Candidate, from_clusters, from_slices, with_factor
from fboost.teaching.teacher import Evaluations, Teacher, pooled
from fboost.transforms.support import SupportTransform

MOST_DRAWS = 20_480  # for each fit
_FEWEST_DRAWS, _WORTH_A_COLUMN = (
    2048,
    70,
)  # where evaluations are dear; and what they should be worth
_GUARD_SHARE, _START_SHARE = 0.08, 0.02  # of those draws, which show where a fit is too thin
_FIRST_ROWS, _MAX_ROWS = 8000, 32_000  # the first fits only lead to better draws, so must be quick
_MAX_QUICK_FITS, _MAX_FULL_FITS = 6, 3  # the quick ones have no networks and no boosting
_CYCLES = 3  # of those and a taught factor, whose draws then improve the next
_WIDE = 32  # columns, past which gradients give a better fit than rows do, and far sooner
_SCOUT_SHARE, _SCOUTING = 0.35, 150_000  # of the budget that is left, and at the most
POOR = 0.1  # a quality at which the weights can hardly show what a fit has missed
_ROUGH, _CHAINS_A_COLUMN = (
    0.15,
    2000,
)  # a quality under which chains add rows, and their evaluations
_PROGRESS, _FRUGAL_PROGRESS = 0.03, 1.3  # in quality: about its noise, and a factor


class Aim(NamedTuple):
    """Qualities are effective shares of a proposal's draws."""

    passable: float  # past which the slow fits are not worth their time
    enough: float  # past which no fit is
    is_frugal: bool  # whether evaluations count for more than the last gain in quality
    share: float = 1.0  # of the budget, that the search may spend
    log_z_se: float = LOG_Z_SE  # which a proposal's own Z may have


class Iterate(NamedTuple):
    """A candidate, and what fresh draws say of it."""

    candidate: Candidate
    quality: float
    draws: WeightedDraws
    thin_weights: Array  # toward where it falls short of the target
    log_target: Array
    log_mass: float


class Search:
    """Weighted draws that grow better with every fit to them."""

    def __init__(
        self, problem: Problem, aim: Aim, options: Options, seed: int, tell: Progress
    ) -> None:
        self.problem, self._aim, self._options, self._seed = problem, aim, options, seed
        self._rng, self._tell = (rng := Stream.ADAPTATION.of(seed)), tell
        self._reserve = int((1 - aim.share) * problem.budget)
        first = first_draws(problem, _FEWEST_DRAWS * 2 if aim.is_frugal else MOST_DRAWS, rng, tell)
        self._first, self.start_support, self.population = first
        sample = as_sample(problem.layout, self._first.rows, rng, self._first.weights)
        self.support = SupportTransform.fitted(problem.layout.constraints, sample)
        self.iterates: list[Iterate] = []
        self._evaluations: list[Evaluations] = []
        self._visits: list[WeightedDraws] = []
        self._centred = self.support
        self.guard, self.is_complete = problem.start, True
        if self.population is not None:
            self._find_modes(self.population)

    @property
    def best(self) -> Iterate:
        """A later one has had more to go on, and its draws have shown more."""
        return max(reversed(self.iterates), key=lambda iterate: iterate.quality)

    @property
    def quality(self) -> float:
        return self.best.quality if self.iterates else 0.0

    @property
    def tempered(self) -> float:
        """Tempering's own log evidence, unless its Gaussians had too few particles to be fair."""
        population = self.population
        if population is None or self.problem.draws or len(population.labels) < self.support.dim**2:
            return -math.inf
        return population.log_evidence

    def run(self) -> None:
        aim, has_gradients = self._aim, not self.problem.evaluator.no_gradient
        quick = partial(self._fitted, QUICK, self._options._replace(rounds=0))
        is_wide = self.support.dim > _WIDE
        if is_wide:
            self._improve(
                1 + 2 * (self.quality < POOR), aim.passable, partial(self._taught, from_clusters)
            )
        if has_gradients and self.support.dim > 1:
            self._improve(1, aim.passable if is_wide else POOR / 5, self._sliced)
        for _ in range(_CYCLES if aim.is_frugal else 1):
            most = _MAX_QUICK_FITS // _CYCLES if aim.is_frugal else _MAX_QUICK_FITS
            self._improve(most, POOR if is_wide and aim.is_frugal else aim.enough, quick)
            if self._options.rounds and not self._options.is_customised:
                self._improve(1, POOR if is_wide else aim.passable, self._stepped)
            if self.quality > (POOR if is_wide else aim.passable):
                break
        full = partial(self._fitted, AUTO, self._options)
        self._improve(_MAX_FULL_FITS, POOR / 2 if aim.is_frugal else aim.passable, full)

    def learn_from(self, visits: Visits | None, quality: float) -> None:
        """From chains that show the best candidate to be only of this quality."""
        self.iterates = [one._replace(quality=min(one.quality, quality)) for one in self.iterates]
        self._reserve = min(self._reserve, self.problem.left // 2)
        self._keep(visits)

    def _keep(self, visits: Visits | None) -> None:
        if visits is not None:
            weights = np.full(len(visits.rows), visits.worth / len(visits.rows))
            self._visits, self._centred = (
                [*self._visits[-1:], WeightedDraws(visits.rows, weights)],
                visits.support,
            )

    def _find_modes(self, population: Population) -> None:
        count = len(population.clusters.counts)
        self.guard = population.mixture(evened=True)
        self._try(
            Candidate(population.mixture(), Report(f"{count} Gaussian{'s' * (count > 1)}")),
            is_brief=True,
        )
        first = self.best
        chosen = resample(first.draws.weights, _FEWEST_DRAWS, self._rng)
        known = Modes([first.candidate.density], [first.log_mass])
        typical = first.draws.rows[chosen], first.log_target[chosen]
        scouts = Scouts(self.problem.evaluator, self.start_support, known, *typical, self._rng)
        self._tell(30, "looking for modes")
        budget = min(int(_SCOUT_SHARE * self.problem.left), _SCOUTING)
        self.is_complete = scouts.search(self.problem.start, budget) and not population.is_hurried
        if (found := len(known.densities) - 1) and self._affords_a_trial:
            self.guard = known._replace(densities=[self.guard, *known.densities[1:]]).mixture(0.5)
            # What was weighed without those modes would only mislead.
            self._evaluations = []
            self.iterates, self._first = (
                [],
                self._first._replace(
                    weights=self._first.weights * math.exp(first.log_mass - known.log_mass)
                ),
            )
            self._try(Candidate(known.mixture(), Report(f"{count + found} Gaussians")))

    @property
    def _affords_a_trial(self) -> bool:
        return self.problem.left - self._reserve >= min(_FEWEST_DRAWS, self.problem.budget // 10)

    def _improve(self, most: int, enough: float, make: Callable[[], Candidate | None]) -> None:
        """The first fit is never the last: its draws are the first to show what it missed."""
        for tried in range(most):
            done, before = len(self.iterates), self.quality
            if done and not self._affords_a_trial:
                return
            if before > enough and done > (not self._aim.is_frugal):
                return
            self._tell(90 - 55 * 0.8**done, f"fit {done + 1}")
            if (candidate := make()) is None:
                return
            self._try(candidate)
            wanted = _FRUGAL_PROGRESS * before if self._aim.is_frugal else before + _PROGRESS
            if (tried or self._aim.is_frugal) and POOR < self.quality < wanted:
                return

    def _try(self, candidate: Candidate, is_brief: bool = False) -> None:
        """Weigh draws from it. If evaluations are dear, a few first show how many more are wanted."""
        problem, share = self.problem, _GUARD_SHARE + _START_SHARE
        most = min(max((problem.left - self._reserve) // 2, problem.budget // 10), MOST_DRAWS)
        wide = blend([self.guard, problem.start], [_GUARD_SHARE, _START_SHARE])
        proposal, parts = blend([candidate.density, wide], [1 - share, share]), []
        count, wanted = 0, _FEWEST_DRAWS if is_brief or self._aim.is_frugal else most
        for _ in range(1 if is_brief else 2):
            more = min(problem.evaluator.whole_batches(min(wanted, most) - count), problem.left)
            if more < count / 4 + 1:
                break
            rows = draw(proposal, more, self._rng, float)
            log_target, found = weighed(problem.evaluator, self.support, rows)
            self._evaluations.append(found)
            parts.append(
                (rows, log_target, log_prob(candidate.density, rows), log_prob(wide, rows))
            )
            rows, log_target, log_fit, log_wide = map(np.concatenate, zip(*parts, strict=True))
            log_weights, _, quality = defensive_mixture(log_target, log_fit, log_wide, share)
            count = len(rows)
            wanted = int(_WORTH_A_COLUMN * min(self.support.dim, _WIDE) / max(quality, _ROUGH))
        if DEBUG:
            print(
                "  ",
                candidate.report.base[:50],
                count,
                round(quality, 4),
                round(log_mean_exp(log_weights), 3),
                problem.evaluator.count,
                round(time.process_time(), 1),
            )
        self.iterates.append(iterate(candidate, quality, rows, log_target, log_fit, log_weights))

    def _sample(self) -> Sample:
        pool = [one.draws for one in self.iterates] + self._visits
        # Particles depend on each other, so they go once there are better rows.
        if (
            self.population is None
            or sum(w.sum() for _, w in pool) < 10 * self._first.weights.sum()
        ):
            pool.append(self._first)
        rows, weights = map(np.concatenate, zip(*pool, strict=True))
        return as_sample(self.problem.layout, rows, self._rng, weights)

    def _fitted(self, recipe: BaseRecipe, options: Options) -> Candidate:
        done, rng, (layout, _, evaluator, *_) = len(self.iterates), self._rng, self.problem
        if self.population is not None and self.quality < (_ROUGH if done > 1 else POOR / 2):
            budget = min(
                (self.problem.left - self._reserve) // 6, _CHAINS_A_COLUMN * self.support.dim
            )
            self._keep(run_chains(evaluator, layout, self._sample(), budget, rng))
        most = _FIRST_ROWS if done < 3 or self._aim.is_frugal else _MAX_ROWS
        sample, centred = self._sample().at_most(most, rng), self._centred
        plain = SupportTransform(centred.blocks)
        if centred.warps:
            sample = replace(
                sample, rows=plain.inverse_rows(NUMPY, centred.forward(NUMPY, sample.rows)[0])
            )
        recipe = recipe._replace(has_margins=self._aim.log_z_se >= LOG_Z_SE / 2)
        fit = Fitter(evaluator.host, layout, sample, recipe, options, self._seed + done).run()
        density = (
            Constrained(centred, Standardised(plain, fit.density)) if centred.warps else fit.density
        )
        return Candidate(density, fit.report)

    def _lessons(self) -> tuple[Evaluations, Array]:
        """Every weighted draw so far, with its gradient."""
        found = pooled(self._evaluations)
        return found, np.concatenate([one.draws.weights for one in self.iterates])

    def _taught(self, make: Callable) -> Candidate | None:
        return make(self.support, *self._lessons(), self._rng) if self.iterates else None

    def _sliced(self) -> Candidate | None:
        teacher = Teacher(
            self.problem.evaluator, self.support, (self.problem.left - self._reserve) // 3
        )
        return from_slices(teacher, *self._lessons(), self._rng) if self.iterates else None

    def _stepped(self) -> Candidate | None:
        return with_factor(
            self.best.candidate, self.support, *self._lessons(), self._aim.log_z_se, self._rng
        )


def iterate(
    candidate: Candidate,
    quality: float,
    rows: Array,
    log_target: Array,
    log_fit: Array,
    log_weights: Array,
) -> Iterate:
    if not np.isfinite(log_weights).any():
        raise NoMassError(
            "The target is zero or NaN wherever it was fitted. Check the model on its data."
        )
    size = 50 + 20 * min(rows.shape[1], 2 * _WIDE)
    with np.errstate(invalid="ignore"):
        thin = np.fmax(log_weights + 5 * (log_target - np.maximum(log_fit, -HUGE)), -np.inf)
    draws, thin_weights = (
        WeightedDraws.of(rows, log_weights, size),
        WeightedDraws.of(rows, thin, 3 * size).weights,
    )
    return Iterate(candidate, quality, draws, thin_weights, log_target, log_mean_exp(log_weights))


import time

DEBUG = False
