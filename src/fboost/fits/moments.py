"""A fit's mean and variance."""

import math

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
    rng, chunks = fixed_stream(), math.ceil(_DRAWS * fit.density.dim / _CHUNK_CELLS)
    # Sums of values far from zero would lose the digits that vary.
    origin = draw(fit.density, 1, rng, float)[0]
    drawn = (draw(fit.density, _DRAWS // chunks, rng, float) - origin for _ in range(chunks))
    means, variances = zip(*((rows.mean(0), rows.var(0)) for rows in drawn), strict=True)
    return origin + np.mean(means, axis=0), np.mean(variances, axis=0) + np.var(means, axis=0)
