"""The coordinates in which a host starts, samples and optimises a fitted site."""

import math
from dataclasses import field, replace
from itertools import accumulate
from operator import mul
from typing import Self

import numpy as np

from fboost.backend import NUMPY, Array, Backend
from fboost.densities.splines import Spline
from fboost.densities.warped import Bend
from fboost.fitting.sample import Sample
from fboost.records import Record
from fboost.space.chart import Chart
from fboost.space.vectors import Vectors


class Frame(Record):
    """A chart after a whitening and, for spikes, gaps or thin curves, a warp.

    The hosts start near zero with steps of about one, which suits no narrow prior far from zero.
    Nor would their samplers enter a spike, cross a gap or follow a curve without the warp.
    The maps take their arguments as `Host.run` passes them, which keeps their precision.
    """

    chart: Chart
    colourer: Array
    whitener: Array
    log_volume: Array
    shape: tuple[int, ...] = field(metadata={"static": True})  # of one value
    warp: Bend | Spline | None = None

    @classmethod
    def fitted(
        cls, chart: Chart, sample: Sample, shape: tuple[int, ...], warp: Bend | Spline | None
    ) -> Self:
        standard = chart.standardise(sample)
        whitener = replace(standard, rows=_warped(NUMPY, warp, standard.rows)).whitener().T
        return cls(
            chart,
            np.linalg.inv(whitener),
            whitener,
            np.asarray(-np.log(np.diag(whitener)).sum()),
            shape,
            warp,
        )

    @property
    def free_shape(self) -> tuple[int, ...]:
        """A simplex or a matrix becomes a shorter vector, and any plates around it stay."""
        if self.chart.freedom == self.chart.size:
            return self.shape
        plates = self.shape[: len(self.shape) - self._shrunk_rank]
        return (*plates, self.chart.freedom // math.prod(plates))

    @property
    def _shrunk_rank(self) -> int:
        block = self.chart.blocks[0]
        if self.chart.freedom == self.chart.size:
            return 0
        if len(self.chart.blocks) > 1 or not isinstance(block, Vectors):
            return len(self.shape)
        sizes = accumulate(self.shape[::-1], mul)
        return 1 + sum(size < int(block.anchor.shape[1]) for size in sizes)

    def free_event_dim(self, event_dim: int) -> int:
        return event_dim + len(self.free_shape) - len(self.shape)

    def free_shape_of(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[: len(shape) - len(self.shape)] + self.free_shape

    def value_shape_of(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape[: len(shape) - len(self.free_shape)] + self.shape

    def over_plates(self, ops: Backend, result: Array, event_dim: int) -> Array:
        """One result for each value, repeated over the axes that the host counts as plates."""
        plates = self.shape[: len(self.shape) - event_dim]
        if not plates:
            return result
        return ops.xp.broadcast_to(
            result.reshape(*result.shape, *(1 for _ in plates)), (*result.shape, *plates)
        )

    def log_jacobian(self, free: Array, ops: Backend, event_dim: int) -> Array:
        """Of `from_free`, in equal shares over any plates."""
        plates = math.prod(self.shape[: len(self.shape) - event_dim])
        return self.over_plates(ops, self._from_free(ops, free)[1] / plates, event_dim)

    def contains(self, ops: Backend, values: Array) -> Array:
        rows, batch = as_rows(values, self.shape)
        return self.chart.unconstrain(ops, rows).inside.reshape(batch)

    def to_free(self, values: Array, ops: Backend, _: None = None) -> Array:
        rows, batch = as_rows(values, self.shape)
        standard = _warped(ops, self.warp, self.chart.unconstrain(ops, rows).rows)
        return (standard @ self.whitener).reshape(batch + self.free_shape)

    def from_free(self, free: Array, ops: Backend, _: None = None) -> Array:
        return self._from_free(ops, free)[0]

    def _from_free(self, ops: Backend, free: Array) -> tuple[Array, Array]:
        rows, batch = as_rows(free, self.free_shape)
        standard, log_volume = rows @ self.colourer, self.log_volume
        if self.warp is not None:
            columns, log_jacobian = self.warp.backward(ops, standard.T)
            standard, log_volume = columns.T, log_volume + log_jacobian
        values, log_jacobian = self.chart.constrain(ops, standard)
        log_jacobian = ops.xp.broadcast_to(log_jacobian + log_volume, (rows.shape[0],))
        return values.reshape(batch + self.shape), log_jacobian.reshape(batch)


def _warped(ops: Backend, warp: Bend | Spline | None, rows: Array) -> Array:
    return rows if warp is None else warp.forward(ops, rows.T)[0].T


def as_rows(values: Array, event_shape: tuple[int, ...]) -> tuple[Array, tuple[int, ...]]:
    """Values of any batch shape as flat rows, and that batch shape."""
    shape = tuple(values.shape)
    batch = shape[: len(shape) - len(event_shape)]
    if batch + event_shape != shape:
        raise ValueError(
            f"Values must have a shape that ends in {event_shape}, but theirs is {shape}."
        )
    return values.reshape(math.prod(batch), math.prod(event_shape)), batch
