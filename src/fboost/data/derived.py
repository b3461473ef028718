"""Finding columns that are functions of the others, and so leave the rows without a density."""

from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import solve_triangular
from scipy.spatial.distance import cdist

from fboost.core import (
    JITTER,
    NEGLIGIBLE,
    TINY,
    Array,
    Sample,
    fixed_stream,
    least_squares,
    select_terms,
)

_EXACT = 3e-5  # of a column's spread left unexplained: what six written digits can blur
_ROUNDED = 2e-3  # the most that is put down to rounding: what three digits can blur
_MAX_ROWS, _SCREENED_ROWS = 8000, 1000  # more bring neighbours nearer, but every fit pays for them
_MAX_SOURCES = 6  # in more columns, no rows are near enough to show that a ridge has no width
_FEW_COLUMNS = 8  # which are all examined, since that costs little
_PLACES = 0.5, 0.3, 0.7  # the quantiles at which a column is examined, where rows are dense
_NEIGHBOURS = 400  # in a kernel regression, whose cost grows with their cube
_HOPELESS = 0.1  # an error on the nearest few rows, from which more will not recover


def balanced(rows: Array) -> Array:
    """Centred and scaled, with far rows pulled in along their rays so that none dominates."""
    centred = (rows - np.median(rows, axis=0)) / Sample.independent(rows).spread()
    weights = 1 / np.maximum(np.abs(centred).max(1), 3) ** 2
    centred = (centred - np.average(centred, axis=0, weights=weights)) * np.sqrt(weights)[:, None]
    return centred / np.linalg.norm(centred, axis=0)


def linear_functions(rows: Array) -> dict[int, Array]:
    """Each column that is linear in earlier ones, with those."""
    scaled = balanced(rows)
    gram = scaled.T @ scaled
    root, kept, found = np.zeros_like(gram), [0], {}
    root[0, 0] = 1
    for column in range(1, len(gram)):
        size = len(kept)
        known = solve_triangular(root[:size, :size], gram[kept, column], lower=True)
        if (unexplained := 1 - known @ known) > _EXACT**2:
            root[size, : size + 1] = *known, np.sqrt(unexplained)
            kept.append(column)
        else:
            coefficients = solve_triangular(root[:size, :size].T, known)
            found[column] = np.array(kept)[np.abs(coefficients) > 1e-3]
    return found


def smooth_functions(rows: Array) -> dict[int, Array]:
    """Each column that others determine, with those. Later columns are suspected first."""
    rows = rows[fixed_stream().permutation(len(rows))[:_MAX_ROWS]]
    if rows.shape[1] < 2 or len(rows) < 30:
        return {}
    spread = Sample.independent(rows).spread()
    standard = (rows - np.median(rows, axis=0)) / spread
    blur = np.array([_rounding(column) for column in rows[:200].T]) / spread
    kept, found = np.arange(rows.shape[1]), {}
    screen = _Screen(standard, blur)
    for column in range(rows.shape[1])[::-1]:
        if sources := screen.sources(column):
            found[column], kept = np.sort(kept[sources]), np.delete(kept, column)
            if len(kept) == 1:
                break
            screen = _Screen(standard[:, kept], blur[kept])
    return dict(sorted(found.items()))


def _rounding(values: Array) -> float:
    """The typical error of values that were written with few digits, or held in float32."""
    values = values[values != 0]
    if not len(values):
        return 0.0
    sizes = 10.0 ** np.floor(np.log10(np.abs(values)))
    steps = [np.full_like(sizes, 10.0**-place) for place in range(9)]
    steps += [sizes / 10**k for k in range(2, 9)]
    fits = [np.median(s) for s in steps if (np.abs(values / s - (values / s).round()) < 1e-3).all()]
    return 0.3 * max([*fits, float(np.spacing(np.float32(np.median(np.abs(values)))))])


class _Screen:
    """Standardised rows, with a quick look at which columns may determine each other one."""

    def __init__(self, standard: Array, blur: Array) -> None:
        self._standard, self._blur = standard, blur
        rows = standard[: max(_SCREENED_ROWS, 3 * standard.shape[1])]
        self._columns = np.ascontiguousarray(rows.T)
        self._weights = 1 / np.maximum(np.abs(rows).max(1) / 3, 1) ** 6
        centred = rows - np.average(rows, axis=0, weights=self._weights)
        gram = (centred.T * self._weights) @ centred
        precision = np.linalg.inv(gram + JITTER * np.diag(np.diag(gram) + TINY))
        sizes = np.sqrt(np.abs(np.diag(precision)))
        self._partial = np.abs(precision) / sizes / sizes[:, None]
        left = _unit(centred @ precision * np.sqrt(self._weights)[:, None])
        # What a regression leaves of a nonlinear function is far from Gaussian (Jarque and Bera).
        count = len(rows)
        odd = count * (left**3).sum(0) ** 2 / 6 + (count * (left**4).sum(0) - 3) ** 2 / 24
        self._suspect = (count * odd > 16) | (count < 200 or len(gram) <= _FEW_COLUMNS)
        signals = [_unit(np.tanh(left * count**0.5)), _unit(np.log(np.abs(left) + 1e-9))]
        probes = [_unit(np.tanh(rows)), _unit(np.tanh(rows * rows / 2))]
        self._curvature = np.max([np.abs(a.T @ b) for a in signals for b in probes], axis=0)
        # Or, like a length, it is nearly Gaussian and yet plainly bends with another column.
        self._suspect |= count * (self._curvature * ~np.eye(len(gram), dtype=bool)).max(1) ** 2 > 50

    def sources(self, column: int) -> list[int]:
        """The columns of which this one is a function, if it is one."""
        if not self._suspect[column]:
            return []
        floor = min(max(_EXACT, 2 * self._blur[column]), _ROUNDED)
        likely, error = self._regress(column, 1)
        if error < floor:
            return likely
        # A length, or a point on a circle, is a polynomial only once it is squared.
        if (squared := self._regress(column, 2))[1] < floor and squared[0]:
            return squared[0]
        # A value that several rows share would be predicted for free.
        distinct = np.unique(self._standard[:, column], return_index=True)[1]
        for count in range(1, min(len(likely), _MAX_SOURCES) + 1):
            chosen = [column, *likely[:count]]
            if _is_function(self._standard[:, chosen][distinct], self._blur[chosen]):
                return likely[:count]
        return []

    def _regress(self, column: int, power: int) -> tuple[list[int], float]:
        """A power of a column on a few products: the columns it uses, best first, and its error."""
        rows, weights = self._columns, self._weights / self._weights.sum()
        interest = np.maximum(self._partial[column], self._curvature[column])
        ranked = [other for other in np.argsort(-interest).tolist() if other != column]
        factors = [
            *[(column,)] * (power - 1),
            *((other,) * degree for degree in (1, 2) for other in ranked[:48]),
            *((one, other) for place, one in enumerate(ranked[:8]) for other in ranked[:place]),
            *combinations_with_replacement(ranked[:3], 3),
        ]
        terms = np.stack([np.ones(len(weights)), *(rows[list(some)].prod(0) for some in factors)])
        most, target = min(48, len(weights) // 4), rows[column] ** power
        chosen = select_terms(terms, target, weights, np.full(len(terms), 12 / len(weights)), most)
        left = target - least_squares(terms[chosen], target, weights) @ terms[chosen]
        used = [other for index in chosen[1:] for other in factors[index - 1] if other != column]
        used = list(dict.fromkeys(used))
        # Nearly all rows, since a few point masses may hold most of them.
        error = np.quantile(np.abs(left), 0.97) / max(np.quantile(np.abs(target), 0.9), TINY)
        return (used if error < _ROUNDED else list(dict.fromkeys([*used, *ranked[:3]]))), error


def _unit(columns: Array) -> Array:
    centred = columns - columns.mean(0)
    return centred / (np.linalg.norm(centred, axis=0) + TINY)


def _is_function(rows: Array, blur: Array) -> bool:
    """Whether the first column has no width, given the others, in two places of three.

    The rows are in its order. Each is predicted without itself, so no real width can be missed.
    """
    passed = 0
    for tried, place in enumerate(_PLACES):
        anchor = rows[int(place * len(rows)), 1:]
        nearest = rows[np.argsort(((rows[:, 1:] - anchor) ** 2).sum(1))[:_NEIGHBOURS]]
        error, rounding = _local_error(nearest[: 20 * rows.shape[1]], blur, (2.0,))
        if error > _HOPELESS:
            return False
        for count in (50, 150, _NEIGHBOURS):
            if error > (floor := min(max(_EXACT, 3 * rounding), _ROUNDED)):
                error = min(error, _local_error(nearest[:count], blur, (1.0, 2.5, 6.0))[0])
        passed += error <= floor
        if passed == 2 or passed < tried:
            break
    return passed == 2


def _local_error(rows: Array, blur: Array, lengths: tuple[float, ...]) -> tuple[float, float]:
    """The typical leave-one-out error of a kernel regression, and what rounding explains of it."""
    centred = rows - rows.mean(0)
    target, sources = centred[:, 0], centred[:, 1:]
    slopes = np.linalg.lstsq(sources, target)[0]
    white = np.linalg.svd(sources, full_matrices=False)[0] * np.sqrt(len(rows) / sources.shape[1])
    squares, errors = cdist(white, white, "sqeuclidean"), []
    for length in lengths:
        kernel = np.exp(squares / (-2 * length**2)) + NEGLIGIBLE * np.eye(len(rows))
        root = solve_triangular(np.linalg.cholesky(kernel), np.eye(len(rows)), lower=True)
        left = root.T @ (root @ target) / (root * root).sum(0)
        errors.append(np.median(np.abs(left[: len(rows) // 2])) / 0.6745)
    # A narrow mode or a funnel's neck is thin too, but the other columns do not explain it.
    predicted = min(errors) < 0.3 * np.median(np.abs(target - np.median(target)))
    explained = predicted or min(errors) < 3 * blur[0] < target.std() * 10
    return min(errors) if explained else np.inf, float(np.linalg.norm(np.append(1, slopes) * blur))
