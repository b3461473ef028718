"""The clusters of some particles, and a Gaussian for each that is not mere noise."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from fboost.core import (
    JITTER,
    NEGLIGIBLE,
    NUMPY,
    Array,
    Rng,
    Sample,
    effective_size,
    truncated_weights,
)
from fboost.teaching.gaussian import geometric_mean, matrix_power
from fboost.training.em import Components, MixtureFitter, join

_MAX_DIM, _PROJECTED = 32, 12  # columns, past which modes are sought along so many principal axes
_DOUBLINGS = 5
_TRUST = 5  # a power of a cluster's size, by which it stops leaning on the others' spread
_NOISY = 0.1  # nats by which a covariance errs, past which gradients are the better guide
_DEPENDENCE = 2.0  # particles that are worth one independent row


def relabel(rows: Array, labels: Array, rng: Rng) -> Array:
    """Each row's cluster, from zero up. The old ones are split, and merged, where that pays."""
    rows = (rows - np.median(rows, axis=0)) / (Sample.independent(rows).spread() + NEGLIGIBLE)
    rows = 10 * np.arcsinh(rows / 10)  # so that no stray row takes a cluster
    if (dim := rows.shape[1]) > _MAX_DIM:
        rows = rows @ np.linalg.eigh(np.cov(rows.T))[1][:, -_PROJECTED:]
    sample, blur = Sample.independent(rows), 1e-6 * np.eye(rows.shape[1])
    worth = len(np.unique(rows[:, 0]))  # copies of one particle show no more than it does
    sample = replace(sample, redundancy=len(rows) / worth)
    start = join(*(Components.of(sample[labels == label]) for label in np.unique(labels)))
    start = start._replace(covariances=start.covariances + blur)
    found = MixtureFitter(sample).regrow(start, rng, dim)
    return np.unique(found.density().log_terms(NUMPY, rows).argmax(0), return_inverse=True)[1]


def grouped(rows: Array, rng: Rng) -> Array:
    """Each row's cluster, from nothing."""
    labels = np.zeros(len(rows), int)
    for _ in range(_DOUBLINGS):
        before, labels = labels.max(), relabel(rows, labels, rng)
        if labels.max() <= before:
            break
    return labels


def cluster_gaussians(
    rows: Array, gradients: Array, log_weights: Array, labels: Array
) -> Components:
    """Their counts are their shares of the weight. Gradients may be NaN."""
    members = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    centred = rows - np.stack([rows[own].mean(0) for own in members])[labels]
    usual = Sample.independent(centred).spread() + NEGLIGIBLE
    moments = [_moments(rows[own], gradients[own], log_weights[own], usual) for own in members]
    masses = special.softmax([special.logsumexp(log_weights[own]) for own in members])
    return Components(masses + NEGLIGIBLE**2, *map(np.stack, zip(*moments, strict=True)))


def _moments(
    rows: Array, gradients: Array, log_weights: Array, usual: Array
) -> tuple[Array, Array]:
    """`usual` is each column's spread within a cluster, toward which a small one leans."""
    dim, weights = rows.shape[1], truncated_weights(log_weights) + NEGLIGIBLE
    size = min(effective_size(weights), len(np.unique(rows[:, 0])))
    mean, scatter = Sample.independent(rows, weights).moments()
    scatter += np.diag(usual**2) / (1 + size) ** _TRUST
    sizes = np.sqrt(np.diag(scatter))
    scatter = scatter / sizes / sizes[:, None]
    sound = np.isfinite(gradients).all(1)
    has_gradients = dim * (dim + 3) / (4 * size) > _NOISY and sound.mean() > 0.9 and size > 4
    shape, pull = np.eye(dim), np.zeros(dim)
    if has_gradients:
        slopes = gradients[sound] * sizes
        steepness = np.linalg.norm(slopes, axis=1) + NEGLIGIBLE
        slopes *= np.minimum(1, 3 * np.median(steepness) / steepness)[:, None]
        pull, precision = Sample.independent(slopes, weights[sound]).moments()
        # Where the rows are too few to span a direction, the diagonal speaks for it.
        diagonal, prior = np.sqrt(np.diag(precision).clip(0.25)), 0.3 * (dim / (dim + size)) ** 2
        padded = scatter + prior * np.diag(1 / diagonal), precision + prior * np.diag(diagonal)
        shape = geometric_mean(*padded)
    root = matrix_power(shape, 0.5)
    variances, axes = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, scatter).T))
    variances, axes = _without_noise(variances, size / _DEPENDENCE), root @ axes
    if has_gradients:
        variances = variances.clip(1)  # as Cramér and Rao's bound has it
        mean = mean + sizes * (axes / variances @ (axes.T @ pull))
    covariance = (axes * variances) @ axes.T + 100 * JITTER * np.eye(dim)
    return mean, covariance * sizes * sizes[:, None]


def _without_noise(eigenvalues: Array, size: float) -> Array:
    """Those that chance could have parted (Marchenko and Pastur 1967) are made equal."""
    reach, level = math.sqrt(len(eigenvalues) / size), eigenvalues.mean()
    for _ in range(5):
        inside = eigenvalues <= level * (1 + reach) ** 2
        inside &= (eigenvalues >= level * (1 - reach) ** 2) | (reach >= 1)
        level = eigenvalues[inside].mean() if inside.any() else level
    return np.where(inside, level, eigenvalues).clip(JITTER)
