"""The paper's loop: classify, step, judge, and keep the round or stop."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fboost.backend import NUMPY, Array
from fboost.densities.boosted import Boosted, cap
from fboost.densities.classifiers import Classifiers, UserLearner, examine
from fboost.densities.density import Density
from fboost.densities.mixture import blend
from fboost.fitting.divergences import DIVERGENCES
from fboost.fitting.learners import Examples, Lesson, Network, learn
from fboost.fitting.masses import HARMLESS, Modes
from fboost.fitting.mixtures import Components, cover, join
from fboost.fitting.particles import Langevin
from fboost.fitting.pool import Pool
from fboost.fitting.sample import Sample, draw, effective_size, log_prob, relative_weights, single
from fboost.host import Host
from fboost.nuts import nuts_draws
from fboost.report import Round
from fboost.theory import theory_step

# For a fitted step, this many standard errors of gain are a likelihood-ratio test at 2.5 sigma.
# A good base leaves mostly noise to find, and the same rows also stop the training: 4 sigma.
_SIGNIFICANCE, _SIGNIFICANCE_AUTO = 1.25, 2.0
_WORTHWHILE = 0.01  # nats a row
_MAX_MENDINGS = 2  # rounds that are kept for any gain, since a mode has been harmed
_MAX_POSITIVES = 200_000
_JUDGES = 16_384
_PARTICLES = 4096
_NUTS_NEGATIVES = 16_384
# The least acceptance that the cap allows. From a good base, a great boost is a classifier's
# mistake; from any other, it stays well above the 2% that is promised.
_ACCEPTANCE_AUTO, _ACCEPTANCE = 0.15, 0.04


@dataclass(frozen=True)
class Options:
    rounds: int
    divergence: str
    step: Any  # "search", "theory" or a number
    learner: Network | UserLearner
    sampler: str


class _Trial(NamedTuple):
    fit: Boosted
    held_log_prob: Array
    record: Round
    collapsed: bool
    cramped: bool


class Booster:
    """Boosts one base, which is `auto` if it was chosen to suit these rows."""

    def __init__(
        self,
        host: Host,
        base: Density,
        radial: Density | None,
        train: Sample,
        held: Sample,
        options: Options,
        rng: np.random.Generator,
        auto: bool,
        modes: Callable[[], Modes],
    ) -> None:
        self.stopped = ""
        self._host, self._base, self._options, self._rng, self._auto = (
            host,
            base,
            options,
            rng,
            auto,
        )
        self._radial, self._modes = radial, modes
        self._fit: Boosted | None = None
        self._envelope: Density | None = None
        self._langevin = Langevin()
        self._train, self._held = (
            self._examine(train.at_most(_MAX_POSITIVES, rng)),
            self._examine(held),
        )
        self._judges = self._fresh(_JUDGES)
        self._held_log_prob = self._held.log_base

    def rounds(self) -> Iterator[tuple[Boosted, Round]]:
        """Each round that is kept, with the density so far. Its Z is provisional."""
        options, mendings = self._options, _MAX_MENDINGS
        for _ in range(options.rounds):
            negatives = self._negatives()
            lesson = Lesson(self._train, negatives, self._held, DIVERGENCES[options.divergence])
            classifier = learn(options.learner, lesson, self._rng)
            if self._envelope is not None:
                self._move_envelope(negatives.sample)
            trial = self._try(classifier)
            if trial.collapsed and self._envelope is None and not self._auto:
                self._move_envelope(negatives.sample)
                trial = self._try(classifier)
            errors = _SIGNIFICANCE_AUTO if self._auto else _SIGNIFICANCE
            searched = options.step == "search"
            needed = max(_WORTHWHILE, errors * trial.record.gain_se) if searched else 0
            if 0 < trial.record.gain <= needed and mendings and self._harm() > HARMLESS:
                needed, mendings = 0, mendings - 1
            if not trial.record.gain > needed:
                self.stopped = "a further round gained nothing significant on held-out rows"
                if trial.cramped:
                    self.stopped += ", under the cap that keeps the sampler's acceptance above 2%"
                return
            self._fit, self._held_log_prob = trial.fit, trial.held_log_prob
            yield trial.fit, replace(trial.record, ess=effective_size(negatives.sample.weights))

    def _negatives(self) -> Examples:
        """Fresh draws that follow the current fit, by their weights if not by themselves."""
        if self._options.sampler == "nuts":
            rows = nuts_draws(self._host, self._fit or self._base, _NUTS_NEGATIVES, self._rng)
            return self._examine(Sample.independent(rows.astype(np.float32)))
        examples = self._fresh(int(np.clip(5 * len(self._train.sample), 20_000, 150_000)))
        if self._fit is None:
            return examples
        log_ratio = self._log_ratio(examples)
        weights = relative_weights(log_ratio + cap(NUMPY, log_ratio - self._fit.ceiling))
        return examples._replace(sample=replace(examples.sample, weights=weights))

    def _try(self, classifier: Classifiers) -> _Trial:
        """Choose the step and the cap, on draws and rows that the classifier was not trained on."""
        held, step, bound = self._held.sample, self._options.step, classifier.bound
        acceptance = _ACCEPTANCE_AUTO if self._auto else _ACCEPTANCE
        before = Pool(
            self._log_ratio(self._judges), self._log_ratio(self._held), held.shares, acceptance
        )
        logits = [
            examples.logits(classifier)[:, 0].astype(float)
            for examples in (self._judges, self._held)
        ]
        mu, nu = held.shares @ logits[1] / bound, -before.mean_over_draws(logits[0]) / bound
        if step == "search":
            alpha = before.best_alpha(*logits)
        else:
            alpha = theory_step(nu, bound) if step == "theory" else float(step)
        after = before.stepped(alpha, *logits)
        verdict = after.judge()
        log_envelope = (
            log_prob(self._envelope, held.rows) if self._envelope else self._held.log_base
        )
        held_log_prob = verdict.held + log_envelope
        gain = held.mean(held_log_prob - self._held_log_prob)
        fit = Boosted(
            base=self._base,
            radial=self._radial,
            classifiers=self._fit.classifiers.followed_by(classifier) if self._fit else classifier,
            alphas=np.array([*(self._fit.alphas if self._fit else ()), alpha], np.float32),
            envelope=self._envelope,
            ceiling=np.asarray(verdict.ceiling, np.float32),
            log_z=np.asarray(verdict.log_z, np.float32),
            proposals_per_draw=float(np.exp(verdict.ceiling - verdict.log_z)),
        )
        record = Round(float(alpha), gain.value, gain.se, float(mu), float(nu), bound, 0.0)
        return _Trial(fit, held_log_prob, record, after.collapsed(), verdict.cramped)

    def _harm(self) -> float:
        """To the worst mode's mass. A short step loses mass where the base fits worst."""
        if self._fit is None:
            return 0.0
        judges, log_ratio = self._judges, self._log_ratio(self._judges)
        log_base = np.zeros(len(log_ratio))
        if self._envelope is not None:
            log_base = judges.log_base - log_prob(self._envelope, judges.sample.rows)
        capped = log_ratio + cap(NUMPY, log_ratio - self._fit.ceiling)
        return self._modes().harm(judges.sample.rows, log_base, capped)

    def _move_envelope(self, negatives: Sample) -> None:
        """Cover where the fit is, by moving particles, and where it is going, which is the data."""
        rng, host = self._rng, self._host
        particles = negatives.rows[negatives.draw(_PARTICLES, rng)]
        if self._fit is not None and self._options.sampler == "auto":
            gradient, fit = self._gradient, self._fit
            particles = self._langevin.move(
                lambda rows: host.on_numpy(gradient, rows, fit), particles, 8, rng
            )
        both = join(
            self._data_cover.weighing(1), cover(Sample.independent(particles), 5, rng).weighing(1)
        )
        self._envelope = blend([single(both.density()), self._base], [0.85, 0.15])
        self._judges = self._fresh(2 * _JUDGES)

    @cached_property
    def _gradient(self) -> Any:
        host = self._host
        return host.with_gradient(lambda rows, density: density.log_prob(host, rows))

    @cached_property
    def _data_cover(self) -> Components:
        return cover(self._train.sample, 6, self._rng)

    def _fresh(self, count: int) -> Examples:
        return self._examine(
            Sample.independent(draw(self._envelope or self._base, count, self._rng))
        )

    def _examine(self, sample: Sample) -> Examples:
        found = NUMPY.map_rows(
            lambda rows: np.vstack(examine(NUMPY, self._base, self._radial, rows)).T, sample.rows
        )
        return Examples(
            sample, np.ascontiguousarray(found[:, 1:], np.float32), found[:, 0].astype(float)
        )

    def _log_ratio(self, examples: Examples) -> Array:
        """Of the current fit, uncapped and unnormalised, to the envelope."""
        log_ratio = np.zeros(len(examples.sample))
        if self._fit is not None:
            log_ratio += examples.logits(self._fit.classifiers) @ self._fit.alphas
        if self._envelope is not None:
            log_ratio += examples.log_base - log_prob(self._envelope, examples.sample.rows)
        return log_ratio
