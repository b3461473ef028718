"""Real, bounded and periodic columns, to and from the real line, all in one pass."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from fboost.backend import Array, Backend
from fboost.fitting.sample import Sample
from fboost.records import Record
from fboost.space.layout import Region

# Past this many standard deviations the density is held constant, so that no square overflows.
FAR = 1e9
_LARGEST = float(np.finfo(np.float32).max)
_ARCS = 64


class Unconstrained(NamedTuple):
    rows: Array  # (n, free), standardised
    log_jacobian: Array  # of these rows by the constrained ones
    inside: Array  # (n,); the rest is finite, but meaningless, where this is false


class Block(Record):
    """A bijection between some adjacent columns and standardised real coordinates."""

    scale: Array  # (free,): one standard unit, in the unconstrained coordinate

    @property
    def size(self) -> int:
        return self.scale.shape[0]

    @property
    def heavy(self) -> Array:
        """Which coordinates can bear heavy tails: those that no exponential follows."""
        return np.zeros(self.scale.shape[0], bool)

    @property
    def unbounded(self) -> Array:
        """Which coordinates can take their column to infinity."""
        return np.full(self.scale.shape[0], self.scale.shape[0] == self.size)

    def unconstrain(self, ops: Backend, rows: Array) -> Unconstrained:
        raise NotImplementedError

    def constrain(self, ops: Backend, rows: Array) -> tuple[Array, Array]:
        """Rows strictly inside the support, and the log-Jacobian of these by the given ones."""
        raise NotImplementedError


def log_limit(ops: Backend, like: Array) -> float:
    """The largest logarithm that leaves gradients room before they overflow."""
    return -0.75 * math.log(ops.xp.finfo(like.dtype).smallest_normal)


class Reals(Block):
    centre: Array
    log_constant: Array

    @classmethod
    def fitted(cls, sample: Sample) -> Self:
        scale = sample.spread()
        return cls(scale, sample.quantiles([0.5])[0], np.asarray(-np.log(scale).sum()))

    @property
    def heavy(self) -> Array:
        return np.ones(self.size, bool)

    def unconstrain(self, ops: Backend, rows: Array) -> Unconstrained:
        finite = ops.xp.isfinite(rows)
        standard = (ops.xp.where(finite, rows, self.centre) - self.centre) / self.scale
        return Unconstrained(ops.clip(standard, -FAR, FAR), self.log_constant, finite.all(-1))

    def constrain(self, ops: Backend, rows: Array) -> tuple[Array, Array]:
        return rows * self.scale + self.centre, -self.log_constant


class Scalars(Block):
    """u = log(gap to the lower bound) - log(gap to the upper), or the value itself with neither.

    Gaps are measured in units of the median's, so u is near zero and keeps its precision.
    A periodic column is the interval that starts where its circle is cut.
    """

    centre: Array  # (d,), the median
    support: Array  # (2, d): the least and greatest value
    real: Array  # (d,), one where there is no bound
    signs: Array  # (2, 1, d): +1 for a lower bound, -1 for an upper, else 0
    edges: Array  # (2, 1, d): the bounds, else 0
    units: Array  # (2, 1, d): the median's gaps, else 1
    rims: Array  # (2, 1, d): the gap that stands in for none, else 1
    shares: Array  # (2, 1, d): of the interval, above the median and below it
    periods: Array | None  # (d,), zero where a column is not periodic
    knees: Array | None  # (d,): where u turns from the logarithm of a lone gap to the gap itself
    log_constant: Array

    @classmethod
    def fitted(cls, regions: Sequence[Region], sample: Sample) -> Self:
        support = np.array([[region.low, region.high] for region in regions]).T
        bounds, periods, rows = support.copy(), np.zeros(len(regions)), sample.rows.copy()
        for column, region in enumerate(regions):
            if region.kind == "periodic":
                periods[column] = period = region.high - region.low
                cut = _emptiest(region, rows[:, column], sample.weights)
                bounds[:, column] = cut, cut + period
                rows[rows[:, column] <= cut, column] += period
        bounded = np.isfinite(bounds)[:, None]
        signs, edges = (
            bounded * np.array([1.0, -1.0])[:, None, None],
            np.where(bounded, bounds[:, None], 0),
        )
        centre = Sample.independent(rows, sample.weights).quantiles([0.5])[0]
        units = np.where(bounded, (centre - edges) * signs, 1)
        gaps = np.where(bounded, np.maximum((rows - edges) * signs / units, 1e-290), 1)
        real, both = ~bounded.any(0)[0], bounded.all(0)[0]
        free = np.log(gaps[0]) - np.log(gaps[1]) + real * (rows - centre)
        scale = Sample.independent(free, sample.weights).spread()
        width = np.where(both, units.sum(0)[0], 1)
        return cls(
            scale=scale,
            centre=centre,
            support=support.clip(-_LARGEST, _LARGEST),
            real=real.astype(float),
            signs=signs,
            edges=edges,
            units=units,
            rims=gaps.min(1, keepdims=True),
            shares=np.where(both, units[::-1] / width, np.stack([~bounded[1], bounded[1]])),
            periods=periods if periods.any() else None,
            knees=_knees(Sample.independent(free * signs.sum(0), sample.weights), scale),
            log_constant=np.asarray(np.log(width / scale).sum() - np.log(units).sum()),
        )

    @property
    def heavy(self) -> Array:
        return self.real > 0

    @property
    def unbounded(self) -> Array:
        return (self.signs == 0).any(0)[0]

    def unconstrain(self, ops: Backend, rows: Array) -> Unconstrained:
        xp, limit = ops.xp, math.exp(log_limit(ops, rows))
        inside = (rows >= self.support[0]) & (rows <= self.support[1])
        rows = xp.where(inside, rows, self.centre)
        if self.periods is not None:
            rows = rows + self.periods * (rows <= self.edges[0])
        gaps = (rows - self.edges) * self.signs / self.units
        below, above = xp.log(ops.clip(xp.where(gaps > 0, gaps, self.rims), 1 / limit, limit))
        free = below - above + self.real * (rows - self.centre)
        log_jacobian = self.log_constant - (below + above).sum(-1)
        if self.knees is not None:
            past = ops.clip(free * self.signs.sum(0) - self.knees, 0.0, 20.0)
            free = free + self.signs.sum(0) * (xp.expm1(past) - past)
            log_jacobian = log_jacobian + past.sum(-1)
        standard = free / self.scale
        return Unconstrained(ops.clip(standard, -FAR, FAR), log_jacobian, inside.all(-1))

    def constrain(self, ops: Backend, rows: Array) -> tuple[Array, Array]:
        xp, limit, info = ops.xp, log_limit(ops, rows), ops.xp.finfo(rows.dtype)
        free, log_jacobian = rows * self.scale, -self.log_constant
        if self.knees is not None:
            past = ops.clip(free * self.signs.sum(0) - self.knees, 0.0, math.inf)
            free = free + self.signs.sum(0) * (xp.log1p(past) - past)
            log_jacobian = log_jacobian - xp.log1p(past).sum(-1)
        logit = ops.clip(free * (1 - self.real), -limit, limit)
        odds = xp.exp(logit)
        total = self.shares[0] + self.shares[1] * odds
        # A margin of an ulp or two, so that rounding never puts a draw on its bound.
        margins = xp.abs(self.edges) * float(info.eps) + float(info.smallest_normal)
        below, above = xp.maximum(
            xp.stack([odds, xp.ones_like(odds)]) / total * self.units, margins
        )
        from_below = self.shares[1] * odds < self.shares[0]
        bounded = xp.where(from_below, self.edges[0] + below, self.edges[1] - above)
        result = xp.where(self.real > 0, self.centre + free, bounded)
        if self.periods is not None:
            wrapped = result - self.periods * (result > self.support[1])
            result = ops.clip(wrapped, self.support[0], self.support[1])
        return result, (logit - 2 * xp.log(total)).sum(-1) + log_jacobian


def _knees(log_gaps: Sample, scale: Array) -> Array | None:
    """At the largest row, in columns that pile up against their only bound.

    The wide Gaussians that follow such a pile would otherwise spill far past the other end.
    """
    low, high = log_gaps.quantiles([0.02, 0.98])
    piled = (scale > 1.5) & (-low > 1.5 * high) & (high > 0)
    return np.where(piled, log_gaps.rows.max(0), 1e4) if piled.any() else None


def _emptiest(region: Region, values: Array, weights: Array) -> float:
    """The middle of the arc around which the draws are thinnest."""
    masses, ends = np.histogram(values, _ARCS, (region.low, region.high), weights=weights)
    offsets = np.subtract.outer(np.arange(_ARCS), np.arange(_ARCS)) * 2 * np.pi / _ARCS
    arc = (np.exp(20 * (np.cos(offsets) - 1)) @ masses).argmin()
    # A cut on the seam would part its two sides, so the cut stays a few arcs away.
    arc = int(np.clip(arc, 2, _ARCS - 3))
    return float(ends[arc : arc + 2].mean())
