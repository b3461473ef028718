"""A Gaussian's moments, shrunk and widened by as much as held-out rows ask."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import isotonic_regression

from fboost.core import JITTER, Array, Sample, fixed_stream
from fboost.densities.gaussian import Gaussian
from fboost.training.structured import factor_whitener, sparse_whitener

_FOLDS = 10  # so that each fold's axes are nearly those of all the rows
# Nats by which the raw moments are off. Below these, each remedy is not worth its time.
_WORTH_SHRINKING, _WORTH_SPARSITY = 0.001, 0.02
_WIDE, _WIDE_FOLDS = 256, 3  # columns, past which each fold's eigendecomposition is slow
_DOUBTED_ROWS = 3  # beyond the number of columns, with which a thin direction is half believed


type Structure = Callable[[Array, float], Array | None]


def shrunk_moments(sample: Sample, structure: Structure | None = None) -> tuple[Array, Array]:
    """The mean, and a covariance that predicts new rows well however few the old ones are."""
    sample = replace(sample, rows=sample.rows.astype(float))
    folds = _folds(sample)
    if raw_error(sample) < _WORTH_SHRINKING or folds.max() < 2:
        mean, covariance = sample.moments()
        return mean, covariance + JITTER * np.eye(sample.dim)
    return _under(structure or best_structure(sample), sample, folds)


def unstructured(*_: object) -> None:
    """The `Structure` that leaves everything to the dense estimate."""


def best_structure(sample: Sample) -> Structure:
    folds = _folds(sample := replace(sample, rows=sample.rows.astype(float)))
    if raw_error(sample) <= _WORTH_SPARSITY or sample.dim <= 2 or folds.max() < _FOLDS - 1:
        return unstructured
    train, held = sample[folds > 1], sample[folds <= 1]

    def score(structure: Structure) -> float:
        normal = Gaussian.from_moments(*_under(structure, train, folds[folds > 1]))
        return normal.log_peak - 0.5 * held.shares @ (normal.whiten(held.rows) ** 2).sum(1)

    structures: list[Structure] = [unstructured, sparse_whitener, factor_whitener]
    return max(structures, key=score)


def raw_error(sample: Sample) -> float:
    """The KL by which a Gaussian with the rows' own moments is off."""
    return sample.dim * (sample.dim + 3) / (4 * sample.effective_size)


def _folds(sample: Sample) -> Array:
    count = _FOLDS if raw_error(sample) > _WORTH_SPARSITY else _FOLDS // 2
    return sample.folds(count, fixed_stream())


def _dense(sample: Sample, folds: Array) -> tuple[Array, Array]:
    """Along each axis of the correlations, the variance of rows that did not choose the axis.

    That is nonlinear shrinkage by cross-validation (Abadir, Distaso and Zikes 2014). Unlike a pull
    toward the diagonal, it leaves a thin direction thin.
    """
    mean, covariance = sample.moments()
    folds = folds % (_WIDE_FOLDS if sample.dim > _WIDE else _FOLDS)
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


def _under(structure: Structure, sample: Sample, folds: Array) -> tuple[Array, Array]:
    """The same, for what a structured estimate leaves."""
    if structure is unstructured:
        return _dense(sample, folds)
    mean, covariance = sample.moments()
    if (triangle := structure(covariance, sample.effective_size)) is None:
        return _dense(sample, folds)
    # With a unit diagonal, so that what is left keeps the units of the rows.
    triangle = triangle / np.diag(triangle)[:, None]
    left = _dense(replace(sample, rows=sample.rows @ triangle.T), folds)[1]
    inverse = solve_triangular(triangle, np.eye(sample.dim), lower=True)
    return mean, inverse @ left @ inverse.T
