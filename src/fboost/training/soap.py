"""Adam in the eigenbasis of each layer's inputs, with one cycle, averaging and early stopping.

The networks are so small that a framework's overhead, or its compiler, would cost several times
the arithmetic. So they train in NumPy, on gradients that the tests check against autodiff. The
rotation (one-sided SOAP; Vyas et al. 2024) about halves the steps that a given fit needs.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fboost.core import Array

Parameters = dict[str, Array]

BATCH = 256  # rows in a step, at which NumPy's calls cost about as much as their arithmetic
EPOCHS = 25  # in a whole schedule; early stopping ends most sooner

_MOMENTUM, _MEMORY = 0.9, 0.99  # Adam's, with a short memory since a run has few steps
_WEIGHT_DECAY = 0.1  # AdamW's usual
_WARM_UP = 0.05  # of the schedule, while the second moments are still noisy
_ROTATE_EVERY = 40  # steps, among which an eigendecomposition's cost is then small
_MAX_ROTATED = 256  # inputs, past which the eigenbasis costs more than it saves


class StepRule(NamedTuple):
    """How one parameter moves."""

    scale: Array = 1.0  # of each entry's steps; zero holds it still
    is_weight: bool = False  # a layer's matrix, which is rotated and decays
    decay: float = _WEIGHT_DECAY
    both_sides: bool = False  # whether its outputs are rotated too, which a precise fit repays


class Schedule(NamedTuple):
    steps: int
    rate: float  # at its peak
    check_every: int
    patience: int  # checks without a better score


class _Eigenbasis:
    """Of the rows of a matrix's recent gradients."""

    def __init__(self, size: int) -> None:
        self._scatter, self.axes = np.zeros((size, size), np.float32), np.eye(size, dtype="f4")

    def follow(self, gradient: Array, step: int) -> None:
        if step % 2 or step < 5:
            self._scatter = 0.9 * self._scatter + gradient.T @ gradient
        if step in (1, 3, 7, 15) or step % _ROTATE_EVERY == 0:
            self.axes = np.linalg.eigh(self._scatter)[1]


class _Adam:
    """The state of one parameter matrix."""

    def __init__(self, value: Array, rule: StepRule) -> None:
        self._moment, self._square = np.zeros((2, *value.shape), np.float32)
        self._inputs = self._outputs = None
        if rule.is_weight and value.shape[1] <= _MAX_ROTATED:
            self._inputs = _Eigenbasis(value.shape[1])
            if rule.both_sides and len(value) <= _MAX_ROTATED // 2:
                self._outputs = _Eigenbasis(len(value))

    def direction(self, gradient: Array, step: int) -> Array:
        self._moment += (1 - _MOMENTUM) * (gradient - self._moment)
        if self._inputs is None:
            return self._normalise(gradient, self._moment, step)
        self._inputs.follow(gradient, step)
        right = self._inputs.axes
        if self._outputs is None:
            return self._normalise(gradient @ right, self._moment @ right, step) @ right.T
        self._outputs.follow(gradient.T, step)
        left = self._outputs.axes
        rotated = left.T @ gradient @ right, left.T @ self._moment @ right
        return left @ self._normalise(*rotated, step) @ right.T

    def _normalise(self, gradient: Array, moment: Array, step: int) -> Array:
        self._square += (1 - _MEMORY) * (gradient * gradient + 1e-20 - self._square)
        debias = math.sqrt(1 - _MEMORY**step) / (1 - _MOMENTUM**step)
        # Just after a rotation, the squares may be far too small for the new directions.
        return debias * moment / np.sqrt(np.maximum(self._square, 0.1 * moment * moment))


class SOAP:
    """One run of the optimiser, which can be paused to compare it with a rival."""

    def __init__(
        self,
        start: Parameters,
        rules: dict[str, StepRule],
        gradient: Callable[[Parameters, int], Parameters],
        score: Callable[[Parameters], float],
        schedule: Schedule,
    ) -> None:
        """`gradient` is the loss's on a step's batch, by hand or from `Host.with_gradient`."""
        self._rules, self._gradient, self._score, self._schedule = rules, gradient, score, schedule
        self._values = {name: np.array(value, np.float32) for name, value in start.items()}
        self._scales = {name: np.asarray(rule.scale, np.float32) for name, rule in rules.items()}
        self._adams = {name: _Adam(value, rules[name]) for name, value in start.items()}
        self._average = _copy(self._values)
        self._typical_norm = math.inf
        self._stale = self.step = self.best_step = 0
        self.best = _copy(self._values)
        self.best_score = score(self.best)

    def run(self, fraction: float = 1.0) -> Parameters:
        """Go on until this fraction of the schedule has passed, and return the best so far."""
        schedule = self._schedule
        while self.step < fraction * schedule.steps and self._stale < schedule.patience:
            self._update(self._gradient(self._values, self.step))
            if self.step % schedule.check_every == 0 or self.step == schedule.steps:
                self._check()
        return self.best

    def _update(self, gradients: Parameters) -> None:
        gradients = {name: gradients[name] * scale for name, scale in self._scales.items()}
        norm = math.sqrt(sum(float(np.vdot(gradient, gradient)) for gradient in gradients.values()))
        self.step += 1
        if not 0 < norm < math.inf:
            return
        # One outlying row must not undo a thousand steps.
        limit = min(norm, 2 * self._typical_norm)
        self._typical_norm = 0.9 * min(self._typical_norm, 10 * limit) + 0.1 * limit
        progress = (self.step - 0.5) / self._schedule.steps
        rate = self._schedule.rate * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
        for name, value in self._values.items():
            direction = self._adams[name].direction(gradients[name] * (limit / norm), self.step)
            if self._rules[name].is_weight:
                direction += self._rules[name].decay * value
            value -= rate * self._scales[name] * direction
            self._average[name] += max(0.02, min(1, 8 / self.step)) * (value - self._average[name])

    def _check(self) -> None:
        score = self._score(self._average)
        self._stale += 1
        if score >= self.best_score:
            self.best, self.best_score = _copy(self._average), score
            self.best_step, self._stale = self.step, 0


def _copy(parameters: Parameters) -> Parameters:
    return {name: value.copy() for name, value in parameters.items()}
