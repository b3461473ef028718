"""jax and NumPyro, as the core sees them."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields
from functools import reduce
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions
from numpyro.infer import MCMC
from numpyro.infer.hmc import hmc

from fboost.backend import CHUNK_ROWS, Array, Key, State
from fboost.host import Host, Run, not_yet_run
from fboost.records import Constant, Record, is_static
from numpyro_fboost.model import NumPyroModel
from numpyro_fboost.programs import precise, program

_UNROLLED = 8  # XLA fuses a few explicit additions, and runs them twice as fast as a reduction
_BLOCK = 512  # draws that a part of a mixture makes at a time

for _kind in Record.kinds.values():
    if not issubclass(_kind, Constant):
        _fields = fields(_kind)  # type: ignore[arg-type]
        jax.tree_util.register_dataclass(
            _kind,
            data_fields=[field.name for field in _fields if not is_static(field)],
            meta_fields=[field.name for field in _fields if is_static(field)],
        )


def _fill(
    key: Key, count: Array, size: int, block: int, draw: Callable[[Key, int], Array]
) -> Array:
    """`size` rows, of which at least the first `count` are draws."""
    draw_block = jax.jit(lambda key: draw(key, block))  # so that it is traced only once
    like = jax.eval_shape(draw_block, key)

    def step(index: Array, rows: Array) -> Array:
        # A block that would pass the end is moved back, over draws that it replaces.
        drawn = draw_block(jax.random.fold_in(key, index))
        return jax.lax.dynamic_update_slice_in_dim(rows, drawn, index * block, axis=0)

    empty = jnp.zeros((size, like.shape[1]), like.dtype)
    return jax.lax.fori_loop(0, -(-count // block), step, empty)


@dataclass(frozen=True)
class JaxHost(Host):
    dtype: Any
    device: Any = None  # None leaves arrays free to follow those that they meet

    xp = jnp
    model_type = NumPyroModel
    distribution_type = distributions.Distribution
    constraints = distributions.constraints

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
        return program(parameters, static)(function, parameters, argument, self, static)

    def is_traced(self, value: Any) -> bool:
        return isinstance(value, jax.core.Tracer)

    def seeded(self, seed: int) -> AbstractContextManager[Key]:
        return nullcontext(jax.random.key(seed))

    def eagerly(self) -> AbstractContextManager[Any]:
        # Only where it is needed, since older jax cannot run every loop in it.
        tracing = self.is_traced(jnp.zeros(()) + 0)
        return jax.ensure_compile_time_eval() if tracing else nullcontext()

    def round_size(self, count: int) -> int:
        return CHUNK_ROWS if count <= CHUNK_ROWS else 1 << max(13, (count - 1).bit_length())

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.jit(precise(function))

    def vectorise(self, function: Callable[[Array], Any]) -> Callable[[Array], Any]:
        return jax.vmap(function)

    def with_gradient(self, function: Callable[..., Array]) -> Callable[..., tuple[Array, Array]]:
        def both(rows: Array, *others: Any) -> tuple[Array, Array]:
            values, pull_back = jax.vjp(lambda rows: function(rows, *others), rows)
            return values, pull_back(jnp.ones_like(values))[0]

        return self.compile(both)

    def nuts(
        self,
        potential: Callable[[Array], Array],
        start: Array,
        warmup: int,
        draws: int,
        depth: int,
        seed: int,
    ) -> Array:
        begin, advance = hmc(potential, algo="NUTS")

        def chain(start: Array, key: Key) -> Array:
            state = begin(
                start,
                warmup,
                step_size=0.1,
                adapt_mass_matrix=False,
                max_tree_depth=depth,
                rng_key=key,
            )
            return jax.lax.scan(
                lambda state, _: (new := advance(state), new.z), state, length=warmup + draws
            )[1][warmup:]

        return self.compile(chain)(start, jax.random.key(seed))

    def sample_from(self, distribution: Any, key: Key, count: int) -> Array:
        return distribution.sample(key, (count,))

    def read_run(self, data: Any) -> Run | None:
        if not isinstance(data, MCMC):
            return None
        if data._states is None:
            raise not_yet_run()
        return Run(
            data.get_samples(), getattr(data.sampler, "model", None), data._args, data._kwargs
        )

    def sigmoid(self, x: Array) -> Array:
        return jax.nn.sigmoid(x)

    def silu(self, x: Array) -> Array:
        return jax.nn.silu(x)

    def softplus(self, x: Array) -> Array:
        return jax.nn.softplus(x)

    def clip(self, x: Array, low: Array, high: Array) -> Array:
        return jnp.clip(x, low, high)

    def logsumexp(self, x: Array) -> Array:
        if x.shape[0] > _UNROLLED:
            return jax.nn.logsumexp(x, axis=0)
        terms = jnp.unstack(x)
        lowest = jnp.asarray(jnp.finfo(x.dtype).min)
        peak = jax.lax.stop_gradient(reduce(jnp.maximum, terms, lowest))
        return peak + jnp.log(sum(jnp.exp(term - peak) for term in terms))

    def sum_squares(self, x: Array) -> Array:
        if x.shape[0] > 2 * _UNROLLED:
            return (x * x).sum(0)
        return sum(term * term for term in jnp.unstack(x))

    def affine(self, weight: Array, x: Array, bias: Array) -> Array:
        return weight @ x + bias

    def split(self, key: Key, count: int) -> list[Key]:
        return list(jax.random.split(key, count))

    def normal(self, key: Key, shape: tuple[int, ...], like: Array) -> Array:
        return jax.random.normal(key, shape, like.dtype)

    def uniform(self, key: Key, shape: tuple[int, ...], like: Array) -> Array:
        return jax.random.uniform(key, shape, like.dtype)

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array:
        return jnp.zeros(shape, like.dtype)

    def put(self, buffer: Array, index: Array, values: Array) -> Array:
        return buffer.at[index].set(values)

    def draw_some(
        self, key: Key, count: Array, at_most: int, draw: Callable[[Key, int], Array]
    ) -> Array:
        if at_most <= _BLOCK:
            return draw(key, at_most)
        return _fill(key, count, at_most, _BLOCK, draw)

    def draw_blocks(
        self, key: Key, count: int, block: int, draw: Callable[[Key, int], Array]
    ) -> Array:
        return _fill(key, count, count, block, draw)

    def switch(self, index: Array, branches: Sequence[Callable[[Key], Array]], key: Key) -> Array:
        return jax.lax.switch(index, branches, key)

    def searchsorted(self, edges: Array, values: Array) -> Array:
        few = edges.size <= 16 or values.size <= 16
        return jnp.searchsorted(edges, values, method="compare_all" if few else "scan")

    def search_rows(self, edges: Array, values: Array) -> Array:
        return (values[:, None] > edges[:, :, None]).sum(1)

    def repeat(self, count: int, step: Callable[[Any, State], State], state: State) -> State:
        return jax.lax.fori_loop(0, count, step, state)

    def while_loop(
        self, unfinished: Callable[[State], Any], step: Callable[[State], State], state: State
    ) -> State:
        return jax.lax.while_loop(unfinished, step, state)

    def map_rows(
        self, function: Callable[[Array], Array], rows: Array, chunk: int = CHUNK_ROWS
    ) -> Array:
        count = rows.shape[0]
        if count <= chunk:
            return function(rows)
        chunks = math.ceil(count / chunk)
        # Each chunk takes every n-th row, so rows sharded over devices stay spread over them.
        padded = jnp.pad(rows, ((0, -count % chunks), (0, 0)), mode="edge")
        mapped = jax.lax.map(function, padded.reshape(-1, chunks, rows.shape[1]).swapaxes(0, 1))
        return mapped.swapaxes(0, 1).reshape(padded.shape[0], *mapped.shape[2:])[:count]
