"""What weighted draws say of a fit to a target: how good it is, and where it falls short."""

from typing import NamedTuple

import numpy as np

from fboost.backend import NUMPY, Array
from fboost.defence import best_defence
from fboost.densities.density import sample_in_chunks
from fboost.densities.mixture import blend
from fboost.fit import Fit
from fboost.fitting.sample import effective_size, log_prob, relative_weights
from fboost.tempering import Path, largest_power

_START_SHARE = 0.1  # of each batch of draws, which bounds the weights where a fit is too thin


class Standard(NamedTuple):
    """How to grade a fit, from 0 to 1, and which grades will do."""

    as_proposal: bool  # by the effective share of its draws, or else by exp(-KL)
    good_enough: float
    passable: float  # past which the slow fits are not worth their time


FOR_A_PROPOSAL, FOR_A_PRIOR = Standard(True, 0.8, 0.65), Standard(False, 0.985, 0.95)


class Weighted(NamedTuple):
    rows: Array
    weights: Array  # toward the target; they sum to their effective size


class Attempt(NamedTuple):
    """A fit, and what fresh draws say of it."""

    fit: Fit
    grade: float
    draws: Weighted
    thin_weights: Array  # toward where the fit falls short of the target


def grade(
    path: Path, fit: Fit, count: int, standard: Standard, rng: np.random.Generator
) -> Attempt:
    proposal = blend([fit.density, path.start], [1 - _START_SHARE, _START_SHARE])
    rows = sample_in_chunks(NUMPY, proposal, rng, count).astype(float)
    log_target, log_fit = path.log_target(rows), log_prob(fit.density, rows)
    log_weights, _, share = best_defence(
        log_target, log_fit, log_prob(path.start, rows), _START_SHARE
    )
    size = 50 + 20 * path.chart.freedom
    shortfall = log_target - np.maximum(log_fit, -1e30)
    draws = Weighted(rows, _tamed(log_weights, size))
    value = share if standard.as_proposal else _perplexity(log_weights, shortfall)
    return Attempt(fit, value, draws, _tamed(log_weights + 5 * shortfall, 3 * size))


def _perplexity(log_weights: Array, log_ratios: Array) -> float:
    """exp(-KL) from the target to a fit, given the unnormalised log-ratio of the two at draws."""
    usable = np.isfinite(log_weights)
    if not usable.any():
        return 0.0
    log_z = NUMPY.logsumexp(log_weights) - np.log(len(log_weights))
    kl = np.average(log_ratios[usable], weights=relative_weights(log_weights[usable])) - log_z
    return float(np.exp(-max(kl, 0)))


def weigh_start(path: Path, rows: Array) -> Weighted:
    """Draws from the start, less those at which the target has no mass."""
    with np.errstate(invalid="ignore"):
        log_weights = path.log_target(rows) - log_prob(path.start, rows)
    usable = np.isfinite(log_weights)
    return Weighted(rows[usable], _tamed(log_weights[usable], 0) if usable.any() else np.zeros(0))


def _tamed(log_weights: Array, wanted_size: float) -> Array:
    """Weights that sum to their effective size, flattened if a few draws would carry it all."""
    weights = relative_weights(largest_power(log_weights, wanted_size) * log_weights)
    weights = np.minimum(weights, weights.mean() * np.sqrt(len(weights)))
    return weights * (effective_size(weights) / weights.sum())
