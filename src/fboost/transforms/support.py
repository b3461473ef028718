"""The transform from whole rows to the standardised coordinates in which densities live."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import groupby
from operator import add
from typing import Self

import numpy as np

from fboost.core import (
    NUMPY,
    REAL,
    Array,
    ArrayOps,
    Constraint,
    CorrCholesky,
    CorrMatrix,
    LowerCholesky,
    Ordered,
    PositiveDefinite,
    PositiveOrdered,
    Sample,
    Simplex,
    ZeroSum,
    spans,
)
from fboost.transforms.matrices import (
    CorrCholeskyTransform,
    CorrMatrixTransform,
    LowerCholeskyTransform,
    PositiveDefiniteTransform,
)
from fboost.transforms.scalars import Block, IntervalTransform, Links, RealTransform
from fboost.transforms.transform import Transform, Warps, forward_all, inverse_all
from fboost.transforms.vectors import (
    OrderedTransform,
    PositiveOrderedTransform,
    SimplexTransform,
    VectorTransform,
    ZeroSumTransform,
)

VECTOR_TRANSFORMS: dict[type[Constraint], type[VectorTransform]] = {
    Simplex: SimplexTransform,
    Ordered: OrderedTransform,
    PositiveOrdered: PositiveOrderedTransform,
    ZeroSum: ZeroSumTransform,
    CorrCholesky: CorrCholeskyTransform,
    CorrMatrix: CorrMatrixTransform,
    LowerCholesky: LowerCholeskyTransform,
    PositiveDefinite: PositiveDefiniteTransform,
}


class SupportTransform(Transform):
    """Adjacent columns of one kind share a block, so that they take one pass."""

    blocks: tuple[Block, ...]
    # After them; the last may take a bound to a finite value, so only a density's support has any.
    warps: Warps = ()

    @classmethod
    def fitted(cls, constraints: Sequence[Constraint], sample: Sample) -> Self:
        """Centred and scaled on rows that lie strictly inside the constraints."""
        runs = [list(run) for _, run in groupby(constraints, lambda one: one.is_scalar or one)]
        blocks = []
        for run, span in zip(runs, spans(run[0].size * len(run) for run in runs), strict=True):
            scalars = RealTransform if set(run) == {REAL} else IntervalTransform
            kind = VECTOR_TRANSFORMS.get(type(run[0]), scalars)
            blocks.append(kind.fitted(run, replace(sample, rows=sample.rows[:, span])))
        return cls(tuple(blocks))

    @classmethod
    def unscaled(cls, constraints: Sequence[Constraint]) -> Self:
        """For when only the support matters."""
        rows = np.hstack(list(map(_interior, constraints)))
        return cls.fitted(constraints, Sample.independent(rows))

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)

    @property
    def dim(self) -> int:
        return sum(block.dim for block in self.blocks)

    @property
    def scale(self) -> Array:
        return np.concatenate([block.scale for block in self.blocks])

    @property
    def heavy(self) -> Array:
        return np.concatenate([block.heavy for block in self.blocks])

    @property
    def links(self) -> Links:
        return Links(*np.hstack([block.links for block in self.blocks]))

    def unbounded_columns(self) -> tuple[Array, Array]:
        """Where the columns that can be infinite stand, in standardised and in flat rows."""
        flat = [np.pad(block.unbounded, (0, block.size - block.dim)) for block in self.blocks]
        free = [block.unbounded for block in self.blocks]
        return np.flatnonzero(np.concatenate(free)), np.flatnonzero(np.concatenate(flat))

    def forward(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        if self.warps:
            return forward_all(ops, (SupportTransform(self.blocks), *self.warps), rows)
        if len(self.blocks) == 1:
            return self.blocks[0].forward(ops, rows)
        pieces = zip(self.blocks, spans(block.size for block in self.blocks), strict=True)
        return _side_by_side(ops, [block.forward(ops, rows[:, span]) for block, span in pieces])

    def inverse(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        if self.warps:
            return inverse_all(ops, (SupportTransform(self.blocks), *self.warps), rows)
        if len(self.blocks) == 1:
            return self.blocks[0].inverse(ops, rows)
        pieces = zip(self.blocks, spans(block.dim for block in self.blocks), strict=True)
        return _side_by_side(ops, [block.inverse(ops, rows[:, span]) for block, span in pieces])

    def standardise(self, sample: Sample, dtype: type = np.float32) -> Sample:
        rows = NUMPY.map_rows(lambda some: self.forward(NUMPY, some)[0].astype(dtype), sample.rows)
        return replace(sample, rows=rows)


def _side_by_side(ops: ArrayOps, results: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    rows, log_jacobians = zip(*results, strict=True)
    return ops.xp.concat(rows, axis=-1), reduce(add, log_jacobians)


def _interior(constraint: Constraint) -> Array:
    """A few rows that lie well inside."""
    free = np.linspace(-1, 1, 5)[:, None]
    if not constraint.is_scalar:
        block = VECTOR_TRANSFORMS[type(constraint)].unscaled(constraint, 1)
        return block.inverse_rows(NUMPY, free.repeat(constraint.dim, 1))
    anchor = float(np.clip(0, constraint.low, constraint.high))
    low = max(constraint.low, anchor - 1 - abs(anchor))
    return low + (min(constraint.high, anchor + 1 + abs(anchor)) - low) * NUMPY.sigmoid(free)
