"""Telling early, from third and fourth moments, that rows are simply Gaussian."""

import numpy as np
from scipy.special import chdtri

from fboost.densities.gaussian import Gaussian
from fboost.fitting.sample import Sample

_FALSE_ALARMS = 1e-3  # of each test
_NEGLIGIBLE_KL = 0.002


def looks_gaussian(sample: Sample) -> bool:
    """Whether no family of Hermite polynomials could gain on the best Gaussian."""
    mean, covariance = sample.moments()
    white = Gaussian.from_moments(mean, covariance).whiten(sample.rows)
    plain = (sample.rows - mean) / np.sqrt(np.diag(covariance))
    shares, dim = sample.shares, sample.dim
    second = (white * white - 1) / np.sqrt(2)
    crossed = ~np.eye(dim, dtype=bool)
    # Each score is the mean of a polynomial that has mean 0 and variance 1 under a Gaussian.
    families = [
        ((second.T * shares) @ white)[crossed],
        ((second.T * shares) @ second)[np.triu(crossed)],
        np.array(
            [
                (shares @ (white * white).sum(1) ** 2 - dim * (dim + 2))
                / np.sqrt(8 * dim * (dim + 2))
            ]
        ),
    ]
    for rows in (white, plain):
        squares = rows * rows
        families.append(shares @ (rows * (squares - 3)) / np.sqrt(6))
        families.append(shares @ (squares * (squares - 6) + 3) / np.sqrt(24))
    if 3 <= dim <= 32:
        triples = np.stack([(white.T * (shares * column)) @ white for column in white.T])
        first, middle, last = np.indices(triples.shape)
        families.append(triples[(first < middle) & (middle < last)])
    size = sample.effective_size
    for scores in filter(len, families):
        # A score s is worth about s^2 / 2 nats a row.
        gains = scores**2 / 2
        together = gains.sum() - chdtri(len(gains), _FALSE_ALARMS) / (2 * size)
        alone = gains.max() - chdtri(1, _FALSE_ALARMS / len(gains)) / (2 * size)
        if max(together, alone) > _NEGLIGIBLE_KL / 2:
            return False
    return True
