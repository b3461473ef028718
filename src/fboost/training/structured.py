"""Covariances with few parameters: each column on a few earlier ones, and on a few factors.

Each estimate is a lower triangle that whitens the columns.
"""

import numpy as np
from scipy.linalg import solve_triangular

from fboost.core import JITTER, TINY, Array

_MAX_PARENTS = 8  # of one column; a column that needs more is left to the dense estimate
_COLLINEAR = 1e-10  # of a column's variance, the least that the parents must leave unexplained
_MAX_FACTORS, _GAP = 30, 1.3  # and the ratio of eigenvalues that parts factors from the rest
_EM_STEPS = 6, 30  # fewer in many columns, where principal components are near already


def sparse_whitener(covariance: Array, size: float) -> Array:
    """From a covariance of so many independent rows."""
    dim, every = len(covariance), np.arange(len(covariance))[:, None]
    covariance = covariance + _COLLINEAR * np.diag(np.diag(covariance) + JITTER)
    penalty = (4 + 2 * np.log(dim)) / size
    parents, used = _stepwise(covariance, penalty)
    for _ in range(2):  # the second time without the parents that later ones made idle
        pairs = used[:, None] & used[..., None]
        gram = np.where(
            pairs, covariance[parents[:, None], parents[..., None]], np.eye(used.shape[1])
        )
        inverse, pulls = np.linalg.inv(gram), covariance[every, parents] * used
        slopes = np.linalg.solve(gram, pulls[..., None])[..., 0]
        left = np.maximum(np.diag(covariance) - (slopes * pulls).sum(1), TINY)
        used &= slopes**2 > penalty * left[:, None] * np.einsum("jii->ji", inverse)
    triangle = np.eye(dim)
    np.subtract.at(triangle, (every, parents), slopes)
    return triangle / np.sqrt(left + _COLLINEAR * np.diag(covariance))[:, None]


def _stepwise(covariance: Array, penalty: float) -> tuple[Array, Array]:
    """Parents for all columns at once (d, k), and which of them remove this share of a variance."""
    every, variances = np.arange(dim := len(covariance)), np.diag(covariance)
    pulls, unexplained, left = (
        np.tril(covariance, -1),
        np.tile(variances, (dim, 1)),
        variances.copy(),
    )
    parents, used, factors = [], [], np.zeros((_MAX_PARENTS, dim, dim))
    for step, factor in enumerate(factors):
        usable = np.tril(unexplained > 10 * _COLLINEAR * variances, -1)
        gains = usable * pulls**2 / np.where(usable, unexplained, 1)
        parents.append(best := gains.argmax(1))
        used.append(pays := gains[every, best] > penalty * np.maximum(left, _COLLINEAR * variances))
        if not pays.any():
            break
        # One more row of each column's own Cholesky factor.
        scale = pays / np.sqrt(np.where(pays, unexplained[every, best], 1))
        known = np.einsum("sj,sji->ji", factors[:step, every, best], factors[:step])
        factor[:] = (covariance[best] - known) * scale[:, None]
        loadings = pulls[every, best] * scale
        pulls -= loadings[:, None] * factor
        unexplained -= factor**2
        left -= loadings**2
    return np.transpose(parents), np.transpose(used)


def factor_whitener(covariance: Array, size: float) -> Array | None:
    """Factor analysis by EM, with sparse regressions among the residuals. None without factors."""
    sizes = np.sqrt(np.diag(covariance) + JITTER)
    correlation, dim = covariance / sizes / sizes[:, None], len(covariance)
    values, axes = (one[..., ::-1] for one in np.linalg.eigh(correlation))
    most = min(_MAX_FACTORS, dim // 8)
    gaps = (values[:most] > _GAP * values[1 : most + 1]) & (values[:most] > 1)
    if not gaps.any():
        return None
    count = 1 + np.flatnonzero(gaps)[-1]
    loadings = axes[:, :count] * np.sqrt(values[:count] - values[count])
    residual = correlation - loadings @ loadings.T
    for _ in range(np.clip(4000 // dim, *_EM_STEPS)):
        white = (triangle := sparse_whitener(residual, size)) @ loadings
        doubt = np.linalg.inv(np.eye(count) + white.T @ white)  # of the factors, given a row
        regression = doubt @ white.T @ triangle
        crossed = correlation @ regression.T
        loadings = crossed @ np.linalg.inv(doubt + regression @ crossed)
        residual = correlation - loadings @ crossed.T
    white = triangle @ loadings
    root = np.linalg.cholesky(np.eye(dim) + white @ white.T)
    return solve_triangular(root, triangle, lower=True) / sizes
