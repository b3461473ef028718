"""Guessing an order of the columns in which each is simple, given the ones before it."""

from dataclasses import replace

import numpy as np

from fboost.core import NEGLIGIBLE, TINY, Array, Rng, Sample, least_squares
from fboost.training import basis, residuals
from fboost.training.basis import Basis

_PAIR_CELLS = 10_000_000  # rows times pairs of columns, which take about a second
_LEAF_CELLS = 4_000_000  # rows times columns
_LEAF_BATCH = 24  # columns, for each of which one more leaf is taken at a time


def along_a_tree(sample: Sample, rng: Rng) -> Array:
    """Each column after the one that best predicts it, from the root that explains the most."""
    sample = sample.at_most(max(200, _PAIR_CELLS // sample.dim**2), rng)
    gains, roots = _pairwise_gains(sample), np.arange(sample.dim)
    orders, totals = [roots], np.zeros(sample.dim)
    offers, placed = gains, np.eye(sample.dim, dtype=bool)
    for _ in roots[1:]:
        following = np.where(placed, -np.inf, offers).argmax(1)
        totals += offers[roots, following]
        placed[roots, following] = True
        offers = np.maximum(offers, gains[following])
        orders.append(following)
    return np.stack(orders)[:, totals.argmax()]


def scales_first(sample: Sample) -> Array:
    """Columns that set the spread of others, as a hierarchy's scales do; then coarse to fine."""
    mean, covariance = sample.moments()
    covariance += NEGLIGIBLE * np.eye(sample.dim)
    unexplained = np.linalg.solve(covariance, (sample.rows - mean).T)
    rows = np.hstack([sample.rows, residuals.first_log_scales(unexplained).T])
    both = replace(sample, rows=rows).moments()[1]
    sizes = np.sqrt(np.diag(both)) + 1e-12
    squares = (both / sizes / sizes[:, None])[: sample.dim, sample.dim :] ** 2
    np.fill_diagonal(squares, 0)
    influence = (squares * (squares * sample.effective_size > 12)).sum(1)
    order = [int(c) for c in np.argsort(-influence) if influence[c] > 0.1 * influence.max()]
    # The rest as a pivoted Cholesky factorisation would take them: most informative first.
    for place in range(sample.dim):
        variances = np.maximum(np.diag(covariance), TINY)
        if place == len(order):
            explained = (covariance**2).sum(0) / variances
            explained[order] = -np.inf
            order.append(int(explained.argmax()))
        pivot = covariance[order[place]]
        covariance = covariance - np.outer(pivot, pivot) / variances[order[place]]
    return np.array(order)


def leaves_last(sample: Sample, rng: Rng) -> Array:
    """From the end: a hierarchy's leaves say least about the spread of the other columns.

    It takes tens of thousands of rows to tell.
    """
    sample = sample.without_outliers().at_most(_LEAF_CELLS // sample.dim, rng)
    mean, covariance = sample.moments()
    columns, shares = (sample.rows - mean).T.astype("f4", order="C"), sample.shares.astype("f4")
    left, order = np.arange(sample.dim), np.arange(0)
    while len(left):
        precision = np.linalg.inv(covariance[left][:, left] + NEGLIGIBLE * np.eye(len(left)))
        unexplained = (precision / np.sqrt(np.diag(precision))).T.astype("f4") @ columns[left]
        squares = ((unexplained * shares) @ np.log(unexplained**2 + 0.05).T) ** 2
        leaves = np.argsort(squares.sum(1) - np.diag(squares))[: 1 + len(left) // _LEAF_BATCH]
        left, order = np.delete(left, leaves), np.append(order, left[leaves])
    return order[::-1]


def likely_orders(sample: Sample, tree: Array) -> Array:
    listed = np.arange(sample.dim)
    orders = listed, listed[::-1], tree, scales_first(sample)
    return np.unique(list(map(sample.context_first, orders)), axis=0)


def _pairwise_gains(sample: Sample) -> Array:
    """What each column (by row) adds to the likelihood of each other, in nats."""
    table, columns, shares = Basis(sample), sample.rows.T.astype(float), sample.shares

    def likelihoods(terms: Array) -> Array:
        terms = terms / (np.sqrt((terms * terms) @ shares)[:, None] + TINY)
        smoother = np.linalg.pinv((terms * shares) @ terms.T, 1e-10) @ (terms * shares)
        left = columns - least_squares(terms, columns, shares / (1 + columns**2)) @ terms
        log_scales = residuals.first_log_scales(left) @ smoother.T @ terms
        for _ in range(3):
            weights = shares * residuals.location_weights(left, log_scales)
            left = columns - least_squares(terms, columns, weights) @ terms
            log_scales = residuals.better_log_scales(left, log_scales) @ smoother.T @ terms
        return residuals.log_likelihood(left, log_scales) @ shares

    terms = ([basis.CONSTANT, basis.line(at), *basis.curves(at)] for at in range(sample.dim))
    given = [likelihoods(table.values(some)) for some in terms]
    return np.stack(given) - likelihoods(table.values([basis.CONSTANT]))
