"""A warp that straightens curves and funnels.

Within it, arrays hold one row of data in each *column*, so that sums run along the long axis.
"""

from typing import Self

import numpy as np

from fboost.core import FAR, Array, ArrayOps
from fboost.transforms.transform import Transform


class SparseAutoregressive(Transform):
    """Reorders the columns, then shifts and scales each by a function of the ones before it.

    That function is linear, plus t terms that are each the product of two tanh basis functions.
    """

    permutation: Array  # (d, d); the other arrays follow the new order
    lowest: Array  # (d, 1): where a column's effect on others saturates, somewhat beyond the data
    highest: Array
    linear: Array  # (2 d, d): to each column's shift, then to the logarithm of its precision
    bias: Array  # (2 d, 1)
    slopes: Array  # (2 t, d): of every term's left factor, then of every right one
    offsets: Array  # (2 t, 1)
    weights: Array  # (2 d, t)
    widest: Array  # (d, 1): the least logarithm of each precision
    narrowest: Array
    most_terms: int  # that any one column uses
    keeps_order: bool = False  # whether its result is put back in the order of its input

    @classmethod
    def from_parameters(cls, order: Array, weights: Array, **others: Array) -> Self:
        most = max(1, int(weights.reshape(2, len(order), -1).any(0).sum(1).max()))
        return cls(np.eye(len(order))[order], weights=weights, most_terms=most, **others)

    @property
    def order(self) -> Array:
        return self.permutation.argmax(1)

    def forward(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        ordered = self.permutation @ rows.T
        seen = ops.clip(ordered, self.lowest, self.highest)
        parameters = self.linear, self.bias, self.slopes, self.offsets, self.weights
        shift, log_precision = _conditionals(ops, seen, *parameters)
        log_precision = ops.clip(log_precision, self.widest, self.narrowest)
        warped = (ordered - shift) * ops.xp.exp(log_precision)
        warped = ops.clip(warped, -FAR, FAR).T
        return warped @ self.permutation if self.keeps_order else warped, log_precision.sum(0)

    def inverse(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        """Column by column, with only the terms that each one uses."""
        xp, columns, dim, terms = ops.xp, rows.T, rows.shape[1], self.weights.shape[1]
        columns = self.permutation @ columns if self.keeps_order else columns
        stacked = self.linear, self.bias, self.weights
        linear, bias, weights = (array.reshape(2, dim, -1).swapaxes(0, 1) for array in stacked)
        used = xp.argsort(-xp.abs(weights).sum(1), axis=1)[:, : self.most_terms]
        weights = xp.take_along_axis(weights, xp.stack([used, used], axis=1), axis=2)
        factors = xp.concat([used, used + terms], axis=1)
        own = linear, bias, self.slopes[factors], self.offsets[factors], weights

        def place(index: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            ordered, seen, log_jacobian = state
            shift, log_precision = _conditionals(ops, seen, *(array[index] for array in own))
            log_precision = ops.clip(log_precision[0], self.widest[index], self.narrowest[index])
            column = shift[0] + columns[index] / xp.exp(log_precision)
            clipped = ops.clip(column, self.lowest[index], self.highest[index])
            ordered, seen = ops.put(ordered, index, column), ops.put(seen, index, clipped)
            return ordered, seen, log_jacobian - log_precision

        shapes = columns.shape, columns.shape, columns.shape[1:]
        empty = tuple(ops.zeros(shape, columns) for shape in shapes)
        ordered, _, log_jacobian = ops.repeat(dim, place, empty)
        return (self.permutation.T @ ordered).T, log_jacobian


def _conditionals(ops: ArrayOps, seen: Array, *parameters: Array) -> tuple[Array, Array]:
    linear, bias, slopes, offsets, weights = parameters
    left, right = ops.halves(ops.xp.tanh(ops.affine(slopes, seen, offsets)))
    return ops.halves(ops.affine(weights, left * right, ops.affine(linear, seen, bias)))
