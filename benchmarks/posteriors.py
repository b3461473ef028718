"""Posteriors whose update by one more measurement is known: built-in ones, and real chains."""

from typing import NamedTuple

import numpy as np
from scipy import stats

ROWS = 4000
_EXACT_ROWS = 400_000


class Exact(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray
    effective: float  # the effective number of rows behind it


class Posterior(NamedTuple):
    name: str
    rows: np.ndarray
    weights: np.ndarray | None
    low: np.ndarray
    high: np.ndarray
    measured: tuple[int, ...]
    truth: tuple[np.ndarray, np.ndarray]  # weighted rows that reach into its tails

    def moments(self, column):
        exact = _moments(*self.truth)
        return exact.mean[column], exact.sd[column]

    def updated(self, column, value, sd):
        rows, weights = self.truth
        return _moments(rows, weights * stats.norm.pdf(value, rows[:, column], sd))


def _moments(rows, weights):
    mean = np.average(rows, axis=0, weights=weights)
    sd = np.sqrt(np.average((rows - mean) ** 2, axis=0, weights=weights))
    return Exact(mean, sd, weights.sum() ** 2 / (weights @ weights))


def _through(law, normals):
    return np.where(normals < 0, law.ppf(stats.norm.cdf(normals)), law.isf(stats.norm.sf(normals)))


def gaussian(z):
    return z @ np.linalg.cholesky(0.7 ** abs(np.subtract.outer(range(6), range(6)))).T


def skewed(z):
    """A rate, a Gaussian that follows it, and an independent skewed column."""
    rate = _through(stats.gamma(5), z[:, 0])
    return np.column_stack([rate, 0.4 * rate + z[:, 1], _through(stats.gumbel_r(), z[:, 2])])


def curved(z):
    """Two thin parabolas."""
    b = 0.7 * z[:, :2]
    return np.hstack([b, 1 - b**2 + 0.1 * z[:, 2:]])


def hierarchical(z):
    """A mean, a scale and six groups."""
    mean, scale = 4 + 3 * z[:, :1], _through(stats.gamma(4), z[:, 1:2])
    return np.hstack([mean, scale, mean + scale * z[:, 2:]])


_ROOT = np.linalg.cholesky(0.5 + 0.5 * np.eye(3))
_LAWS = stats.beta(3, 12), stats.beta(8, 4), stats.invgamma(12, scale=11)


def bounded(z, first=_LAWS[0]):
    """Two fractions and a variance, which are correlated."""
    return np.column_stack(list(map(_through, (first, *_LAWS[1:]), _ROOT @ z.T)))


def log_bounded(z, first):
    """The log-density at `bounded(z, first)`."""
    margins = sum(
        law.logpdf(x) for law, x in zip((first, *_LAWS[1:]), bounded(z, first).T, strict=True)
    )
    copula = stats.norm.logpdf(z).sum(1) - stats.norm.logpdf(z @ _ROOT.T).sum(1)
    return margins + copula - np.log(np.diag(_ROOT)).sum()


def _from_normals(transform, low, high, measured, seed):
    """The truth is the same map of normals of which half are twice as wide, weighted back."""
    dim, rng = len(low), np.random.default_rng(seed)
    rows, z = transform(rng.standard_normal((ROWS, dim))), rng.standard_normal((_EXACT_ROWS, dim))
    z *= np.where(rng.random(z.shape) < 0.5, 2.0, 1.0)
    log_proposal = np.logaddexp(stats.norm.logpdf(z), stats.norm.logpdf(z, 0, 2)) - np.log(2)
    truth = transform(z), np.exp((stats.norm.logpdf(z) - log_proposal).sum(1))
    return Posterior(transform.__name__, rows, None, np.array(low), np.array(high), measured, truth)


def built_in(seed):
    inf = np.inf
    yield _from_normals(gaussian, [-inf] * 6, [inf] * 6, (0, 3), seed)
    yield _from_normals(skewed, [0, -inf, -inf], [inf] * 3, (0, 1, 2), seed)
    yield _from_normals(curved, [-inf] * 4, [inf] * 4, (0, 2), seed)
    yield _from_normals(hierarchical, [-inf, 0] + [-inf] * 6, [inf] * 8, (0, 1, 2), seed)
    yield _from_normals(bounded, [0, 0, 0], [1, 1, inf], (0, 1, 2), seed)


def from_file(path, measured):
    """`x`, `low`, `high` and whole-number `weights`. The truth is the same chain, reweighted."""
    with np.load(path) as file:
        rows, weights, low, high = (file[name] for name in ("x", "weights", "low", "high"))
    return Posterior(path.stem, rows, weights, low, high, tuple(measured), (rows, weights))
