"""Gaussians and their mixtures."""

from typing import Self

import numpy as np

from fboost.backend import Array, Backend, Key, rows_in_cache
from fboost.densities.density import LOG_SQRT_2PI, Density, categorical


class Gaussian(Density):
    mean: Array  # (d,)
    root: Array  # (d, d), with root.T @ root the covariance
    whitener: Array  # (d, d), the inverse of root
    log_peak: Array

    @classmethod
    def from_moments(cls, mean: Array, covariance: Array) -> Self:
        root = np.linalg.cholesky(covariance).T
        log_peak = -np.log(np.diag(root)).sum() - len(mean) * LOG_SQRT_2PI
        return cls(mean, root, np.linalg.inv(root), np.asarray(log_peak))

    @property
    def dim(self) -> int:
        return self.mean.shape[0]

    def whiten(self, rows: Array) -> Array:
        return (rows - self.mean) @ self.whitener

    def colour(self, white: Array) -> Array:
        return white @ self.root + self.mean

    def log_prob(self, ops: Backend, rows: Array) -> Array:
        white = self.whiten(rows)
        return self.log_peak - 0.5 * (white * white).sum(-1)

    def describe(self, ops: Backend, rows: Array) -> tuple[Array, list[Array]]:
        return self.log_prob(ops, rows), [ops.asinh(self.whiten(rows).T)]

    def sample(self, ops: Backend, key: Key, count: int) -> Array:
        return self.colour(ops.normal(key, (count, self.dim), self.mean))


class GaussianMixture(Density):
    log_weights: Array  # (k,)
    means: Array  # (k, d)
    roots: Array  # (k, d, d), lower Cholesky factors
    whiteners: Array  # (d * k, d), scaled so that squares sum to half the Mahalanobis distance
    offsets: Array  # (d * k, 1)
    log_peaks: Array  # (k, 1), weights included

    @classmethod
    def from_moments(cls, weights: Array, means: Array, covariances: Array) -> Self:
        dim = means.shape[1]
        roots = np.linalg.cholesky(covariances)
        whiteners = np.linalg.inv(roots) * np.sqrt(0.5)
        offsets = -np.einsum("kij,kj->ik", whiteners, means).reshape(-1, 1)
        log_weights = np.log(weights / weights.sum())
        log_peaks = log_weights - np.log(np.einsum("kii->ki", roots)).sum(1) - dim * LOG_SQRT_2PI
        stacked = whiteners.transpose(1, 0, 2).reshape(-1, dim)
        return cls(log_weights, means, roots, stacked, offsets, log_peaks[:, None])

    @property
    def dim(self) -> int:
        return self.means.shape[1]

    def log_prob(self, ops: Backend, rows: Array) -> Array:
        size, dim = self.means.shape

        def evaluate(chunk: Array) -> Array:
            white = ops.affine(self.whiteners, chunk.T, self.offsets)
            white = white.reshape(dim, size, chunk.shape[0])
            return ops.logsumexp(self.log_peaks - ops.sum_squares(white))

        return ops.map_rows(evaluate, rows, rows_in_cache(size * dim))

    def sample(self, ops: Backend, key: Key, count: int) -> Array:
        choice_key, noise_key = ops.split(key, 2)
        chosen = categorical(ops, choice_key, self.log_weights, count)
        noise = ops.normal(noise_key, (count, self.dim, 1), self.means)
        return self.means[chosen] + (self.roots[chosen] @ noise)[..., 0]
