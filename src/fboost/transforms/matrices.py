"""Correlation and covariance matrices and their Cholesky factors, to and from real coordinates.

Jacobians use the hosts' measure: the entries of the lower triangle, less any fixed diagonal.
"""

import math
from abc import abstractmethod

import numpy as np

from fboost.core import Array, ArrayOps
from fboost.transforms.scalars import Links, log_limit
from fboost.transforms.vectors import (
    TOLERANCE,
    VectorTransform,
    after_zero,
    positive,
    sums_to_the_end,
)


class CorrCholeskyTransform(VectorTransform):
    """The inverse hyperbolic tangents of the partial correlations."""

    is_analytic = False  # a complex step would leave the triangle, or the matrix's symmetry

    def _square(self, vectors: Array) -> Array:
        return vectors.reshape(*vectors.shape[:-1], *self.constraint.shape)

    def _lower(self) -> list[int]:
        return np.flatnonzero(np.tri(self.constraint.shape[0], k=-1)).tolist()

    @property
    def links(self) -> Links:
        """Any deviations come first. Twice a correlation's atanh is its logit."""
        own = self.constraint.dim
        partial = np.arange(self.dim) % own >= own - len(self._lower())
        return Links(
            self.scale * (1 + partial),
            2 * partial * self.centre,
            np.ones(self.dim),
            partial,
            0 * partial,
        )

    def _contains(self, ops: ArrayOps, vectors: Array) -> Array:
        xp, matrices = ops.xp, self._square(vectors)
        unit = xp.abs((matrices * matrices).sum(-1) - 1) < TOLERANCE
        lower = (xp.tril(matrices) == matrices).all(-1)
        return (unit & lower & (xp.linalg.diagonal(matrices) > 0)).all(-1)

    def _free(self, ops: ArrayOps, vectors: Array) -> tuple[Array, Array]:
        lower = self._lower()
        rests = sums_to_the_end(ops, self._square(vectors) ** 2).reshape(vectors.shape)
        rests = positive(ops, rests[..., [index + 1 for index in lower]])
        free = ops.asinh(vectors[..., lower] / ops.xp.sqrt(rests))
        return free, -CorrCholeskyTransform._vectors(self, ops, free)[1]

    def _vectors(self, ops: ArrayOps, free: Array) -> tuple[Array, Array]:
        xp, lower, size = ops.xp, self._lower(), self.anchor.shape[1]
        places = np.zeros(size, int)
        places[lower] = 1 + np.arange(len(lower))
        angles = self._square(after_zero(ops, free)[..., places.tolist()])
        log_sech = math.log(2) - angles - ops.softplus(-2 * angles)
        log_rests = xp.cumsum(log_sech, axis=-1) - log_sech
        ones = xp.ones_like(angles)
        rests = positive(ops, xp.exp(log_rests))
        matrices = (xp.tanh(angles) + xp.tril(ones) - xp.tril(ones, k=-1)) * rests
        log_jacobian = xp.tril(log_rests + 2 * log_sech, k=-1).sum(-1).sum(-1)
        return matrices.reshape(*free.shape[:-1], size), log_jacobian


class CorrMatrixTransform(CorrCholeskyTransform):
    """Those of its Cholesky factor."""

    def _contains(self, ops: ArrayOps, vectors: Array) -> Array:
        xp, matrices = ops.xp, self._square(vectors)
        unit = (xp.abs(xp.linalg.diagonal(matrices) - 1) < TOLERANCE).all(-1)
        symmetric = (xp.abs(matrices - matrices.mT) < TOLERANCE).all(-1).all(-1)
        return unit & symmetric & _cholesky(ops, ops.clip(matrices, -2.0, 2.0))[1]

    def _free(self, ops: ArrayOps, vectors: Array) -> tuple[Array, Array]:
        factors = _cholesky(ops, self._square(vectors))[0]
        free = super()._free(ops, factors.reshape(vectors.shape))[0]
        return free, -CorrMatrixTransform._vectors(self, ops, free)[1]

    def _vectors(self, ops: ArrayOps, free: Array) -> tuple[Array, Array]:
        xp, (flat, log_jacobian) = ops.xp, super()._vectors(ops, free)
        factors = self._square(flat)
        # Each entry below a pivot moves in proportion to it.
        logs = xp.log(xp.linalg.diagonal(factors))
        log_jacobian = log_jacobian + xp.cumsum(logs[..., :-1], axis=-1).sum(-1)
        below = xp.tril(factors @ factors.mT, k=-1)
        ones = xp.tril(xp.triu(xp.ones_like(below)))
        return (below + below.mT + ones).reshape(flat.shape), log_jacobian


def _cholesky(ops: ArrayOps, matrices: Array) -> tuple[Array, Array]:
    """Of correlations, and whether they have one: the libraries' own raise or give NaN if not."""
    columns, pivots = [], []
    for index in range(matrices.shape[-1]):
        pivots.append(matrices[..., index, index])
        column = matrices[..., index] / ops.xp.sqrt(positive(ops, pivots[-1]))[..., None]
        columns.append(column := ops.clip(column, -2.0, 2.0))
        matrices = matrices - column[..., None] * column[..., None, :]
    return ops.xp.tril(ops.xp.stack(columns, axis=-1)), (ops.xp.stack(pivots) > 0).all(0)


class _Scaled(CorrCholeskyTransform):
    """The logarithms of the standard deviations, then the coordinates of the correlations.

    The correlations' class comes next among a subclass's bases.
    """

    @abstractmethod
    def _deviations(self, ops: ArrayOps, matrices: Array) -> Array: ...

    @abstractmethod
    def _stretch(self, deviations: Array) -> Array:
        """What multiplies each entry of the correlations."""

    @abstractmethod
    def _log_volume(self, ops: ArrayOps, logs: Array) -> Array: ...

    def _parted(self, ops: ArrayOps, vectors: Array) -> tuple[Array, Array]:
        deviations = self._deviations(ops, self._square(vectors))
        correlations = self._square(vectors) / self._stretch(deviations)
        return ops.xp.log(deviations), correlations.reshape(vectors.shape)

    def _contains(self, ops: ArrayOps, vectors: Array) -> Array:
        return super()._contains(ops, self._parted(ops, vectors)[1])

    def _free(self, ops: ArrayOps, vectors: Array) -> tuple[Array, Array]:
        logs, correlations = self._parted(ops, vectors)
        free, log_jacobian = super()._free(ops, correlations)
        return ops.xp.concat([logs, free], axis=-1), log_jacobian - self._log_volume(ops, logs)

    def _vectors(self, ops: ArrayOps, free: Array) -> tuple[Array, Array]:
        side, limit = self.constraint.shape[0], log_limit(ops, free) / 2
        logs = free[..., :side]
        flat, log_jacobian = super()._vectors(ops, free[..., side:])
        matrices = self._square(flat) * self._stretch(ops.xp.exp(ops.clip(logs, -limit, limit)))
        return matrices.reshape(flat.shape), log_jacobian + self._log_volume(ops, logs)


class LowerCholeskyTransform(_Scaled):
    def _free(self, ops: ArrayOps, vectors: Array) -> tuple[Array, Array]:
        free = super()._free(ops, vectors)[0]
        return free, -self._vectors(ops, free)[1]

    def _vectors(self, ops: ArrayOps, free: Array) -> tuple[Array, Array]:
        flat, log_jacobian = super()._vectors(ops, free)
        # On a sphere, the first entries of a row sweep an area of one over its last.
        lasts = ops.xp.linalg.diagonal(self._square(self._parted(ops, flat)[1]))
        return flat, log_jacobian - ops.xp.log(positive(ops, lasts)).sum(-1)

    def _deviations(self, ops: ArrayOps, matrices: Array) -> Array:
        return ops.xp.sqrt(positive(ops, (matrices * matrices).sum(-1)))

    def _stretch(self, deviations: Array) -> Array:
        return deviations[..., None]

    def _log_volume(self, ops: ArrayOps, logs: Array) -> Array:
        """Row i has i entries."""
        return sums_to_the_end(ops, logs).sum(-1)


class PositiveDefiniteTransform(_Scaled, CorrMatrixTransform):
    def _deviations(self, ops: ArrayOps, matrices: Array) -> Array:
        return ops.xp.sqrt(positive(ops, ops.xp.linalg.diagonal(matrices)))

    def _stretch(self, deviations: Array) -> Array:
        return deviations[..., None] * deviations[..., None, :]

    def _log_volume(self, ops: ArrayOps, logs: Array) -> Array:
        side = logs.shape[-1]
        return side * math.log(2) + (side + 1) * logs.sum(-1)
