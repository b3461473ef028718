"""jax's arrays, compiler and autodiff, as the core sees them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from fboost.core import CHUNK_ROWS, Array, Host, Key
from numpyro_fboost.frontend import NumPyroFrontend
from numpyro_fboost.ops import JaxOps
from numpyro_fboost.programs import compiled, program

_ON_A_CPU, _ACCELERATED = JaxOps(), JaxOps(is_accelerated=True)


@dataclass(frozen=True)
class JaxHost(Host):
    dtype: Any
    device: Any = None  # None leaves arrays free to follow those that they meet

    frontend = NumPyroFrontend()
    compiles = True

    @property
    def ops(self) -> JaxOps:
        platform = self.device.platform if self.device else jax.default_backend()
        return _ON_A_CPU if platform == "cpu" else _ACCELERATED

    @classmethod
    def default(cls, like: Any = None) -> Self:
        pinned = isinstance(like, jax.Array) and like.committed and len(like.devices()) == 1
        return cls(jnp.result_type(float), like.device if pinned else None)

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(array.dtype)

    def widened(self, reason: str) -> Self:
        if jnp.result_type(float) != jnp.float64:
            raise ValueError(
                f"{reason}, or call numpyro.enable_x64() at the start of the program for float64."
            )
        return type(self)(jnp.result_type(float), self.device)

    def to_host(self, array: Array) -> Array:
        if isinstance(array, jax.Array):
            return array.astype(self.dtype)
        return jax.device_put(np.asarray(array, self.dtype), self.device)

    def as_value(self, value: Any) -> Array:
        value = jnp.asarray(value)
        return value if value.dtype in (self.dtype, jnp.float64) else value.astype(self.dtype)

    def to_numpy(self, array: Any) -> Array:
        array = np.asarray(array)
        return array.astype(np.float32) if array.dtype == jnp.bfloat16 else array

    def run(
        self, function: Callable[..., Array], parameters: Any, argument: Any, static: Any
    ) -> Array:
        return program(parameters, static)(function, parameters, argument, self.ops, static)

    def is_traced(self, value: Any) -> bool:
        return isinstance(value, jax.core.Tracer)

    def seeded(self, seed: int) -> AbstractContextManager[Key]:
        return nullcontext(jax.random.key(seed))

    def eagerly(self) -> AbstractContextManager[Any]:
        # Only where it is needed, since in it jax runs operations on constants one by one.
        tracing = self.is_traced(jnp.zeros(()) + 0)
        return jax.ensure_compile_time_eval() if tracing else nullcontext()

    def round_size(self, count: int) -> int:
        return CHUNK_ROWS if count <= CHUNK_ROWS else 1 << max(13, (count - 1).bit_length())

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return compiled(function)

    def vectorise(self, function: Callable[[Array], Any]) -> Callable[[Array], Any]:
        return jax.vmap(function)

    def with_gradient(self, function: Callable[..., Array]) -> Callable[..., tuple[Array, Any]]:
        def both(first: Any, *others: Any) -> tuple[Array, Any]:
            values, pull_back = jax.vjp(lambda first: function(first, *others), first)
            return values, pull_back(jnp.ones_like(values))[0]

        return self.compile(both)
