"""A warp of single columns that evens out their skew and the weight of their tails."""

from typing import Self

import numpy as np

from fboost.core import Array, ArrayOps
from fboost.transforms.transform import Transform

_MAX_ANGLE = 20.0  # whose sinh is about FAR


class SinhArcsinh(Transform):
    """z = sinh(power asinh(slope x + offset) + skew), column by column (Jones and Pewsey 2009)."""

    slope: Array  # (d, 1), as are the next three
    offset: Array
    power: Array
    skew: Array
    log_constant: Array

    @classmethod
    def from_parameters(cls, slope: Array, offset: Array, power: Array, skew: Array) -> Self:
        return cls(slope, offset, power, skew, np.asarray(np.log(power * slope).sum()))

    def forward(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        scaled = self.slope * rows.T + self.offset
        angle = ops.clip(self.power * ops.asinh(scaled) + self.skew, -_MAX_ANGLE, _MAX_ANGLE)
        warped = ops.sinh(angle)
        stretch = ops.xp.log((1 + warped * warped) / (1 + scaled * scaled))
        return warped.T, 0.5 * stretch.sum(0) + self.log_constant

    def inverse(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        rows = self.inverse_rows(ops, rows)
        return rows, -self.forward(ops, rows)[1]

    def inverse_rows(self, ops: ArrayOps, rows: Array) -> Array:
        scaled = ops.sinh((ops.asinh(rows.T) - self.skew) / self.power)
        return ((scaled - self.offset) / self.slope).T
