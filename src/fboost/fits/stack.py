"""Many densities or maps as a few records, whose arrays have the members along a first axis."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self

import numpy as np

from fboost.core import Array, ArrayOps, Key, Record, Shape, as_rows, find, map_arrays
from fboost.densities.density import sample_in_chunks
from fboost.fits.padding import outline, padded
from fboost.fits.placed import log_prob_of
from fboost.transforms.preconditioner import Preconditioner


class Stack(Record):
    """Members of one outline share a group. Its maps take their arguments as `Host.run` does.

    Among those, `numbers` picks members, in any shape. None stands for all of them in order.
    """

    groups: tuple[Any, ...]
    places: tuple[Array, ...]  # the members in each group
    order: Array  # (n,): where each member stands, in all the groups joined

    @classmethod
    def of(cls, members: Sequence[Record]) -> Self:
        places: dict[Hashable, list[int]] = {}
        for at, member in enumerate(members):
            places.setdefault(outline(member), []).append(at)
        groups = (_stacked(padded([members[at] for at in own])) for own in places.values())
        arrays = tuple(map(np.array, places.values()))
        return cls(tuple(groups), arrays, np.argsort(np.concatenate(arrays)))

    def map(self, ops: ArrayOps, function: Callable[[Any, Array], Array], rows: Array) -> Array:
        """function(member, rows), over rows (..., n, d). It gives one new row for each."""
        count, shape = self.order.shape[0], np.broadcast_shapes(rows.shape[:-1], self.order.shape)
        rows = ops.xp.broadcast_to(rows, (*shape, rows.shape[-1]))
        by_member = rows.reshape(math.prod(shape) // count, count, rows.shape[-1]).swapaxes(0, 1)
        parts = (
            [by_member]
            if len(self.groups) == 1
            else [by_member[ops.as_index(at)] for at in self.places]
        )
        pairs = zip(self.groups, parts, strict=True)
        return self._joined(
            ops, [ops.over_members(function, one, part) for one, part in pairs], shape
        )

    def log_prob(self, arguments: tuple[Array | None, Array], ops: ArrayOps, _: None) -> Array:
        numbers, rows = arguments
        own = tuple((self.order if numbers is None else numbers).shape)
        batch, size = np.broadcast_shapes(own, rows.shape[:-1]), rows.shape[-1]
        stack = self._taken(ops, numbers, batch)
        rows = ops.xp.broadcast_to(rows, (*batch, size)).reshape(-1, stack.order.shape[0], size)
        found = stack.map(
            ops, lambda one, some: log_prob_of(one, some, ops, (size,))[:, None], rows
        )
        return found.reshape(batch)

    def sample(self, arguments: tuple[Key, Array | None], ops: ArrayOps, batch: Shape) -> Array:
        key, stack = arguments[0], self._taken(ops, arguments[1], batch)
        count = math.prod(batch) // stack.order.shape[0]

        def draw(one: Any, key: Key) -> Array:
            return sample_in_chunks(ops, one, key, max(count, 1))[:count]

        each = zip(stack.groups, ops.split(key, len(stack.groups)), stack.places, strict=True)
        return stack._joined(
            ops, [ops.draw_members(draw, one, key, at.shape[0]) for one, key, at in each], batch
        )

    def _joined(self, ops: ArrayOps, results: list[Array], batch: Shape) -> Array:
        joined = (
            results[0] if len(results) == 1 else ops.xp.concat(results)[ops.as_index(self.order)]
        )
        return joined.swapaxes(0, 1).reshape(*batch, joined.shape[-1])

    def _taken(self, ops: ArrayOps, numbers: Array | None, batch: Shape) -> Stack:
        """The numbers may be traced, so every group evaluates some member for each."""
        if numbers is None:
            return self
        numbers = ops.xp.broadcast_to(numbers, batch[len(batch) - numbers.ndim :]).reshape(-1)
        wanted, every = (
            self.order[ops.as_index(numbers)],
            ops.xp.cumsum(0 * numbers + 1, axis=0) - 1,
        )
        groups, order = [], every
        for group, places in zip(self.groups, self.places, strict=True):
            groups.append(group.members_at(ops.as_index(ops.clip(wanted, 0, places.shape[0] - 1))))
            wanted = wanted - places.shape[0]
            order = order + numbers.shape[0] * (wanted >= 0)
        return Stack(tuple(groups), (every,) * len(groups), order)


def _stacked(members: Sequence[Record]) -> Record:
    arrays = zip(*(find(member, np.ndarray | np.generic) for member in members), strict=True)
    return map_arrays(members[0], lambda _: np.stack(next(arrays)))


class StackedPreconditioner(Preconditioner):
    """Each member's own maps, along the last axis of a batch. The rest is common to them all."""

    members: Stack  # type: ignore[misc]

    def to_free(self, values: Array, ops: ArrayOps, _: None = None) -> Array:
        rows, batch = as_rows(values, self.shape)

        def of_member(one: Preconditioner, some: Array) -> Array:
            return one.to_free(some.reshape(-1, *self.shape), ops).reshape(some.shape[0], -1)

        free = self.members.map(ops, of_member, rows.reshape(*batch, rows.shape[1]))
        return free.reshape(*free.shape[:-1], *self.free_shape)

    def with_jacobian(self, ops: ArrayOps, free: Array) -> tuple[Array, Array]:
        rows, batch = as_rows(free, self.free_shape)

        def of_member(one: Preconditioner, some: Array) -> Array:
            values, log_jacobian = one.with_jacobian(ops, some.reshape(-1, *self.free_shape))
            return ops.xp.concat([values.reshape(some.shape[0], -1), log_jacobian[:, None]], axis=1)

        both = self.members.map(ops, of_member, rows.reshape(*batch, rows.shape[1]))
        return both[..., :-1].reshape(*both.shape[:-1], *self.shape), both[..., -1]
