"""Benchmark sets: built-in synthetic ones, or a folder of .npz files."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import special, stats


class Set(NamedTuple):
    name: str
    train: np.ndarray
    test: np.ndarray
    low: np.ndarray
    high: np.ndarray
    true_loglik: float | None


def from_folder(folder):
    """Each file holds `train` and `test`, and perhaps `low`, `high` and `true_loglik`."""
    for path in sorted(Path(folder).glob("*.npz")):
        with np.load(path) as file:
            unbounded = np.full(file["train"].shape[1], np.inf)
            truth = float(file["true_loglik"]) if "true_loglik" in file else None
            yield Set(
                path.stem,
                file["train"],
                file["test"],
                file.get("low", -unbounded),
                file.get("high", unbounded),
                truth,
            )


def modes(rng, count, dim=4):
    centres = np.random.default_rng(dim).normal(0, 3, (5, dim))
    rows = centres[rng.integers(5, size=count)] + rng.normal(0, 0.7, (count, dim))
    terms = [stats.norm.logpdf(rows, centre, 0.7).sum(1) for centre in centres]
    return rows, special.logsumexp(terms, axis=0) - np.log(5)


def curve(rng, count, dim=6):
    """Each column bends around the one before, with a spread that depends on it."""
    rows, log_density = np.zeros((count, dim + 1)), np.zeros(count)
    for column in range(dim):
        mean, scale = 2 * np.sin(rows[:, column]), np.exp(0.6 * np.tanh(rows[:, column]) - 0.5)
        rows[:, column + 1] = rng.normal(mean, scale)
        log_density += stats.norm.logpdf(rows[:, column + 1], mean, scale)
    return rows[:, 1:], log_density


def gaussian(rng, count, dim=12):
    truth = stats.multivariate_normal(
        cov=0.8 ** abs(np.subtract.outer(np.arange(dim), np.arange(dim)))
    )
    rows = truth.rvs(count, rng).reshape(count, dim)
    return rows, truth.logpdf(rows)


def hierarchy(rng, count, dim=300):
    """Like a wide posterior: five factors, a chain, and one skewed column in fifty."""
    loadings = np.random.default_rng(dim).normal(0, 0.4, (dim, 5))
    chain = 0.6 ** abs(np.subtract.outer(np.arange(dim), np.arange(dim)))
    truth = stats.multivariate_normal(cov=chain + loadings @ loadings.T)
    rows = truth.rvs(count, rng)
    log_density = truth.logpdf(rows) - 0.15 * rows[:, ::50].sum(1)
    rows[:, ::50] = np.expm1(0.15 * rows[:, ::50]) / 0.15
    return rows, log_density


def synthetic(make, count=8000, **options):
    rng = np.random.default_rng(0)
    (train, _), (test, log_density) = make(rng, count, **options), make(rng, 10_000, **options)
    unbounded = np.full(train.shape[1], np.inf)
    return Set(make.__name__, train, test, -unbounded, unbounded, float(log_density.mean()))


def built_in():
    return [synthetic(make) for make in (modes, curve, gaussian)]
