"""Simplexes, ordered vectors and zero sums, to and from real coordinates.

Jacobians use the hosts' measure: the first k - 1 entries of a simplex, and lengths within the
plane of a zero sum. Fits run in NumPy and files cross hosts, so these are our own.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Self

import numpy as np
from scipy.linalg import helmert

from fboost.core import FAR, NUMPY, Array, ArrayOps, Constraint, Sample
from fboost.transforms.scalars import Block, Links, log_limit

# Of a sum that should be one; wide enough for draws written with six digits.
TOLERANCE = 1e-4


class VectorTransform(Block):
    """Several vectors of one kind and length. Subclasses see arrays (n, vectors, entries)."""

    constraint: Constraint
    anchor: Array  # (vectors, entries), inside the support

    @classmethod
    def from_parameters(cls, constraint: Constraint, scale: Array, centre: Array) -> Self:
        count = len(scale) // constraint.dim
        block = cls(scale, centre, constraint, np.zeros((count, constraint.size)))
        return replace(block, anchor=block._vectors(NUMPY, np.zeros((count, constraint.dim)))[0])

    @classmethod
    def unscaled(cls, constraint: Constraint, count: int) -> Self:
        dim = count * constraint.dim
        return cls.from_parameters(constraint, np.ones(dim), np.zeros(dim))

    @classmethod
    def fitted(cls, constraints: Sequence[Constraint], sample: Sample) -> Self:
        block = cls.unscaled(constraints[0], len(constraints))
        free = replace(sample, rows=block.forward(NUMPY, sample.rows)[0])
        return replace(block, scale=free.spread(), centre=free.quantiles([0.5])[0])

    @property
    def size(self) -> int:
        return math.prod(self.anchor.shape)

    def forward(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        vectors = rows.reshape(rows.shape[0], *self.anchor.shape)
        finite = ops.xp.isfinite(vectors).all(-1)
        inside = finite & self._contains(ops, ops.xp.where(finite[..., None], vectors, self.anchor))
        free, log_jacobian = self._free(ops, ops.xp.where(inside[..., None], vectors, self.anchor))
        standard = (free.reshape(rows.shape[0], self.dim) - self.centre) / self.scale
        log_jacobian = log_jacobian.sum(-1) - ops.xp.log(self.scale).sum()
        return ops.clip(standard, -FAR, FAR), ops.xp.where(inside.all(-1), log_jacobian, -math.inf)

    def inverse(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        shape = rows.shape[0], self.anchor.shape[0], self.constraint.dim
        vectors, log_jacobian = self._vectors(ops, (rows * self.scale + self.centre).reshape(shape))
        log_jacobian = log_jacobian.sum(-1) + ops.xp.log(self.scale).sum()
        return vectors.reshape(rows.shape[0], self.size), log_jacobian

    @abstractmethod
    def _contains(self, ops: ArrayOps, vectors: Array) -> Array: ...

    @abstractmethod
    def _free(self, ops: ArrayOps, vectors: Array) -> tuple[Array, Array]: ...

    @abstractmethod
    def _vectors(self, ops: ArrayOps, free: Array) -> tuple[Array, Array]: ...


def positive(ops: ArrayOps, x: Array) -> Array:
    return ops.clip(x, math.exp(-log_limit(ops, x)), math.inf)


def sums_to_the_end(ops: ArrayOps, x: Array) -> Array:
    return ops.xp.flip(ops.xp.cumsum(ops.xp.flip(x, axis=-1), axis=-1), axis=-1)


class SimplexTransform(VectorTransform):
    """Stick breaking, under which a Dirichlet's coordinates are independent."""

    def _contains(self, ops: ArrayOps, vectors: Array) -> Array:
        return (vectors >= 0).all(-1) & (ops.xp.abs(vectors.sum(-1) - 1) < TOLERANCE)

    @property
    def links(self) -> Links:
        return super().links._replace(
            offset=self.centre, lower=np.ones(self.dim), upper=np.ones(self.dim)
        )

    def _free(self, ops: ArrayOps, vectors: Array) -> tuple[Array, Array]:
        vectors = positive(ops, vectors)
        logs = ops.xp.log(vectors)
        return logs[..., :-1] - ops.xp.log(sums_to_the_end(ops, vectors[..., 1:])), -logs.sum(-1)

    def _vectors(self, ops: ArrayOps, free: Array) -> tuple[Array, Array]:
        xp, zero = ops.xp, ops.xp.zeros_like(free[..., :1])
        left = xp.concat([zero, xp.cumsum(ops.softplus(free), axis=-1)], axis=-1)
        logs = -left - xp.concat([ops.softplus(-free), zero], axis=-1)
        vectors = positive(ops, xp.exp(logs))
        return vectors / vectors.sum(-1)[..., None], logs.sum(-1)


class OrderedTransform(VectorTransform):
    """The first entry, then the logarithm of each step."""

    def _contains(self, ops: ArrayOps, vectors: Array) -> Array:
        return (vectors[..., 1:] >= vectors[..., :-1]).all(-1)

    @property
    def links(self) -> Links:
        steps = np.arange(self.dim) % self.constraint.dim > 0
        return super().links._replace(lower=steps | (self.constraint.low == 0))

    def _free(self, ops: ArrayOps, vectors: Array) -> tuple[Array, Array]:
        logs = ops.xp.log(positive(ops, vectors[..., 1:] - vectors[..., :-1]))
        return ops.xp.concat([vectors[..., :1], logs], axis=-1), -logs.sum(-1)

    def _vectors(self, ops: ArrayOps, free: Array) -> tuple[Array, Array]:
        xp, limit = ops.xp, log_limit(ops, free)
        steps = xp.exp(ops.clip(free[..., 1:], -limit, limit))
        # A step too small for the float type would tie two entries, which the hosts refuse.
        reach = xp.abs(free[..., :1]) + xp.cumsum(steps, axis=-1)
        steps = xp.maximum(steps, 2 * float(xp.finfo(free.dtype).eps) * reach)
        return xp.cumsum(xp.concat([free[..., :1], steps], axis=-1), axis=-1), free[..., 1:].sum(-1)


class PositiveOrderedTransform(OrderedTransform):
    """An ordered vector that follows a zero."""

    def _contains(self, ops: ArrayOps, vectors: Array) -> Array:
        return super()._contains(ops, after_zero(ops, vectors))

    def _free(self, ops: ArrayOps, vectors: Array) -> tuple[Array, Array]:
        free, log_jacobian = super()._free(ops, after_zero(ops, vectors))
        return free[..., 1:], log_jacobian

    def _vectors(self, ops: ArrayOps, free: Array) -> tuple[Array, Array]:
        vectors, log_jacobian = super()._vectors(ops, after_zero(ops, free))
        return vectors[..., 1:], log_jacobian


def after_zero(ops: ArrayOps, x: Array) -> Array:
    return ops.xp.concat([ops.xp.zeros_like(x[..., :1]), x], axis=-1)


class ZeroSumTransform(VectorTransform):
    """Coordinates in an orthonormal basis of the arrays that sum to zero along each axis."""

    basis: Array  # (free, entries)

    @classmethod
    def from_parameters(cls, constraint: Constraint, scale: Array, centre: Array) -> Self:
        anchor = np.zeros((len(scale) // constraint.dim, constraint.size))
        basis = reduce(np.kron, map(helmert, constraint.shape))
        return cls(scale, centre, constraint, anchor, basis)

    def _contains(self, ops: ArrayOps, vectors: Array) -> Array:
        residuals = vectors - vectors @ self.basis.T @ self.basis
        # Rounding follows the size of the entries, or of the site's usual ones.
        sizes = (vectors * vectors).sum(-1) + (self.scale * self.scale).mean()
        return (residuals * residuals).sum(-1) < TOLERANCE**2 * sizes

    def _free(self, ops: ArrayOps, vectors: Array) -> tuple[Array, Array]:
        return vectors @ self.basis.T, ops.xp.zeros_like(vectors[..., 0])

    def _vectors(self, ops: ArrayOps, free: Array) -> tuple[Array, Array]:
        return free @ self.basis, ops.xp.zeros_like(free[..., 0])
