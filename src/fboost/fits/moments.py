"""A fit's mean, variance and quantiles, column by column."""

import math
from collections.abc import Iterator

import numpy as np

from fboost.core import Array, find, fixed_stream
from fboost.densities.density import draw
from fboost.densities.external import ExternalDensity
from fboost.densities.transformed import Constrained
from fboost.fits.fit import Fit
from fboost.transforms.scalars import RealTransform
from fboost.transforms.support import SupportTransform

_DRAWS = 2**17  # which puts the mean within 0.003 standard deviations
_CHUNK_CELLS = 2**22  # 32 MB of draws at a time


def moments(fit: Fit) -> tuple[Array, Array]:
    """Exact for a Gaussian, and otherwise from a fixed set of draws."""
    if not all(part.source.has_variance() for part in find(fit.density, ExternalDensity)):
        raise NotImplementedError(
            "The base states no finite variance, so the moments may not exist. Use draws instead."
        )
    match fit.density:
        case Constrained(SupportTransform([RealTransform(scale, centre)])) if (
            normal := fit.gaussian
        ):
            return centre + scale * normal.mean, scale**2 * (normal.root**2).sum(0)
    # Sums of values far from zero would lose the digits that vary.
    origin = draw(fit.density, 1, fixed_stream(), float)[0]
    drawn = (rows - origin for rows in _chunks(fit))
    means, variances = zip(*((rows.mean(0), rows.var(0)) for rows in drawn), strict=True)
    return origin + np.mean(means, axis=0), np.mean(variances, axis=0) + np.var(means, axis=0)


def quantiles(fit: Fit, levels: Array) -> Array:
    """(levels, d)"""
    return np.mean([np.quantile(rows, levels, axis=0) for rows in _chunks(fit)], axis=0)


def _chunks(fit: Fit) -> Iterator[Array]:
    rng, count = fixed_stream(), math.ceil(_DRAWS * fit.density.dim / _CHUNK_CELLS)
    return (fit.resampled(_DRAWS // count, rng) for _ in range(count))
