"""torch and Pyro, as the core sees them."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Self

import array_api_compat.torch
import numpy as np
import pyro
import torch
from pyro.distributions import constraints
from pyro.infer import MCMC, NUTS

from fboost.backend import Array, Key
from fboost.host import Host, Run, not_yet_run
from fboost.records import External, Record, find
from fboost.space.vectors import TOLERANCE
from pyro_fboost.model import PyroModel
from pyro_fboost.precision import multiplies_coarsely, without_autocast
from pyro_fboost.sampling import mended
from pyro_fboost.state import seeded, with_autograd, without_validation

_SMALL = 4096  # elements, below which the number of calls matters more than the arithmetic


@dataclass(frozen=True)
class TorchHost(Host):
    """Draws come from torch's global generator, as every torch distribution's do."""

    dtype: torch.dtype
    device: torch.device

    xp = array_api_compat.torch
    model_type = PyroModel
    distribution_type = torch.distributions.Distribution
    constraints = torch.distributions.constraints

    @classmethod
    def default(cls, like: Any = None) -> Self:
        device = like.device if isinstance(like, torch.Tensor) else torch.get_default_device()
        return cls(torch.get_default_dtype(), device)

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(array.dtype, array.device)

    def widened(self, reason: str) -> Self:
        return type(self)(torch.float64, self.device)

    def to_host(self, array: Array) -> Array:
        if isinstance(array, torch.Tensor):
            return array.to(self.device, self.dtype)
        # Not an inference tensor, through which a fit could never again be differentiated.
        with torch.inference_mode(False):
            return torch.tensor(np.asarray(array, order="C"), dtype=self.dtype, device=self.device)

    def as_value(self, value: Any) -> Array:
        if isinstance(value, torch.Tensor):
            return value if value.dtype == torch.float64 else value.to(self.dtype)
        return self.to_host(value)

    def to_numpy(self, array: Any) -> Array:
        if isinstance(array, torch.Tensor):
            return (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)
        return np.asarray(array)

    def run(
        self, function: Callable[..., Array], parameters: Any, argument: Any, static: Any
    ) -> Array:
        dtype = argument.dtype if isinstance(argument, torch.Tensor) else self.dtype
        # Double precision escapes TF32 with no change to a global flag, and so does its gradient.
        host = replace(self, dtype=torch.float64 if multiplies_coarsely(self.device) else dtype)
        # A user's own code keeps the float type that it was written for.
        if host.dtype != dtype and (
            not isinstance(parameters, Record) or find(parameters, External)
        ):
            host = replace(self, dtype=dtype)
        with without_autocast(self.device):
            if host == self:
                return function(parameters, argument, self, static)
            return function(*host.place((parameters, argument)), host, static).to(dtype)

    def is_traced(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.requires_grad

    def seeded(self, seed: int) -> AbstractContextManager[Key]:
        return seeded(seed, self.device)

    def on_numpy(self, function: Callable[..., Any], *trees: Any) -> Any:
        with without_autocast(self.device):
            return super().on_numpy(function, *trees)

    def vectorise(self, function: Callable[[Array], Any]) -> Callable[[Array], Any]:
        def mapped(rows: Array) -> Any:
            # Validation branches on values, which vmap forbids; the core checks supports itself.
            with without_validation(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "There is a performance drop")
                try:
                    return torch.func.vmap(function)(rows)
                except RuntimeError:
                    # So may the user's code, which then takes its rows in turn.
                    if isinstance(rows, dict):
                        rows = [
                            dict(zip(rows, one, strict=True))
                            for one in zip(*rows.values(), strict=True)
                        ]
                    return torch.stack([function(row) for row in rows])

        return mapped

    def with_gradient(self, function: Callable[..., Array]) -> Callable[..., tuple[Array, Array]]:
        def both(rows: Array, *others: Any) -> tuple[Array, Array]:
            with with_autograd():
                rows = rows.detach().clone().requires_grad_()
                values = function(rows, *others)
                return values.detach(), torch.autograd.grad(values.sum(), rows)[0]

        return both

    def nuts(
        self,
        potential: Callable[[Array], Array],
        start: Array,
        warmup: int,
        draws: int,
        depth: int,
        seed: int,
    ) -> Array:
        kernel = NUTS(
            potential_fn=lambda state: potential(state["rows"]),
            step_size=0.1,
            adapt_mass_matrix=False,
            max_tree_depth=depth,
        )
        mcmc = MCMC(kernel, draws, warmup, initial_params={"rows": start}, disable_progbar=True)
        with self.seeded(seed), pyro.poutine.block(), with_autograd(), without_validation():
            mcmc.run()
        return mcmc.get_samples()["rows"]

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
        return Run(
            data.get_samples(), getattr(data.kernel, "model", None), data._args, data._kwargs
        )

    def by_column(self, rows: Array) -> Array:
        return rows.T.contiguous().T if rows.shape[0] > 32 else rows

    def put(self, buffer: Array, index: Array, values: Array) -> Array:
        if isinstance(index, int) and (values.requires_grad or torch.jit.is_tracing()):
            # Autograd still needs the buffer as it was.
            return torch.stack(
                [values if at == index else row for at, row in enumerate(buffer.unbind())]
            )
        return super().put(buffer, index, values)

    def search_rows(self, edges: Array, values: Array) -> Array:
        return torch.searchsorted(edges.contiguous(), values.detach().contiguous())

    def sigmoid(self, x: Array) -> Array:
        return torch.sigmoid(x)

    def silu(self, x: Array) -> Array:
        return torch.nn.functional.silu(x)

    def asinh(self, x: Array) -> Array:
        return torch.asinh(x) if x.numel() < _SMALL else super().asinh(x)

    def softplus(self, x: Array) -> Array:
        return torch.nn.functional.softplus(x, threshold=40)

    def clip(self, x: Array, low: Array, high: Array) -> Array:
        return torch.clamp(x, low, high)

    def logsumexp(self, x: Array) -> Array:
        if x.numel() < _SMALL:
            return torch.logsumexp(x, 0)
        # The floor keeps exp() away from denormal numbers, which are ten times slower.
        peak = x.detach().amax(0)
        terms = x - peak.clamp(min=torch.finfo(x.dtype).min)
        return peak + terms.clamp_(min=-60).exp_().sum(0).log()

    def sum_squares(self, x: Array) -> Array:
        if x.numel() < _SMALL * x.shape[0]:
            return (x * x).sum(0)
        first, *others = x
        total = first * first
        for other in others:
            total.addcmul_(other, other)
        return total

    def affine(self, weight: Array, x: Array, bias: Array) -> Array:
        return torch.addmm(bias, weight, x) if weight.ndim == 2 else weight @ x + bias

    def halves(self, x: Array) -> tuple[Array, Array]:
        if torch.jit.is_tracing():  # TorchScript cannot differentiate a chunk that goes unused
            return super().halves(x)
        first, second = x.chunk(2)  # one step of the backward pass, where slices take three
        return first, second

    def normal(self, key: Key, shape: tuple[int, ...], like: Array) -> Array:
        return torch.randn(shape, dtype=like.dtype, device=like.device)

    def uniform(self, key: Key, shape: tuple[int, ...], like: Array) -> Array:
        return torch.rand(shape, dtype=like.dtype, device=like.device)

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array:
        return like.new_zeros(shape)
