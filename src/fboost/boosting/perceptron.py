"""Training the built-in classifier."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from fboost.boosting.learners import Classification, Network
from fboost.core import NUMPY, Array, Rng, map_arrays, to_float32
from fboost.densities.classifiers import ACTIVATIONS, Classifiers, Layers, Perceptrons
from fboost.training.soap import BATCH, EPOCHS, SOAP, Parameters, Schedule, StepRule

_MAX_FREQUENCY = 30.0  # radians in a standard deviation: detail of a tenth of one
_FREQUENCY_STEP = 3.0  # against other parameters', since frequencies are that much larger


def train_perceptron(network: Network, task: Classification, rng: Rng) -> Classifiers:
    positives, negatives, held_positives, (on_data, on_model) = task
    spare = np.arange(len(negatives.sample)) % 10 == 0
    held_negatives, negatives = negatives.take(spare), negatives.take(~spare)
    # Few rows cannot tell fine detail from noise.
    top_frequency = float(np.clip(positives.sample.effective_size / 230, 1.5, _MAX_FREQUENCY))
    sizes = positives.sample.dim, positives.features.shape[1]
    start = start_classifier(network, *sizes, top_frequency, rng)
    steps = int(np.clip(EPOCHS * positives.sample.effective_size / BATCH, 300, 1000))
    samples = positives.sample, negatives.sample
    data, drawn = (one.draw(steps * BATCH, rng).reshape(steps, BATCH) for one in samples)

    def loss_gradient(parameters: Parameters, step: int) -> Parameters:
        current = _with(start, parameters)
        features = np.vstack([positives.features[data[step]], negatives.features[drawn[step]]]).T
        layers = current.forward(NUMPY, features)
        slopes = [on_data.slope(layers.logits[:BATCH]), on_model.slope(layers.logits[BATCH:])]
        return gradient(current, features, layers, np.concatenate(slopes) / BATCH)

    def score(parameters: Parameters) -> float:
        current = _with(start, parameters)
        return -sum(
            float(examples.sample.shares @ loss.value(examples.logits(current)))
            for examples, loss in ((held_positives, on_data), (held_negatives, on_model))
        )

    schedule = Schedule(steps, rate=0.01, check_every=max(20, steps // 20), patience=7)
    rules = {"frequencies": StepRule(_FREQUENCY_STEP), "phases": StepRule()}
    for index in range(len(start.weights)):
        rules |= {f"weight{index}": StepRule(is_weight=True), f"bias{index}": StepRule()}
    best = SOAP(parameters_of(start), rules, loss_gradient, score, schedule).run()
    return map_arrays(_with(start, best), lambda array: array[None])


def start_classifier(
    network: Network, dim: int, features: int, top_frequency: float, rng: Rng
) -> Perceptrons:
    """One network, without the axis of rounds, whose logit starts at zero."""
    sines = network.waves
    sizes = list(pairwise([features if network.hints else dim, *network.widths, 1]))
    sizes[1] = (sizes[1][0] + sines, sizes[1][1])
    weights = [rng.standard_normal((after, before)) / np.sqrt(before) for before, after in sizes]
    weights[-1] *= 0
    biases = [np.zeros((outputs, 1)) for _, outputs in sizes]
    biases[0] = 0.5 * rng.standard_normal(biases[0].shape)
    # Fine detail is learnable only along a few columns at a time, so each sine starts along two.
    directions = np.zeros((sines, dim))
    for _ in range(2):
        directions[np.arange(sines), rng.integers(dim, size=sines)] += rng.standard_normal(sines)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    frequencies = directions * np.geomspace(1, top_frequency, sines)[:, None]
    weights[1][:, network.widths[0] :] *= 0.5
    phases = rng.uniform(0, 2 * np.pi, (sines, 1))
    layers = tuple(weights), tuple(biases), network.activation
    return to_float32(Perceptrons(float(network.bound), frequencies, phases, *layers))


def parameters_of(network: Perceptrons) -> Parameters:
    parameters = {"frequencies": network.frequencies, "phases": network.phases}
    for index, (weight, bias) in enumerate(zip(network.weights, network.biases, strict=True)):
        parameters |= {f"weight{index}": weight, f"bias{index}": bias}
    return parameters


def _with(network: Perceptrons, parameters: Parameters) -> Perceptrons:
    frequencies, phases, *dense = parameters.values()
    weights, biases = tuple(dense[::2]), tuple(dense[1::2])
    return replace(network, frequencies=frequencies, phases=phases, weights=weights, biases=biases)


def gradient(network: Perceptrons, features: Array, layers: Layers, slopes: Array) -> Parameters:
    """The gradient of slopes @ logits, by the chain rule through `Perceptrons.forward`."""
    ones = np.ones((len(slopes), 1), slopes.dtype)
    d_sum = (slopes * (1 - (layers.logits / network.bound) ** 2))[None]
    found: Parameters = {}
    for index in range(len(network.weights) - 1, 0, -1):
        found |= {f"weight{index}": d_sum @ layers.inputs[index].T, f"bias{index}": d_sum @ ones}
        d_input, width = np.dot(network.weights[index].T, d_sum), len(layers.sums[index - 1])
        activation = ACTIVATIONS[network.activation]
        slope = activation.slope(layers.sums[index - 1], layers.inputs[index][:width])
        d_sum = d_input[:width] * slope
    d_phases = d_input[width:] * np.cos(layers.phases)
    return found | {
        "weight0": d_sum @ layers.inputs[0].T,
        "bias0": d_sum @ ones,
        "frequencies": d_phases @ features[: network.frequencies.shape[1]].T,
        "phases": d_phases @ ones,
    }
