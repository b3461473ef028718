"""Gaussians and their mixtures."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np

from fboost.core import Array, ArrayOps, Key, rows_in_cache
from fboost.densities.density import LOG_SQRT_2PI, Density, categorical
from fboost.densities.student import Contamination, noise

_WIDE = 16  # columns, from which one product with every root is faster than a copy of each row's


def widening(spreads: float, dim: int) -> float:
    """The factor of a covariance that moves the squared radius out by so many of its own sd."""
    return 1 + spreads * math.sqrt(2 / dim)


class _Elliptical(Density):
    """Its Gaussians are each of all the columns, and may have `tails`."""

    def with_tails(self, shares: Array, widths: Array, everywhere: bool) -> Density:
        return replace(self, tails=Contamination.of(shares[:, None], widths, self.dim))  # type: ignore[call-arg]

    def without_tails(self) -> Density:
        return replace(self, tails=None)  # type: ignore[call-arg]


class Gaussian(_Elliptical):
    mean: Array  # (d,)
    root: Array  # (d, d), upper triangular, with root.T @ root the covariance
    whitener: Array  # (d, d), the inverse of root
    log_peak: Array
    tails: Contamination | None = None

    @classmethod
    def from_parameters(cls, mean: Array, root: Array, tails: Contamination | None = None) -> Self:
        log_peak = -np.log(np.diag(root)).sum() - len(mean) * LOG_SQRT_2PI
        return cls(mean, root, np.linalg.inv(root), np.asarray(log_peak), tails)

    @classmethod
    def from_moments(cls, mean: Array, covariance: Array) -> Self:
        return cls.from_parameters(mean, np.linalg.cholesky(covariance).T)

    def widened(self, factor: float) -> Density:
        return self.from_parameters(self.mean, factor**0.5 * self.root.astype(float))

    @property
    def dim(self) -> int:
        return self.mean.shape[0]

    def whiten(self, rows: Array) -> Array:
        return (rows - self.mean) @ self.whitener

    def log_prob(self, ops: ArrayOps, rows: Array) -> Array:
        white = self.whiten(rows)
        half_squares = 0.5 * (white * white).sum(-1)
        if self.tails is None:
            return self.log_peak - half_squares
        return self.log_peak + self.tails.log_kernel(ops, half_squares[None])[0]

    def with_features(self, ops: ArrayOps, rows: Array) -> tuple[Array, list[Array]]:
        return self.log_prob(ops, rows), [ops.asinh(self.whiten(rows).T)]

    def sample(self, ops: ArrayOps, key: Key, count: int) -> Array:
        return noise(ops, self.tails, key, (count, self.dim), self.mean) @ self.root + self.mean


class GaussianMixture(_Elliptical):
    log_weights: Array  # (k,)
    means: Array  # (k, d)
    roots: Array  # (k, d, d), lower Cholesky factors
    whiteners: Array  # (d * k, d), scaled so that squares sum to half the Mahalanobis distance
    offsets: Array  # (d * k, 1)
    log_peaks: Array  # (k, 1), weights included
    tails: Contamination | None = None

    @classmethod
    def from_parameters(
        cls, log_weights: Array, means: Array, roots: Array, tails: Any = None
    ) -> Self:
        dim, whiteners = means.shape[1], np.linalg.inv(roots) * np.sqrt(0.5)
        offsets = -np.einsum("kij,kj->ik", whiteners, means).reshape(-1, 1)
        log_peaks = log_weights - np.log(np.einsum("kii->ki", roots)).sum(1) - dim * LOG_SQRT_2PI
        stacked = whiteners.transpose(1, 0, 2).reshape(-1, dim)
        return cls(log_weights, means, roots, stacked, offsets, log_peaks[:, None], tails)

    @classmethod
    def from_moments(cls, weights: Array, means: Array, covariances: Array) -> Self:
        roots = np.linalg.cholesky(covariances)
        return cls.from_parameters(np.log(weights / weights.sum()), means, roots)

    def widened(self, factor: float) -> Density:
        roots = factor**0.5 * self.roots.astype(float)
        return self.from_parameters(self.log_weights, self.means, roots)

    @property
    def dim(self) -> int:
        return self.means.shape[1]

    def whiten(self, ops: ArrayOps, rows: Array) -> Array:
        """(d, k, n), by each component."""
        white = ops.affine(self.whiteners, rows.T, self.offsets)
        return white.reshape(self.dim, self.means.shape[0], rows.shape[0])

    def log_terms(self, ops: ArrayOps, rows: Array) -> Array:
        """(k, n): each component's density times its weight."""
        squares = ops.sum_squares(self.whiten(ops, rows))
        if self.tails is None:
            return self.log_peaks - squares
        return self.log_peaks + self.tails.log_kernel(ops, squares)

    def log_prob(self, ops: ArrayOps, rows: Array) -> Array:
        # Wide whiteners leave the cache themselves, and are then best read seldom.
        chunk = max(rows_in_cache(self.whiteners.shape[0]), 2 * self.dim)
        return ops.map_rows(lambda some: ops.logsumexp(self.log_terms(ops, some)), rows, chunk)

    def sample(self, ops: ArrayOps, key: Key, count: int) -> Array:
        choice_key, noise_key = ops.split(key, 2)
        chosen = categorical(ops, choice_key, self.log_weights, count)
        white = noise(ops, self.tails, noise_key, (count, self.dim), self.means)
        size, dim = self.means.shape
        if size > dim or dim < _WIDE:
            return self.means[chosen] + ops.times_chosen(self.roots, chosen, white)
        every = (white @ self.roots.reshape(size * dim, dim).T).reshape(count, size, dim)
        return self.means[chosen] + ops.take_along(every, chosen[:, None, None], 1)[:, 0]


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
        left = (covariance - covariance[:, own] @ slopes)[~own][:, ~own]
        residual = Gaussian.from_moments((mean - mean[own] @ slopes)[~own], left)
        regression = np.where(own, np.eye(len(own))[own], slopes)
        return cls.from_parameters(inner, own, regression, residual)

    @classmethod
    def from_parameters(
        cls, inner: Density, columns: Array, regression: Array, residual: Gaussian
    ) -> Self:
        places = np.eye(len(columns))
        return cls(inner, places[:, columns], regression, places[~columns], residual)

    @property
    def columns(self) -> Array:
        return self.selector.any(1)

    def with_tails(self, shares: Array, widths: Array, everywhere: bool) -> Density:
        return self if everywhere else replace(self, residual=replace(self.residual, tails=None))

    @property
    def dim(self) -> int:
        return self.selector.shape[0]

    def log_prob(self, ops: ArrayOps, rows: Array) -> Array:
        own = rows @ self.selector
        others = (rows - own @ self.regression) @ self.placer.T
        return self.inner.log_prob(ops, own) + self.residual.log_prob(ops, others)

    def sample(self, ops: ArrayOps, key: Key, count: int) -> Array:
        own_key, others_key = ops.split(key, 2)
        own = self.inner.sample(ops, own_key, count)
        return own @ self.regression + self.residual.sample(ops, others_key, count) @ self.placer
