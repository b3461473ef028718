"""A fit's mean and variance."""

import math
from typing import Any

import numpy as np

from fboost.backend import Array
from fboost.densities.foreign import Foreign
from fboost.fit import Fit
from fboost.records import find
from fboost.space.scalars import Reals

_DRAWS = 2**17  # which puts the mean within 0.003 standard deviations
_CHUNK_CELLS = 2**22


def moments(fit: Fit) -> tuple[Array, Array]:
    """Exact for a Gaussian, and otherwise from a fixed set of draws."""
    if not all(part.source.has_variance() for part in find(fit.density, Foreign)):
        raise NotImplementedError(
            "The base states no finite variance, so the moments may not exist. Use draws instead."
        )
    density: Any = fit.density
    if fit.is_gaussian:
        block, *others = density.chart.blocks
        if isinstance(block, Reals) and not others:
            return block.centre + block.scale * density.inner.mean, block.scale**2 * (
                density.inner.root**2
            ).sum(0)
    rng, chunks = np.random.default_rng(0), math.ceil(_DRAWS * density.dim / _CHUNK_CELLS)
    # Sums of values far from zero would lose the digits that vary.
    origin = fit.draws(1, rng)[0]
    drawn = (fit.draws(_DRAWS // chunks, rng) - origin for _ in range(chunks))
    means, variances = zip(*((rows.mean(0), rows.var(0)) for rows in drawn), strict=True)
    return origin + np.mean(means, axis=0), np.mean(variances, axis=0) + np.var(means, axis=0)
