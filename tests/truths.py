"""Targets whose densities are known, and quadrature that shares nothing with the fitter."""

import numpy as np
from hosts import log_prob
from scipy import special, stats


class Ring:
    """The paper's: eight Gaussians of covariance I / 2 on a circle of radius 4."""

    angles = np.arange(8) * np.pi / 4
    centres = 4 * np.column_stack([np.cos(angles), np.sin(angles)])

    @classmethod
    def draw(cls, count, seed=0):
        rng = np.random.default_rng(seed)
        return cls.centres[rng.integers(8, size=count)] + rng.normal(0, 0.5**0.5, (count, 2))

    @classmethod
    def log_prob(cls, rows):
        squares = ((rows[:, None] - cls.centres) ** 2).sum(-1)
        return special.logsumexp(-squares, axis=1) - np.log(8 * np.pi)


class TwoModes:
    """0.3 N(-3, 0.5) + 0.7 N(2, 1)"""

    @staticmethod
    def draw(count, seed=0):
        rng = np.random.default_rng(seed)
        return np.where(
            rng.random(count) < 0.3, rng.normal(-3, 0.5, count), rng.normal(2, 1, count)
        )

    @staticmethod
    def log_prob(x):
        return np.logaddexp(
            np.log(0.3) + stats.norm.logpdf(x, -3, 0.5), np.log(0.7) + stats.norm.logpdf(x, 2, 1)
        )


class Branches:
    """Each later column is near one of two values, which move apart along the column before."""

    @staticmethod
    def _gap(before):
        return 1.5 + np.sin(before)

    @classmethod
    def draw(cls, count, seed=0):
        rng = np.random.default_rng(seed)
        columns = [rng.standard_normal(count)]
        for _ in range(4):
            columns.append(rng.normal(rng.choice([-1, 1], count) * cls._gap(columns[-1]), 0.4))
        return np.column_stack(columns)

    @classmethod
    def log_prob(cls, rows):
        sides = [stats.norm.logpdf(rows[:, 1:], s * cls._gap(rows[:, :-1]), 0.4) for s in (-1, 1)]
        return stats.norm.logpdf(rows[:, 0]) + (np.logaddexp(*sides) - np.log(2)).sum(1)


def funnel(count, dim, seed=0):
    """Draws from Neal's funnel, and its log-density at them."""
    rng = np.random.default_rng(seed)
    level = rng.normal(0, 3, (count, 1))
    rest = np.exp(level / 2) * rng.standard_normal((count, dim - 1))
    log_density = stats.norm.logpdf(level[:, 0], 0, 3) + stats.norm.logpdf(
        rest, 0, np.exp(level / 2)
    ).sum(1)
    return np.hstack([level, rest]), log_density


def grid(*ranges, points=None):
    """Midpoints (n,) or (n, 2), and the volume of a cell."""
    points = points or (4000 if len(ranges) == 1 else 300)
    axes = [low + (np.arange(points) + 0.5) * (high - low) / points for low, high in ranges]
    volume = np.prod([(high - low) / points for low, high in ranges])
    if len(axes) == 1:
        return axes[0], volume
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 2), volume


def mass(host, q, *ranges):
    points, volume = grid(*ranges)
    return np.exp(log_prob(host, q, points)).sum() * volume


def kl(host, truth, q, *ranges):
    """Excess mass counts against q by as much as it would otherwise have counted for it."""
    points, volume = grid(*ranges)
    log_p, log_q = truth(points), log_prob(host, q, points)
    log_mass = special.logsumexp(log_q) + np.log(volume)
    return np.exp(log_p) @ (log_p - log_q) * volume + 2 * max(log_mass, 0)


def agreement(host, q, drawn, *ranges, cells=10):
    """The chi-squared p-value of draws against the density, over equal cells."""
    points, volume = grid(*ranges)
    masses = np.exp(log_prob(host, q, points)) * volume
    bins = {"bins": cells if len(ranges) > 1 else 4 * cells, "range": ranges}
    expected = np.histogramdd(points, weights=masses, **bins)[0].ravel() * len(drawn)
    counts = np.histogramdd(drawn, **bins)[0].ravel()
    large = expected > 20
    counts, expected = counts[large], expected[large]
    assert abs(counts.sum() / expected.sum() - 1) < 0.02
    # Z is known to 0.5%, which at these counts would show as a misfit of its own.
    return stats.chisquare(counts, expected * counts.sum() / expected.sum()).pvalue
