"""jax's versions of the core's array operations, with control flow that can be traced."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp

from fboost.core import (
    CHUNK_ROWS,
    EXP_LIMIT,
    Array,
    ArrayOps,
    Key,
    Sampler,
    even_part,
)

_UNROLLED = 8  # XLA fuses a few explicit additions, and runs them twice as fast as a reduction
_COMPARED = 160  # edges, up to which comparing with all is faster than a search
_BLOCK = 512  # draws at a time where their number is traced, so that few are wasted


class JaxOps(ArrayOps):
    xp = jnp

    def silu(self, x: Array) -> Array:
        return jax.nn.silu(x)

    def softplus(self, x: Array) -> Array:
        return jax.nn.softplus(x)

    def clip(self, x: Array, low: Array, high: Array) -> Array:
        return jnp.clip(x, low, high)

    def logsumexp(self, x: Array) -> Array:
        terms = jnp.unstack(x) if x.shape[0] <= _UNROLLED else None
        peak = jax.lax.stop_gradient(reduce(jnp.maximum, terms) if terms else x.max(0))
        shift = jnp.maximum(peak, jnp.finfo(x.dtype).min)

        def relative(term: Array) -> Array:
            # XLA may compute a term twice, and far out the two can round hundreds of nats apart.
            return jnp.exp(jnp.clip(term - shift, -EXP_LIMIT, EXP_LIMIT))

        return peak + jnp.log(sum(map(relative, terms)) if terms else relative(x).sum(0))

    def sum_squares(self, x: Array) -> Array:
        if x.shape[0] > 2 * _UNROLLED:
            return (x * x).sum(0)
        return sum(term * term for term in jnp.unstack(x))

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

    def switch(self, index: Array, branches: Sequence[Callable[[Key], Array]], key: Key) -> Array:
        return jax.lax.switch(index, branches, key)

    def searchsorted(self, edges: Array, values: Array) -> Array:
        few = edges.size <= 16 or values.size <= 16
        return jnp.searchsorted(edges, values, method="compare_all" if few else "scan")

    def search_rows(self, edges: Array, values: Array) -> Array:
        if edges.shape[1] > _COMPARED:
            return jax.vmap(jnp.searchsorted)(edges, values)
        return (values[:, None] > edges[:, :, None]).sum(1)

    def repeat[State](self, count: int, step: Callable[[Any, State], State], state: State) -> State:
        return jax.lax.fori_loop(0, count, step, state)

    def while_loop[State](
        self, unfinished: Callable[[State], Any], step: Callable[[State], State], state: State
    ) -> State:
        return jax.lax.while_loop(unfinished, step, state)

    def map_rows(
        self, function: Callable[[Array], Array], rows: Array, chunk: int = CHUNK_ROWS
    ) -> Array:
        return _in_chunks(lambda _, some: function(some), rows, self.chunk_rows(chunk))

    def map_draws(self, function: Callable, key: Key, rows: Array) -> Array:
        return _in_chunks(
            lambda at, some: function(jax.random.fold_in(key, at), some),
            rows,
            self.max_draws(rows.shape[1]),
        )

    def over_members(self, function: Callable, members: Any, arguments: Array) -> Array:
        return jax.vmap(function)(members, arguments)

    def draw_members(self, function: Callable, members: Any, key: Key, count: int) -> Array:
        return jax.vmap(function)(members, jax.random.split(key, count))

    def draw_many(self, key: Key, count: Array, shape: tuple[int, ...], sampler: Sampler) -> Array:
        at_most, block = shape[0], even_part(shape[0], self.max_draws(shape[1]))
        if not isinstance(count, int):
            block = min(self.chunk_rows(_BLOCK), self.max_draws(shape[1]))
        if at_most <= block:
            return sampler(key, at_most)
        draw_block = jax.jit(lambda key: sampler(key, block))  # so that it is traced only once
        like = jax.eval_shape(draw_block, key)

        def step(index: Array, rows: Array) -> Array:
            # A block that would pass the end is moved back, over draws that it replaces.
            drawn = draw_block(jax.random.fold_in(key, index))
            return jax.lax.dynamic_update_slice_in_dim(rows, drawn, index * block, axis=0)

        empty = jnp.zeros((at_most, like.shape[1]), like.dtype)
        return jax.lax.fori_loop(0, -(-count // block), step, empty)


def _in_chunks(function: Callable[[Array, Array], Array], rows: Array, chunk: int) -> Array:
    """The function takes a chunk's number, and its rows."""
    count = rows.shape[0]
    if count <= chunk:
        return function(0, rows)
    chunks = math.ceil(count / chunk)
    # Each chunk takes every n-th row, so rows sharded over devices stay spread over them.
    padded = jnp.pad(rows, ((0, -count % chunks), (0, 0)), mode="edge")
    numbered = jnp.arange(chunks), padded.reshape(-1, chunks, rows.shape[1]).swapaxes(0, 1)
    mapped = jax.lax.map(lambda pair: function(*pair), numbered)
    return mapped.swapaxes(0, 1).reshape(padded.shape[0], *mapped.shape[2:])[:count]
