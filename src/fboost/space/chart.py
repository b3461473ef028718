"""The bijection between whole rows and the standardised coordinates in which densities live."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby
from operator import add, and_
from typing import Self

import numpy as np

from fboost.backend import NUMPY, Array, Backend
from fboost.fitting.sample import Sample
from fboost.records import Record
from fboost.space.layout import REAL, Region, spans
from fboost.space.matrices import CorrCholeskys, CorrMatrices, Covariances, LowerCholeskys
from fboost.space.scalars import Block, Reals, Scalars, Unconstrained
from fboost.space.vectors import Ordered, PositiveOrdered, Simplexes, Vectors, ZeroSums

VECTORS: dict[str, type[Vectors]] = {
    "simplex": Simplexes,
    "ordered": Ordered,
    "positive_ordered": PositiveOrdered,
    "zero_sum": ZeroSums,
    "corr_cholesky": CorrCholeskys,
    "corr_matrix": CorrMatrices,
    "lower_cholesky": LowerCholeskys,
    "positive_definite": Covariances,
}


class Chart(Record):
    blocks: tuple[Block, ...]

    @classmethod
    def fitted(cls, regions: Sequence[Region], sample: Sample) -> Self:
        """Centred and scaled on rows that lie strictly inside the regions."""
        runs = [list(run) for _, run in groupby(regions, lambda region: region.is_scalar or region)]
        blocks: list[Block] = []
        for run, span in zip(runs, spans(sum(r.size for r in run) for run in runs), strict=True):
            part = replace(sample, rows=sample.rows[:, span])
            if not run[0].is_scalar:
                blocks.append(VECTORS[run[0].kind].unscaled(run[0], len(run)).standardising(part))
            else:
                blocks.append(
                    Reals.fitted(part) if set(run) == {REAL} else Scalars.fitted(run, part)
                )
        return cls(tuple(blocks))

    @classmethod
    def unscaled(cls, regions: Sequence[Region]) -> Self:
        """For when only the support matters."""
        free = np.linspace(-1, 1, 5)[:, None]
        columns = [
            VECTORS[region.kind]
            .unscaled(region, 1)
            .constrain(NUMPY, free.repeat(region.freedom, 1))[0]
            if region.kind in VECTORS
            else _interior(region, free)
            for region in regions
        ]
        return cls.fitted(regions, Sample.independent(np.hstack(columns)))

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def freedom(self) -> int:
        return sum(block.scale.shape[0] for block in self.blocks)

    @property
    def scale(self) -> Array:
        return np.concatenate([block.scale for block in self.blocks])

    @property
    def heavy(self) -> Array:
        return np.concatenate([block.heavy for block in self.blocks])

    def unbounded_columns(self) -> tuple[Array, Array]:
        """Where the columns that can be infinite stand, in standardised and in flat rows."""
        places = np.zeros((2, 0), int)
        free = flat = 0
        for block in self.blocks:
            places = np.hstack(
                [places, np.flatnonzero(block.unbounded) + np.array([[free], [flat]])]
            )
            free, flat = free + block.scale.shape[0], flat + block.size
        return places[0], places[1]

    def unconstrain(self, ops: Backend, rows: Array) -> Unconstrained:
        if len(self.blocks) == 1:
            return self.blocks[0].unconstrain(ops, rows)
        pieces = zip(self.blocks, spans(block.size for block in self.blocks), strict=True)
        free, jacobians, inside = zip(
            *(block.unconstrain(ops, rows[:, span]) for block, span in pieces), strict=True
        )
        return Unconstrained(
            ops.xp.concat(free, axis=-1), reduce(add, jacobians), reduce(and_, inside)
        )

    def constrain(self, ops: Backend, rows: Array) -> tuple[Array, Array]:
        if len(self.blocks) == 1:
            return self.blocks[0].constrain(ops, rows)
        pieces = zip(self.blocks, spans(block.scale.shape[0] for block in self.blocks), strict=True)
        values, jacobians = zip(
            *(block.constrain(ops, rows[:, span]) for block, span in pieces), strict=True
        )
        return ops.xp.concat(values, axis=-1), reduce(add, jacobians)

    def standardise(self, sample: Sample, dtype: type = np.float32) -> Sample:
        rows = NUMPY.map_rows(
            lambda chunk: self.unconstrain(NUMPY, chunk).rows.astype(dtype), sample.rows
        )
        return replace(sample, rows=rows)


def _interior(region: Region, free: Array) -> Array:
    anchor = float(np.clip(0, region.low, region.high))
    low, high = (
        max(region.low, anchor - 1 - abs(anchor)),
        min(region.high, anchor + 1 + abs(anchor)),
    )
    return low + (high - low) * NUMPY.sigmoid(free)
