"""NumPyro's distributions and MCMC, as the core sees them."""

from collections.abc import Callable
from typing import Any

import jax
from numpyro import distributions
from numpyro.infer import MCMC
from numpyro.infer.hmc import hmc

from fboost.core import Array, Frontend, Key, NUTSSettings, Run, not_yet_run
from numpyro_fboost.model import NumPyroModel
from numpyro_fboost.programs import precise


class NumPyroFrontend(Frontend):
    model_type = NumPyroModel
    distribution_type = distributions.Distribution
    constraints = distributions.constraints

    def nuts(self, potential: Callable, start: Array, settings: NUTSSettings, seed: int) -> Array:
        warmup, draws, depths, step_size = settings
        begin, advance = hmc(potential, algo="NUTS")

        def chain(start: Array, key: Key) -> Array:
            options = {"step_size": step_size, "adapt_mass_matrix": False, "max_tree_depth": depths}
            state = begin(start, warmup, rng_key=key, **options)
            return jax.lax.scan(
                lambda state, _: (new := advance(state), new.z), state, length=warmup + draws
            )[1][warmup:]

        return jax.jit(precise(chain))(start, jax.random.key(seed))

    def sample_from(self, distribution: Any, key: Key, count: int) -> Array:
        return distribution.sample(key, (count,))

    def read_run(self, data: Any) -> Run | None:
        if not isinstance(data, MCMC):
            return None
        if data._states is None:
            raise not_yet_run()
        model = getattr(data.sampler, "model", None)
        return Run(data.get_samples(), model, data._args, data._kwargs)
