"""Whether draws follow a target, by Stein's identity: E[f gradient + f'] = 0 for any smooth f.

It holds within each mode, so chains that have the modes' weights wrong pass.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from fboost.core import TINY, Array, Sample, effective_size
from fboost.teaching.gaussian import symmetric_whitener

_FALSE_ALARMS = 1e-4  # the chance that sound draws fail any of the tests
_WINSORISED = 0.025  # of each end; one wild gradient would otherwise swamp the standard error
_SLIGHT = 0.04  # of a statistic's spread, which is as many sd of a Gaussian's mean
# NUTS's draws may look independent while their squares are not. So rows are taken in blocks, and
# halved in long stretches.
_BLOCK, _STRETCHES = 8, 40


def disagreement(sample: Sample, gradients: Array) -> float:
    """The worst statistic, as a multiple of what chance allows."""
    if len(np.unique(sample.groups)) == len(sample) > _BLOCK * _STRETCHES:
        sample = replace(sample, groups=np.arange(len(sample)) // _BLOCK)
    mean, whitener = symmetric_whitener(sample)
    white, slopes = (sample.rows - mean) @ whitener.T, gradients @ np.linalg.inv(whitener)
    along_axes = _stein_terms(white, slopes)
    # Each half of the rows is also tested along the directions in which the other is most at fault.
    along_worst = np.empty((3, len(white), 3))
    for half in (first := np.arange(len(sample)) * _STRETCHES // len(sample) % 2 == 0), ~first:
        axes = _suspect_axes(white[~half], slopes[~half], sample.weights[~half])
        along_worst[:, half] = _stein_terms(white[half] @ axes, slopes[half] @ axes)
    terms = np.hstack([*along_axes, *along_worst, along_axes[1].mean(1, keepdims=True)])

    tamed = terms.clip(*replace(sample, rows=terms).quantiles([_WINSORISED, 1 - _WINSORISED]))
    means, errors = np.transpose([sample.mean(column) for column in tamed.T])
    # Winsorising biases a skewed term, so a fault must show in the plain mean too.
    effects = np.clip(sample.shares @ terms * np.sign(means), 0, np.abs(means))
    degrees = max(min(len(np.unique(sample.groups)), effective_size(sample.weights)) - 1, 2)
    allowed = -special.stdtrit(degrees, _FALSE_ALARMS / terms.shape[1]) * errors
    return float((effects / np.maximum(allowed, _SLIGHT * tamed.std(0) + TINY)).max())


def _stein_terms(white: Array, slopes: Array) -> Array:
    """(3, n, k): for a shift, for a width, and for a skew. Each f is bounded."""
    bent = np.tanh(white / 2)
    flatness = 1 - bent**2
    bump = np.exp(-0.5 * white**2)
    return np.stack([slopes, 2 * bent * slopes + flatness, bump * (slopes - white)])


def _suspect_axes(white: Array, slopes: Array, weights: Array) -> Array:
    """(d, 3): that of the mean gradient, and those along which the rows are too wide or narrow."""
    shares = weights / (weights.sum() + TINY)
    pull, cross = shares @ slopes, (white.T * shares) @ slopes
    axes = np.linalg.eigh(cross + cross.T)[1][:, [0, -1]]
    return np.column_stack([pull / (np.linalg.norm(pull) + TINY), axes])
