"""Monotone maps of single columns, for spikes, gaps and tails of any weight."""

from typing import Self

import numpy as np

from fboost.core import EXP_LIMIT, FAR, Array, ArrayOps
from fboost.transforms.transform import Transform

_STRAIGHT = 1e-20  # a rate that stands in for zero, by which the formulas would divide
_KNEE_KNOTS = 7  # on each side, so that no piece spans more slopes than float32 resolves


def rises(knots: Array, log_slopes: Array) -> Array:
    """The integral of the slope from each knot to the next."""
    change = np.maximum(np.abs(np.diff(log_slopes)), _STRAIGHT)
    steepest = np.exp(np.maximum(log_slopes[1:], log_slopes[:-1]))
    return np.diff(knots) * steepest * -np.expm1(-change) / change


class Spline(Transform):
    """Maps each of c columns by a function whose log-slope is linear between k knots.

    It is straight past its last knots, and it has a closed inverse. The slope is held as a
    logarithm, so the density stays right in a gap where the map is flat to rounding.
    """

    selector: Array  # (c, d): picks those columns
    knots: Array  # (c, k); a column with fewer repeats its last
    images: Array  # (c, k), of the knots
    log_slopes: Array  # (c, k)
    pieces: Array  # (4, c, k + 1): at the steeper end, x, its image, the log-slope and its rate

    @classmethod
    def from_parameters(
        cls, dim: int, columns: Array, knots: Array, images: Array, log_slopes: Array
    ) -> Self:
        steps = np.diff(knots)
        rates = np.pad(np.diff(log_slopes) / np.where(steps > 0, steps, np.inf), ((0, 0), (1, 1)))
        ends = (np.arange(rates.shape[1]) - (rates <= 0)).clip(0, knots.shape[1] - 1)
        rates[np.abs(rates) < _STRAIGHT] = _STRAIGHT
        at_ends = np.take_along_axis(np.stack([knots, images, log_slopes]), ends[None], 2)
        return cls(np.eye(dim)[columns], knots, images, log_slopes, np.vstack([at_ends, [rates]]))

    @classmethod
    def through(cls, maps: dict[int, Array], dim: int, size: int = 0) -> Self:
        """From each column's knots, their images and the log-slopes there; padded to `size`."""
        size = max(size, *(len(knots) for knots, _, _ in maps.values()))
        tables = [np.pad(own, ((0, 0), (0, size - len(own[0]))), "edge") for own in maps.values()]
        return cls.from_parameters(dim, list(maps), *np.stack(tables, axis=1))

    @property
    def dim(self) -> int:
        return self.selector.shape[1]

    @property
    def columns(self) -> Array:
        return self.selector.argmax(1)

    def forward(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        xp, own = ops.xp, self.selector @ rows.T
        knot, image, log_slope, rate = self._pieces_at(ops, own, self.knots)
        change = rate * (own - knot)
        moved = ops.clip(image + xp.expm1(change) / rate * xp.exp(log_slope), -FAR, FAR)
        return self._put_back(rows, moved), (log_slope + change).sum(0)

    def inverse(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        xp, own = ops.xp, self.selector @ rows.T
        knot, image, log_slope, rate = self._pieces_at(ops, own, self.images)
        run = (own - image) * xp.exp(ops.clip(-log_slope, -EXP_LIMIT, EXP_LIMIT))
        # Rounding may ask for more rise than a piece that flattens out has.
        change = xp.log1p(ops.clip(rate * run, float(xp.finfo(own.dtype).eps) - 1, 1.0))
        return self._put_back(rows, knot + change / rate), -(log_slope + change).sum(0)

    def _pieces_at(self, ops: ArrayOps, own: Array, edges: Array) -> Array:
        passed = ops.search_rows(edges, own)
        return ops.take_along(self.pieces, passed[None], 2)

    def _put_back(self, rows: Array, own: Array) -> Array:
        return ((1 - self.selector.sum(0))[:, None] * rows.T + self.selector.T @ own).T


class Knees(Spline):
    """The identity between each column's two knees. Past those it steepens, to draw tails in."""

    @classmethod
    def at(cls, knees: dict[int, tuple[Array, Array, Array]], dim: int) -> Self:
        """For both sides of each column: the knee, the length in which the slope grows e-fold,
        and the log-slope at which it stops growing."""
        maps = {}
        for index, ((low, high), (below, above), final) in knees.items():
            left, right = np.linspace(0, np.maximum(final, 1e-3), _KNEE_KNOTS).T
            left = left[::-1]
            maps[index] = (
                np.append(low - below * left, high + above * right),
                np.append(low - below * np.expm1(left), high + above * np.expm1(right)),
                np.append(left, right),
            )
        return cls.through(maps, dim)
