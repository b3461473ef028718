"""Steps of least squares toward a regression's location and scale, under Student-t residuals.

The heavy tails keep an outlying row from steering the fit, and cost a Gaussian little.
"""

import numpy as np

from fboost.core import NEGLIGIBLE, Array

_DEGREES = 8  # with which a location loses under 3% of its precision on Gaussian rows
_MEAN_LOG_SIZE = -0.6  # of a residual whose scale is one


def first_log_scales(residuals: Array) -> Array:
    """What to regress on for a first log-scale: it is noisy, but needs no starting point."""
    sizes = np.abs(residuals)
    return np.log(sizes + 1e-4 * np.median(sizes, -1, keepdims=True) + NEGLIGIBLE) - _MEAN_LOG_SIZE


def better_log_scales(residuals: Array, log_scales: Array) -> Array:
    """What to regress on for one step of Fisher scoring."""
    scores = (_DEGREES + 1) * residuals**2 * location_weights(residuals, log_scales) - 1
    return log_scales + scores * ((_DEGREES + 3) / (2 * _DEGREES))


def location_weights(residuals: Array, log_scales: Array) -> Array:
    return 1 / (_DEGREES * np.exp(2 * log_scales.clip(-30, 30)) + residuals**2)


def log_likelihood(residuals: Array, log_scales: Array) -> Array:
    """Up to a constant."""
    log_scales = log_scales.clip(-30, 30)
    log_weights = np.log(location_weights(residuals, log_scales))
    return _DEGREES * log_scales + (_DEGREES + 1) / 2 * log_weights
