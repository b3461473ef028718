"""The coordinates in which a host starts, samples and optimises a fitted site."""

import math
from dataclasses import field, replace
from itertools import accumulate
from operator import mul
from typing import Any, Self

from fboost.core import NUMPY, Array, ArrayOps, Record, Sample, Shape, as_rows
from fboost.transforms.support import SupportTransform
from fboost.transforms.transform import Warps, Whitening, forward_all, inverse_all


class Preconditioner(Record):
    """A support transform, any warp for spikes, gaps or thin curves, and then a whitening.

    The hosts start near zero with steps of about one, which suits no narrow prior far from zero.
    Nor would their samplers enter a spike, cross a gap or follow a curve without the warp.
    The maps take their arguments as `Host.run` passes them, which keeps their precision.
    """

    support: SupportTransform
    warps: Warps
    whitening: Whitening
    shape: Shape = field(metadata={"static": True})  # of one value

    @classmethod
    def fitted(cls, support: SupportTransform, warps: Warps, sample: Sample, shape: Shape) -> Self:
        standard = support.standardise(sample)
        if warps:
            standard = replace(standard, rows=forward_all(NUMPY, warps, standard.rows)[0])
        return cls(support, warps, Whitening.from_parameters(standard.whitener().T), shape)

    @property
    def like(self) -> Array:
        """One of its arrays, which has the float type and the device of all."""
        return self.whitening.log_volume

    @property
    def _steps(self) -> Warps:
        return self.support, *self.warps, self.whitening

    @property
    def free_shape(self) -> Shape:
        """A simplex or a matrix becomes a shorter vector, and any plates around it stay."""
        if self.support.dim == self.support.size:
            return self.shape
        first: Any = self.support.blocks[0]
        size = first.constraint.size if len(self.support.blocks) == 1 else self.support.size
        rank = 1 + sum(own < size for own in accumulate(self.shape[::-1], mul))
        plates = self.shape[: len(self.shape) - rank] if len(self.support.blocks) == 1 else ()
        return (*plates, self.support.dim // math.prod(plates))

    def free_event_dim(self, event_dim: int) -> int:
        return event_dim + len(self.free_shape) - len(self.shape)

    def free_shape_of(self, shape: Shape) -> Shape:
        return shape[: len(shape) - len(self.shape)] + self.free_shape

    def value_shape_of(self, shape: Shape) -> Shape:
        return shape[: len(shape) - len(self.free_shape)] + self.shape

    def over_plates(self, ops: ArrayOps, result: Array, event_dim: int) -> Array:
        """One result for each value, repeated over the axes that the host counts as plates."""
        plates = self.shape[: len(self.shape) - event_dim]
        if not plates:
            return result
        return ops.xp.broadcast_to(result[..., *[None] * len(plates)], (*result.shape, *plates))

    def log_jacobian(self, free: Array, ops: ArrayOps, event_dim: int) -> Array:
        """Of `from_free`, in equal shares over any plates."""
        plates = math.prod(self.shape[: len(self.shape) - event_dim])
        return self.over_plates(ops, self.with_jacobian(ops, free)[1] / plates, event_dim)

    def contains(self, ops: ArrayOps, values: Array) -> Array:
        rows, batch = as_rows(values, self.shape)
        return self.support.contains(ops, rows).reshape(batch)

    def to_free(self, values: Array, ops: ArrayOps, _: None = None) -> Array:
        rows, batch = as_rows(values, self.shape)
        return forward_all(ops, self._steps, rows)[0].reshape(batch + self.free_shape)

    def from_free(self, free: Array, ops: ArrayOps, _: None = None) -> Array:
        return self.with_jacobian(ops, free)[0]

    def with_jacobian(self, ops: ArrayOps, free: Array) -> tuple[Array, Array]:
        """The values, and each one's log-Jacobian."""
        rows, batch = as_rows(free, self.free_shape)
        values, log_jacobian = inverse_all(ops, self._steps, rows)
        log_jacobian = ops.xp.broadcast_to(log_jacobian, (rows.shape[0],))
        return values.reshape(batch + self.shape), log_jacobian.reshape(batch)
