"""Adam in the eigenbasis of each layer's inputs, with one cycle, averaging and early stopping.

Small networks train in NumPy, where a framework's overhead or its compiler would cost several
times the arithmetic. On a host's device no step waits for a result. The rotation (one-sided SOAP;
Vyas et al. 2024) about halves the steps that a given fit needs.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fboost.core import Array, Host, map_arrays

type Parameters = dict[str, Array]
type Sides = tuple[Array, ...]  # a matrix for a layer's inputs, and perhaps one for its outputs

BATCH = 256  # rows in a step, at which NumPy's calls cost about as much as their arithmetic
EPOCHS = 25  # in a whole schedule; early stopping ends most sooner

_MOMENTUM, _MEMORY = 0.9, 0.99  # Adam's, with a short memory since a run has few steps
_WEIGHT_DECAY = 0.1  # AdamW's usual
_WARM_UP = 0.05  # of the schedule, while the second moments are still noisy
_ROTATE_EVERY = 40  # steps, among which an eigendecomposition's cost is then small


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
    batch: int = BATCH  # with more inputs than this, an eigenbasis costs more than it saves


class _State(NamedTuple):
    values: Parameters
    moments: Parameters  # along the axes, as the squares are
    squares: Parameters
    average: Parameters
    typical_norm: Array


class SOAP:
    """One run of the optimiser, which can be paused to compare it with a rival."""

    def __init__(
        self,
        start: Parameters,
        rules: dict[str, StepRule],
        gradient: Callable[[Parameters, int], Parameters],
        score: Callable[[Parameters], float],
        schedule: Schedule,
        host: Host | None = None,
    ) -> None:
        """`gradient` is the loss's on a step's batch. It and `score` take any host's arrays."""
        self._gradient, self._score, self._schedule, self._host = gradient, score, schedule, host
        self._xp: Any = host.ops.xp if host else np
        compiled: Callable = host.compile if host else lambda function: function
        self._clipped = compiled(partial(_clipped, self._xp))
        self._stepped = compiled(partial(_stepped, self._xp, rules))
        self._followed = compiled(_followed)
        zeros = {name: np.zeros(value.shape) for name, value in start.items()}
        self._state = _State(*self._placed((start, zeros, zeros, start, np.array(math.inf))))
        self._scales = self._placed({name: np.array(rule.scale) for name, rule in rules.items()})
        sizes = {
            name: _rotated(one.shape, rules[name], schedule.batch) for name, one in start.items()
        }
        self._axes = self._placed({name: tuple(map(np.eye, own)) for name, own in sizes.items()})
        self._scatters = map_arrays(self._axes, lambda axes: 0 * axes)
        self._stale = self.step = self.best_step = 0
        self.best_score = -math.inf
        self._keep(score(self._state.average))

    def run(self, fraction: float = 1.0) -> Parameters:
        """Go on until this fraction of the schedule has passed, and return the best so far."""
        schedule = self._schedule
        while self.step < fraction * schedule.steps and self._stale < schedule.patience:
            self._update(self._gradient(self._state.values, self.step))
            if self.step % schedule.check_every == 0 or self.step == schedule.steps:
                self._stale += 1
                if (score := self._score(self._state.average)) >= self.best_score:
                    self._keep(score)
        return self.best

    def _placed[Tree](self, tree: Tree) -> Tree:
        """As copies."""
        return map_arrays(tree, self._host.to_host if self._host else partial(np.array, dtype="f4"))

    def _update(self, gradients: Parameters) -> None:
        self.step = step = self.step + 1
        with np.errstate(all="ignore"):
            gradients, typical = self._clipped(gradients, self._scales, self._state.typical_norm)
        if step % 2 or step < 5:
            self._scatters = self._followed(self._scatters, gradients)
        if step in (1, 3, 7, 15) or step % _ROTATE_EVERY == 0:
            self._rotate()
        progress = (step - 0.5) / self._schedule.steps
        rate = self._schedule.rate * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
        debias = math.sqrt(1 - _MEMORY**step) / (1 - _MOMENTUM**step)
        pace = rate, debias, max(0.02, min(1.0, 8 / step))
        state = self._state._replace(typical_norm=typical)
        self._state = self._stepped(state, gradients, self._axes, self._scales, pace)

    def _rotate(self) -> None:
        old, moments = self._axes, self._state.moments
        self._axes = map_arrays(self._scatters, lambda one: self._xp.linalg.eigh(one)[1])
        for name, moment in moments.items():
            moments[name] = _turned(_turned_back(moment, old[name]), self._axes[name])

    def _keep(self, score: float) -> None:
        to_numpy: Any = self._host.to_numpy if self._host else np.asarray
        self.best = {name: to_numpy(one).astype("f4") for name, one in self._state.average.items()}
        self.best_score, self.best_step, self._stale = score, self.step, 0


def _rotated(shape: tuple[int, ...], rule: StepRule, most: int) -> tuple[int, ...]:
    """The sizes of the sides that are rotated: the inputs', and then perhaps the outputs'."""
    if not rule.is_weight or shape[1] > most:
        return ()
    return shape[::-1] if rule.both_sides and shape[0] <= most // 2 else shape[1:]


def _clipped(
    xp: Any, gradients: Parameters, scales: Parameters, typical: Array
) -> tuple[Parameters, Array]:
    """One outlying row must not undo a thousand steps. It gives the typical norm too."""
    gradients = {name: gradients[name] * scale for name, scale in scales.items()}
    norm = xp.sqrt(sum(one.reshape(-1) @ one.reshape(-1) for one in gradients.values()))
    is_sound, limit = (norm > 0) & (norm < math.inf), xp.minimum(norm, 2 * typical)
    typical = xp.where(is_sound, 0.9 * xp.minimum(typical, 10 * limit) + 0.1 * limit, typical)
    factor = limit / norm
    return {name: xp.where(is_sound, one * factor, 0.0) for name, one in gradients.items()}, typical


def _followed(scatters: dict[str, Sides], gradients: Parameters) -> dict[str, Sides]:
    def follow(sides: Sides, gradient: Array) -> Sides:
        pairs = zip(sides, (gradient, gradient.T), strict=False)
        return tuple(0.9 * scatter + one.T @ one for scatter, one in pairs)

    return {name: sides and follow(sides, gradients[name]) for name, sides in scatters.items()}


def _stepped(
    xp: Any,
    rules: dict[str, StepRule],
    state: _State,
    gradients: Parameters,
    axes: dict[str, Sides],
    scales: Parameters,
    pace: tuple[float, float, float],
) -> _State:
    """In place, where the library allows."""
    (values, moments, squares, average, _), (rate, debias, recency) = state, pace
    for name, gradient in gradients.items():
        gradient = _turned(gradient, axes[name])
        moments[name] += (1 - _MOMENTUM) * (gradient - moments[name])
        moment = moments[name]
        squares[name] += (1 - _MEMORY) * (gradient * gradient + 1e-20 - squares[name])
        # Just after a rotation, the squares may be far too small for the new directions.
        direction = debias * moment / xp.sqrt(xp.maximum(squares[name], 0.1 * moment * moment))
        direction = _turned_back(direction, axes[name])
        if rules[name].is_weight:
            direction += rules[name].decay * values[name]
        values[name] -= rate * scales[name] * direction
        average[name] += recency * (values[name] - average[name])
    return state


def _turned(matrix: Array, axes: Sides) -> Array:
    matrix = axes[1].T @ matrix if len(axes) > 1 else matrix
    return matrix @ axes[0] if axes else matrix


def _turned_back(matrix: Array, axes: Sides) -> Array:
    return _turned(matrix, tuple(side.T for side in axes))
