"""Least squares on the few terms, of many, that pay for themselves. Terms are rows, (c, n)."""

import numpy as np

from fboost.core.arrays import Array
from fboost.core.guards import JITTER, TINY

_COLLINEAR = 1e-10  # of a term's square, the least that the chosen terms must leave unexplained


def least_squares(terms: Array, target: Array, weights: Array) -> Array:
    """The coefficients, for one target (n,) or for several (k, n) with weights of their own."""
    weighted = terms * weights[..., None, :]
    gram = (weighted @ terms.T) * (1 + JITTER * np.eye(len(terms))) + TINY * np.eye(len(terms))
    return np.linalg.solve(gram, weighted @ target[..., None])[..., 0]


def select_terms(
    terms: Array, target: Array, weights: Array, penalties: Array, most: int
) -> list[int]:
    """Add terms one by one, then drop those that later ones made idle. The first always stays.

    A term's penalty is the share of the residual sum of squares that it must remove.
    """
    norms = (terms * terms) @ weights
    unexplained, pulls = norms.copy(), terms @ (weights * target)
    residual = float(weights @ target**2)
    factor = np.zeros((most, len(terms)))  # rows of the Gram matrix's Cholesky factor
    chosen, loadings = [0], []
    for step in range(most):
        latest = chosen[-1]
        root = np.sqrt(unexplained[latest])
        overlaps = terms @ (weights * terms[latest])
        factor[step] = (overlaps - factor[:step, latest] @ factor[:step]) / root
        loadings.append(pulls[latest] / root)
        pulls -= loadings[-1] * factor[step]
        unexplained -= factor[step] ** 2
        residual = max(residual - loadings[-1] ** 2, 1e-14 * residual)
        usable = unexplained > _COLLINEAR * norms
        net_gains = usable * pulls**2 / np.where(usable, unexplained, 1) - penalties * residual
        if not net_gains.max() > 0 or step == most - 1:
            break
        chosen.append(int(net_gains.argmax()))
    inverse = np.linalg.inv(factor[: len(chosen), chosen])
    return _pruned(chosen, inverse @ loadings, inverse @ inverse.T, penalties * residual)


def _pruned(chosen: list[int], coefficients: Array, covariance: Array, costs: Array) -> list[int]:
    while len(chosen) > 1:
        net_gains = coefficients**2 / np.diag(covariance) - costs[chosen]
        worst = 1 + int(net_gains[1:].argmin())
        if net_gains[worst] > 0:
            break
        slope, kept = covariance[worst] / covariance[worst, worst], np.arange(len(chosen)) != worst
        coefficients = (coefficients - slope * coefficients[worst])[kept]
        covariance = (covariance - np.outer(slope, covariance[worst]))[np.ix_(kept, kept)]
        del chosen[worst]
    return chosen
