"""The bounded classifiers whose odds multiply the base."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from fboost.backend import Array, Backend
from fboost.densities.density import Density
from fboost.records import External, Record

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


class Activation(NamedTuple):
    apply: Callable[[Backend, Array], Array]
    slope: Callable[[Array, Array], Array]  # in NumPy, from the input and the output


def _selu(ops: Backend, x: Array) -> Array:
    below = _SELU_ALPHA * (ops.xp.exp(ops.clip(x, -60.0, 0.0)) - 1)
    return _SELU_SCALE * ops.xp.where(x > 0, x, below)


ACTIVATIONS = {
    # The sigmoid is y / x, which saves an exponential; the constants make it 1/2 at zero.
    "silu": Activation(
        lambda ops, x: ops.silu(x), lambda x, y: y + (y + 1e-30) / (x + 2e-30) * (1 - y)
    ),
    "tanh": Activation(lambda ops, x: ops.xp.tanh(x), lambda x, y: 1 - y * y),
    "softplus": Activation(lambda ops, x: ops.softplus(x), lambda x, y: 1 - np.exp(-y)),
    "relu": Activation(lambda ops, x: x * (x > 0), lambda x, y: x > 0),
    "selu": Activation(
        _selu, lambda x, y: np.where(x > 0, _SELU_SCALE, y + _SELU_SCALE * _SELU_ALPHA)
    ),
}


class Classifiers(Record):
    """The classifiers of T rounds."""

    bound: float

    def logits(self, ops: Backend, rows: Array, clues: Array) -> Array:
        """Logits (T, n) from rows (n, d) and the clues (f, n) that `examine` gives."""
        raise NotImplementedError

    def followed_by(self, later: Self) -> Self:
        raise NotImplementedError


def examine(
    ops: Backend, base: Density, radial: Density | None, rows: Array
) -> tuple[Array, Array]:
    """The base's log-density, and clues (f, n) of a few units' range: the rows, then hints."""
    log_base, hints = base.describe(ops, rows)
    level = ops.clip(log_base, -1e9, 1e9)[None]
    if radial is not None:
        hints = [*hints, 3 * ops.xp.tanh(0.1 * (radial.log_prob(ops, rows) - level))]
    return log_base, ops.xp.concat([ops.asinh(ops.xp.concat([rows.T, 0.25 * level])), *hints])


class Layers(NamedTuple):
    """What one evaluation computes; training differentiates through it."""

    phases: Array
    inputs: list[Array]  # of each dense layer
    sums: list[Array]  # of each hidden layer, before its activation
    logits: Array


class Perceptrons(Classifiers):
    """Networks of one shape, stacked so that T rounds cost the calls of one.

    Beside its first hidden layer each has waves, sines of the row, for detail at any scale.
    """

    frequencies: Array  # (T, waves, d)
    phases: Array  # (T, waves, 1)
    weights: tuple[Array, ...]  # each (T, outputs, inputs)
    biases: tuple[Array, ...]  # each (T, outputs, 1)
    activation: str

    def forward(self, ops: Backend, clues: Array) -> Layers:
        phases = ops.affine(self.frequencies, clues[: self.frequencies.shape[-1]], self.phases)
        inputs, sums = [clues[: self.weights[0].shape[-1]]], []
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            sums.append(ops.affine(weight, inputs[-1], bias))
            hidden = ACTIVATIONS[self.activation].apply(ops, sums[-1])
            if len(sums) == 1:
                hidden = ops.xp.concat([hidden, ops.xp.sin(phases)], axis=-2)
            inputs.append(hidden)
        raw = ops.affine(self.weights[-1], inputs[-1], self.biases[-1])[..., 0, :]
        return Layers(phases, inputs, sums, self.bound * ops.xp.tanh(raw / self.bound))

    def logits(self, ops: Backend, rows: Array, clues: Array) -> Array:
        return self.forward(ops, clues).logits

    def followed_by(self, later: Self) -> Self:
        return replace(
            self,
            frequencies=np.concatenate([self.frequencies, later.frequencies]),
            phases=np.concatenate([self.phases, later.phases]),
            weights=tuple(map(np.concatenate, zip(self.weights, later.weights, strict=True))),
            biases=tuple(map(np.concatenate, zip(self.biases, later.biases, strict=True))),
        )


class UserLearner(External):
    argument = "learner"

    def __init__(self, host: Any, learner: Any) -> None:
        self.host, self.learner = host, learner


class UserClassifiers(Classifiers):
    """A user's `Learner`, with the parameters that it found in each round."""

    source: UserLearner
    parameters: tuple[tuple[Array, ...], ...]

    def logits(self, ops: Backend, rows: Array, clues: Array) -> Array:
        source = self.source
        logits = [
            ops.call(source.host, _user_logit, found, rows, source) for found in self.parameters
        ]
        return ops.clip(ops.xp.stack(logits), -self.bound, self.bound)

    def followed_by(self, later: Self) -> Self:
        return replace(self, parameters=self.parameters + later.parameters)


def _user_logit(
    parameters: tuple[Array, ...], rows: Array, host: Backend, source: UserLearner
) -> Array:
    return source.learner.logit(parameters, rows).reshape(rows.shape[0])
