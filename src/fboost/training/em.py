"""Gaussian mixtures by EM, grown by splitting every component and merging back what earns nothing.

A Gaussian's log-density is linear in the products of (1, row) with itself, so each half of an EM
step is one matrix product.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fboost.core import JITTER, NEGLIGIBLE, Array, Rng, Sample
from fboost.densities.density import LOG_SQRT_2PI
from fboost.densities.gaussian import GaussianMixture

MAX_DIM = 64  # past this, full covariances need more rows than anyone has
MAX_COMPONENTS = 576  # past which a mixture is slower to evaluate than a network
_CHUNK_CELLS = 100_000  # components times rows, to stay in cache
_STEPS = 15  # after a split, by which its halves have parted; the next level goes on from there
_SHRINKAGE = 0.2  # the rows' worth of a covariance's prior, for each column
_COST, _STRICT_COST = 0.7, 2.0  # nats for each parameter, where held-out rows will judge and not
_FEW_ROWS = 20  # for each column: with this many, shrinkage at most doubles a variance


class Components(NamedTuple):
    counts: Array  # (k,), in independent rows
    means: Array  # (k, d)
    covariances: Array  # (k, d, d)

    @classmethod
    def of(cls, sample: Sample, moments: tuple[Array, Array] | None = None) -> Components:
        """The one Gaussian that has these moments, by default the sample's."""
        mean, covariance = moments or sample.moments()
        covariance = covariance + JITTER * np.eye(sample.dim)
        return cls(np.array([sample.effective_size]), mean[None], covariance[None])

    def weighing(self, total: float) -> Components:
        return self._replace(counts=self.counts * total / self.counts.sum())

    def density(self) -> GaussianMixture:
        return GaussianMixture.from_moments(*self)

    def take(self, index: Array) -> Components:
        return Components(*(array[index] for array in self))


def join(*groups: Components) -> Components:
    return Components(*map(np.concatenate, zip(*groups, strict=True)))


class MixtureFitter:
    """EM on one sample."""

    def __init__(self, sample: Sample) -> None:
        self._dim = sample.dim
        self._upper = np.triu_indices(self._dim + 1)
        padded = np.vstack([np.ones(len(sample)), sample.rows.T])
        self._products = padded[self._upper[0]] * padded[self._upper[1]]
        self._counts = sample.shares * sample.effective_size
        self._most_added = 0.25 * np.diag(sample.moments()[1]) + 1e-12

    def grow(self, components: Components, rng: Rng) -> Components:
        """Up to twice as many components."""
        components = self.refine(self._split(components, rng), _STEPS)
        # Structure can hide behind splits that earn nothing alone, so merging starts late.
        if len(components.counts) > 4:
            components = self.refine(self._merge(components), 2)
        return components

    def regrow(self, components: Components, rng: Rng, width: int) -> Components:
        """For rows that have moved: up to twice as many components, if they pay their way.

        Each must have rows enough for `width` columns.
        """
        components = self.refine(self._split(self.refine(components, 2), rng, width), _STEPS)
        while (count := len(components.counts)) > 1:
            components = self.refine(self._merge(components, _STRICT_COST), 1)
            if len(components.counts) == count:
                break
        return components

    def refine(self, components: Components, steps: int) -> Components:
        for _ in range(steps):
            sums = np.zeros((len(components.counts), len(self._products)))
            for chunk, owned, _ in self._responsibilities(components):
                sums += (owned * self._counts[chunk]) @ self._products[:, chunk].T
            components = self._maximise(sums)
        return components

    def log_likelihood(self, components: Components) -> float:
        """Over all the independent rows."""
        chunks = self._responsibilities(components)
        return sum(found @ self._counts[chunk] for chunk, _, found in chunks)

    def _coefficients(self, components: Components, total: float) -> Array:
        counts, means, covariances = components
        precisions = np.linalg.inv(covariances)
        pulls = np.einsum("kij,kj->ki", precisions, means)
        form = np.zeros((len(counts), self._dim + 1, self._dim + 1))
        form[:, 1:, 1:] = -precisions * (1 - 0.5 * np.eye(self._dim))
        form[:, 0, 1:] = pulls
        squares = (pulls * means).sum(1) + np.linalg.slogdet(covariances)[1]
        form[:, 0, 0] = np.log(counts / total) - 0.5 * squares - self._dim * LOG_SQRT_2PI
        return form[:, *self._upper]

    def _responsibilities(self, components: Components) -> Iterator[tuple[slice, Array, Array]]:
        """For each chunk of rows: each component's share of them, and their log-density."""
        coefficients = self._coefficients(components, components.counts.sum())
        step = max(256, _CHUNK_CELLS // max(coefficients.shape))
        for start in range(0, len(self._counts), step):
            chunk = slice(start, start + step)
            terms = (coefficients @ self._products[:, chunk]).astype(np.float32)
            peak = terms.max(0)
            terms -= peak
            np.exp(np.clip(terms, -40, 0, out=terms), out=terms)
            total = terms.sum(0)
            terms /= total
            yield chunk, terms, peak + np.log(total)

    def _maximise(self, sums: Array) -> Components:
        dim = self._dim
        sums = sums[sums[:, 0] > 0.3]
        counts = sums[:, 0]
        moments = np.empty((len(sums), dim + 1, dim + 1))
        moments[:, *self._upper] = moments[:, *self._upper[::-1]] = sums / counts[:, None]
        means = moments[:, 0, 1:]
        rounding = JITTER * (1 + means[:, :, None] ** 2) * np.eye(dim)
        scatter = moments[:, 1:, 1:] - means[:, :, None] * means[:, None, :] + rounding
        # Each covariance leans toward the typical shape, at its own size, by a few rows' worth;
        # and by a hair toward the typical size, so that none collapses onto a row.
        sizes = np.einsum("kii->k", scatter)
        shape = np.average(scatter / sizes[:, None, None], axis=0, weights=counts)
        sizes = np.einsum("ij,kji->k", np.linalg.inv(shape), scatter) / dim
        typical = np.exp(np.average(np.log(sizes), weights=counts))
        prior = shape * (_SHRINKAGE * ((dim + 2) * sizes + 0.1 * typical) / counts)[:, None, None]
        # A component with rows to spare is believed where it is thin: lengths add as reciprocals.
        most = scatter * ((_FEW_ROWS * (dim + 2) / counts) ** 2)[:, None, None]
        most += 1e-3 * prior * (counts < 2 * (dim + 2))[:, None, None]
        prior = prior @ np.linalg.solve(prior + most, most)
        prior = (prior + prior.mT) / 2
        # Never by much of a column's whole spread: under a logarithm, that makes draws explode.
        room = np.sqrt(np.minimum(1, self._most_added / np.einsum("kii->ki", prior)))
        return Components(counts, means, scatter + prior * room[:, :, None] * room[:, None, :])

    def _split(self, components: Components, rng: Rng, width: int = 0) -> Components:
        """Halve each large enough component, roughly across its longest axis."""
        large = components.counts > 3 * (max(width, self._dim) + 2)
        large[np.argsort(-components.counts)[max(MAX_COMPONENTS - len(large), 0) :]] = False
        counts, means, covariances = components.take(large)
        push = rng.standard_normal(means.shape)
        for _ in range(2):
            push = np.einsum("kij,kj->ki", covariances, push)
        axis = np.einsum("kij,kj->ki", covariances, push)
        axis *= 0.8 / np.sqrt((axis * push).sum(1, keepdims=True))
        narrower = covariances - axis[:, :, None] * axis[:, None, :]
        halves = (Components(counts / 2, means + sign * axis, narrower) for sign in (-1, 1))
        return join(components.take(~large), *halves)

    def _merge(self, components: Components, cost: float = _COST) -> Components:
        """Merge overlapping pairs whose likelihood does not pay for the second's parameters."""
        chunks = list(self._responsibilities(components))
        overlap = sum(owned @ owned.T for _, owned, _ in chunks)
        left, right = _pairs(overlap)
        merged = _pool(components.take(left), components.take(right))
        coefficients = self._coefficients(merged, components.counts.sum())
        loss = np.zeros(len(left))
        for chunk, owned, log_density in chunks:
            instead = (coefficients @ self._products[:, chunk] - log_density).astype(np.float32)
            ratio = np.maximum(1 - owned[left] - owned[right], 1e-7) + np.exp(instead.clip(-50, 50))
            loss -= np.log(ratio) @ self._counts[chunk]
        idle = loss < cost * len(self._products)
        kept = np.setdiff1d(np.arange(len(components.counts)), [left[idle], right[idle]])
        return join(components.take(kept), merged.take(idle))


def cover(sample: Sample, levels: int, rng: Rng, blur: float = 0.5) -> Components:
    """A quick mixture, a little too wide, from which to propose rows like the sample's."""
    reach = np.abs(sample.rows).max(1)
    sample = sample[reach <= max(10, np.quantile(reach, 0.998))]
    components = Components.of(sample)
    if sample.dim <= MAX_DIM:
        fitter = MixtureFitter(sample.at_most(5000, rng))
        for _ in range(levels):
            components = fitter.grow(components, rng)
    wider = components.covariances * (1 + blur / np.sqrt(sample.dim))
    return components._replace(covariances=wider)


def _pairs(overlap: Array) -> Array:
    """Match components greedily, the most alike first: (2, pairs)."""
    size = np.sqrt(np.diag(overlap)) + 1e-12
    likeness = np.triu(overlap / size / size[:, None] + NEGLIGIBLE, 1)
    pairs = []
    for _ in range(len(size) // 2):
        pair = list(np.unravel_index(likeness.argmax(), likeness.shape))
        pairs.append(pair)
        likeness[pair] = likeness[:, pair] = 0
    return np.transpose(pairs)


def _pool(left: Components, right: Components) -> Components:
    counts = left.counts + right.counts
    share = (left.counts / counts)[:, None, None]
    gap = (left.means - right.means)[:, :, None]
    apart = right.covariances + share * gap * gap.mT
    covariances = share * left.covariances + (1 - share) * apart
    return Components(counts, right.means + (share * gap)[..., 0], covariances)
