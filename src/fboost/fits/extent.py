"""The region that a fit has learned from. Past it, the fit only continues the shape within."""

from typing import Self

import numpy as np

from fboost.core import HUGE, NUMPY, Array, Record
from fboost.densities.density import Density, log_prob
from fboost.transforms.support import SupportTransform

_MAX_ROWS = 8192  # at which the density is evaluated, since the lowest of more is hardly lower


class Extent(Record):
    ranges: Array  # (2, d): the least and the greatest value of each column
    floor: Array  # the least log-density, in standardised coordinates

    @classmethod
    def of(cls, support: SupportTransform, density: Density, rows: Array) -> Self:
        some = rows[:: 1 + len(rows) // _MAX_ROWS]
        floor = np.fmax(np.nanmin(_heights(support, density, some)), -HUGE)
        return cls(np.stack([rows.min(0), rows.max(0)]), np.asarray(floor))

    def excludes(self, support: SupportTransform, density: Density, rows: Array) -> Array:
        """Which rows lie beyond a column's range, or off to the side of a ridge."""
        outside = ((rows < self.ranges[0]) | (rows > self.ranges[1])).any(1)
        return outside | ~(_heights(support, density, rows) >= self.floor)


def _heights(support: SupportTransform, density: Density, rows: Array) -> Array:
    with np.errstate(all="ignore"):
        return log_prob(density, rows) - support.forward(NUMPY, rows)[1]
