"""Weighted rows in groups that must not be parted, and statistics that respect both."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import brentq

from fboost.core.arrays import Array
from fboost.core.guards import NEGLIGIBLE
from fboost.core.streams import Rng

_ORDINARY = 10  # standard units, within which no row is an outlier
_GAUSSIAN_RANGE = 2.563  # from a standard normal's 10% quantile to its 90%
_SIGNIFICANT = 16  # a squared z-score, which chance seldom gives among the pairs of 100 columns


class Estimate(NamedTuple):
    value: float
    se: float

    def exceeds(self, threshold: float, standard_errors: float) -> bool:
        return self.value > max(threshold, standard_errors * self.se)


@dataclass(frozen=True)
class Sample:
    rows: Array  # (n, d)
    weights: Array  # (n,), positive, at any scale
    groups: Array  # (n,), equal for rows that depend on each other
    redundancy: float = 1.0  # rows that it takes to be worth an independent one
    given: int = 0  # leading columns that are a context, on which the others are conditional

    @classmethod
    def independent(cls, rows: Array, weights: Array | None = None) -> Self:
        return cls(rows, np.ones(len(rows)) if weights is None else weights, np.arange(len(rows)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Array) -> Self:
        rows, weights, groups = self.rows[index], self.weights[index], self.groups[index]
        return replace(self, rows=rows, weights=weights, groups=groups)

    def __add__(self, other: Self) -> Self:
        return replace(
            self,
            rows=np.concatenate([self.rows, other.rows]),
            weights=np.concatenate([self.weights, other.weights]),
            groups=np.concatenate([self.groups, other.groups]),
        )

    @property
    def dim(self) -> int:
        return int(self.rows.shape[1])

    @property
    def shares(self) -> Array:
        return self.weights / self.weights.sum()

    @property
    def effective_size(self) -> float:
        return effective_size(self.weights) / self.redundancy

    def moments(self) -> tuple[Array, Array]:
        mean = self.shares @ self.rows
        centred = self.rows - mean
        return mean, (centred.T * self.shares) @ centred

    def context_first(self, order: Array) -> Array:
        """An order of the columns, with the given ones moved to their own places."""
        return np.append(np.arange(self.given), order[order >= self.given])

    def quantiles(self, levels: list[float]) -> Array:
        if self.weights.min() == self.weights.max():  # where a plain sort is several times faster
            places = np.ceil(np.multiply(levels, len(self)) - 1e-9).astype(int) - 1
            return np.sort(np.ascontiguousarray(self.rows.T))[:, places.clip(0)].T
        return np.quantile(self.rows, levels, axis=0, weights=self.weights, method="inverted_cdf")

    def without_outliers(self) -> Self:
        """Less the few outlying rows, of standardised ones, that would dictate a covariance."""
        reach = np.abs(self.rows).max(1)
        # Up to three rows go, if they lie three times as far out as the next.
        return self[reach <= max(_ORDINARY, 3 * np.sort(reach)[-min(4, len(reach) // 8 + 1)])]

    def spread(self) -> Array:
        """Each column's standard deviation, judged from its quantiles as if it were Gaussian."""
        low, high = self.quantiles([0.1, 0.9])
        return np.where(high > low, (high - low) / _GAUSSIAN_RANGE, self.rows.std(0))

    def whitener(self) -> Array:
        """A lower triangle that regresses each standardised column on the earlier ones.

        Far rows and chance correlations are discounted: in a funnel they would smear the neck.
        """
        rows, dim = self.rows.astype(float), self.dim
        # Like a Student-t's weights: a row two standard units out in every column has a quarter.
        weights = self.shares / (1 + (rows**2).mean(1) / 4) ** 2
        covariance = replace(self, rows=rows, weights=weights).moments()[1]
        dense = np.linalg.inv(np.linalg.cholesky(covariance + NEGLIGIBLE * np.eye(dim)))
        # Row j's coefficients have variance diag(inverse of the leading block) / n.
        variances = np.cumsum(dense**2, axis=0) - dense**2
        significant = np.tril(dense**2 * self.effective_size > _SIGNIFICANT * variances, -1)
        triangle = np.where(significant.any(1, keepdims=True), np.tril(dense), np.eye(dim))
        return triangle / replace(self, rows=rows @ triangle.T).spread()[:, None]

    def mean(self, values: Array) -> Estimate:
        """The weighted mean, with a standard error that treats each group as one observation."""
        shares = self.shares
        mean = shares @ values
        totals = np.bincount(self.groups, shares * (values - mean))
        return Estimate(float(mean), float(np.sqrt(totals @ totals)))

    def folds(self, count: int, rng: Rng) -> Array:
        """A fold for each row. Groups are dealt out by weight, so that folds weigh about alike."""
        _, groups = np.unique(self.groups, return_inverse=True)
        totals = np.bincount(groups, self.weights)
        order = rng.permutation(len(totals))
        order = order[np.argsort(-np.round(np.log2(totals[order] / totals.max())), kind="stable")]
        return (np.argsort(order) % count)[groups]

    def split(self, count: int, rng: Rng) -> tuple[Self, Self]:
        """Training rows, and one part in `count` held out."""
        held = self.folds(count, rng) == 1
        return self[~held], self[held]

    def at_most(self, count: int, rng: Rng) -> Self:
        """A smaller sample of the same distribution, which keeps the heavy rows."""
        if len(self) <= count:
            return self
        kept, repeats = np.unique(resample(self.weights, count, rng), return_counts=True)
        redundancy = max(1.0, self.redundancy * len(kept) / effective_size(self.weights))
        return replace(self[kept], weights=repeats.astype(float), redundancy=redundancy)

    def draw(self, count: int, rng: Rng) -> Array:
        """Row numbers in random order, each as often as its weight asks."""
        return rng.permutation(resample(self.weights, count, rng))


def effective_size(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def relative_weights(log_weights: Array) -> Array:
    return np.exp(log_weights - log_weights.max(), dtype=float)


def truncated_weights(log_weights: Array) -> Array:
    """Cut off at their mean times the root of their number (Ionides 2008)."""
    weights = relative_weights(log_weights)
    return np.minimum(weights, weights.mean() * len(weights) ** 0.5)


def largest_power(log_weights: Array, wanted_size: float, at_most: float = 1.0) -> float:
    """The largest power of the weights that leaves them this effective size."""
    finite = log_weights[np.isfinite(log_weights)]
    wanted_size = min(wanted_size, 0.9 * len(finite))

    def surplus(log_power: float) -> float:
        return effective_size(relative_weights(np.exp(log_power) * finite)) - wanted_size

    if surplus(np.log(at_most)) >= 0:
        return at_most
    return float(np.exp(brentq(surplus, -100, np.log(at_most), xtol=0.01)))


def resample(weights: Array, count: int, rng: Rng) -> Array:
    """Systematic resampling, over a shuffled order so that no stride can match a pattern."""
    order = rng.permutation(len(weights))
    edges = np.cumsum(weights[order])
    return order[np.searchsorted(edges[:-1], (np.arange(count) + rng.random()) / count * edges[-1])]
