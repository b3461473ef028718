"""The bounded classifiers whose odds multiply the base."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from fboost.core import FAR, Array, ArrayOps, External, Record
from fboost.densities.density import Density

_SELU_SCALE, _SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


class Activation(NamedTuple):
    apply: Callable[[ArrayOps, Array], Array]
    slope: Callable[[Array, Array], Array]  # in NumPy, from the input and the output


def _selu(ops: ArrayOps, x: Array) -> Array:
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

    @abstractmethod
    def logits(self, ops: ArrayOps, rows: Array, features: Array) -> Array:
        """Logits (T, n) from rows (n, d) and the features (f, n) that `features_of` gives."""

    @abstractmethod
    def followed_by(self, later: Self) -> Self: ...


def features_of(
    ops: ArrayOps, base: Density, radial: Density | None, rows: Array
) -> tuple[Array, Array]:
    """The base's log-density, and features (f, n) of a few units' range: the rows, then others."""
    log_base, blocks = base.with_features(ops, rows)
    # Each is compressed to the few units over which a hidden unit responds.
    level = ops.clip(log_base, -FAR, FAR)[None]
    if radial is not None:
        blocks = [*blocks, 3 * ops.xp.tanh(0.1 * (radial.log_prob(ops, rows) - level))]
    return log_base, ops.xp.concat([ops.asinh(ops.xp.concat([rows.T, 0.25 * level])), *blocks])


class Layers(NamedTuple):
    """What one evaluation computes; training differentiates through it."""

    phases: Array
    inputs: list[Array]  # of each dense layer
    sums: list[Array]  # of each hidden layer, before its activation
    logits: Array


class Perceptrons(Classifiers):
    """Networks of one shape, stacked so that T rounds cost the calls of one.

    Beside its first hidden layer each has Fourier features, for detail at any scale.
    """

    frequencies: Array  # (T, sines, d)
    phases: Array  # (T, sines, 1)
    weights: tuple[Array, ...]  # each (T, outputs, inputs)
    biases: tuple[Array, ...]  # each (T, outputs, 1)
    activation: str

    def forward(self, ops: ArrayOps, features: Array) -> Layers:
        phases = ops.affine(self.frequencies, features[: self.frequencies.shape[-1]], self.phases)
        inputs, sums = [features[: self.weights[0].shape[-1]]], []
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            sums.append(ops.affine(weight, inputs[-1], bias))
            hidden = ACTIVATIONS[self.activation].apply(ops, sums[-1])
            if len(sums) == 1:
                hidden = ops.xp.concat([hidden, ops.xp.sin(phases)], axis=-2)
            inputs.append(hidden)
        raw = ops.affine(self.weights[-1], inputs[-1], self.biases[-1])[..., 0, :]
        return Layers(phases, inputs, sums, self.bound * ops.xp.tanh(raw / self.bound))

    def logits(self, ops: ArrayOps, rows: Array, features: Array) -> Array:
        return self.forward(ops, features).logits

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

    def logits(self, ops: ArrayOps, rows: Array, features: Array) -> Array:
        logits = [self.source.call(ops, _user_logit, found, rows) for found in self.parameters]
        return ops.clip(ops.xp.stack(logits), -self.bound, self.bound)

    def followed_by(self, later: Self) -> Self:
        return replace(self, parameters=self.parameters + later.parameters)


def _user_logit(parameters: Any, rows: Array, _: ArrayOps, source: UserLearner) -> Array:
    return source.learner.logit(parameters, rows).reshape(rows.shape[0])
