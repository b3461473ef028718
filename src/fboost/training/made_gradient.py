"""The gradient of the masked network's loss: by hand in NumPy, or by a host's autodiff."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fboost.core import NUMPY, Array, ArrayOps, Host
from fboost.densities.classifiers import ACTIVATIONS
from fboost.densities.density import Density
from fboost.densities.made import MADE, Pass
from fboost.training.soap import Parameters

LOG_FLOOR_WEIGHT = -9.0  # that of one outlier among 8,000 rows

# Of a component. It keeps denormal numbers out, and gives one that is very far off a pull back.
_LOG_LEAST_SHARE = -20

type LossGradient = Callable[[Parameters, int], Parameters]


def _over_floor(ops: ArrayOps, floor: Density, rows: Array, log_density: Array) -> Array:
    """Ten nats lower than it is, so that rows which the young network misses still teach it."""
    return log_density - floor.log_prob(ops, rows) - (LOG_FLOOR_WEIGHT - 10)


def by_hand(start: MADE, floor: Density, batches: Array) -> LossGradient:
    def loss_gradient(parameters: Parameters, step: int) -> Parameters:
        network, rows = replace(start, **parameters), batches[step % len(batches)]
        result = network.forward(NUMPY, rows)
        weights = NUMPY.sigmoid(_over_floor(NUMPY, floor, rows, result.log_prob))
        return gradient(network, result, weights / -len(rows))

    return loss_gradient


def by_autodiff(host: Host, start: MADE, floor: Density, batches: Array) -> LossGradient:
    def loss(parameters: Parameters, start: MADE, floor: Density, batches: Array, at: int) -> Array:
        log_density = replace(start, **parameters).forward(host.ops, batches[at]).log_prob
        return -host.ops.softplus(_over_floor(host.ops, floor, batches[at], log_density)).mean()

    both, placed = host.with_gradient(loss), host.place((start, floor, batches))
    return lambda parameters, step: both(parameters, *placed, step % len(batches))[1]


def gradient(network: MADE, result: Pass, weights: Array) -> Parameters:
    """The gradient of weights @ log_prob, by the chain rule through `MADE.forward`."""
    mixtures, count = result.conditionals, len(weights)
    size, dim, _ = mixtures.logits.shape
    d_head = np.empty((3 * size + 2, dim, count), weights.dtype)
    d_logits, d_offsets, d_widths = d_head[2:].reshape(3, size, dim, count)
    owned = np.exp((result.log_terms - result.log_sums).clip(_LOG_LEAST_SHARE, 0)) * weights
    shares = np.exp((mixtures.logits - result.log_norms).clip(_LOG_LEAST_SHARE, 0))
    d_logits[:] = owned - shares * weights
    lowest, highest, narrowest, widest = network.limits
    pull = owned * result.deviates
    d_centres = pull / result.widths * ((mixtures.centres > lowest) & (mixtures.centres < highest))
    free = (mixtures.log_widths > narrowest) & (mixtures.log_widths < widest)
    np.multiply(pull * result.deviates - owned, free, out=d_widths)
    np.multiply(d_centres, mixtures.scale, out=d_offsets)
    d_head[0] = d_centres.sum(0)
    within = np.abs(mixtures.log_scale) < network.log_scale_limit
    d_head[1] = (d_widths + d_offsets * mixtures.offsets).sum(0) * within
    ones, d_head = np.ones((count, 1), weights.dtype), d_head.reshape(-1, count)
    found, d_head = {"head_bias": d_head @ ones}, d_head[: len(network.head_weight)]

    silu_slope = ACTIVATIONS["silu"].slope
    d_first = d_gated = network.head_weight.T @ d_head
    if len(d_first) > (width := len(result.first)):
        parts = np.split(d_first.reshape(network.groups, -1, count), [width // network.groups], 1)
        d_first, d_gated = (part.reshape(-1, count) for part in parts)
    values, gate_in = np.split(result.second_in, 2)
    d_gate = d_gated * values * silu_slope(gate_in, result.gate)
    d_second = np.concatenate([d_gated * result.gate, d_gate])
    d_first = d_first + network.second_weight.T @ d_second
    if network.first_shape is None:
        d_first *= silu_slope(result.first_in, result.first)
    else:
        (ramp, step), turn = network.first_shape, np.tanh(0.5 * result.first_in)
        d_step = d_first * turn
        d_ramp = d_first + d_step
        found["first_shape"] = np.stack([(d_ramp * result.first_in) @ ones, d_step @ ones])
        d_first -= d_step * turn
        d_first *= 0.5 * ramp * result.first_in + 0.5 * step
        d_first += ramp * d_ramp
    return found | {
        "first_weight": d_first @ result.inputs.T,
        "first_bias": d_first @ ones,
        "second_weight": d_second @ result.first.T,
        "second_bias": d_second @ ones,
        "head_weight": d_head @ result.hidden.T,
        "skip_weight": d_head[: 2 * dim] @ result.inputs.T,
    }
