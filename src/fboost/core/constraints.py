"""Where columns may lie: one class for each kind of support, whatever the host."""

import math
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from fboost.core.arrays import Array, Shape
from fboost.core.records import Constant

OffZero = Callable[[Array], Array]
"""Takes one column of distances from a bound, and moves the zeros a little above it."""


class Constraint(Constant):
    """The support of some adjacent columns, which are a flattened array of this `shape`."""

    name: ClassVar[str]
    is_scalar: ClassVar[bool] = False
    is_periodic: ClassVar[bool] = False
    is_matrix: ClassVar[bool] = False
    faces: ClassVar[tuple[float, ...]] = ()  # the values of an entry that put a vector on a face
    low, high = -math.inf, math.inf  # of each entry
    shape = ()  # type: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dim(self) -> int:
        """The number of unconstrained coordinates."""
        return 1 if self.is_scalar else int(self.free_entries().sum())

    def free_entries(self) -> Array:
        """A mask of entries that fix all the others."""
        return np.ones(self.size, bool)

    def covers(self, other: Constraint) -> bool:
        return self == other

    def within(self, other: Constraint) -> Constraint:
        """The greatest that both hold, for scalars."""
        ends = max(self.low, other.low), min(self.high, other.high)
        return self if other.covers(self) else Interval(*ends)

    def around(self, other: Constraint) -> Constraint:
        """The least that holds both, for scalars."""
        if self.covers(other) or other.covers(self):
            return self if self.covers(other) else other
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def by_column(self) -> tuple[Constraint, ...]:
        """Where each column may lie, on its own."""
        return (self,) if self.is_scalar else (Interval(self.low, self.high),) * self.size

    def wrap(self, values: Array) -> Array:
        """The same points of a circle, within its one turn."""
        return self.low + (values - self.low) % (self.high - self.low)

    def moved_inside(self, rows: Array, off_zero: OffZero) -> Array:
        """Rows (n, size), with those on a bound, or rounded past it, a little inside."""
        return rows

    def __str__(self) -> str:
        return f"[{self.low:g}, {self.high:g}]" if self.is_scalar else self.name


class Interval(Constraint):
    is_scalar = True
    low: float = -math.inf
    high: float = math.inf

    def covers(self, other: Constraint) -> bool:
        # The same bound may have been rounded to float32 on one side only.
        ends = np.array([self.low, other.low, other.high, self.high]).clip(-1e38, 1e38)
        return other.is_scalar and bool((np.diff(ends.astype(np.float32))[::2] >= 0).all())

    def moved_inside(self, rows: Array, off_zero: OffZero) -> Array:
        for bound, sign in ((self.low, 1), (self.high, -1)):
            gaps = sign * (rows[:, 0] - bound)
            rows[gaps <= 0, 0] = bound + sign * off_zero(gaps)[gaps <= 0]
        return rows


class Circle(Interval):
    is_periodic = True


class Vector(Constraint):
    shape: Shape


class ZeroSum(Vector):
    """Along each axis."""

    name = "zero_sum"

    def free_entries(self) -> Array:
        return np.pad(np.ones(np.subtract(self.shape, 1), bool), (0, 1)).ravel()


class Simplex(Vector):
    name, low, faces = "simplex", 0.0, (0.0, 1.0)

    def free_entries(self) -> Array:
        return np.arange(self.size) < self.size - 1

    def moved_inside(self, rows: Array, off_zero: OffZero) -> Array:
        parts = np.column_stack([off_zero(part) for part in rows.T])
        return parts / parts.sum(1, keepdims=True)


class Ordered(Vector):
    name = "ordered"

    def moved_inside(self, rows: Array, off_zero: OffZero) -> Array:
        steps = np.diff(rows, prepend=0)
        for index in range(self.low < 0, self.size):
            steps[:, index] = off_zero(steps[:, index])
        return steps.cumsum(1)


class PositiveOrdered(Ordered):
    name, low, faces = "positive_ordered", 0.0, (0.0,)


class Matrix(Vector):
    is_matrix = True
    diagonal: ClassVar[int]  # the highest that is free

    def free_entries(self) -> Array:
        return np.tri(self.shape[0], k=self.diagonal, dtype=bool).ravel()


class CorrCholesky(Matrix):
    name, diagonal = "corr_cholesky", -1


class CorrMatrix(Matrix):
    name, diagonal = "corr_matrix", -1


class LowerCholesky(Matrix):
    name, diagonal = "lower_cholesky", 0


class PositiveDefinite(Matrix):
    name, diagonal = "positive_definite", 0


def periodic(low: float, high: float) -> Circle:
    """The support of an angle or a phase, on which `low` and `high` are the same point.

    Args:
        low: Where the turn starts.
        high: Where it ends. Draws must lie between the two.

    Returns:
        A value for the `support` of `fit`, in either host.

    Example:
        >>> import numpy as np
        >>> from numpyro_fboost import BoostedDistribution, periodic  # or pyro_fboost
        >>> hours = np.random.default_rng(0).normal(23, 2, 500) % 24
        >>> q = BoostedDistribution.fit(hours, support=periodic(0, 24))
        >>> bool(abs(q.log_prob(0.001) - q.log_prob(23.999)) < 0.01)
        True
    """
    if not -math.inf < low < high < math.inf:
        raise ValueError(f"periodic needs finite bounds with low < high, not {low} and {high}.")
    return Circle(float(low), float(high))


REAL, ANGLE = Interval(), Circle(-math.pi, math.pi)


def covers(wide: tuple[Constraint, ...], narrow: tuple[Constraint, ...]) -> bool:
    return len(wide) == len(narrow) and all(a.covers(b) for a, b in zip(wide, narrow, strict=True))


def total_dim(constraints: tuple[Constraint, ...]) -> int:
    return sum(constraint.dim for constraint in constraints)
