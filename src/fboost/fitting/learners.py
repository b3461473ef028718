"""Training one round's classifier to tell the data from the current fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from fboost.backend import NUMPY, Array
from fboost.densities.classifiers import (
    ACTIVATIONS,
    Classifiers,
    Layers,
    Perceptrons,
    UserClassifiers,
    UserLearner,
)
from fboost.fitting.descent import Descent, Parameters, Schedule
from fboost.fitting.divergences import Divergence
from fboost.fitting.sample import Sample, single
from fboost.records import map_arrays

_BATCH = 256  # rows of each class
_MAX_BOUND = 20.0  # past this, the odds that `pearson` squares overflow in float32
_MAX_FREQUENCY = 30.0  # radians in a standard deviation


@runtime_checkable
class Learner(Protocol):
    """Your own classifier. Rows are the host's arrays, unconstrained and standardised."""

    bound: float
    """The largest logit, c*. Logits past it are clipped."""

    def fit(self, positives: Array, negatives: Array, seed: int) -> Sequence[Array]:
        """Return the parameters that tell data (n, d) from as many draws of the current fit."""

    def logit(self, parameters: Sequence[Array], rows: Array) -> Array:
        """The log-odds (n,) that each row is data, in differentiable operations of the host."""


@dataclass(frozen=True, kw_only=True)
class Network:
    """The built-in classifier: a perceptron whose logit is `bound * tanh(output / bound)`.

    Args:
        widths: The units in each hidden layer.
        activation: "silu", "tanh", "softplus", "relu" or "selu". NUTS prefers the first three.
        bound: The largest logit, c*.
        waves: Sines of the row, at learned frequencies, beside the first hidden layer.
        hints: Whether it also sees the base's residuals and log-density.
    """

    widths: Sequence[int] = (48, 48)
    activation: str = "silu"
    bound: float = 10.0
    waves: int = 32
    hints: bool = True

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise ValueError(
                f"activation must be one of {list(ACTIVATIONS)}, not {self.activation!r}."
            )
        if not self.widths or min(self.widths) < 1 or self.waves < 0:
            raise ValueError(
                "widths needs at least one positive width, and waves cannot be negative."
            )
        if not 0 < self.bound <= _MAX_BOUND:
            raise ValueError(f"bound must be above 0 and at most {_MAX_BOUND:g}, not {self.bound}.")


class Examples(NamedTuple):
    """Rows of one class, with the clues (n, f) about each."""

    sample: Sample
    clues: Array
    log_base: Array

    def take(self, index: Array) -> "Examples":
        return Examples(self.sample[index], self.clues[index], self.log_base[index])

    def logits(self, classifiers: Classifiers) -> Array:
        """(n, T)"""
        dim = self.sample.dim
        return NUMPY.map_rows(
            lambda both: classifiers.logits(NUMPY, both[:, :dim], both[:, dim:].T).T,
            np.hstack([self.sample.rows, self.clues]),
        )


class Lesson(NamedTuple):
    positives: Examples
    negatives: Examples
    held_positives: Examples
    divergence: Divergence


def learn(learner: Network | UserLearner, lesson: Lesson, rng: np.random.Generator) -> Classifiers:
    if isinstance(learner, Network):
        return _train_network(learner, lesson, rng)
    # Classes of equal size, since unequal ones would shift the logit.
    count = min(len(lesson.negatives.sample), 4 * len(lesson.positives.sample))
    host, classes = learner.host, (lesson.positives.sample, lesson.negatives.sample)
    positives, negatives = (
        host.to_host(sample.rows[sample.draw(count, rng)]) for sample in classes
    )
    seed = int(rng.integers(2**31))
    with host.seeded(seed):
        found = learner.learner.fit(positives, negatives, seed)
    parameters = tuple(np.array(host.to_numpy(array)) for array in found)
    return UserClassifiers(float(learner.learner.bound), learner, (parameters,))


def _train_network(network: Network, lesson: Lesson, rng: np.random.Generator) -> Perceptrons:
    positives, negatives, held_positives, (on_data, on_model) = lesson
    spare = np.arange(len(negatives.sample)) % 10 == 0
    held_negatives, negatives = negatives.take(spare), negatives.take(~spare)
    # Few rows cannot tell fine detail from noise.
    top_frequency = float(np.clip(positives.sample.effective_size / 230, 1.5, _MAX_FREQUENCY))
    start = start_classifier(
        network, positives.sample.dim, positives.clues.shape[1], top_frequency, rng
    )
    steps = int(np.clip(25 * positives.sample.effective_size / _BATCH, 300, 1000))
    batches = [
        examples.sample.draw(steps * _BATCH, rng).reshape(steps, _BATCH)
        for examples in (positives, negatives)
    ]

    def loss_gradient(parameters: Parameters, step: int) -> Parameters:
        current = _with(start, parameters)
        clues = np.concatenate(
            [positives.clues[batches[0][step]], negatives.clues[batches[1][step]]]
        ).T
        layers = current.forward(NUMPY, clues)
        slopes = [on_data.slope(layers.logits[:_BATCH]), on_model.slope(layers.logits[_BATCH:])]
        return gradient(current, clues, layers, np.concatenate(slopes) / _BATCH)

    def score(parameters: Parameters) -> float:
        current = _with(start, parameters)
        return -sum(
            float(examples.sample.shares @ term.loss(examples.logits(current)))
            for examples, term in ((held_positives, on_data), (held_negatives, on_model))
        )

    schedule = Schedule(steps, 0.01, 0.1, max(20, steps // 20), 7)
    descent = Descent(parameters_of(start), loss_gradient, score, schedule, {"frequencies": 3})
    best = descent.run()
    return map_arrays(_with(start, best), lambda array: array[None])


def start_classifier(
    network: Network, dim: int, clues: int, top_frequency: float, rng: np.random.Generator
) -> Perceptrons:
    """One network, without the axis of rounds, whose logit starts at zero."""
    waves = network.waves
    sizes = list(pairwise([clues if network.hints else dim, *network.widths, 1]))
    sizes[1] = (sizes[1][0] + waves, sizes[1][1])
    weights = [
        rng.standard_normal((outputs, inputs)) / np.sqrt(inputs) for inputs, outputs in sizes
    ]
    weights[-1] *= 0
    biases = [np.zeros((outputs, 1)) for _, outputs in sizes]
    biases[0] = 0.5 * rng.standard_normal(biases[0].shape)
    # Fine detail is learnable only along a few columns at a time, so each wave starts along two.
    directions = np.zeros((waves, dim))
    for _ in range(2):
        directions[np.arange(waves), rng.integers(dim, size=waves)] += rng.standard_normal(waves)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    frequencies = directions * np.geomspace(1, top_frequency, waves)[:, None]
    weights[1][:, network.widths[0] :] *= 0.5
    phases = rng.uniform(0, 2 * np.pi, (waves, 1))
    return single(
        Perceptrons(
            float(network.bound),
            frequencies,
            phases,
            tuple(weights),
            tuple(biases),
            network.activation,
        )
    )


def parameters_of(network: Perceptrons) -> Parameters:
    parameters = {"frequencies": network.frequencies, "phases": network.phases}
    for index, (weight, bias) in enumerate(zip(network.weights, network.biases, strict=True)):
        parameters |= {f"weight{index}": weight, f"bias{index}": bias}
    return parameters


def _with(network: Perceptrons, parameters: Parameters) -> Perceptrons:
    frequencies, phases, *dense = parameters.values()
    return replace(
        network,
        frequencies=frequencies,
        phases=phases,
        weights=tuple(dense[::2]),
        biases=tuple(dense[1::2]),
    )


def gradient(network: Perceptrons, clues: Array, layers: Layers, slopes: Array) -> Parameters:
    """The gradient of slopes @ logits, by the chain rule through `Perceptrons.forward`."""
    ones = np.ones((len(slopes), 1), slopes.dtype)
    d_sum = (slopes * (1 - (layers.logits / network.bound) ** 2))[None]
    found: Parameters = {}
    for index in range(len(network.weights) - 1, 0, -1):
        found |= {f"weight{index}": d_sum @ layers.inputs[index].T, f"bias{index}": d_sum @ ones}
        d_input, width = np.dot(network.weights[index].T, d_sum), len(layers.sums[index - 1])
        slope = ACTIVATIONS[network.activation].slope(
            layers.sums[index - 1], layers.inputs[index][:width]
        )
        d_sum = d_input[:width] * slope
    d_phases = d_input[width:] * np.cos(layers.phases)
    return found | {
        "weight0": d_sum @ layers.inputs[0].T,
        "bias0": d_sum @ ones,
        "frequencies": d_phases @ clues[: network.frequencies.shape[1]].T,
        "phases": d_phases @ ones,
    }
