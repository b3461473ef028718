"""Draws by the host's own NUTS."""

import math
from dataclasses import replace

import numpy as np

from fboost.core import NUMPY, Array, Host, NUTSSettings, Rng, Sample
from fboost.densities.density import Density, draw
from fboost.densities.transformed import Warped
from fboost.transforms.support import SupportTransform
from fboost.transforms.transform import forward_all

_MAX_CHAINS = 2048  # which advance together in about the time of one
# Chains start at exact draws in whitened coordinates, so the warm-up need only find a step size.
_WARMUP, _MAX_DEPTHS, _STEP_SIZE = 15, (4, 7), 0.1


def nuts_draws(
    host: Host, support: SupportTransform, density: Density, count: int, rng: Rng
) -> Array:
    """From a NumPy density of a support's standardised rows.

    No chain crosses between separate modes, so many short ones start at exact draws, and the
    modes keep their weights. They advance as one run on the product of their densities.
    """
    if warps := support.warps:
        # Before them, no coordinate has a wall.
        free = nuts_draws(host, replace(support, warps=()), Warped(warps, density), count, rng)
        return forward_all(NUMPY, warps, free)[0]
    chains = min(count, _MAX_CHAINS)
    exact = draw(density, max(chains, 10 * density.dim, 256), rng)
    whitener = Sample.independent(exact).whitener().T
    placed, colourer = host.place((density, np.linalg.inv(whitener)))

    def potential(white: Array) -> Array:
        return -placed.log_prob(host.ops, white @ colourer).sum()

    start = host.to_host(exact[:chains] @ whitener)
    settings = NUTSSettings(_WARMUP, math.ceil(count / chains), _MAX_DEPTHS, _STEP_SIZE)
    white = host.frontend.nuts(potential, start, settings, int(rng.integers(2**31)))
    return host.to_numpy(white @ colourer).reshape(-1, density.dim)[:count]
