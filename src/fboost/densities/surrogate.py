"""A network that stands in for an unnormalised log-density.

It is minus half a sum of squares whose centres and scales vary with the row, as those of a
posterior do. Arrays hold one row of data in each *column*.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from fboost.core import Array, ArrayOps, Record

_LINEAR_REACH = 6.0  # white units, past which the network sees the logarithm of a coordinate


class PowerTails(Record):
    """The m sides of columns on which a density follows a power of the gap to a bound.

    Past a knee, each takes its coordinate from the logarithm of the gap to the gap itself. The
    rest of the density is smooth in that, so the power stays exact all the way to the bound.
    """

    slopes: Array  # (m, d): to the e-folds by which each gap is under its knee
    offsets: Array  # (m, 1)
    shifts: Array  # (d, m): from those back to the coordinates
    powers: Array  # (m,): the fall of the log-density in each e-fold

    def apply(self, ops: ArrayOps, columns: Array) -> tuple[Array, Array]:
        """The new coordinates, and the log-density's share that the powers give."""
        folds = ops.softplus(ops.affine(self.slopes, columns, self.offsets))
        return ops.affine(self.shifts, folds, columns), -(self.powers @ folds)


class Activations(NamedTuple):
    """What one evaluation computes; training differentiates through it."""

    inputs: Array
    first_in: Array
    first: Array
    second_in: Array
    second: Array
    head: Array
    precisions: Array
    deviates: Array
    value: Array


class Surrogate(Record):
    """With h hidden units and k squares."""

    tails: PowerTails | None
    whitener: Array  # (d, d)
    offset: Array  # (d, 1)
    first_weight: Array  # (h, d)
    first_bias: Array  # (h, 1)
    second_weight: Array  # (h, h)
    second_bias: Array
    head_weight: Array  # (2 k + 1, h): each square's shift, each log-precision, and a level
    head_bias: Array
    linear: Array  # (k, d): into the squares
    # (2, 2 k + 1, 1): the head's range where it was trained. So past that, the squares must win.
    limits: Array
    box: Array  # (2, d, 1): likewise for the columns, past which a square is added
    stiffness: Array  # (d, 1), of those

    def log_density(self, ops: ArrayOps, rows: Array) -> Array:
        columns, white, log_powers = self.coordinates(ops, rows)
        beyond = ops.sum_squares(self.excess(ops, columns))
        return self.forward(ops, white).value + log_powers - 0.5 * beyond

    def excess(self, ops: ArrayOps, columns: Array) -> Array:
        return self.stiffness * (columns - ops.clip(columns, self.box[0], self.box[1]))

    def coordinates(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array, Array]:
        """The columns, the white ones, and the powers' share of the log-density."""
        columns, log_powers = self.tails.apply(ops, rows.T) if self.tails else (rows.T, 0.0)
        return columns, ops.affine(self.whitener, columns, self.offset), log_powers

    def forward(self, ops: ArrayOps, white: Array) -> Activations:
        inputs = _LINEAR_REACH * ops.asinh(white / _LINEAR_REACH)
        first_in = ops.affine(self.first_weight, inputs, self.first_bias)
        first = ops.silu(first_in)
        second_in = ops.affine(self.second_weight, first, self.second_bias)
        second = ops.silu(second_in)
        head = ops.affine(self.head_weight, first + second, self.head_bias)
        head = ops.clip(head, self.limits[0], self.limits[1])
        shifts, log_precisions = ops.halves(head[:-1])
        precisions = ops.xp.exp(log_precisions)
        deviates = precisions * ops.affine(self.linear, white, shifts)
        value = head[-1] - 0.5 * ops.sum_squares(deviates)
        return Activations(
            inputs, first_in, first, second_in, second, head, precisions, deviates, value
        )

    def input_slopes(self, white: Array) -> Array:
        return _LINEAR_REACH / np.sqrt(_LINEAR_REACH**2 + white * white)

    def raised(self, nats: float) -> Self:
        """In NumPy."""
        level = (np.arange(len(self.head_bias)) == len(self.head_bias) - 1)[:, None] * np.float32(
            nats
        )
        return replace(self, head_bias=self.head_bias + level, limits=self.limits + level)
