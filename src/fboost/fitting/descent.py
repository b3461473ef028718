"""Adam in the eigenbasis of each layer's inputs, with one cycle, averaging and early stopping.

The networks are so small that a framework's overhead, or its compiler, would cost several times
the arithmetic. So they train in NumPy, on gradients that the tests check against autodiff. The
rotation (one-sided SOAP; Vyas et al. 2024) about halves the steps that a given fit needs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fboost.backend import Array

Parameters = dict[str, Array]

_MOMENTUM, _MEMORY = 0.9, 0.99
_WARM_UP = 0.05
_ROTATE_EVERY = 40
_MAX_ROTATED = 256  # inputs, past which the eigenbasis costs more than it saves


@dataclass(frozen=True)
class Schedule:
    steps: int
    rate: float
    decay: float
    check_every: int = 50
    patience: int = 4  # checks without a better score


class _Adam:
    """The state of one parameter matrix."""

    def __init__(self, value: Array, rotated: bool) -> None:
        self._moment, self._square = np.zeros((2, *value.shape), np.float32)
        self._scatter = np.zeros((value.shape[1],) * 2, np.float32) if rotated else None
        self._basis = np.eye(value.shape[1] * rotated, dtype=np.float32)

    def direction(self, gradient: Array, step: int) -> Array:
        self._moment += (1 - _MOMENTUM) * (gradient - self._moment)
        if self._scatter is None:
            return self._normalise(gradient, self._moment, step)
        if step % 2 or step < 5:
            self._scatter = 0.9 * self._scatter + gradient.T @ gradient
        if step in (1, 3, 7, 15) or step % _ROTATE_EVERY == 0:
            self._basis = np.linalg.eigh(self._scatter)[1]
        basis = self._basis
        return self._normalise(gradient @ basis, self._moment @ basis, step) @ basis.T

    def _normalise(self, gradient: Array, moment: Array, step: int) -> Array:
        self._square += (1 - _MEMORY) * (gradient * gradient + 1e-20 - self._square)
        debias = math.sqrt(1 - _MEMORY**step) / (1 - _MOMENTUM**step)
        # Just after a rotation, the squares may be far too small for the new directions.
        return debias * moment / np.sqrt(np.maximum(self._square, 0.1 * moment * moment))


class Descent:
    """One run of the optimiser, which can be paused to compare it with a rival."""

    def __init__(
        self,
        start: Parameters,
        gradient: Callable[[Parameters, int], Parameters],
        score: Callable[[Parameters], float],
        schedule: Schedule,
        freedom: Parameters,
    ) -> None:
        """`gradient` is the loss's at a step; `freedom` scales or masks a parameter's steps."""
        self._gradient, self._score, self._schedule = gradient, score, schedule
        self._values = {name: np.array(value, np.float32) for name, value in start.items()}
        self._freedom = {name: np.asarray(freedom.get(name, 1), np.float32) for name in start}
        self._adams = {
            name: _Adam(value, "weight" in name and value.shape[1] <= _MAX_ROTATED)
            for name, value in start.items()
        }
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
        gradients = {name: gradients[name] * freedom for name, freedom in self._freedom.items()}
        norm = math.sqrt(sum(float(np.vdot(gradient, gradient)) for gradient in gradients.values()))
        self.step += 1
        if not 0 < norm < math.inf:
            return
        # One wild row must not undo a thousand steps.
        limit = min(norm, 2 * self._typical_norm)
        self._typical_norm = 0.9 * min(self._typical_norm, 10 * limit) + 0.1 * limit
        progress = (self.step - 0.5) / self._schedule.steps
        rate = self._schedule.rate * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
        for name, value in self._values.items():
            direction = self._adams[name].direction(gradients[name] * (limit / norm), self.step)
            if "weight" in name:
                direction += self._schedule.decay * value
            value -= rate * self._freedom[name] * direction
            self._average[name] += max(0.02, min(1, 8 / self.step)) * (value - self._average[name])

    def _check(self) -> None:
        score = self._score(self._average)
        self._stale += 1
        if score >= self.best_score:
            self.best, self.best_score = _copy(self._average), score
            self.best_step, self._stale = self.step, 0


def _copy(parameters: Parameters) -> Parameters:
    return {name: value.copy() for name, value in parameters.items()}
