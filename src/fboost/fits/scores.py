"""What rows say of a finished fit, for its report."""

import math

import numpy as np

from fboost.core import HUGE, NUMPY, Array, Estimate, Rng, Sample, effective_size, fixed_stream
from fboost.densities.density import draw, log_prob
from fboost.fits.fit import Fit

_NEIGHBOURS = 1000  # rows, and as many draws, which measure a share to about 0.015


def scored(fit: Fit, held: Sample, score: Estimate | None = None) -> Fit:
    """With the score of rows that it has not seen, unless that is given."""
    if score is None:
        score = held.mean(log_prob(fit.density, held.rows).clip(-HUGE))
    return fit.reporting(
        score=score.value, score_se=score.se, told_apart=_fit_told_apart(fit, held)
    )


def compared_rows(sample: Sample, rng: Rng) -> Sample:
    return sample[sample.draw(min(_NEIGHBOURS, math.ceil(effective_size(sample.weights))), rng)]


def _fit_told_apart(fit: Fit, sample: Sample) -> float:
    chosen = compared_rows(sample, rng := fixed_stream())
    rows = np.vstack([chosen.rows, draw(fit.density, len(chosen), rng, float)])
    with np.errstate(over="ignore"):  # far rows may overflow on their way to being clipped
        white = fit.preconditioner.whitening.forward(NUMPY, fit.support.forward(NUMPY, rows)[0])[0]
    return told_apart(white, chosen.groups)


def told_apart(white: Array, groups: Array) -> float:
    """The nearest-neighbour two-sample test (Schilling 1986), of rows and then as many draws."""
    white, count = (
        np.arcsinh(white / 3),
        len(groups),
    )  # so that no outlier costs others their digits
    distances = (white * white).sum(1) - 2 * white @ white.T
    # A chain's own neighbours would give it away, so each row passes over its group on both sides.
    distances[np.tile(groups[:, None] == groups, (2, 2))] = np.inf
    return float(np.mean((distances.argmin(1) < count) == (np.arange(2 * count) < count)))
