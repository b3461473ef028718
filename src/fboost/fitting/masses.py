"""The masses of separate modes and of tails, which a round of boosting must not spoil."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax

from fboost.backend import NUMPY, Array
from fboost.densities.boosted import Boosted, cap
from fboost.densities.gaussian import GaussianMixture
from fboost.fitting.mixtures import MAX_DIM, Components
from fboost.fitting.modes import ModeFitter, WideFitter
from fboost.fitting.sample import Sample, draw, log_prob
from fboost.fitting.splines import sharp_columns

_ROWS, _DRAWS = 4000, 16_384
# The share of a component's rows that another claims, below which they are separate modes.
_OVERLAP, _OVERLAP_IN_A_COLUMN = 0.02, 0.1
# A tail counts too, by its column's sd: what a relative error is worth, and the least that counts.
_MASS_OF_A_SPREAD, _FREE_SPREAD = 0.15, 0.04
_STEADY = 0.03  # the most of a variance that one row may hold, if it is to be compared
_LUCK = 0.02
HARMLESS = 0.003  # a shift of mass that the draws can hardly measure


class Modes:
    """The rows' separate modes: those of a quick mixture, and those of each sharp column."""

    def __init__(self, sample: Sample, rng: np.random.Generator, close: bool = False) -> None:
        """If the base is `close` to the rows, each column's sd is watched too.

        Any other base has a mass right only by luck, so a round may miss it by as much as chance.
        """
        self._limit = 2 * HARMLESS if close else _LUCK + sample.effective_size**-0.5
        some = sample.without_outliers().at_most(_ROWS, rng)
        fitter = WideFitter(some) if some.dim > MAX_DIM else ModeFitter(some)
        self._components = Components.of(some)
        for _ in range(3):
            self._components = fitter.grow(self._components, rng)
        self._columns = sharp_columns(some)
        self._groups = [
            _separate(owned, _OVERLAP_IN_A_COLUMN if index else _OVERLAP)
            for index, owned in enumerate(self._ownership(some.rows))
        ]
        self._masses = self._membership(sample.rows) @ sample.shares
        self._ends, self._mean = (
            (sample.rows.min(0), sample.rows.max(0)),
            sample.shares @ sample.rows,
        )
        squares = sample.shares[:, None] * (sample.rows - self._mean) ** 2
        self._variance = np.where(
            squares.max(0) < close * _STEADY * squares.sum(0), squares.sum(0), np.nan
        )

    def harm(self, rows: Array, before: Array, after: Array) -> float:
        """How much further from the rows' the worst mass is, under one set of log-weights of these
        draws than under another."""
        membership, squares = self._membership(rows), (rows.clip(*self._ends) - self._mean) ** 2

        def errors(log_weights: Array) -> Array:
            shares = softmax(log_weights.astype(float))
            spreads = 0.5 * np.abs(np.nan_to_num(np.log(shares @ squares / self._variance)))
            spread = _MASS_OF_A_SPREAD * max(spreads.max(), _FREE_SPREAD)
            return np.array([np.abs(membership @ shares - self._masses).max(), spread])

        return float((errors(after) - errors(before)).max())

    def are_spoilt(self, fit: Boosted, rng: np.random.Generator) -> bool:
        """By a fit's factors, on fresh draws."""
        rows = draw(fit.envelope or fit.base, _DRAWS, rng)
        log_ratio = NUMPY.map_rows(lambda chunk: fit.terms(NUMPY, chunk).log_ratio, rows)
        log_base = np.zeros(len(rows))
        if fit.envelope is not None:
            log_base = log_prob(fit.base, rows) - log_prob(fit.envelope, rows)
        capped = log_ratio + cap(NUMPY, log_ratio - fit.ceiling)
        return self.harm(rows, log_base, capped) > self._limit

    def _ownership(self, rows: Array) -> list[Array]:
        """For each mixture, each component's share of each row."""
        counts, means, covariances = self._components
        parts = (
            GaussianMixture.from_moments(np.ones(1), mean[None], covariance[None])
            for mean, covariance in zip(means, covariances, strict=True)
        )
        terms = [np.stack([log_prob(part, rows) for part in parts]) + np.log(counts)[:, None]]
        terms += [one.log_terms(rows[:, index]) for index, one in self._columns.items()]
        return [softmax(one, axis=0) for one in terms]

    def _membership(self, rows: Array) -> Array:
        pairs = zip(self._groups, self._ownership(rows), strict=True)
        return np.vstack([groups @ owned for groups, owned in pairs])


def _separate(owned: Array, least: float) -> Array:
    """Which components (by column) make up each mode."""
    overlap = owned @ owned.T / (np.minimum.outer(owned.sum(1), owned.sum(1)) + 1e-12)
    count, labels = connected_components(overlap > least, directed=False)
    return np.eye(count)[:, labels]
