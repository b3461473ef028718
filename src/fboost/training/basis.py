"""The smooth functions of one column from which an autoregression's terms are made."""

import numpy as np

from fboost.core import Array, Sample

# As quantiles. They crowd toward the tails, where a curve bends most for each row.
_KNOTS = [0.003, 0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97, 0.997]
_PER_COLUMN = len(_KNOTS) - 1  # a line, and a step at each inner knot
_FLAT, _ONE = 2.0**-10, 20.0  # in float32, tanh is straight up to the first, and one at the second
# Multiples of the data's range within which a function goes on changing, for a light and a heavy
# tail. The next posterior may land there; any further, and a quadratic would run away.
_MARGINS = 2.5, 30

Term = tuple[int, int]
"""The product of two basis functions, by their numbers."""
CONSTANT: Term = (0, 0)


class Basis:
    """Each is tanh(slope x + offset). Function 0 is one; then come each column's line and steps."""

    def __init__(self, sample: Sample) -> None:
        inliers, dim = sample.without_outliers().rows.astype(float), sample.dim
        knots = sample.quantiles(_KNOTS).astype(float)
        self.lowest = -_reach(-inliers.min(0), -knots[0])
        self.highest = _reach(inliers.max(0), knots[-1])
        widths = np.maximum(0.75 * (knots[2:] - knots[:-2]), 1e-3)
        slopes = np.vstack([_FLAT / np.maximum(-self.lowest, self.highest), 1 / widths])
        offsets = np.vstack([np.zeros(dim), -knots[1:-1] / widths])
        self.columns = np.concatenate([[0], np.repeat(np.arange(dim), _PER_COLUMN)])
        self.slopes = np.concatenate([[0], slopes.T.ravel()])
        self.offsets = np.concatenate([[_ONE], offsets.T.ravel()])
        columns = sample.rows.clip(self.lowest, self.highest).T
        self._values = np.tanh(self.slopes[:, None] * columns[self.columns] + self.offsets[:, None])

    def values(self, terms: list[Term]) -> Array:
        """(terms, n)"""
        values = np.empty((len(terms), self._values.shape[1]))
        for row, (left, right) in zip(values, terms, strict=True):
            np.multiply(self._values[left], self._values[right], out=row)
        return values


def _reach(extreme: Array, last_knot: Array) -> Array:
    """Further past a heavy tail, where the next sample's extreme may be far beyond this one's."""
    return np.maximum(extreme, 3) * np.clip((extreme / np.maximum(last_knot, 1)) ** 2, *_MARGINS)


def line(column: int) -> Term:
    return 0, 1 + _PER_COLUMN * column


def is_line(term: Term) -> bool:
    return term[0] == 0 and term[1] % _PER_COLUMN == 1


def curves(column: int) -> list[Term]:
    """The column's square and its steps."""
    first = line(column)[1]
    return [(first, first), *((0, first + step) for step in range(1, _PER_COLUMN))]


def product(column: int, other: int) -> Term:
    return line(column)[1], line(other)[1]


def hinges(column: int, other: int) -> list[Term]:
    """One column's line, switched on by some of the other's steps."""
    return [(line(column)[1], line(other)[1] + step) for step in range(2, _PER_COLUMN, 2)]
