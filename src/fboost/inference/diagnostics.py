"""What weighted draws say of a fit to a target: how good it is, and where it falls short."""

from typing import NamedTuple

import numpy as np

from fboost.core import HUGE, NUMPY, Array, Rng, effective_size, relative_weights
from fboost.densities.density import draw, log_prob
from fboost.densities.mixture import blend
from fboost.fits.fit import Fit
from fboost.inference.defensive import defensive_mixture
from fboost.inference.smc import StartDraws, TemperingPath, largest_power

_START_SHARE = 0.1  # of each batch of draws, which bounds the weights where a fit is too thin


class Criterion(NamedTuple):
    """How a fit's quality is measured, from 0 to 1, and how much will do."""

    as_proposal: bool  # by the effective share of its draws, or else by exp(-KL)
    good_enough: float
    passable: float  # past which the slow fits are not worth their time


# A better proposal would save at most a fifth of the draws. A prior should be within 0.015 nats.
FOR_A_PROPOSAL, FOR_A_PRIOR = Criterion(True, 0.8, 0.65), Criterion(False, 0.985, 0.95)


class WeightedDraws(NamedTuple):
    rows: Array
    weights: Array  # toward the target; they sum to their effective size


class Iterate(NamedTuple):
    """A fit, and what fresh draws say of it."""

    fit: Fit
    quality: float
    draws: WeightedDraws
    thin_weights: Array  # toward where the fit falls short of the target


def diagnose(path: TemperingPath, fit: Fit, count: int, criterion: Criterion, rng: Rng) -> Iterate:
    proposal = blend([fit.density, path.start], [1 - _START_SHARE, _START_SHARE])
    rows = draw(proposal, count, rng, float)
    log_target, log_fit = path.log_target(rows), log_prob(fit.density, rows)
    log_start = log_prob(path.start, rows)
    log_weights, _, share = defensive_mixture(log_target, log_fit, log_start, _START_SHARE)
    size = 50 + 20 * path.support.dim
    shortfall = log_target - np.maximum(log_fit, -HUGE)
    draws = WeightedDraws(rows, _flattened(log_weights, size))
    value = share if criterion.as_proposal else _perplexity(log_weights, shortfall)
    return Iterate(fit, value, draws, _flattened(log_weights + 5 * shortfall, 3 * size))


def _perplexity(log_weights: Array, log_ratios: Array) -> float:
    """exp(-KL) from the target to a fit, given the unnormalised log-ratio of the two at draws."""
    usable = np.isfinite(log_weights)
    if not usable.any():
        return 0.0
    log_z = NUMPY.logsumexp(log_weights) - np.log(len(log_weights))
    kl = np.average(log_ratios[usable], weights=relative_weights(log_weights[usable])) - log_z
    return float(np.exp(-max(kl, 0)))


def weighted(start: StartDraws) -> WeightedDraws:
    rows, log_weights = start
    return WeightedDraws(rows, _flattened(log_weights, 0) if len(rows) else log_weights)


def _flattened(log_weights: Array, wanted_size: float) -> Array:
    """Weights that sum to their effective size, flattened if a few draws would carry it all."""
    weights = relative_weights(largest_power(log_weights, wanted_size) * log_weights)
    weights = np.minimum(weights, weights.mean() * np.sqrt(len(weights)))
    return weights * (effective_size(weights) / weights.sum())
