"""The whole fit, round by round: rows, standardised rows, a base, boosting, and Z."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from fboost.boosting.ceiling import normalise
from fboost.boosting.loop import boost
from fboost.boosting.masses import ModeMasses
from fboost.boosting.options import PROMISED_ACCEPTANCE, Options
from fboost.boosting.rounds import Round
from fboost.boosting.state import BoostingState
from fboost.core import Array, Host, Layout, Sample, Stream, fixed_stream, progress_bar
from fboost.data.validation import beyond_float32, check_standardised
from fboost.densities.boosted import BoostedDensity
from fboost.densities.density import Density
from fboost.densities.transformed import Constrained, constrained
from fboost.fits.bases import BaseRecipe
from fboost.fits.fit import Fit
from fboost.fits.report import Report
from fboost.training.base import TrainingSet, best_mixture
from fboost.training.margins import with_margins
from fboost.training.search import Base
from fboost.transforms.support import SupportTransform

_HELD_OUT_PARTS = 8  # the base is fitted again on all of them, so only the rounds lose an eighth
_MAX_HELD_OUT = 20_000  # which judge a gain to well under the least that is worthwhile
_SUPPORT_ROWS = 20_000  # which fix each column's centre and scale to 1%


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
    ) -> None:
        self._recipe, self._options, self._seed, self._absorbed = recipe, options, seed, absorbed
        self._rng = Stream.TRAINING.of(seed)
        self._some_rows = some = sample.at_most(_SUPPORT_ROWS, self._rng)
        self._needs_float64 = beyond_float32(layout, some)
        self.host = host.widened(self._needs_float64) if self._needs_float64 else host
        self._support = support = SupportTransform.fitted(layout.constraints, some)
        check_standardised(layout, (standard := support.standardise(some, float)).rows)
        if recipe.has_margins:
            support = with_margins(support, standard, Stream.MARGINS.of(seed))
        self._data = TrainingSet(layout, support, *self._split(support.standardise(sample)))
        self._radial: Base | None = None
        self._rounds: list[tuple[BoostedDensity, Round]] = []

    def _split(self, sample: Sample) -> tuple[Sample, Sample]:
        if sample.effective_size < max(self._recipe.policy.min_rows, 2 * sample.dim):
            return sample, sample[:0]
        parts = max(_HELD_OUT_PARTS, len(sample) // _MAX_HELD_OUT)
        return sample.split(min(parts, len(np.unique(sample.groups))), self._rng)

    def some_rows(self, count: int) -> Array:
        """Unweighted, in the user's coordinates."""
        sample = self._some_rows
        return sample.rows[sample.draw(min(count, len(sample)), fixed_stream())]

    def run(self, progress: bool | None = False) -> Fit:
        for _ in self.steps(progress):
            pass
        return self.latest()

    def steps(self, progress: bool | None) -> Iterator[None]:
        """Pause after the base and after each round that is kept."""
        options, policy, rng = self._options, self._recipe.policy, self._rng
        with progress_bar(progress) as tell:
            self._base = self._recipe.fit(self.host, self._data, rng, tell)
            self._stopped = (reason := self._reason_not_to_boost()) or "boosting goes on"
            yield
            if reason:
                return
            if options.reads_features and policy.uses_radial:
                self._radial = best_mixture(self._data, rng)
            base, radial = self._base.density, self._radial and self._radial.density
            state = BoostingState(
                self.host, self._data, base, radial, options, policy, lambda: self._modes, rng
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
        """The fit so far, on the base that has seen every row, with Z from draws of its own."""
        fit, stopped = self._unboosted, self._stopped
        for count in range(len(self._rounds), 0, -1):
            rng = Stream.NORMALISER.of(self._seed, count)
            boosted = self._rounds[count - 1][0]
            boosted = replace(boosted, base=self._final_base, radial=self._final_radial)
            if self._options.step == "search" and self._modes.are_spoilt(boosted, rng):
                stopped = f"round {count} spoilt the weight of a mode or a tail, and was dropped"
                continue
            boosted, log_z, rate = normalise(boosted, rng, PROMISED_ACCEPTANCE)
            if rate >= PROMISED_ACCEPTANCE:
                rounds = tuple(record for _, record in self._rounds[:count])
                se = math.hypot(log_z.se, self._base.log_z_se)
                report = Report(self._base.name, rounds, stopped, log_z.value, se, rate)
                density = Constrained(self._data.support, boosted)
                return replace(fit, density=density, report=report, has_rounds=True)
            stopped = f"round {count} left the sampler under 2% acceptance, and was dropped"
        return replace(fit, report=replace(fit.report, stopped=stopped))

    @cached_property
    def _modes(self) -> ModeMasses:
        rng, rows = Stream.MODE_MASSES.of(self._seed), self._data.train + self._data.held
        return ModeMasses(rows.at_most(_SUPPORT_ROWS, rng), self._recipe.policy, rng)

    @cached_property
    def _final_base(self) -> Density:
        return self._base.complete(Stream.REFIT.of(self._seed))

    @cached_property
    def _final_radial(self) -> Density | None:
        return self._radial and self._radial.complete(Stream.REFIT.of(self._seed))

    @cached_property
    def _unboosted(self) -> Fit:
        layout, support, *_ = self._data
        report = Report(self._base.name, log_z_se=self._base.log_z_se)
        density = constrained(support, self._final_base)
        fit = Fit.of(layout, self._support, self._some_rows, density, report)
        return replace(fit, needs_float64=self._needs_float64, absorbed=self._absorbed)

    def _reason_not_to_boost(self) -> str:
        if not self._options.rounds:
            return "no rounds were asked for"
        if not len(self._data.held):
            return "there are too few independent rows to judge a round"
        return self._base.enough
