"""What weighted draws say of a fit to a target: how good it is, and where it falls short."""

from typing import NamedTuple

import numpy as np

from fboost.core import HUGE, Array, Rng, effective_size, largest_power, relative_weights
from fboost.densities.density import draw, log_prob
from fboost.densities.mixture import blend
from fboost.fits.fit import Fit
from fboost.inference.defensive import defensive_mixture
from fboost.inference.smc import StartDraws, TemperingPath

_START_SHARE = 0.1  # of each batch of draws, which bounds the weights where a fit is too thin


class WeightedDraws(NamedTuple):
    rows: Array
    weights: Array  # toward the target; they sum to their effective size


class Iterate(NamedTuple):
    """A fit, and what fresh draws say of it."""

    fit: Fit
    quality: float  # the effective share of its draws, as a proposal
    draws: WeightedDraws
    thin_weights: Array  # toward where the fit falls short of the target


def diagnose(path: TemperingPath, fit: Fit, count: int, rng: Rng) -> Iterate:
    proposal = blend([fit.density, path.start], [1 - _START_SHARE, _START_SHARE])
    rows = draw(proposal, count, rng, float)
    log_target, log_fit = path.log_target(rows), log_prob(fit.density, rows)
    log_start = log_prob(path.start, rows)
    log_weights, _, share = defensive_mixture(log_target, log_fit, log_start, _START_SHARE)
    size = 50 + 20 * path.support.dim
    shortfall = log_target - np.maximum(log_fit, -HUGE)
    draws = WeightedDraws(rows, _flattened(log_weights, size))
    return Iterate(fit, share, draws, _flattened(log_weights + 5 * shortfall, 3 * size))


def weighted(start: StartDraws) -> WeightedDraws:
    rows, log_weights = start
    return WeightedDraws(rows, _flattened(log_weights, 0) if len(rows) else log_weights)


def _flattened(log_weights: Array, wanted_size: float) -> Array:
    """Weights that sum to their effective size, flattened if a few draws would carry it all."""
    weights = relative_weights(largest_power(log_weights, wanted_size) * log_weights)
    weights = np.minimum(weights, weights.mean() * np.sqrt(len(weights)))
    return weights * (effective_size(weights) / weights.sum())
