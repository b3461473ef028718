"""The masses of separate modes and of tails, which a round of boosting must not spoil."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import softmax

from fboost.boosting.ceiling import capped_log_ratio
from fboost.boosting.options import Policy
from fboost.core import NEGLIGIBLE, NUMPY, Array, Rng, Sample
from fboost.densities.boosted import BoostedDensity
from fboost.densities.density import draw, log_prob
from fboost.densities.gaussian import Gaussian
from fboost.training.em import MAX_DIM, Components
from fboost.training.modes import ModeFitter, WideFitter
from fboost.training.splines import sharp_columns

_ROWS, _DRAWS = 4000, 16_384  # to find the modes, and to measure their masses to about HARMLESS
# The share of a component's rows that another claims, below which they are separate modes.
_OVERLAP, _OVERLAP_IN_A_COLUMN = 0.02, 0.1
# A tail counts too, by its column's sd: what a relative error is worth, and the least that counts.
_MASS_OF_A_SPREAD, _FREE_SPREAD = 0.15, 0.04


class ModeMasses:
    """The rows' separate modes: those of a quick mixture, and those of each sharp column."""

    def __init__(self, sample: Sample, policy: Policy, rng: Rng) -> None:
        self._limit = policy.max_harm + policy.chance_harm * sample.effective_size**-0.5
        some = sample.without_outliers().at_most(_ROWS, rng)
        fitter = WideFitter(some) if some.dim > MAX_DIM else ModeFitter(some)
        self._components = Components.of(some)
        for _ in range(3):
            self._components = fitter.grow(self._components, rng)
        self._columns = sharp_columns(some)
        self._groups = [
            _separate(owned, _OVERLAP_IN_A_COLUMN if index else _OVERLAP)
            for index, owned in enumerate(self._responsibilities(some.rows))
        ]
        self._masses = self._membership(sample.rows) @ sample.shares
        self._ends = sample.rows.min(0), sample.rows.max(0)
        self._mean = sample.shares @ sample.rows
        squares = sample.shares[:, None] * (sample.rows - self._mean) ** 2
        steady = squares.max(0) < policy.max_leverage * squares.sum(0)
        self._variance = np.where(steady, squares.sum(0), np.nan)

    def harm(self, fit: BoostedDensity, rows: Array) -> float:
        """How much further from the rows' the worst mass is than under the fit's base, by these
        draws from its envelope."""
        log_ratio = NUMPY.map_rows(lambda chunk: fit.factors(NUMPY, chunk).log_ratio, rows)
        before, after = np.zeros(len(rows)), capped_log_ratio(log_ratio, fit.ceiling)
        if fit.envelope is not None:
            before = log_prob(fit.base, rows) - log_prob(fit.envelope, rows)
        membership, squares = self._membership(rows), (rows.clip(*self._ends) - self._mean) ** 2

        def errors(log_weights: Array) -> Array:
            shares = softmax(log_weights.astype(float))
            spreads = 0.5 * np.abs(np.nan_to_num(np.log(shares @ squares / self._variance)))
            spread = _MASS_OF_A_SPREAD * max(spreads.max(), _FREE_SPREAD)
            return np.array([np.abs(membership @ shares - self._masses).max(), spread])

        return float((errors(after) - errors(before)).max())

    def are_spoilt(self, fit: BoostedDensity, rng: Rng) -> bool:
        """By a fit's factors, on fresh draws."""
        return self.harm(fit, draw(fit.envelope or fit.base, _DRAWS, rng)) > self._limit

    def _responsibilities(self, rows: Array) -> list[Array]:
        """For each mixture, each component's share of each row."""
        counts, means, covariances = self._components
        parts = map(Gaussian.from_moments, means, covariances, strict=True)
        terms = [np.stack([log_prob(part, rows) for part in parts]) + np.log(counts)[:, None]]
        terms += [one.log_terms(rows[:, index]) for index, one in self._columns.items()]
        return [softmax(one, axis=0) for one in terms]

    def _membership(self, rows: Array) -> Array:
        pairs = zip(self._groups, self._responsibilities(rows), strict=True)
        return np.vstack([groups @ owned for groups, owned in pairs])


def _separate(owned: Array, least: float) -> Array:
    """Which components (by column) make up each mode."""
    overlap = owned @ owned.T / (np.minimum.outer(owned.sum(1), owned.sum(1)) + NEGLIGIBLE)
    count, labels = connected_components(overlap > least, directed=False)
    return np.eye(count)[:, labels]
