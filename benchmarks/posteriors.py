"""Posteriors whose update by one more measurement is known: built-in ones, and real chains."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import jax.scipy.special as jax_special
import jax.scipy.stats as jax_stats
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
    log_density: Callable | None = None  # of one row, in jax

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
    return np.column_stack(list(map(_through, (first, *_LAWS[1:]), _ROOT @ z.T, strict=True)))


def log_bounded(z, first):
    """The log-density at `bounded(z, first)`."""
    margins = sum(
        law.logpdf(x) for law, x in zip((first, *_LAWS[1:]), bounded(z, first).T, strict=True)
    )
    copula = stats.norm.logpdf(z).sum(1) - stats.norm.logpdf(z @ _ROOT.T).sum(1)
    return margins + copula - np.log(np.diag(_ROOT)).sum()


def _normal_score(below, above):
    return jnp.where(below < above, 1, -1) * jax_special.ndtri(jnp.minimum(below, above))


def _log_gaussian(x):
    return -0.5 * (x[0] ** 2 + ((x[1:] - 0.7 * x[:-1]) ** 2).sum() / 0.51)


def _log_skewed(x):
    return 4 * jnp.log(x[0]) - x[0] - 0.5 * (x[1] - 0.4 * x[0]) ** 2 - x[2] - jnp.exp(-x[2])


def _log_curved(x):
    return -0.5 * ((x[:2] / 0.7) ** 2 + ((x[2:] - 1 + x[:2] ** 2) / 0.1) ** 2).sum()


def _log_hierarchical(x):
    groups = jax_stats.norm.logpdf(x[2:], x[0], x[1]).sum()
    return -0.5 * ((x[0] - 4) / 3) ** 2 + 3 * jnp.log(x[1]) - x[1] + groups


def _log_bounded(x):
    a, b, inverse = jnp.array([3.0, 8.0]), jnp.array([12.0, 4.0]), 11 / x[2]
    below = jnp.append(jax_special.betainc(a, b, x[:2]), jax_special.gammaincc(12.0, inverse))
    above = jnp.append(jax_special.betainc(b, a, 1 - x[:2]), jax_special.gammainc(12.0, inverse))
    z = _normal_score(below, above)
    copula = 0.5 * (z @ z - ((np.linalg.inv(_ROOT) @ z) ** 2).sum())
    return copula + jax_stats.beta.logpdf(x[:2], a, b).sum() + 13 * jnp.log(inverse) - inverse


def _from_normals(transform, log_density, low, high, measured, seed):
    """The truth is the same map of normals of which half are twice as wide, weighted back."""
    dim, rng = len(low), np.random.default_rng(seed)
    rows, z = transform(rng.standard_normal((ROWS, dim))), rng.standard_normal((_EXACT_ROWS, dim))
    z *= np.where(rng.random(z.shape) < 0.5, 2.0, 1.0)
    log_proposal = np.logaddexp(stats.norm.logpdf(z), stats.norm.logpdf(z, 0, 2)) - np.log(2)
    truth = transform(z), np.exp((stats.norm.logpdf(z) - log_proposal).sum(1))
    return Posterior(
        transform.__name__, rows, None, np.array(low), np.array(high), measured, truth, log_density
    )


def built_in(seed):
    inf = np.inf
    yield _from_normals(gaussian, _log_gaussian, [-inf] * 6, [inf] * 6, (0, 3), seed)
    yield _from_normals(skewed, _log_skewed, [0, -inf, -inf], [inf] * 3, (0, 1, 2), seed)
    yield _from_normals(curved, _log_curved, [-inf] * 4, [inf] * 4, (0, 2), seed)
    yield _from_normals(
        hierarchical, _log_hierarchical, [-inf, 0] + [-inf] * 6, [inf] * 8, (0, 1, 2), seed
    )
    yield _from_normals(bounded, _log_bounded, [0, 0, 0], [1, 1, inf], (0, 1, 2), seed)


def from_file(path, measured):
    """`x`, `low`, `high` and whole-number `weights`. The truth is the same chain, reweighted."""
    with np.load(path) as file:
        rows, weights, low, high = (file[name] for name in ("x", "weights", "low", "high"))
    return Posterior(path.stem, rows, weights, low, high, tuple(measured), (rows, weights))
