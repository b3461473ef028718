"""The whole fit, round by round: rows, standardised rows, a base, boosting, and Z."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from fboost.boosting.ceiling import normalise
from fboost.boosting.loop import boost
from fboost.boosting.masses import ModeMasses
from fboost.boosting.options import PROMISED_ACCEPTANCE, Options, Policy
from fboost.boosting.rounds import Round
from fboost.boosting.state import BoostingState
from fboost.core import HUGE, Array, Host, Layout, Rng, Sample, Stream, fixed_stream, progress_bar
from fboost.data.validation import beyond_float32, check_standardised
from fboost.densities.boosted import BoostedDensity
from fboost.densities.density import Density, log_prob
from fboost.densities.transformed import Constrained, constrained
from fboost.fits.bases import BaseRecipe
from fboost.fits.fit import Fit
from fboost.fits.report import Report
from fboost.fits.scores import scored
from fboost.training.base import TrainingSet, best_mixture
from fboost.training.margins import with_margins
from fboost.training.search import Base
from fboost.transforms.support import SupportTransform

HELD_OUT_PARTS = 8  # the base is fitted again on all of them, so only the rounds lose an eighth
_MAX_HELD_OUT = 20_000  # which judge a gain to well under the least that is worthwhile
SUPPORT_ROWS = 20_000  # which fix each column's centre and scale to 1%


def held_out(sample: Sample, policy: Policy, rng: Rng) -> tuple[Sample, Sample]:
    """Training rows and held-out ones, of which there are none if the rows are few."""
    if policy.min_rows and sample.effective_size < max(policy.min_rows, 2 * sample.dim):
        return sample, sample[:0]
    parts = max(HELD_OUT_PARTS, len(sample) // _MAX_HELD_OUT)
    return sample.split(min(parts, len(np.unique(sample.groups))), rng)


class Fitter:
    """Fits rows that lie strictly inside the layout's support."""

    def __init__(
        self,
        host: Host,
        layout: Layout,
        sample: Sample,
        recipe: BaseRecipe,
        options: Options,
        seed: int,
        absorbed: str = "",
        support: SupportTransform | None = None,
    ) -> None:
        self.layout, self.seed, self._absorbed = layout, seed, absorbed
        self._recipe, self._options, self._rng = recipe, options, Stream.TRAINING.of(seed)
        self.sample = some = sample.at_most(SUPPORT_ROWS, self._rng)
        self._needs_float64 = beyond_float32(layout, some)
        self.host = host.widened(self._needs_float64) if self._needs_float64 else host
        self.support = support or SupportTransform.fitted(layout.constraints, some)
        check_standardised(layout, self.support.standardise(some, float).rows)
        self.train, self.held = held_out(sample, recipe.policy, self._rng)
        self._radial: Base | None = None
        self._rounds: list[tuple[BoostedDensity, Round]] = []

    @cached_property
    def data(self) -> TrainingSet:
        support = self.support
        if self._recipe.has_margins:
            standard = support.standardise(self.sample, float)
            support = with_margins(support, standard, Stream.MARGINS.of(self.seed))
        both, count = support.standardise(self.train + self.held), len(self.train)
        return TrainingSet(self.layout, support, both[:count], both[count:])

    def some_rows(self, count: int) -> Array:
        """Unweighted, in the user's coordinates."""
        sample = self.sample
        return sample.rows[sample.draw(min(count, len(sample)), fixed_stream())]

    def run(self, progress: bool | None = False) -> Fit:
        return self.trained(progress).latest()

    def trained(self, progress: bool | None = False) -> Self:
        for _ in self.steps(progress):
            pass
        return self

    def holding_out(self) -> Fitter:
        """One that has run and has held-out rows: this one, or else another for the same few."""
        if len(self.held):
            return self
        recipe = self._recipe._replace(policy=self._recipe.policy._replace(min_rows=0))
        return self.of_other(self.train, recipe, rounds=0).trained()

    def of_other(self, sample: Sample, recipe: BaseRecipe | None = None, **options: Any) -> Fitter:
        """The same for other rows, in the same standardised coordinates."""
        recipe = recipe or self._recipe
        same = self.seed, self._absorbed, self.support
        return Fitter(
            self.host, self.layout, sample, recipe, self._options._replace(**options), *same
        )

    def steps(self, progress: bool | None) -> Iterator[None]:
        """Pause after the base and after each round that is kept."""
        options, policy, rng = self._options, self._recipe.policy, self._rng
        self._rounds = []
        with progress_bar(progress) as tell:
            self.base = self._recipe.fit(self.host, self.data, rng, tell)
            self._stopped = (reason := self._reason_not_to_boost()) or "boosting goes on"
            yield
            if reason:
                return
            if options.reads_features and policy.uses_radial:
                self._radial = best_mixture(self.data, rng)
            base, radial = self.base.density, self._radial and self._radial.density
            state = BoostingState(
                self.host, self.data, base, radial, options, policy, lambda: self._modes, rng
            )
            tell(50, "round 1")
            for kept in boost(state, options, policy, rng):
                self._rounds.append(kept)
                if len(self._rounds) == options.rounds:
                    self._stopped = "it reached the most rounds allowed"
                yield
                tell(100 - 50 * 0.7 ** len(self._rounds), f"round {len(self._rounds) + 1}")
            self._stopped = state.stopped or self._stopped

    def latest(self) -> Fit:
        """The fit so far."""
        density, report = self.outcome()
        fit = replace(
            self._unboosted, density=density, report=report, has_rounds=bool(report.rounds)
        )
        count = len(report.rounds)
        return self._scored(fit, self._rounds[count - 1][0] if count else self.base.density)

    def outcome(self) -> tuple[Density, Report]:
        """The density so far, on the base that has seen every row, with Z from draws of its own."""
        support, stopped = self.data.support, self._stopped
        for count in range(len(self._rounds), 0, -1):
            rng, trained = Stream.NORMALISER.of(self.seed, count), self._rounds[count - 1][0]
            boosted = replace(trained, base=self.final_base, radial=self._final_radial)
            if self._options.step == "search" and self._modes.are_spoilt(boosted, rng):
                stopped = f"round {count} spoilt the weight of a mode or a tail, and was dropped"
                continue
            boosted, log_z, rate = normalise(boosted, rng, PROMISED_ACCEPTANCE)
            if rate >= PROMISED_ACCEPTANCE:
                rounds = tuple(record for _, record in self._rounds[:count])
                se = math.hypot(log_z.se, self.base.log_z_se)
                report = Report(self.base.name, rounds, stopped, log_z.value, se, rate)
                return Constrained(support, boosted), report
            stopped = f"round {count} left the sampler under 2% acceptance, and was dropped"
        report = Report(self.base.name, stopped=stopped, log_z_se=self.base.log_z_se)
        return constrained(support, self.final_base), report

    def finished(self, sample: Sample, density: Density, report: Report) -> Fit:
        """For any density of these columns, which the sample follows."""
        fit = Fit.of(self.layout, self.support, sample, density, report)
        return replace(fit, needs_float64=self._needs_float64, absorbed=self._absorbed)

    def _scored(self, fit: Fit, trained: Density) -> Fit:
        """By the density that has not seen the held-out rows, or else less its optimism."""
        held = self.held if len(self.held) else self.train
        score = held.mean(log_prob(constrained(self.data.support, trained), held.rows).clip(-HUGE))
        optimism = 0.0 if len(self.held) else self.base.optimism
        return scored(fit, self.sample, score._replace(value=score.value - optimism))

    @cached_property
    def _modes(self) -> ModeMasses:
        rng, rows = Stream.MODE_MASSES.of(self.seed), self.data.train + self.data.held
        return ModeMasses(rows.at_most(SUPPORT_ROWS, rng), self._recipe.policy, rng)

    @cached_property
    def final_base(self) -> Density:
        return self.base.complete(Stream.REFIT.of(self.seed))

    @cached_property
    def _final_radial(self) -> Density | None:
        return self._radial and self._radial.complete(Stream.REFIT.of(self.seed))

    @cached_property
    def _unboosted(self) -> Fit:
        density = constrained(self.data.support, self.final_base)
        return self.finished(self.sample, density, Report(self.base.name))

    def _reason_not_to_boost(self) -> str:
        if not self._options.rounds:
            return "no rounds were asked for"
        if not len(self.data.held):
            return "there are too few independent rows to judge a round"
        return self.base.enough
