"""The few array operations that the array API standard lacks."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

Array: TypeAlias = Any
"""A NumPy, torch or jax array."""

Key: TypeAlias = Any
"""A source of randomness: a jax key, or the generator of an eager library."""

State = TypeVar("State")

CHUNK_ROWS = 2048  # evaluated at once, unless a density knows better
_CACHE_CELLS = 2**18  # past which an array leaves the cache, and is several times slower


def rows_in_cache(width: int) -> int:
    """How many rows to take at once, if each needs this many numbers."""
    return max(32, _CACHE_CELLS // int(width))


class Backend:
    """NumPy's operations, on which fits run. Each front end overrides them for its own arrays."""

    xp: Any = np

    def sigmoid(self, x: Array) -> Array:
        return 0.5 + 0.5 * np.tanh(0.5 * x)

    def silu(self, x: Array) -> Array:
        result = np.clip(-x, -60, 60)
        np.exp(result, out=result)
        result += 1
        return np.divide(x, result, out=result)

    def asinh(self, x: Array) -> Array:
        # NumPy's own is not vectorised on most processors, and takes eight times as long.
        return np.copysign(np.log(np.abs(x) + np.sqrt(x * x + 1)), x)

    def sinh(self, x: Array) -> Array:
        # Three times as fast as NumPy's own, or torch's.
        half = 0.5 * self.xp.exp(x)
        return half - 0.25 / half

    def softplus(self, x: Array) -> Array:
        return np.maximum(x, 0) + np.log(1 + np.exp(-np.minimum(np.abs(x), 60)))

    def clip(self, x: Array, low: Array, high: Array) -> Array:
        if isinstance(low, float):
            return x.clip(low, high)
        return np.minimum(np.maximum(x, low), high)  # several times faster, with arrays as bounds

    def logsumexp(self, x: Array) -> Array:
        """Reduce the first axis."""
        peak = x.max(0)
        # The floor keeps exp() away from denormal numbers, which are a hundred times slower.
        terms = np.clip(x - np.maximum(peak, np.finfo(x.dtype).min), -60, 0)
        return peak + np.log(np.exp(terms, out=terms).sum(0))

    def sum_squares(self, x: Array) -> Array:
        """Reduce the first axis."""
        return (x * x).sum(0)

    def affine(self, weight: Array, x: Array, bias: Array) -> Array:
        result = weight @ x
        result += bias
        return result

    def halves(self, x: Array) -> tuple[Array, Array]:
        """Of the first axis."""
        return x[: x.shape[0] // 2], x[x.shape[0] // 2 :]

    def split(self, key: Key, count: int) -> list[Key]:
        return [key] * count

    def normal(self, key: Key, shape: tuple[int, ...], like: Array) -> Array:
        return key.standard_normal(shape, dtype=like.dtype)

    def uniform(self, key: Key, shape: tuple[int, ...], like: Array) -> Array:
        return key.random(shape, dtype=like.dtype)

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array:
        return np.zeros(shape, like.dtype)

    def put(self, buffer: Array, index: Array, values: Array) -> Array:
        """Write along the first axis, in place where the library allows."""
        buffer[index] = values
        return buffer

    def call(
        self, host: Any, function: Callable[..., Array], parameters: Any, rows: Array, source: Any
    ) -> Array:
        """Run a user's code on its host's arrays, as function(parameters, rows, host, source)."""
        count = len(rows)
        padded = np.pad(rows, ((0, host.round_size(count) - count), (0, 0)), mode="edge")
        return host.on_numpy(
            lambda *arrays: host.run(function, *arrays, source), parameters, padded
        )[:count]

    def call_sampler(
        self, host: Any, function: Callable[..., Array], key: Key, count: int, source: Any
    ) -> Array:
        """Run a user's sampler, as function(None, its host's key, host, (source, count))."""
        # In batches of one size, since a sampler takes a compiler a second for each shape.
        request = source, host.round_size(min(count, CHUNK_ROWS))
        batches = []
        for seed in key.integers(2**31, size=math.ceil(count / CHUNK_ROWS)):
            with host.seeded(int(seed)) as host_key:
                batches.append(host.to_numpy(host.run(function, None, host_key, request)))
        return np.concatenate(batches)[:count]

    def draw_some(
        self, key: Key, count: Array, at_most: int, draw: Callable[[Key, int], Array]
    ) -> Array | None:
        """Rows that begin with `count` draws. A tracing library knows only `at_most`."""
        return draw(key, int(count)) if count else None

    def switch(self, index: Array, branches: Sequence[Callable[[Key], Array]], key: Key) -> Array:
        return branches[int(index)](key)

    def searchsorted(self, edges: Array, values: Array) -> Array:
        return self.xp.searchsorted(edges, values)

    def search_rows(self, edges: Array, values: Array) -> Array:
        """For each row of sorted edges (c, k), how many lie below each of its values (c, n)."""
        return np.stack([row.searchsorted(own) for row, own in zip(edges, values, strict=True)])

    def repeat(self, count: int, step: Callable[[Any, State], State], state: State) -> State:
        for index in range(count):
            state = step(index, state)
        return state

    def while_loop(
        self, unfinished: Callable[[State], Any], step: Callable[[State], State], state: State
    ) -> State:
        while unfinished(state):
            state = step(state)
        return state

    def draw_blocks(
        self, key: Key, count: int, block: int, draw: Callable[[Key, int], Array]
    ) -> Array:
        """More than a block of draws, made a block at a time, straight into their place."""
        first = draw(key, block)
        drawn = self.zeros((count, first.shape[1]), first)
        drawn[:block] = first
        for start in range(block, count, block):
            drawn[start : start + block] = draw(key, min(block, count - start))
        return drawn

    def map_rows(
        self, function: Callable[[Array], Array], rows: Array, chunk: int = CHUNK_ROWS
    ) -> Array:
        """Apply a row-wise function in chunks, so that memory stays bounded."""
        if rows.shape[0] <= chunk:
            return function(rows)
        starts = range(0, rows.shape[0], chunk)
        return self.xp.concat([function(rows[start : start + chunk]) for start in starts])


NUMPY = Backend()
