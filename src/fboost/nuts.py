"""Draws by the host's own NUTS."""

import math

import numpy as np

from fboost.backend import Array
from fboost.densities.density import Density
from fboost.fitting.sample import Sample, draw
from fboost.host import Host

_MAX_CHAINS = 2048
_WARMUP = 15
_MAX_DEPTH = 7


def nuts_draws(host: Host, density: Density, count: int, rng: np.random.Generator) -> Array:
    """From a NumPy density of standardised rows.

    No chain crosses between separate modes, so many short ones start at exact draws, and the
    modes keep their weights. They advance as one run on the product of their densities.
    """
    chains = min(count, _MAX_CHAINS)
    exact = draw(density, max(chains, 10 * density.dim, 256), rng)
    whitener = Sample.independent(exact).whitener().T
    placed, colourer = host.place((density, np.linalg.inv(whitener)))

    def potential(white: Array) -> Array:
        return -placed.log_prob(host, white @ colourer).sum()

    start = host.to_host(exact[:chains] @ whitener)
    white = host.nuts(
        potential, start, _WARMUP, math.ceil(count / chains), _MAX_DEPTH, int(rng.integers(2**31))
    )
    return host.to_numpy(white @ colourer).reshape(-1, density.dim)[:count]
