"""A proposal for a density that can be evaluated but not sampled.

Tempered particles and scouts find the target. Then fits to weighted draws, each from the fit
before, close in on it until the weights are even.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fboost.boosting.ceiling import LOG_Z_SE
from fboost.boosting.options import Options
from fboost.core import Array, Progress, Sample, Stream, counted, resample
from fboost.densities.mixture import blend
from fboost.fits.bases import AUTO, QUICK, BaseRecipe
from fboost.fits.fitter import Fitter
from fboost.fits.report import Report
from fboost.inference.candidates import (
    Candidate,
    from_clusters,
    from_rows,
    from_slices,
    with_factor,
)
from fboost.inference.chains import Visits, run_chains
from fboost.inference.draws import MOST_DRAWS, WeightedDraws, first_draws, joined
from fboost.inference.iterates import Iterate, try_out
from fboost.inference.problems import Problem
from fboost.inference.scouts import Modes, Scouts
from fboost.teaching.teacher import Evaluations, Teacher, pooled
from fboost.transforms.support import SupportTransform

_FEWEST_DRAWS = 2048  # for each fit, where evaluations are dear
_FIRST_ROWS, _MAX_ROWS = 8000, 32_000  # the first fits only lead to better draws, so must be quick
_MAX_QUICK_FITS, _MAX_FULL_FITS = 6, 3  # the quick ones have no networks and no boosting
_CYCLES = 3  # of those and a taught factor, whose draws then improve the next
_WIDE = 32  # columns, past which gradients give a better fit than rows do, and far sooner
# Of the budget that is left: what the fits must spare, and what the scouts may then take.
_SPARED, _SCOUTED = 0.4, 0.6
POOR = 0.1  # a quality at which the weights can hardly show what a fit has missed
_ROUGH = 0.15  # under which chains add rows, and a bounded factor could mend too little
# Evaluations. Chains without gradients go less far, and gain more from an early new fit.
_CHAINS_A_COLUMN, _BLIND_CHAINS_A_COLUMN = 2000, 1000
_PROGRESS, _FRUGAL_PROGRESS = 0.03, 1.3  # in quality: about its noise, and a factor


class Aim(NamedTuple):
    """Qualities are effective shares of a proposal's draws."""

    passable: float  # past which the slow fits are not worth their time
    enough: float  # past which no fit is
    is_frugal: bool  # whether evaluations count for more than the last gain in quality
    share: float = 1.0  # of the budget, that the search may spend
    log_z_se: float = LOG_Z_SE  # which a proposal's own Z may have


class Search:
    """Weighted draws that grow better with every fit to them."""

    def __init__(
        self, problem: Problem, aim: Aim, options: Options, seed: int, tell: Progress
    ) -> None:
        self.problem, self._aim, self._options, self._seed = problem, aim, options, seed
        self._rng, self._tell = (rng := Stream.ADAPTATION.of(seed)), tell
        self._reserve = int((1 - aim.share) * problem.budget)
        direct = 2 * _FEWEST_DRAWS if aim.is_frugal else MOST_DRAWS
        self._first, self.start_support, population = first_draws(
            problem, direct, rng, tell, checks_gradient=True
        )
        sample = joined(problem.layout, [self._first], rng)
        self.support = self._centred = SupportTransform.fitted(problem.layout.constraints, sample)
        self._iterates: list[Iterate] = []
        self._visits: list[WeightedDraws] = []
        self._given: list[tuple[Evaluations, Array]] = []  # the user's draws, and their weights
        self.guard = problem.start  # a wide density over every known mode
        self.is_complete = True  # whether the budget has allowed a fair search for modes
        self.tempered = -math.inf  # tempering's own log evidence
        self._fits, self._clusters, self._is_direct = 0, 1, population is None
        self._has_scouted = self._is_direct
        if population is None:
            return
        self.guard, self.is_complete = population.mixture(evened=True), not population.is_hurried
        self._clusters = count = len(population.clusters.counts)
        if problem.draws is not None:
            self.support = self._centred = population.path.support
            found = Evaluations(population.particles.rows, *population.particles.tempered(1.0))
            self._given = [(found, self._first.weights)]
        # With fewer particles the Gaussians memorise them, and the estimate runs high.
        if problem.draws is None and len(population.labels) >= self.support.dim**2:
            self.tempered = population.log_evidence
        first = Candidate(population.mixture(), Report(counted(count, "Gaussian")))
        self._try(first, min(3 * len(population.labels), _FEWEST_DRAWS))

    @property
    def best(self) -> Iterate:
        """The latest, of equals: it has had more to go on."""
        return max(reversed(self._iterates), key=lambda one: one.merit(self._iterates))

    @property
    def quality(self) -> float:
        return self.best.merit(self._iterates) if self._iterates else 0.0

    def run(self) -> None:
        """A few scouts go first, and lead to the bulk if the particles lag behind it.

        The rest go once that is well fitted, or they would only patch it.
        """
        if self._has_scouted:
            self._refine()
            return
        start, spared = self.problem.start, int(_SPARED * self._left)
        if self.quality < self._aim.passable:
            (scouts := self._scouts()).glance(start, spared // 2)
            self._adopt(scouts.known)
        self._reserve += spared
        self._refine()
        self._reserve, self._has_scouted = self._reserve - spared, True
        self._tell(80, "looking for modes")
        scouts, budget = self._scouts(), int(_SCOUTED * self.problem.left)
        self.is_complete &= scouts.search(start, budget, self._clusters)
        if self._adopt(scouts.known):
            self._refine()

    def learn_from(self, visits: Visits | None) -> None:
        """From chains that have shown every candidate so far to be poor."""
        self._iterates = [
            one._replace(quality=min(one.quality, POOR / 4)) for one in self._iterates
        ]
        self._reserve = min(self._reserve, self.problem.left // 2)
        self._keep(visits)

    @property
    def _left(self) -> int:
        return self.problem.left - self._reserve

    def _refine(self) -> None:
        """By ever slower means, for as long as the quality falls short."""
        aim, options, is_wide = self._aim, self._options, self.support.dim > _WIDE
        if is_wide:
            self._improve(_CYCLES, POOR if self._clusters < 2 else aim.passable, self._clustered)
        if self.support.dim > 1 and not self.problem.evaluator.no_gradient:
            self._improve(1, aim.passable if is_wide else POOR / 5, self._sliced)
        quick = partial(self._fitted, QUICK, options._replace(rounds=0))
        cycles = _CYCLES if aim.is_frugal else 1
        for _ in range(cycles):
            self._improve(
                _MAX_QUICK_FITS // cycles, POOR if is_wide and aim.is_frugal else aim.enough, quick
            )
            if options.rounds and not (options.is_customised or is_wide) and self.quality > _ROUGH:
                self._improve(1, aim.passable, self._stepped)
            if self.quality > (POOR if is_wide else aim.passable):
                break
        full = partial(self._fitted, AUTO, options)
        self._improve(_MAX_FULL_FITS, POOR / 2 if aim.is_frugal else aim.passable, full)

    def _improve(self, most: int, enough: float, make: Callable[[], Candidate | None]) -> None:
        is_frugal = self._aim.is_frugal
        for tried in range(most):
            done, before = len(self._iterates), self.quality
            if done and self._left < min(_FEWEST_DRAWS, self.problem.budget // 10):
                return
            # The first fit's draws are the first to show what it missed.
            is_plain = self.support.dim > _WIDE or (self._clusters == 1 and not self._is_direct)
            if before > enough and (is_frugal or is_plain or self._fits > 1):
                return
            self._tell(80 - 50 * 0.8**done, f"fit {done + 1}")
            if (candidate := make()) is None:
                return
            self._try(candidate, _FEWEST_DRAWS if is_frugal else MOST_DRAWS, MOST_DRAWS)
            wanted = _FRUGAL_PROGRESS * before if is_frugal else before + _PROGRESS
            if (tried or is_frugal) and POOR < self.quality < wanted:
                return

    def _try(self, candidate: Candidate, least: int, most: int = 0) -> None:
        problem = self.problem
        allowed = min(max(self._left // 2, problem.budget // 10), problem.left)
        wide = blend([self.guard, problem.start], [4, 1])
        counts = min(least, allowed), min(most, allowed)
        self._iterates.append(
            try_out(candidate, wide, problem.evaluator, self.support, counts, self._rng)
        )

    def _scouts(self) -> Scouts:
        best = self.best
        chosen = resample(best.draws.weights, _FEWEST_DRAWS, self._rng)
        known = Modes([best.candidate.density], [best.log_mass])
        typical = best.draws.rows[chosen], best.log_target[chosen]
        return Scouts(self.problem.evaluator, self.start_support, known, *typical, self._rng)

    def _adopt(self, known: Modes) -> bool:
        """Any new modes. What was weighed without them would only mislead, and is dropped."""
        if not (found := len(known.densities) - 1):
            return False
        old, self._clusters = self.best.candidate.report, self._clusters + found
        self.guard = known._replace(densities=[self.guard, *known.densities[1:]]).mixture(0.5)
        share = math.exp(known.log_masses[0] - known.log_mass)
        self._first = self._first._replace(weights=self._first.weights * share / 2)
        self._iterates, self._visits = [], []
        self._given = [(some, weights * share / 2) for some, weights in self._given]
        report = Report(f"{old.base}, and {found} at other modes", log_z_se=old.log_z_se)
        self._try(Candidate(known.mixture(), report), _FEWEST_DRAWS)
        return True

    def _keep(self, visits: Visits | None) -> None:
        if visits is not None:
            self._visits, self._centred = [*self._visits[-1:], visits.draws], visits.support

    def _sample(self) -> Sample:
        pool = [one.draws for one in self._iterates] + self._visits
        # Particles depend on each other, so they go once there are better rows.
        if self._is_direct or sum(w.sum() for _, w in pool) < 10 * self._first.weights.sum():
            pool.append(self._first)
        return joined(self.problem.layout, pool, self._rng)

    def _fitted(self, recipe: BaseRecipe, options: Options) -> Candidate:
        done, layout, evaluator = len(self._iterates), self.problem.layout, self.problem.evaluator
        if done and self.quality < (_ROUGH if done > 1 else POOR / 2):
            each = _BLIND_CHAINS_A_COLUMN if evaluator.no_gradient else _CHAINS_A_COLUMN
            budget = min(self._left // 6, each * self.support.dim)
            self._keep(run_chains(evaluator, layout, self._sample(), budget, self._rng))
        self._fits += 1
        most = _FIRST_ROWS if self._fits < 3 or self._aim.is_frugal else _MAX_ROWS
        # The mass that margins leave is itself an estimate.
        recipe = recipe._replace(has_margins=self._aim.log_z_se >= LOG_Z_SE / 2)
        fitter = partial(
            Fitter, evaluator.host, layout, recipe=recipe, options=options, seed=self._seed + done
        )
        return from_rows(fitter, self._sample().at_most(most, self._rng), self._centred)

    def _lessons(self) -> tuple[Evaluations, Array]:
        """Every weighted draw so far, with its gradient."""
        parts = self._given + [(one.evaluations, one.draws.weights) for one in self._iterates]
        found, weights = zip(*parts, strict=True)
        return pooled(found), np.concatenate(weights)

    def _clustered(self) -> Candidate | None:
        return from_clusters(self.support, *self._lessons(), self._rng) if self._iterates else None

    def _sliced(self) -> Candidate | None:
        teacher = Teacher(self.problem.evaluator, self.support, self._left // 3)
        return from_slices(teacher, *self._lessons(), self._rng) if self._iterates else None

    def _stepped(self) -> Candidate | None:
        base, se = self.best.candidate, self._aim.log_z_se
        return with_factor(base, self.support, *self._lessons(), se, self._rng)
