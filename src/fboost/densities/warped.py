"""Bijections that straighten curves, funnels and skew, and a density seen through them.

Arrays hold one row of data in each *column*, as the network's do.
"""

from fboost.backend import Array, Backend, Key
from fboost.densities.density import Density
from fboost.records import Record
from fboost.space.scalars import FAR

_MAX_ANGLE = 20.0  # whose sinh is about FAR


class Warp(Record):
    def forward(self, ops: Backend, columns: Array) -> tuple[Array, Array]:
        """The warped columns (d, n), and the log-Jacobian of these by the given ones."""
        raise NotImplementedError

    def inverse(self, ops: Backend, columns: Array) -> Array:
        raise NotImplementedError


class Bend(Warp):
    """Reorders the columns, then shifts and scales each by a function of the ones before it.

    That function is linear, plus t terms that are each the product of two tanh atoms.
    """

    permutation: Array  # (d, d); the other arrays follow the new order
    lowest: Array  # (d, 1): where a column's effect on others saturates, somewhat beyond the data
    highest: Array
    linear: Array  # (2 d, d): to each column's shift, then to the logarithm of its precision
    bias: Array  # (2 d, 1)
    slopes: Array  # (2 t, d): of every term's left atom, then of every right one
    offsets: Array  # (2 t, 1)
    weights: Array  # (2 d, t)
    widest: Array  # (d, 1): the least logarithm of each precision
    narrowest: Array
    most_terms: int  # that any one column uses

    def forward(self, ops: Backend, columns: Array) -> tuple[Array, Array]:
        ordered = self.permutation @ columns
        seen = ops.clip(ordered, self.lowest, self.highest)
        shift, log_precision = _conditionals(
            ops, seen, self.linear, self.bias, self.slopes, self.offsets, self.weights
        )
        log_precision = ops.clip(log_precision, self.widest, self.narrowest)
        warped = (ordered - shift) * ops.xp.exp(log_precision)
        return ops.clip(warped, -FAR, FAR), log_precision.sum(0)

    def inverse(self, ops: Backend, columns: Array) -> Array:
        return self.backward(ops, columns)[0]

    def backward(self, ops: Backend, columns: Array) -> tuple[Array, Array]:
        """The inverse and its log-Jacobian: column by column, with only the terms each one uses."""
        xp, dim, terms = ops.xp, columns.shape[0], self.weights.shape[1]
        linear, bias, weights = (
            array.reshape(2, dim, -1).swapaxes(0, 1)
            for array in (self.linear, self.bias, self.weights)
        )
        used = xp.argsort(-xp.abs(weights).sum(1), axis=1)[:, : self.most_terms]
        weights = xp.take_along_axis(weights, xp.stack([used, used], axis=1), axis=2)
        atoms = xp.concat([used, used + terms], axis=1)
        own = linear, bias, self.slopes[atoms], self.offsets[atoms], weights

        def place(index: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            ordered, seen, log_jacobian = state
            shift, log_precision = _conditionals(ops, seen, *(array[index] for array in own))
            log_precision = ops.clip(log_precision[0], self.widest[index], self.narrowest[index])
            column = shift[0] + columns[index] / xp.exp(log_precision)
            clipped = ops.clip(column, self.lowest[index], self.highest[index])
            ordered, seen = ops.put(ordered, index, column), ops.put(seen, index, clipped)
            return ordered, seen, log_jacobian - log_precision

        empty = tuple(
            ops.zeros(shape, columns) for shape in (columns.shape, columns.shape, columns.shape[1:])
        )
        ordered, _, log_jacobian = ops.repeat(dim, place, empty)
        return self.permutation.T @ ordered, log_jacobian


def _conditionals(ops: Backend, seen: Array, *parameters: Array) -> tuple[Array, Array]:
    linear, bias, slopes, offsets, weights = parameters
    left, right = ops.halves(ops.xp.tanh(ops.affine(slopes, seen, offsets)))
    return ops.halves(ops.affine(weights, left * right, ops.affine(linear, seen, bias)))


class Skew(Warp):
    """z = sinh(power asinh(slope x + offset) + lean), column by column (Jones and Pewsey 2009)."""

    slope: Array  # (d, 1), as are the next three
    offset: Array
    power: Array
    lean: Array
    log_constant: Array

    def forward(self, ops: Backend, columns: Array) -> tuple[Array, Array]:
        scaled = self.slope * columns + self.offset
        angle = ops.clip(self.power * ops.asinh(scaled) + self.lean, -_MAX_ANGLE, _MAX_ANGLE)
        warped = ops.sinh(angle)
        stretch = ops.xp.log((1 + warped * warped) / (1 + scaled * scaled))
        return warped, 0.5 * stretch.sum(0) + self.log_constant

    def inverse(self, ops: Backend, columns: Array) -> Array:
        return (ops.sinh((ops.asinh(columns) - self.lean) / self.power) - self.offset) / self.slope


Warps = tuple[Warp, ...]


def straighten(ops: Backend, warps: Warps, rows: Array) -> tuple[Array, Array]:
    """Rows (n, d) after each of one or more warps, and the log-Jacobian."""
    columns, log_jacobian = warps[0].forward(ops, rows.T)
    for warp in warps[1:]:
        columns, term = warp.forward(ops, columns)
        log_jacobian = log_jacobian + term
    return columns.T, log_jacobian


class Warped(Density):
    warps: Warps
    inner: Density  # of the warped rows

    @property
    def dim(self) -> int:
        return self.inner.dim

    def log_prob(self, ops: Backend, rows: Array) -> Array:
        straight, log_jacobian = straighten(ops, self.warps, rows)
        return self.inner.log_prob(ops, straight) + log_jacobian

    def describe(self, ops: Backend, rows: Array) -> tuple[Array, list[Array]]:
        straight, log_jacobian = straighten(ops, self.warps, rows)
        log_prob, hints = self.inner.describe(ops, straight)
        return log_prob + log_jacobian, hints or [ops.asinh(straight.T)]

    def sample(self, ops: Backend, key: Key, count: int) -> Array:
        columns = self.inner.sample(ops, key, count).T
        for warp in self.warps[::-1]:
            columns = warp.inverse(ops, columns)
        return columns.T


def through(warps: Warps, inner: Density) -> Density:
    if warps and isinstance(inner, Warped):
        return Warped(warps + inner.warps, inner.inner)
    return Warped(warps, inner) if warps else inner
