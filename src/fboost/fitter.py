"""The whole fit, round by round: rows, standardised rows, a base, boosting, and Z."""

import math
import numbers
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from fboost.adoption import adopt, confine, require_alike
from fboost.densities.boosted import Boosted
from fboost.densities.charted import Standardised
from fboost.densities.classifiers import UserLearner
from fboost.densities.density import Density
from fboost.fit import Fit, constrained
from fboost.fitting.base import best_mixture, choose_base, gaussian_base
from fboost.fitting.boosting import Booster, Options
from fboost.fitting.contest import Base, Progress
from fboost.fitting.divergences import DIVERGENCES
from fboost.fitting.learners import Learner, Network
from fboost.fitting.masses import Modes
from fboost.fitting.pool import normalise
from fboost.fitting.sample import Sample, log_prob
from fboost.host import Host
from fboost.inputs import checks
from fboost.report import Report, Round
from fboost.space.chart import Chart
from fboost.space.layout import Layout

_MAX_ROUNDS = 20
_HELD_OUT_PARTS = 8
_MAX_HELD_OUT = 20_000
_CHART_ROWS = 20_000
_PROMISED_ACCEPTANCE = 0.02
# Independent rows, below which a round cannot be judged. A good base leaves finer gains to judge.
_MIN_ROWS, _MIN_ROWS_AUTO = 60, 700


def read_options(
    host: Host,
    rounds: int | None = None,
    divergence: str = "gan",
    step: Any = "search",
    learner: Any = None,
    sampler: str = "auto",
) -> Options:
    if rounds is not None and (not isinstance(rounds, numbers.Integral) or rounds < 0):
        raise ValueError(f"rounds must be None or a whole number from 0 up, not {rounds!r}.")
    if divergence not in DIVERGENCES:
        raise ValueError(f"divergence must be one of {list(DIVERGENCES)}, not {divergence!r}.")
    if step not in ("search", "theory") and not (
        isinstance(step, numbers.Real) and 0 < float(step) < math.inf
    ):
        raise ValueError(f"step must be 'search', 'theory' or a positive number, not {step!r}.")
    if sampler not in ("auto", "nuts"):
        raise ValueError(f"sampler must be 'auto' or 'nuts', not {sampler!r}.")
    if isinstance(learner, Learner) and 0 < learner.bound < math.inf:
        learner = UserLearner(host, learner)
    elif not isinstance(learner, Network | None):
        raise TypeError(
            "learner must be a Network(...), or have fit, logit and a positive bound as "
            "Learner describes."
        )
    return Options(
        _MAX_ROUNDS if rounds is None else int(rounds),
        divergence,
        step,
        learner or Network(),
        sampler,
    )


def progress_bar(progress: bool | None, description: str) -> tqdm:
    """By default only for a person who is watching, and only once a fit has proved slow."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    shown = watched if progress is None else progress
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    return tqdm(
        total=100,
        desc=description,
        bar_format=layout,
        disable=not shown,
        delay=0 if progress else 2,
        leave=False,
        miniters=0,
    )


class Fitter:
    """Fits rows that lie strictly inside the layout's support."""

    def __init__(
        self,
        host: Host,
        layout: Layout,
        sample: Sample,
        base: Any,
        options: Options,
        seed: int,
        networks: bool = True,
        absorbed: str = "",
    ) -> None:
        if isinstance(base, str) and base not in ("auto", "gaussian"):
            raise ValueError(f"base must be 'auto', 'gaussian' or a distribution, not {base!r}.")
        self._layout, self._wanted_base, self._options, self._seed = layout, base, options, seed
        self._rng = np.random.default_rng([seed, 1])
        self._some_rows = sample.at_most(_CHART_ROWS, self._rng)
        self._needs_float64 = checks.beyond_float32(layout, self._some_rows)
        self.host = host.widened(self._needs_float64) if self._needs_float64 else host
        self._chart = Chart.fitted(layout.regions, self._some_rows)
        checks.check_standardised(layout, self._chart.standardise(self._some_rows, float).rows)
        standard = self._chart.standardise(sample)
        self._auto = isinstance(base, str) and base == "auto"
        self._train, self._held = standard, standard[:0]
        if standard.effective_size >= max(
            _MIN_ROWS_AUTO if self._auto else _MIN_ROWS, 2 * standard.dim
        ):
            parts = max(_HELD_OUT_PARTS, len(standard) // _MAX_HELD_OUT)
            self._train, self._held = standard.split(
                min(parts, len(np.unique(standard.groups))), self._rng
            )
        self._networks, self._absorbed, self._base_log_z_se = networks, absorbed, 0.0
        self._radial: Base | None = None
        self._rounds: list[tuple[Boosted, Round]] = []
        self._stopped = "boosting goes on"

    def some_rows(self, count: int) -> Any:
        """Unweighted, in the user's coordinates."""
        sample = self._some_rows
        return sample.rows[sample.draw(min(count, len(sample)), np.random.default_rng(0))]

    def run(self, progress: bool | None = False) -> Fit:
        for _ in self.steps(progress):
            pass
        return self.latest()

    def steps(self, progress: bool | None) -> Iterator[None]:
        """Pause after the base and after each round that is kept."""
        with progress_bar(progress, "fboost") as bar:

            def tell(percent: float, doing: str) -> None:
                bar.set_postfix_str(doing, refresh=False)
                bar.update(percent - bar.n)

            self._base = self._fit_base(tell)
            if reason := self._reason_not_to_boost():
                self._stopped = reason
                yield
                return
            yield
            learner = self._options.learner
            if isinstance(learner, Network) and learner.hints and not self._auto:
                self._radial = best_mixture(self._train, self._held, self._chart, self._rng)
            radial = self._radial and self._radial.density
            booster = Booster(
                self.host,
                self._base.density,
                radial,
                self._train,
                self._held,
                self._options,
                self._rng,
                self._auto,
                lambda: self._modes,
            )
            tell(50, "round 1")
            for kept in booster.rounds():
                self._rounds.append(kept)
                if len(self._rounds) == self._options.rounds:
                    self._stopped = "it reached the most rounds allowed"
                yield
                tell(100 - 50 * 0.7 ** len(self._rounds), f"round {len(self._rounds) + 1}")
            self._stopped = booster.stopped or self._stopped

    def latest(self) -> Fit:
        """The fit so far, on the base that has seen every row, with Z from draws of its own."""
        report = replace(self._unboosted.report, stopped=self._stopped)
        for count in range(len(self._rounds), 0, -1):
            rng = np.random.default_rng([self._seed, 2, count])
            boosted = replace(
                self._rounds[count - 1][0], base=self._final_base, radial=self._final_radial
            )
            if self._options.step == "search" and self._modes.are_spoilt(boosted, rng):
                stopped = (
                    f"round {count} made the weight of a mode or a tail worse, and was dropped"
                )
                report = replace(report, stopped=stopped)
                continue
            boosted, log_z, rate = normalise(boosted, rng, _PROMISED_ACCEPTANCE)
            if rate >= _PROMISED_ACCEPTANCE:
                report = replace(
                    report,
                    rounds=tuple(record for _, record in self._rounds[:count]),
                    log_z=log_z.value,
                    log_z_se=math.hypot(log_z.se, self._base_log_z_se),
                    acceptance_rate=rate,
                )
                return replace(
                    self._unboosted, density=constrained(self._chart, boosted), report=report
                )
            report = replace(
                report,
                stopped=f"round {count} left the sampler under 2% acceptance, and was dropped",
            )
        return replace(self._unboosted, report=report)

    @cached_property
    def _modes(self) -> Modes:
        rng = np.random.default_rng([self._seed, 3])
        return Modes((self._train + self._held).at_most(_CHART_ROWS, rng), rng, self._auto)

    @cached_property
    def _final_base(self) -> Density:
        return self._base.complete(np.random.default_rng([self._seed, 3]))

    @cached_property
    def _final_radial(self) -> Density | None:
        return self._radial and self._radial.complete(np.random.default_rng([self._seed, 3]))

    @cached_property
    def _unboosted(self) -> Fit:
        density, report = (
            constrained(self._chart, self._final_base),
            Report(self._base.name, log_z_se=self._base_log_z_se),
        )
        fit = Fit.framing(
            self._layout, self._chart, self._some_rows, density, report, self._needs_float64
        )
        return replace(fit, absorbed=self._absorbed)

    def _reason_not_to_boost(self) -> str:
        if not self._options.rounds:
            return "no rounds were asked for"
        if not len(self._held):
            return "there are too few independent rows to judge a round"
        return self._base.enough

    def _fit_base(self, tell: Progress) -> Base:
        if self._auto:
            return choose_base(
                self._train, self._held, self._chart, self._rng, tell, self._networks
            )
        if isinstance(self._wanted_base, str):
            return gaussian_base(self._train, self._held)
        adopted = adopt(self.host, self._wanted_base)
        require_alike(self._wanted_base, adopted, self._layout)
        adopted = confine(adopted, self._layout, self._chart, self._rng)
        density = Standardised(self._chart, adopted.density)
        if not np.isfinite(log_prob(density, (self._train + self._held).rows)).all():
            raise ValueError(
                "The base has no density at some rows, and boosting cannot add any. Use a base "
                "that covers the data."
            )
        self._base_log_z_se = adopted.log_z_se
        return Base(density, adopted.name, lambda _: density)
