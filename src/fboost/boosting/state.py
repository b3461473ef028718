"""Q_t as boosting holds it: the factors so far, and the draws and rows that judge the next."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from fboost.boosting.ceiling import LogRatios, capped_log_ratio
from fboost.boosting.learners import Examples
from fboost.boosting.mala import MALA
from fboost.boosting.masses import ModeMasses
from fboost.boosting.nuts import nuts_draws
from fboost.boosting.options import Options, Policy
from fboost.boosting.rounds import Round
from fboost.boosting.theory import theory_step
from fboost.core import (
    NUMPY,
    Array,
    Host,
    Rng,
    Sample,
    effective_size,
    relative_weights,
    to_float32,
)
from fboost.densities.boosted import SHARPNESS, BoostedDensity
from fboost.densities.classifiers import Classifiers, features_of
from fboost.densities.density import Density, draw, log_prob
from fboost.densities.mixture import blend
from fboost.training.base import TrainingSet
from fboost.training.em import Components, cover, join

_MAX_POSITIVES = 200_000  # about as many as a classifier's longest schedule sees
_TEST_DRAWS = 16_384  # whose error in log Z is small beside that of a held-out gain
_PARTICLES, _MALA_STEPS = 4096, 8  # enough for the 32 Gaussians that cover them, and to spread out
_NUTS_NEGATIVES = 16_384  # eight steps of each chain, which take as long as the training
_BASE_SHARE = 0.15  # of a moved envelope, which keeps the base's tails under the cap


class Trial(NamedTuple):
    fit: BoostedDensity
    held_log_prob: Array
    record: Round
    collapsed: bool
    binding: bool


class BoostingState:
    def __init__(
        self,
        host: Host,
        data: TrainingSet,
        base: Density,
        radial: Density | None,
        options: Options,
        policy: Policy,
        modes: Callable[[], ModeMasses],
        rng: Rng,
    ) -> None:
        self.stopped, self._support = "", data.support
        self._host, self._base, self._radial, self._modes = host, base, radial, modes
        self._options, self._policy, self._rng, self._mala = options, policy, rng, MALA()
        self._fit: BoostedDensity | None = None
        self._envelope: Density | None = None
        self.positives = self._with_features(data.train.at_most(_MAX_POSITIVES, rng))
        self.held = self._with_features(data.held)
        self._test_draws = self._fresh(_TEST_DRAWS)
        self._held_log_prob = self.held.log_base

    def negatives(self) -> Examples:
        """Fresh draws that follow the current fit, by their weights if not by themselves."""
        if self._options.sampler == "nuts":
            density = self._fit or self._base
            rows = nuts_draws(self._host, self._support, density, _NUTS_NEGATIVES, self._rng)
            return self._with_features(Sample.independent(rows.astype(np.float32)))
        examples = self._fresh(int(np.clip(5 * len(self.positives.sample), 20_000, 150_000)))
        if self._fit is None:
            return examples
        weights = relative_weights(capped_log_ratio(self._log_ratio(examples), self._fit.ceiling))
        return examples._replace(sample=replace(examples.sample, weights=weights))

    def stepped(self, classifier: Classifiers, negatives: Sample) -> Trial:
        """Once the base has stopped serving as the envelope, that moves in every round."""
        ess = effective_size(negatives.weights)
        if self._envelope is None:
            trial = self._try(classifier, ess)
            if not (trial.collapsed and self._policy.moves_envelope):
                return trial
        self._move_envelope(negatives)
        return self._try(classifier, ess)

    def accept(self, trial: Trial) -> None:
        self._fit, self._held_log_prob = trial.fit, trial.held_log_prob

    def reject(self, trial: Trial) -> None:
        self.stopped = "a further round gained nothing significant on held-out rows"
        if trial.binding:
            self.stopped += ", under the cap that keeps the sampler's acceptance above 2%"

    def harm(self) -> float:
        """To the worst mode's mass. A short step loses mass where the base fits worst."""
        if self._fit is None:
            return 0.0
        current = replace(self._fit, envelope=self._envelope)
        return self._modes().harm(current, self._test_draws.sample.rows)

    def _try(self, classifier: Classifiers, ess: float) -> Trial:
        """Choose the step and the cap, on draws and rows that the classifier was not trained on."""
        held, step, bound = self.held.sample, self._options.step, classifier.bound
        both = self._test_draws, self.held
        at_draws, at_held = map(self._log_ratio, both)
        before = LogRatios(at_draws, at_held, held.shares, self._policy.min_acceptance)
        logits = [examples.logits(classifier)[:, 0].astype(float) for examples in both]
        mu, nu = held.shares @ logits[1] / bound, -before.mean_over_draws(logits[0]) / bound
        if step == "search":
            alpha = before.best_alpha(*logits)
        else:
            alpha = theory_step(nu, bound) if step == "theory" else float(step)
        after = before.stepped(alpha, *logits)
        capped = after.lowest_ceiling()
        log_envelope = log_prob(self._envelope, held.rows) if self._envelope else self.held.log_base
        held_log_prob = capped.held + log_envelope
        gain = held.mean(held_log_prob - self._held_log_prob)
        fit = BoostedDensity(
            base=self._base,
            radial=self._radial,
            classifiers=self._fit.classifiers.followed_by(classifier) if self._fit else classifier,
            alphas=np.array([*(self._fit.alphas if self._fit else ()), alpha], np.float32),
            envelope=self._envelope,
            ceiling=np.asarray(capped.ceiling, np.float32),
            log_z=np.asarray(capped.log_z, np.float32),
            proposals_per_draw=float(np.exp(capped.ceiling - capped.log_z)),
            sharpness=SHARPNESS,
        )
        record = Round(float(alpha), gain.value, gain.se, float(mu), float(nu), bound, ess)
        return Trial(fit, held_log_prob, record, after.collapsed(), capped.binding)

    def _move_envelope(self, negatives: Sample) -> None:
        """Cover where the fit is, by moving particles, and where it is going, which is the data."""
        rng, host = self._rng, self._host
        particles = negatives.rows[negatives.draw(_PARTICLES, rng)]
        if self._fit is not None and self._options.sampler == "auto":
            gradient, fit = self._gradient, self._fit
            particles = self._mala.move(
                lambda rows: host.on_numpy(gradient, rows, fit), particles, _MALA_STEPS, rng
            )
        moved = self._data_cover, cover(Sample.independent(particles), 5, rng)
        both = to_float32(join(*(part.weighing(1) for part in moved)).density())
        self._envelope = blend([both, self._base], [1 - _BASE_SHARE, _BASE_SHARE])
        self._test_draws = self._fresh(2 * _TEST_DRAWS)

    @cached_property
    def _gradient(self) -> Any:
        ops = self._host.ops
        return self._host.with_gradient(lambda rows, density: density.log_prob(ops, rows))

    @cached_property
    def _data_cover(self) -> Components:
        return cover(self.positives.sample, 6, self._rng)

    def _fresh(self, count: int) -> Examples:
        rows = draw(self._envelope or self._base, count, self._rng)
        return self._with_features(Sample.independent(rows))

    def _with_features(self, sample: Sample) -> Examples:
        evaluate = partial(features_of, NUMPY, self._base, self._radial)
        found = NUMPY.map_rows(lambda rows: np.vstack(evaluate(rows)).T, sample.rows)
        features = np.ascontiguousarray(found[:, 1:], np.float32)
        return Examples(sample, features, found[:, 0].astype(float))

    def _log_ratio(self, examples: Examples) -> Array:
        """Of the current fit, uncapped and unnormalised, to the envelope."""
        log_ratio = np.zeros(len(examples.sample))
        if self._fit is not None:
            log_ratio += examples.logits(self._fit.classifiers) @ self._fit.alphas
        if self._envelope is not None:
            log_ratio += examples.log_base - log_prob(self._envelope, examples.sample.rows)
        return log_ratio
