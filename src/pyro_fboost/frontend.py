"""Pyro's distributions and MCMC, as the core sees them."""

from collections.abc import Callable
from typing import Any

import pyro
import torch
from pyro.distributions import constraints
from pyro.infer import MCMC, NUTS

from fboost.core import Array, Frontend, Key, NUTSSettings, Run, not_yet_run
from fboost.transforms.vectors import TOLERANCE
from pyro_fboost.model import PyroModel
from pyro_fboost.sampling import mended
from pyro_fboost.state import seeded, with_autograd, without_validation


class PyroFrontend(Frontend):
    model_type = PyroModel
    distribution_type = torch.distributions.Distribution
    constraints = torch.distributions.constraints

    def nuts(self, potential: Callable, start: Array, settings: NUTSSettings, seed: int) -> Array:
        def run(
            start: Array, warmup: int, draws: int, depth: int, step: float
        ) -> tuple[Array, float]:
            kernel = NUTS(
                potential_fn=lambda state: potential(state["rows"]),
                step_size=step,
                adapt_step_size=warmup > 0,
                adapt_mass_matrix=False,
                max_tree_depth=depth,
            )
            mcmc = MCMC(kernel, draws, warmup, initial_params={"rows": start}, disable_progbar=True)
            mcmc.run()
            return mcmc.get_samples()["rows"], kernel.step_size

        warmup, draws, (shallow, deep), step_size = settings
        with (
            seeded(seed, start.device),
            pyro.poutine.block(),
            with_autograd(),
            without_validation(),
        ):
            warm, step_size = run(start, warmup, 1, shallow, step_size)
            return run(warm[0], 0, draws, deep, step_size)[0]

    def checked(self, support: Any, value: Array) -> tuple[Array, Array]:
        if support not in (constraints.positive_definite, constraints.corr_matrix):
            return super().checked(support, value)
        # torch's own check of these branches on the values, which vmap forbids.
        factor, faults = torch.linalg.cholesky_ex(value.detach())
        scale = factor.square().sum(-1).sqrt()
        uneven = (value - value.mT).abs() > TOLERANCE * scale[..., None] * scale[..., None, :]
        inside = (faults == 0) & ~uneven.any(-1).any(-1)
        if support is constraints.corr_matrix:
            inside = inside & ((scale - 1).abs() < TOLERANCE).all(-1)
        eye = torch.eye(value.shape[-1], dtype=value.dtype, device=value.device)
        return inside, torch.where(inside[..., None, None], value, eye)

    def sample_from(self, distribution: Any, key: Key, count: int) -> Array:
        return mended(distribution).sample(torch.Size([count]))

    def read_run(self, data: Any) -> Run | None:
        if not isinstance(data, MCMC):
            return None
        if data._samples is None:
            raise not_yet_run()
        model = getattr(data.kernel, "model", None)
        return Run(data.get_samples(), model, data._args, data._kwargs)
