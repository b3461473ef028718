"""The Gaussian that gradients give: exact for a Gaussian target, from any few of its points."""

from dataclasses import replace

import numpy as np

from fboost.core import JITTER, Array, Sample
from fboost.densities.gaussian import Gaussian


def from_gradients(sample: Sample, gradients: Array) -> Gaussian:
    """The one whose covariance C has C Cov(gradient) C = Cov(row) (Seyboldt et al.'s nutpie)."""
    mean, covariance = replace(
        sample, rows=np.hstack([sample.rows, gradients], dtype=float)
    ).moments()
    dim = sample.dim
    found = geometric_mean(covariance[:dim, :dim], covariance[dim:, dim:])
    return Gaussian.from_moments(mean[:dim] + found @ mean[dim:], found + JITTER * np.eye(dim))


def geometric_mean(covariance: Array, precision: Array) -> Array:
    """Of a covariance and the inverse of a precision."""
    root = matrix_power(covariance, 0.5)
    return root @ matrix_power(root @ precision @ root, -0.5) @ root


def matrix_power(matrix: Array, power: float) -> Array:
    """Of a symmetric matrix, whose eigenvalues are kept from zero."""
    values, axes = np.linalg.eigh(matrix)
    return (axes * np.maximum(values, JITTER * max(values[-1], 1)) ** power) @ axes.T


def symmetric_whitener(sample: Sample) -> tuple[Array, Array]:
    """The mean, and of all whitenings the one that keeps each coordinate nearest to its column."""
    mean, covariance = sample.without_outliers().moments()
    sizes = np.sqrt(np.diag(covariance) + JITTER)
    return mean, matrix_power(covariance / sizes / sizes[:, None], -0.5) / sizes
