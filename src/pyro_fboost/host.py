"""torch's arrays and autodiff, as the core sees them."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from fboost.core import Array, External, Host, Key, Record, find, map_arrays
from pyro_fboost.frontend import PyroFrontend
from pyro_fboost.ops import TorchOps
from pyro_fboost.precision import multiplies_coarsely, without_autocast
from pyro_fboost.state import seeded, with_autograd, without_validation

_ON_A_CPU, _ACCELERATED = TorchOps(), TorchOps(is_accelerated=True)


@dataclass(frozen=True)
class TorchHost(Host):
    dtype: torch.dtype
    device: torch.device

    frontend = PyroFrontend()

    @property
    def ops(self) -> TorchOps:
        return _ON_A_CPU if self.device.type == "cpu" else _ACCELERATED

    @classmethod
    def default(cls, like: Any = None) -> Self:
        device = like.device if isinstance(like, torch.Tensor) else torch.get_default_device()
        return cls(torch.get_default_dtype(), device)

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(array.dtype, array.device)

    @classmethod
    def moved(cls, like: Array, needs_float64: str, args: Any, kwargs: Any) -> Self:
        """Where `Tensor.to` takes a fit's array."""
        host = cls.of(like.to(*args, **kwargs))
        if host.dtype not in (torch.float32, torch.float64):
            raise ValueError(f"A fit needs float32 or float64, not {host.dtype}.")
        if needs_float64 and host.dtype != torch.float64:
            raise ValueError(f"{needs_float64}, or stay in float64.")
        return host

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
        value = argument[-1] if isinstance(argument, tuple) else argument
        dtype = value.dtype if isinstance(value, torch.Tensor) else self.dtype
        # Double precision escapes TF32 with no change to a global flag, and so does its gradient.
        host = replace(self, dtype=torch.float64 if multiplies_coarsely(self.device) else dtype)
        # A user's own code keeps the float type that it was written for.
        if host.dtype != dtype and (
            not isinstance(parameters, Record) or find(parameters, External)
        ):
            host = replace(self, dtype=dtype)
        with without_autocast(self.device):
            if host == self:
                return function(parameters, argument, self.ops, static)
            return function(*host.place((parameters, argument)), self.ops, static).to(dtype)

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
                        columns = zip(*rows.values(), strict=True)
                        rows = [dict(zip(rows, one, strict=True)) for one in columns]
                    return torch.stack([function(row) for row in rows])

        return mapped

    def with_gradient(self, function: Callable[..., Array]) -> Callable[..., tuple[Array, Any]]:
        def both(first: Any, *others: Any) -> tuple[Array, Any]:
            with with_autograd():
                first = map_arrays(first, lambda array: array.detach().clone().requires_grad_())
                values = function(first, *others)
                found = iter(torch.autograd.grad(values.sum(), find(first, torch.Tensor)))
                return values.detach(), map_arrays(first, lambda _: next(found))

        return both
