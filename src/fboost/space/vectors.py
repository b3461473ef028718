"""Simplexes, ordered vectors and zero sums, to and from real coordinates.

Jacobians use the hosts' measure: the first k - 1 entries of a simplex, and lengths within the
plane of a zero sum. Fits run in NumPy and files cross hosts, so these are our own.
"""

import math
from dataclasses import replace
from functools import reduce
from typing import Self

import numpy as np
from scipy.linalg import helmert

from fboost.backend import NUMPY, Array, Backend
from fboost.fitting.sample import Sample
from fboost.space.layout import Region
from fboost.space.scalars import FAR, Block, Unconstrained, log_limit

# Of a sum that should be one; wide enough for draws written with six digits.
TOLERANCE = 1e-4


class Vectors(Block):
    """Several vectors of one kind and length. Subclasses see arrays (n, vectors, entries)."""

    centre: Array  # (free,)
    anchor: Array  # (vectors, entries), inside the support

    @classmethod
    def unscaled(cls, region: Region, count: int) -> Self:
        free = count * region.freedom
        block = cls(np.ones(free), np.zeros(free), np.zeros((count, region.size)))
        return replace(
            block, anchor=block.constrain(NUMPY, np.zeros((1, free)))[0].reshape(count, -1)
        )

    def standardising(self, sample: Sample) -> Self:
        free = replace(sample, rows=self.unconstrain(NUMPY, sample.rows).rows)
        return replace(self, scale=free.spread(), centre=free.quantiles([0.5])[0])

    @property
    def size(self) -> int:
        return math.prod(self.anchor.shape)

    def unconstrain(self, ops: Backend, rows: Array) -> Unconstrained:
        vectors = rows.reshape(rows.shape[0], *self.anchor.shape)
        finite = ops.xp.isfinite(vectors).all(-1)
        inside = finite & self._contains(ops, ops.xp.where(finite[..., None], vectors, self.anchor))
        free, log_jacobian = self._free(ops, ops.xp.where(inside[..., None], vectors, self.anchor))
        standard = (free.reshape(rows.shape[0], self.scale.shape[0]) - self.centre) / self.scale
        log_jacobian = log_jacobian.sum(-1) - ops.xp.log(self.scale).sum()
        return Unconstrained(ops.clip(standard, -FAR, FAR), log_jacobian, inside.all(-1))

    def constrain(self, ops: Backend, rows: Array) -> tuple[Array, Array]:
        count = self.anchor.shape[0]
        free = (rows * self.scale + self.centre).reshape(
            rows.shape[0], count, rows.shape[1] // count
        )
        vectors, log_jacobian = self._vectors(ops, free)
        return vectors.reshape(rows.shape[0], self.size), log_jacobian.sum(-1) + ops.xp.log(
            self.scale
        ).sum()

    def _contains(self, ops: Backend, vectors: Array) -> Array:
        raise NotImplementedError

    def _free(self, ops: Backend, vectors: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def _vectors(self, ops: Backend, free: Array) -> tuple[Array, Array]:
        raise NotImplementedError


def positive(ops: Backend, x: Array) -> Array:
    return ops.clip(x, math.exp(-log_limit(ops, x)), math.inf)


def sums_to_the_end(ops: Backend, x: Array) -> Array:
    return ops.xp.flip(ops.xp.cumsum(ops.xp.flip(x, axis=-1), axis=-1), axis=-1)


class Simplexes(Vectors):
    """Stick breaking, under which a Dirichlet's coordinates are independent."""

    def _contains(self, ops: Backend, vectors: Array) -> Array:
        return (vectors >= 0).all(-1) & (ops.xp.abs(vectors.sum(-1) - 1) < TOLERANCE)

    def _free(self, ops: Backend, vectors: Array) -> tuple[Array, Array]:
        vectors = positive(ops, vectors)
        logs = ops.xp.log(vectors)
        return logs[..., :-1] - ops.xp.log(sums_to_the_end(ops, vectors[..., 1:])), -logs.sum(-1)

    def _vectors(self, ops: Backend, free: Array) -> tuple[Array, Array]:
        xp, zero = ops.xp, ops.xp.zeros_like(free[..., :1])
        left = xp.concat([zero, xp.cumsum(ops.softplus(free), axis=-1)], axis=-1)
        logs = -left - xp.concat([ops.softplus(-free), zero], axis=-1)
        vectors = positive(ops, xp.exp(logs))
        return vectors / vectors.sum(-1)[..., None], logs.sum(-1)


class Ordered(Vectors):
    """The first entry, then the logarithm of each step."""

    def _contains(self, ops: Backend, vectors: Array) -> Array:
        return (vectors[..., 1:] >= vectors[..., :-1]).all(-1)

    def _free(self, ops: Backend, vectors: Array) -> tuple[Array, Array]:
        logs = ops.xp.log(positive(ops, vectors[..., 1:] - vectors[..., :-1]))
        return ops.xp.concat([vectors[..., :1], logs], axis=-1), -logs.sum(-1)

    def _vectors(self, ops: Backend, free: Array) -> tuple[Array, Array]:
        xp, limit = ops.xp, log_limit(ops, free)
        steps = xp.exp(ops.clip(free[..., 1:], -limit, limit))
        # A step too small for the float type would tie two entries, which the hosts refuse.
        reach = xp.abs(free[..., :1]) + xp.cumsum(steps, axis=-1)
        steps = xp.maximum(steps, 2 * float(xp.finfo(free.dtype).eps) * reach)
        return xp.cumsum(xp.concat([free[..., :1], steps], axis=-1), axis=-1), free[..., 1:].sum(-1)


class PositiveOrdered(Ordered):
    """An ordered vector that follows a zero."""

    def _contains(self, ops: Backend, vectors: Array) -> Array:
        return super()._contains(ops, after_zero(ops, vectors))

    def _free(self, ops: Backend, vectors: Array) -> tuple[Array, Array]:
        free, log_jacobian = super()._free(ops, after_zero(ops, vectors))
        return free[..., 1:], log_jacobian

    def _vectors(self, ops: Backend, free: Array) -> tuple[Array, Array]:
        vectors, log_jacobian = super()._vectors(ops, after_zero(ops, free))
        return vectors[..., 1:], log_jacobian


def after_zero(ops: Backend, x: Array) -> Array:
    return ops.xp.concat([ops.xp.zeros_like(x[..., :1]), x], axis=-1)


class ZeroSums(Vectors):
    """Coordinates in an orthonormal basis of the arrays that sum to zero along each axis."""

    basis: Array  # (free, entries)

    @classmethod
    def unscaled(cls, region: Region, count: int) -> Self:
        free = count * region.freedom
        basis = reduce(np.kron, map(helmert, region.shape))
        return cls(np.ones(free), np.zeros(free), np.zeros((count, region.size)), basis)

    def _contains(self, ops: Backend, vectors: Array) -> Array:
        residuals = vectors - vectors @ self.basis.T @ self.basis
        # Rounding follows the size of the entries, or of the site's usual ones.
        sizes = (vectors * vectors).sum(-1) + (self.scale * self.scale).mean()
        return (residuals * residuals).sum(-1) < TOLERANCE**2 * sizes

    def _free(self, ops: Backend, vectors: Array) -> tuple[Array, Array]:
        return vectors @ self.basis.T, ops.xp.zeros_like(vectors[..., 0])

    def _vectors(self, ops: Backend, free: Array) -> tuple[Array, Array]:
        return free @ self.basis, ops.xp.zeros_like(free[..., 0])
