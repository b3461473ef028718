"""Gaussians and their mixtures."""

from typing import Self

import numpy as np

from fboost.backend import Array, Backend, Key, rows_in_cache
from fboost.densities.density import LOG_SQRT_2PI, Density, categorical
from fboost.densities.tails import Contamination, noise


class Gaussian(Density):
    mean: Array  # (d,)
    root: Array  # (d, d), with root.T @ root the covariance
    whitener: Array  # (d, d), the inverse of root
    log_peak: Array
    tails: Contamination | None = None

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
        half_squares = 0.5 * (white * white).sum(-1)
        if self.tails is None:
            return self.log_peak - half_squares
        return self.log_peak + self.tails.log_kernel(ops, half_squares[None])[0]

    def describe(self, ops: Backend, rows: Array) -> tuple[Array, list[Array]]:
        return self.log_prob(ops, rows), [ops.asinh(self.whiten(rows).T)]

    def sample(self, ops: Backend, key: Key, count: int) -> Array:
        return self.colour(noise(ops, self.tails, key, (count, self.dim), self.mean))


class GaussianMixture(Density):
    log_weights: Array  # (k,)
    means: Array  # (k, d)
    roots: Array  # (k, d, d), lower Cholesky factors
    whiteners: Array  # (d * k, d), scaled so that squares sum to half the Mahalanobis distance
    offsets: Array  # (d * k, 1)
    log_peaks: Array  # (k, 1), weights included
    tails: Contamination | None = None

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
            if self.tails is None:
                return ops.logsumexp(self.log_peaks - ops.sum_squares(white))
            return ops.logsumexp(
                self.log_peaks + self.tails.log_kernel(ops, ops.sum_squares(white))
            )

        return ops.map_rows(evaluate, rows, rows_in_cache(size * dim))

    def sample(self, ops: Backend, key: Key, count: int) -> Array:
        choice_key, noise_key = ops.split(key, 2)
        chosen = categorical(ops, choice_key, self.log_weights, count)
        white = noise(ops, self.tails, noise_key, (count, self.dim), self.means)
        return self.means[chosen] + (self.roots[chosen] @ white[..., None])[..., 0]


class LinearGaussian(Density):
    """Any density of r columns, times a Gaussian regression of the other g on those."""

    inner: Density
    selector: Array  # (d, r): picks those columns
    regression: Array  # (r, d): from those to their own values and the others' means
    placer: Array  # (g, d): puts the others in their places
    residual: Gaussian

    @classmethod
    def around(cls, inner: Density, own: Array, mean: Array, covariance: Array) -> Density:
        """`inner` on the columns in the mask `own`, and this Gaussian's conditional on the rest."""
        if own.all():
            return inner
        slopes = np.linalg.solve(covariance[own][:, own], covariance[own])
        residual = Gaussian.from_moments(
            (mean - mean[own] @ slopes)[~own],
            (covariance - covariance[:, own] @ slopes)[~own][:, ~own],
        )
        places = np.eye(len(own))
        return cls(
            inner, places[:, own], np.where(own, places[own], slopes), places[~own], residual
        )

    @property
    def dim(self) -> int:
        return self.selector.shape[0]

    def log_prob(self, ops: Backend, rows: Array) -> Array:
        own = rows @ self.selector
        others = (rows - own @ self.regression) @ self.placer.T
        return self.inner.log_prob(ops, own) + self.residual.log_prob(ops, others)

    def sample(self, ops: Backend, key: Key, count: int) -> Array:
        own_key, others_key = ops.split(key, 2)
        own = self.inner.sample(ops, own_key, count)
        return own @ self.regression + self.residual.sample(ops, others_key, count) @ self.placer
