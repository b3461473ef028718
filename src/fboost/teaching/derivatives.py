"""A surrogate's gradient by the row, and the gradient by its parameters of a loss on that.

They are written out in NumPy, and tested against autodiff: a host would spend longer compiling the
second derivative, or keeping its books, than the whole training takes.
"""

from typing import NamedTuple, Self

import numpy as np

from fboost.core import NUMPY, Array
from fboost.densities.surrogate import PowerTails, Surrogate
from fboost.training.soap import BATCH, Parameters


class _Unit(NamedTuple):
    """Of a layer of SiLUs."""

    sigmoid: Array
    slope: Array

    @classmethod
    def of(cls, given: Array, result: Array) -> Self:
        sigmoid = (result + 1e-30) / (given + 2e-30)  # which is 1/2 at zero
        return cls(sigmoid, sigmoid + result * (1 - sigmoid))

    def curvature(self) -> Array:
        return self.slope + self.sigmoid * (1 - 2 * self.slope)


class Derivatives:
    """Of the network at white columns (d, n). Each `by_` is the value's derivative by that."""

    def __init__(self, network: Surrogate, white: Array) -> None:
        self._network, self._white, self._input_slopes = network, white, network.input_slopes(white)
        self._found = found = network.forward(NUMPY, white)
        self._first = _Unit.of(found.first_in, found.first)
        self._second = _Unit.of(found.second_in, found.second)
        self._is_free = (found.head > network.limits[0]) & (found.head < network.limits[1])
        self._by_shifts = -found.deviates * found.precisions
        parts = self._by_shifts, -(found.deviates**2), np.ones_like(white[:1])
        self._by_head = np.concatenate(parts) * self._is_free
        self._by_second = network.head_weight.T @ self._by_head
        self._by_second_in = self._by_second * self._second.slope
        self._by_first = self._by_second + network.second_weight.T @ self._by_second_in
        self._by_first_in = self._by_first * self._first.slope
        self.value, self.precisions = found.value, found.precisions
        self.gradient = self._input_slopes * (network.first_weight.T @ self._by_first_in)
        self.gradient += network.linear.T @ self._by_shifts

    def by_parameters(self, pulls: Array, along: Array) -> Parameters:
        """The gradient of sum(pulls value) + sum(along gradient).

        The second sum is a derivative along `along`, which each `d_` follows forward.
        """
        network, found, ones = self._network, self._found, np.ones_like(pulls)[:, None]
        d_inputs = self._input_slopes * along
        d_first_in = network.first_weight @ d_inputs
        d_first = self._first.slope * d_first_in
        d_second_in = network.second_weight @ d_first
        d_hidden = d_first + self._second.slope * d_second_in
        d_shifts, d_logs = NUMPY.halves(((network.head_weight @ d_hidden) * self._is_free)[:-1])
        stretch = found.deviates * d_logs
        d_deviates = stretch + found.precisions * (network.linear @ along + d_shifts)

        shifts = pulls * self._by_shifts - found.precisions * (d_deviates + stretch)
        logs = -found.deviates * (pulls * found.deviates + 2 * d_deviates)
        head = np.concatenate([shifts, logs, pulls[None]]) * self._is_free
        second = network.head_weight.T @ head
        second_in = second * self._second.slope
        second_in += self._by_second * self._second.curvature() * d_second_in
        first_in = (second + network.second_weight.T @ second_in) * self._first.slope
        first_in += self._by_first * self._first.curvature() * d_first_in
        return {
            "first_weight": first_in @ found.inputs.T + self._by_first_in @ d_inputs.T,
            "first_bias": first_in @ ones,
            "second_weight": second_in @ found.first.T + self._by_second_in @ d_first.T,
            "second_bias": second_in @ ones,
            "head_weight": head @ (found.first + found.second).T + self._by_head @ d_hidden.T,
            "head_bias": head @ ones,
            "linear": shifts @ self._white.T + self._by_shifts @ along.T,
        }


def tail_derivatives(tails: PowerTails | None, rows: Array) -> tuple[Array, Array]:
    """By each coordinate (d, n): that of its new coordinate, and that of the powers' share."""
    if tails is None:
        return np.ones((1, 1), rows.dtype), np.zeros((1, 1), rows.dtype)
    passed = NUMPY.sigmoid(NUMPY.affine(tails.slopes, rows.T, tails.offsets))
    return 1 + (tails.shifts * tails.slopes.T) @ passed, -(tails.slopes.T * tails.powers) @ passed


def value_and_gradient(network: Surrogate, rows: Array) -> tuple[Array, Array]:
    """At standardised rows (n, d)."""

    def evaluate(chunk: Array) -> Array:
        columns, white, log_powers = network.coordinates(NUMPY, chunk)
        found = Derivatives(network, white)
        stretch, by_powers = tail_derivatives(network.tails, chunk)
        excess = network.excess(NUMPY, columns)
        gradient = network.whitener.T @ found.gradient - network.stiffness * excess
        value = found.value + log_powers - 0.5 * NUMPY.sum_squares(excess)
        return np.vstack([value, gradient * stretch + by_powers]).T

    both = NUMPY.map_rows(evaluate, rows.astype(np.float32), BATCH)
    return both[:, 0], both[:, 1:]
