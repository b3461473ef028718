"""Monotone maps of single columns, for spikes, gaps and tails of any weight."""

from typing import Self

import numpy as np

from fboost.backend import Array, Backend
from fboost.densities.warped import Warp
from fboost.space.scalars import FAR

_STRAIGHT = 1e-20  # a rate that stands in for zero, by which the formulas would divide
_LOG_LIMIT = 60.0


def rises(knots: Array, log_slopes: Array) -> Array:
    """The integral of the slope from each knot to the next."""
    change = np.maximum(np.abs(np.diff(log_slopes)), _STRAIGHT)
    steepest = np.exp(np.maximum(log_slopes[1:], log_slopes[:-1]))
    return np.diff(knots) * steepest * -np.expm1(-change) / change


class Spline(Warp):
    """Maps each of c columns by a function whose log-slope is linear between k knots.

    It is straight past its last knots, and it has a closed inverse. The slope is held as a
    logarithm, so the density stays right in a gap where the map is flat to rounding.
    """

    selector: Array  # (c, d): picks those columns
    knots: Array  # (c, k)
    images: Array  # (c, k), of the knots
    pieces: Array  # (4, c, k + 1): at the steeper end, x, its image, the log-slope and its rate

    @classmethod
    def through(cls, maps: dict[int, tuple[Array, Array, Array]], dim: int) -> Self:
        """From each column's knots, their images and the log-slopes there."""
        size = max(len(knots) for knots, _, _ in maps.values())
        tables, pieces = [], []
        for knots, images, log_slopes in maps.values():
            rates = np.concatenate([[0], np.diff(log_slopes) / np.diff(knots), [0]])
            ends = (np.arange(len(rates)) - (rates <= 0)).clip(0, len(knots) - 1)
            rates[np.abs(rates) < _STRAIGHT] = _STRAIGHT
            spare = (0, 0), (0, size - len(knots))
            tables.append(np.pad([knots, images], spare, "edge"))
            pieces.append(
                np.pad([knots[ends], images[ends], log_slopes[ends], rates], spare, "edge")
            )
        knots, images = np.stack(tables, axis=1)
        return cls(np.eye(dim)[list(maps)], knots, images, np.stack(pieces, axis=1))

    def forward(self, ops: Backend, columns: Array) -> tuple[Array, Array]:
        xp, own = ops.xp, self.selector @ columns
        knot, image, log_slope, rate = self._pieces_at(ops, own, self.knots)
        change = rate * (own - knot)
        moved = ops.clip(image + xp.expm1(change) / rate * xp.exp(log_slope), -FAR, FAR)
        return self._put_back(columns, moved), (log_slope + change).sum(0)

    def backward(self, ops: Backend, columns: Array) -> tuple[Array, Array]:
        """The inverse, and its log-Jacobian."""
        xp, own = ops.xp, self.selector @ columns
        knot, image, log_slope, rate = self._pieces_at(ops, own, self.images)
        run = (own - image) * xp.exp(ops.clip(-log_slope, -_LOG_LIMIT, _LOG_LIMIT))
        # Rounding may ask for more rise than a piece that flattens out has.
        change = xp.log1p(ops.clip(rate * run, float(xp.finfo(own.dtype).eps) - 1, 1.0))
        return self._put_back(columns, knot + change / rate), -(log_slope + change).sum(0)

    def inverse(self, ops: Backend, columns: Array) -> Array:
        return self.backward(ops, columns)[0]

    def _pieces_at(self, ops: Backend, own: Array, edges: Array) -> Array:
        passed = ops.search_rows(edges, own)
        return ops.xp.take_along_axis(self.pieces, passed[None], axis=2)

    def _put_back(self, columns: Array, own: Array) -> Array:
        return (1 - self.selector.sum(0))[:, None] * columns + self.selector.T @ own


class Knees(Spline):
    """The identity between each column's two knees. Past those it steepens, to draw tails in."""

    @classmethod
    def at(cls, knees: dict[int, tuple[Array, Array, Array]], dim: int) -> Self:
        """For both sides of each column: the knee, the length in which the slope grows e-fold,
        and the log-slope at which it stops growing."""
        maps = {}
        for index, ((low, high), (below, above), final) in knees.items():
            # In steps, so that float32 resolves each piece.
            left, right = np.linspace(0, np.maximum(final, 1e-3), 7).T
            left = left[::-1]
            maps[index] = (
                np.append(low - below * left, high + above * right),
                np.append(low - below * np.expm1(left), high + above * np.expm1(right)),
                np.append(left, right),
            )
        return cls.through(maps, dim)
