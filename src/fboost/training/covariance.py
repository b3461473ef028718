"""A Gaussian's moments, shrunk and widened by as much as held-out rows ask."""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import isotonic_regression

from fboost.core import JITTER, Array, Sample, fixed_stream, least_squares, select_terms
from fboost.densities.gaussian import Gaussian

_FOLDS = 10  # so that each fold's axes are nearly those of all the rows
# The raw moments are off by about d^2 / 4n nats. Below these, each remedy is not worth its time.
_WORTH_SHRINKING, _WORTH_SPARSITY = 0.001, 0.02
_MAX_PARENTS = 8  # of one column; a column that needs more is left to the dense estimate
_DOUBTED_ROWS = 3  # beyond the number of columns, with which a thin direction is half believed


def shrunk_moments(sample: Sample, sparse: bool = True) -> tuple[Array, Array]:
    """The mean, and a covariance that predicts new rows well however few the old ones are."""
    sample = replace(sample, rows=sample.rows.astype(float))
    error = sample.dim * (sample.dim + 3) / (4 * sample.effective_size)
    folds = sample.folds(_FOLDS if error > _WORTH_SPARSITY else _FOLDS // 2, fixed_stream())
    if error < _WORTH_SHRINKING or folds.max() < 2:
        mean, covariance = sample.moments()
        return mean, covariance + JITTER * np.eye(sample.dim)
    estimate = _dense
    if sparse and error > _WORTH_SPARSITY and sample.dim > 2 and folds.max() == _FOLDS - 1:
        train, held = folds > 1, sample[folds <= 1]

        def score(moments: tuple[Array, Array]) -> float:
            normal = Gaussian.from_moments(*moments)
            return normal.log_peak - 0.5 * held.shares @ (normal.whiten(held.rows) ** 2).sum(1)

        estimate = max(_dense, _sparse, key=lambda way: score(way(sample[train], folds[train])))
    return estimate(sample, folds)


def _dense(sample: Sample, folds: Array) -> tuple[Array, Array]:
    """Along each axis of the correlations, the variance of rows that did not choose the axis.

    That is nonlinear shrinkage by cross-validation (Abadir, Distaso and Zikes 2014). Unlike a pull
    toward the diagonal, it leaves a thin direction thin.
    """
    mean, covariance = sample.moments()
    centred, shares, variances = sample.rows - mean, sample.shares, np.zeros(sample.dim)
    for fold in np.unique(folds):
        rows, weights = centred[folds == fold], shares[folds == fold]
        rest = 1 - weights.sum()
        shift = -(weights @ rows) / rest
        others = (covariance - (rows.T * weights) @ rows) / rest - np.outer(shift, shift)
        # One outlying row must not leave the other folds with no spread at all.
        sizes = np.sqrt(np.maximum(np.diag(others), 0.25 * np.diag(covariance)) + JITTER)
        axes = np.linalg.eigh(others / sizes / sizes[:, None])[1]
        variances += weights @ ((rows - shift) / sizes @ axes) ** 2
    sizes = np.sqrt(np.diag(covariance) + JITTER)
    axes = np.linalg.eigh(covariance / sizes / sizes[:, None])[1] * sizes[:, None]
    variances = isotonic_regression(variances).x + JITTER
    # With hardly more rows than columns, all of them can lie near a plane by chance.
    spare = max(len(sample) - sample.dim, 0)
    variances = np.maximum(variances, variances ** (spare**2 / (spare**2 + _DOUBTED_ROWS**2)))
    return mean, (axes * variances) @ axes.T


def _sparse(sample: Sample, folds: Array) -> tuple[Array, Array]:
    """The same, for what is left after each column is regressed on a few earlier ones."""
    dim, (mean, covariance) = sample.dim, sample.moments()
    # The rows of a root have the inner products of the columns, and are far shorter.
    root = np.eye(dim + 1)
    root[1:, 1:] = np.linalg.cholesky(covariance + 1e-10 * np.diag(np.diag(covariance) + JITTER))
    triangle, penalty = np.eye(dim), (4 + 2 * np.log(dim)) / sample.effective_size
    for column in range(1, dim):
        terms, target = root[: column + 1, : column + 2], root[column + 1, : column + 2]
        ones = np.ones(column + 2)
        chosen = select_terms(terms, target, ones, penalty * ones[1:], _MAX_PARENTS + 1)
        slopes = least_squares(terms[chosen], target, ones)[1:]
        triangle[column, np.array(chosen[1:], int) - 1] = -slopes
    left = _dense(replace(sample, rows=sample.rows @ triangle.T), folds)[1]
    inverse = solve_triangular(triangle, np.eye(dim), lower=True)
    return mean, inverse @ left @ inverse.T
