"""Real, bounded and periodic columns, to and from the real line, all in one pass."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from fboost.core import FAR, NEGLIGIBLE, TINY, Array, ArrayOps, Constraint, Sample
from fboost.transforms.transform import Transform

_LARGEST = float(np.finfo(np.float32).max)
_ARCS = 64  # of a circle: enough to find the gap between two modes, with many rows in each
_CROWD = 8  # rows, which are the fewest that count as a point mass
NO_KNEE = 1e4  # a logarithm that no gap reaches


class Links(NamedTuple):
    """For each standardised coordinate u, the link v = slope u + offset.

    With one bound, v is the logarithm of the gap to it, or minus that; with two it is the logit.
    So a density that is finite at a bound has a tail that falls as exp(-|v|).
    """

    slope: Array
    offset: Array
    lower: Array  # whether a bound lies at minus infinity
    upper: Array
    periodic: Array


class Block(Transform):
    """Some adjacent columns, to standardised coordinates. Its inverse lands strictly inside."""

    scale: Array  # (dim,): one standard unit, in the unconstrained coordinate
    centre: Array  # (dim,): the median

    @classmethod
    @abstractmethod
    def fitted(cls, constraints: Sequence[Constraint], sample: Sample) -> Self: ...

    @property
    def dim(self) -> int:
        return self.scale.shape[0]

    @property
    def size(self) -> int:
        return self.dim

    @property
    def links(self) -> Links:
        return Links(self.scale, *np.zeros((4, self.dim)))

    @property
    def heavy(self) -> Array:
        """Which coordinates can bear heavy tails: those that no exponential follows."""
        return np.zeros(self.dim, bool)

    @property
    def unbounded(self) -> Array:
        """Which coordinates can take their column to infinity."""
        return np.full(self.dim, self.dim == self.size)


def log_limit(ops: ArrayOps, like: Array) -> float:
    """The largest logarithm that leaves gradients room before they overflow."""
    return -0.75 * math.log(ops.xp.finfo(like.dtype).smallest_normal)


class RealTransform(Block):
    log_constant: Array

    @classmethod
    def from_parameters(cls, scale: Array, centre: Array) -> Self:
        return cls(scale, centre, np.asarray(-np.log(scale).sum()))

    @classmethod
    def fitted(cls, constraints: Sequence[Constraint], sample: Sample) -> Self:
        return cls.from_parameters(sample.spread(), sample.quantiles([0.5])[0])

    @property
    def heavy(self) -> Array:
        return np.ones(self.size, bool)

    def forward(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        xp, finite = ops.xp, abs(rows) < math.inf
        standard = (xp.where(finite, rows, self.centre) - self.centre) / self.scale
        return ops.clip(standard, -FAR, FAR), xp.where(
            ops.all_in_row(finite), self.log_constant, -math.inf
        )

    def inverse(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        return rows * self.scale + self.centre, -self.log_constant


class IntervalTransform(Block):
    """u = log(gap to the lower bound) - log(gap to the upper), or the value itself with neither.

    Gaps are measured in units of the median's, so u is near zero and keeps its precision.
    A periodic column is the interval that starts where its circle is cut.
    """

    limits: Array  # (2, d): the least and greatest value
    units: Array  # (2, 1, d): the median's gaps, else 1
    rims: Array  # (2, 1, d): the gap that stands in for none, else 1
    periods: Array | None  # (d,), zero where a column is not periodic
    knees: Array | None  # (d,): where u turns from the logarithm of a lone gap to the gap itself
    real: Array  # (d,), one where there is no bound
    signs: Array  # (2, 1, d): +1 for a lower bound, -1 for an upper, else 0
    edges: Array  # (2, 1, d): the bounds, else 0
    shares: Array  # (2, 1, d): of the interval, above the median and below it
    log_constant: Array

    @classmethod
    def from_parameters(cls, scale: Array, bounds: Array, units: Array, **others: Array) -> Self:
        """`bounds` is (2, 1, d), and infinite where there is none."""
        bounded, signs, edges = _sides(bounds)
        both = bounded.all(0)[0]
        width = np.where(both, units.sum(0)[0], 1)
        return cls(
            scale=scale,
            units=units,
            real=1.0 - bounded.any(0)[0],
            signs=signs,
            edges=edges,
            shares=np.where(both, units[::-1] / width, np.stack([~bounded[1], bounded[1]])),
            log_constant=np.asarray(np.log(width / scale).sum() - np.log(units).sum()),
            **others,
        )

    @classmethod
    def fitted(cls, constraints: Sequence[Constraint], sample: Sample) -> Self:
        limits = np.array([[one.low, one.high] for one in constraints]).T
        bounds, periods, rows = limits[:, None].copy(), np.zeros(sample.dim), sample.rows.copy()
        for column, constraint in enumerate(constraints):
            if constraint.is_periodic:
                periods[column] = period = constraint.high - constraint.low
                cut = _emptiest(constraint, rows[:, column], sample.weights)
                bounds[:, 0, column] = cut, cut + period
                rows[rows[:, column] <= cut, column] += period
        bounded, signs, edges = _sides(bounds)
        centre = Sample.independent(rows, sample.weights).quantiles([0.5])[0]
        units = np.where(bounded, (centre - edges) * signs, 1)
        gaps = np.where(bounded, np.maximum((rows - edges) * signs / units, TINY), 1)
        free = np.log(gaps[0]) - np.log(gaps[1]) + ~bounded.any(0) * (rows - centre)
        scale = Sample.independent(free, sample.weights).spread()
        return cls.from_parameters(
            scale,
            bounds,
            units,
            centre=centre,
            limits=limits.clip(-_LARGEST, _LARGEST),
            rims=_rims(gaps),
            periods=periods if periods.any() else None,
            knees=_knees(Sample.independent(free * signs.sum(0), sample.weights), scale),
        )

    @property
    def bounds(self) -> Array:
        return np.where(self.signs == 0, [[[-np.inf]], [[np.inf]]], self.edges)

    @property
    def links(self) -> Links:
        lower, upper = self.signs[:, 0] != 0
        offset = lower * upper * np.log(self.units[0, 0] / self.units[1, 0])
        periodic = 0 * offset if self.periods is None else self.periods > 0
        return Links(self.scale, offset, lower, upper, periodic)

    @property
    def heavy(self) -> Array:
        return self.real > 0

    @property
    def unbounded(self) -> Array:
        return (self.signs == 0).any(0)[0]

    def forward(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        xp, limit = ops.xp, math.exp(log_limit(ops, rows))
        inside = (rows >= self.limits[0]) & (rows <= self.limits[1])
        rows = xp.where(inside, rows, self.centre)
        if self.periods is not None:
            rows = rows + self.periods * (rows <= self.edges[0])
        gaps = (rows - self.edges) * self.signs / self.units
        below, above = xp.log(ops.clip(xp.where(gaps > 0, gaps, self.rims), 1 / limit, limit))
        free = below - above + self.real * (rows - self.centre)
        log_jacobian = self.log_constant - (below + above).sum(-1)
        if self.knees is not None:
            past = ops.clip(free * self.signs.sum(0) - self.knees, 0.0, 20.0)  # about log(FAR)
            free = free + self.signs.sum(0) * (xp.expm1(past) - past)
            log_jacobian = log_jacobian + past.sum(-1)
        standard = ops.clip(free / self.scale, -FAR, FAR)
        return standard, xp.where(ops.all_in_row(inside), log_jacobian, -math.inf)

    def inverse(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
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
        gaps = xp.stack([odds, xp.ones_like(odds)]) / total * self.units
        below, above = xp.maximum(gaps, margins)
        from_below = self.shares[1] * odds < self.shares[0]
        bounded = xp.where(from_below, self.edges[0] + below, self.edges[1] - above)
        result = xp.where(self.real > 0, self.centre + free, bounded)
        if self.periods is not None:
            wrapped = result - self.periods * (result > self.limits[1])
            result = ops.clip(wrapped, self.limits[0], self.limits[1])
        return result, (logit - 2 * xp.log(total)).sum(-1) + log_jacobian


def _sides(bounds: Array) -> tuple[Array, Array, Array]:
    """Which bounds exist, the direction that leads inward from each, and its place."""
    bounded = np.isfinite(bounds)
    return bounded, bounded * np.array([[[1.0]], [[-1.0]]]), np.where(bounded, bounds, 0)


def _rims(gaps: Array) -> Array:
    """The least gap where rows crowd at the bound, as a point mass does, and else next to none."""
    ordered, count = np.sort(gaps, axis=1), gaps.shape[1]
    few = min(_CROWD, count)
    crowded = ordered[:, few - 1] * count / few < ordered[:, -1]
    return np.where(crowded | (ordered[:, 0] == ordered[:, -1]), ordered[:, 0], NEGLIGIBLE)[:, None]


def _knees(log_gaps: Sample, scale: Array) -> Array | None:
    """At the largest row, in columns that crowd against their only bound.

    The wide Gaussians that follow such a crowd would otherwise spill far past the other end.
    """
    low, high = log_gaps.quantiles([0.02, 0.98])
    # An exponential's logarithm has a scale of 1.2, so only a density that diverges passes.
    crowded = (scale > 1.5) & (-low > 1.5 * high) & (high > 0)
    return np.where(crowded, log_gaps.rows.max(0), NO_KNEE) if crowded.any() else None


def _emptiest(circle: Constraint, values: Array, weights: Array) -> float:
    """The middle of the arc around which the draws are thinnest."""
    masses, ends = np.histogram(values, _ARCS, (circle.low, circle.high), weights=weights)
    offsets = np.subtract.outer(np.arange(_ARCS), np.arange(_ARCS)) * 2 * np.pi / _ARCS
    smoothed = np.exp(20 * (np.cos(offsets) - 1)) @ masses  # over a few arcs
    # A cut on the seam would part its two sides, so the cut stays a few arcs away.
    arc = int(np.clip(smoothed.argmin(), 2, _ARCS - 3))
    return float(ends[arc : arc + 2].mean())
