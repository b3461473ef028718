"""The few array operations that the array API standard lacks, and NumPy's versions of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fboost.core.guards import EXP_LIMIT

type Array = Any
"""A NumPy, torch or jax array."""
type Key = Any
"""A source of randomness: a jax key, or the generator of an eager library."""
type Shape = tuple[int, ...]
type Sampler = Callable[[Key, int], Array]

CHUNK_ROWS = 2048  # evaluated at once: a hundred numbers for each then stay in the cache
_CACHE_CELLS = 2**18  # a megabyte, past which an array leaves the cache and is several times slower
MAX_DRAWS = 8192  # made at once, which bounds the memory that any number of draws needs
# Times as many rows at once on an accelerator, where a kernel's launch costs more than a cache.
_ACCELERATED = 256
_ACCELERATED_DRAWS = 2**24  # numbers drawn at once there, each of which may need twenty more


def rows_in_cache(width: int) -> int:
    """How many rows to take at once, if each needs this many numbers."""
    return max(32, _CACHE_CELLS // int(width))


def even_part(count: int, most: int) -> int:
    """The size of the fewest equal parts, of at most this size, that cover a count."""
    return math.ceil(count / math.ceil(count / most))


class ArrayOps(ABC):
    """All that a density needs of an array library. The defaults use nothing but `xp`."""

    xp: Any

    def __init__(self, is_accelerated: bool = False) -> None:
        self.is_accelerated = is_accelerated

    def chunk_rows(self, on_a_cpu: int) -> int:
        return on_a_cpu * _ACCELERATED if self.is_accelerated else on_a_cpu

    def max_draws(self, dim: int) -> int:
        """Of so many columns, that are made at once."""
        return max(MAX_DRAWS, self.is_accelerated * _ACCELERATED_DRAWS // dim)

    @abstractmethod
    def silu(self, x: Array) -> Array: ...

    @abstractmethod
    def softplus(self, x: Array) -> Array: ...

    @abstractmethod
    def clip(self, x: Array, low: Array, high: Array) -> Array: ...

    @abstractmethod
    def logsumexp(self, x: Array) -> Array:
        """Reduce the first axis."""

    @abstractmethod
    def search_rows(self, edges: Array, values: Array) -> Array:
        """For each row of sorted edges (c, k), how many lie below each of its values (c, n)."""

    @abstractmethod
    def zeros(self, shape: Shape, like: Array) -> Array: ...

    @abstractmethod
    def put(self, buffer: Array, index: Array, values: Array) -> Array:
        """Write along the first axis, in place where the library allows."""

    @abstractmethod
    def split(self, key: Key, count: int) -> list[Key]: ...

    @abstractmethod
    def normal(self, key: Key, shape: Shape, like: Array) -> Array: ...

    @abstractmethod
    def uniform(self, key: Key, shape: Shape, like: Array) -> Array: ...

    @abstractmethod
    def draw_many(self, key: Key, count: Array, shape: Shape, sampler: Sampler) -> Array | None:
        """Rows that begin with `count` draws, made a block at a time; perhaps None for no draws.

        The count may be traced, and then only the largest `shape` is known.
        """

    @abstractmethod
    def switch(self, index: Array, branches: Sequence[Callable], key: Key) -> Array: ...

    @abstractmethod
    def repeat[State](
        self, count: int, step: Callable[[Any, State], State], state: State
    ) -> State: ...

    @abstractmethod
    def while_loop[State](self, unfinished: Callable, step: Callable, state: State) -> State: ...

    @abstractmethod
    def map_rows(self, function: Callable, rows: Array, chunk: int = CHUNK_ROWS) -> Array:
        """Apply a row-wise function in chunks, so that memory stays bounded."""

    @abstractmethod
    def map_draws(self, function: Callable, key: Key, rows: Array) -> Array:
        """Likewise for function(key, rows), which is random."""

    @abstractmethod
    def over_members(self, function: Callable, members: Any, arguments: Array) -> Array:
        """function(member, argument), along the first axis of all their arrays."""

    @abstractmethod
    def draw_members(self, function: Callable, members: Any, key: Key, count: int) -> Array:
        """Likewise for function(member, key)."""

    def as_index(self, numbers: Array) -> Array:
        """A host places every array of a record as floats."""
        return self.xp.astype(numbers, self.xp.int32)

    def asinh(self, x: Array) -> Array:
        """Several times faster than the libraries' own, with the right gradient at zero."""
        sign = 1 - 2 * (x < 0)
        return sign * self.xp.log(sign * x + self.xp.sqrt(x * x + 1))

    def sinh(self, x: Array) -> Array:
        """Three times as fast as NumPy's own, or torch's."""
        half = 0.5 * self.xp.exp(x)
        return half - 0.25 / half

    def times_chosen(self, matrices: Array, chosen: Array, rows: Array) -> Array:
        """Each row (n, d), times its own of the matrices (k, d, d)."""
        if not self.is_accelerated:
            return (matrices[chosen] @ rows[..., None])[..., 0]
        # There a copy of every row's matrix might not fit, and tiny products are slow.
        return sum(matrices[:, :, at][chosen] * rows[:, at, None] for at in range(rows.shape[1]))

    def take_along(self, table: Array, index: Array, axis: int) -> Array:
        """`take_along_axis`, for indices that are not negative."""
        return self.xp.take_along_axis(table, index, axis=axis)

    def all_in_row(self, mask: Array) -> Array:
        return mask.all(-1)

    def sum_squares(self, x: Array) -> Array:
        """Reduce the first axis."""
        return (x * x).sum(0)

    def affine(self, weight: Array, x: Array, bias: Array) -> Array:
        return weight @ x + bias

    def halves(self, x: Array) -> tuple[Array, Array]:
        """Of the first axis."""
        return x[: x.shape[0] // 2], x[x.shape[0] // 2 :]

    def broadcast_rows(self, *arrays: Array) -> list[Array]:
        """Along all but the last axis."""
        batch = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
        return [self.xp.broadcast_to(array, (*batch, array.shape[-1])) for array in arrays]

    def searchsorted(self, edges: Array, values: Array) -> Array:
        return self.xp.searchsorted(edges, values)

    def by_column(self, rows: Array) -> Array:
        """The same rows, laid out so that operations on a few columns run along the long axis."""
        return rows


class EagerOps(ArrayOps):
    """Python's own control flow, for a library whose arrays always hold values."""

    def put(self, buffer: Array, index: Array, values: Array) -> Array:
        buffer[index] = values
        return buffer

    def split(self, key: Key, count: int) -> list[Key]:
        return [key] * count

    def draw_many(self, key: Key, count: Array, shape: Shape, sampler: Sampler) -> Array | None:
        if (count := int(count)) <= (most := self.max_draws(shape[1])):
            return sampler(key, count) if count else None
        first = sampler(key, block := even_part(count, most))
        drawn = self.zeros((count, shape[1]), first)
        drawn[:block] = first
        for start in range(block, count, block):
            drawn[start : start + block] = sampler(key, min(block, count - start))
        return drawn

    def switch(self, index: Array, branches: Sequence[Callable], key: Key) -> Array:
        return branches[int(index)](key)

    def repeat[State](self, count: int, step: Callable[[Any, State], State], state: State) -> State:
        for index in range(count):
            state = step(index, state)
        return state

    def while_loop[State](self, unfinished: Callable, step: Callable, state: State) -> State:
        while unfinished(state):
            state = step(state)
        return state

    def map_rows(self, function: Callable, rows: Array, chunk: int = CHUNK_ROWS) -> Array:
        return self._in_chunks(function, rows, self.chunk_rows(chunk))

    def map_draws(self, function: Callable, key: Key, rows: Array) -> Array:
        return self._in_chunks(partial(function, key), rows, self.max_draws(rows.shape[1]))

    def _in_chunks(self, function: Callable, rows: Array, chunk: int) -> Array:
        if rows.shape[0] <= chunk:
            return function(rows)
        starts = range(0, rows.shape[0], chunk)
        return self.xp.concat([function(rows[start : start + chunk]) for start in starts])

    def over_members(self, function: Callable, members: Any, arguments: Array) -> Array:
        return self.xp.stack(
            [function(members.members_at(at), one) for at, one in enumerate(arguments)]
        )

    def draw_members(self, function: Callable, members: Any, key: Key, count: int) -> Array:
        return self.xp.stack([function(members.members_at(at), key) for at in range(count)])


class NumPyOps(EagerOps):
    """Those on which fits run. Keys are NumPy generators."""

    xp = np

    def sigmoid(self, x: Array) -> Array:
        return 0.5 + 0.5 * np.tanh(0.5 * x)

    def silu(self, x: Array) -> Array:
        result = np.clip(-x, -EXP_LIMIT, EXP_LIMIT)
        np.exp(result, out=result)
        result += 1
        return np.divide(x, result, out=result)

    def asinh(self, x: Array) -> Array:
        # NumPy's own is not vectorised on most processors, and takes eight times as long.
        return np.copysign(np.log(np.abs(x) + np.sqrt(x * x + 1)), x)

    def softplus(self, x: Array) -> Array:
        return np.maximum(x, 0) + np.log(1 + np.exp(-np.minimum(np.abs(x), EXP_LIMIT)))

    def clip(self, x: Array, low: Array, high: Array) -> Array:
        if isinstance(low, float):
            return x.clip(low, high)
        return np.minimum(np.maximum(x, low), high)  # several times faster, with arrays as bounds

    def logsumexp(self, x: Array) -> Array:
        peak = x.max(0)
        terms = np.clip(x - np.maximum(peak, np.finfo(x.dtype).min), -EXP_LIMIT, 0)
        return peak + np.log(np.exp(terms, out=terms).sum(0))

    def affine(self, weight: Array, x: Array, bias: Array) -> Array:
        result = weight @ x
        result += bias
        return result

    def search_rows(self, edges: Array, values: Array) -> Array:
        return np.stack([row.searchsorted(own) for row, own in zip(edges, values, strict=True)])

    def zeros(self, shape: Shape, like: Array) -> Array:
        return np.zeros(shape, like.dtype)

    def normal(self, key: Key, shape: Shape, like: Array) -> Array:
        return key.standard_normal(shape, dtype=like.dtype)

    def uniform(self, key: Key, shape: Shape, like: Array) -> Array:
        return key.random(shape, dtype=like.dtype)


NUMPY = NumPyOps()
