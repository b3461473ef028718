"""The public methods of BoostedBatch: a distribution whose members differ along its batch."""

import math
import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self

import numpy as np

from fboost.core import Array, Host, Key, Layout, Shape, as_rows, is_array, map_arrays
from fboost.fits.batch import Batch
from fboost.fits.family import ConditionalDensity, Family
from fboost.fits.stack import Stack
from fboost.io import files
from fboost.io.schema import as_saved
from fboost.named import NamedSites
from fboost.queries import expanded_shape
from fboost.transforms.preconditioner import Preconditioner


@dataclass(frozen=True, eq=False)
class Members:
    """A family or some fits, in a host's arrays. To a compiler it is part of the program."""

    host: Host
    saved: Any  # in NumPy
    density: ConditionalDensity | Stack
    shared: Preconditioner  # which suits any member
    own: Preconditioner  # for all of them, in order
    distribution_type: Any  # of one fit
    made: dict[Any, Any] = field(default_factory=dict)  # from it, since a model asks at every run

    @classmethod
    def of(cls, record: Family | Batch, host: Host, distribution_type: Any) -> Self:
        host = host.widened(record.needs_float64) if record.needs_float64 else host
        with host.eagerly():
            dtype = host.numpy_dtype
            saved = map_arrays(record, lambda array: np.asarray(array, dtype))
            if isinstance(record := as_saved(record, dtype), Family):
                parts: Any = record.density, record.preconditioner, record.preconditioner
            else:
                parts = Stack.of([fit.density for fit in record.members]), *record.preconditioners()
            density, shared, own = host.place(parts)
        return cls(host, saved, density, shared, own, distribution_type)

    @property
    def is_family(self) -> bool:
        return isinstance(self.saved, Family)

    def member(self, index: int) -> Any:
        if index not in self.made:
            with self.host.eagerly():
                self.made[index] = self.distribution_type._from_numpy(
                    self.saved.members[index], self.host
                )
        return self.made[index]

    def some(self, indices: tuple[int, ...]) -> Self:
        if indices not in self.made:
            batch = Batch(tuple(self.saved.members[at] for at in indices))
            self.made[indices] = self.of(batch, self.host, self.distribution_type)
        return self.made[indices]


class BoostedBatchBase(NamedSites):
    """`_choice` is a family's contexts (*batch, c), or members' numbers, or None for them all."""

    _batch_shape: Any
    event_shape: Any

    @abstractmethod
    def __init__(self, members: Members, choice: Array | None = None) -> None:
        self._members, self._choice = members, choice
        self._repeated: Shape = ()  # to which all the members in order have been expanded

    @property
    def _layout(self) -> Layout:
        return self._members.saved.layout

    @property
    def _host(self) -> Host:
        return self._members.host

    @property
    def _preconditioner(self) -> Preconditioner:
        return self._members.own if self._choice is None else self._members.shared

    @property
    def _shape(self) -> Shape:
        """Read from the array, to which `vmap` and `scan` add axes."""
        if self._choice is None:
            return np.broadcast_shapes(self._repeated, (len(self._members.saved.members),))
        shape = tuple(map(int, self._choice.shape))
        return shape[:-1] if self._members.is_family else shape

    def _log_prob(self, value: Array) -> Array:
        if isinstance(value, Mapping):
            raise TypeError("log_prob takes flat rows: pass q.flatten(named).")
        host, density = self._host, self._members.density
        rows, batch = as_rows(host.as_value(value), self._layout.event_shape)
        shape = np.broadcast_shapes(batch, self._shape)
        if not math.prod(shape):
            return host.ops.zeros(shape, rows)
        arguments = self._choice, rows.reshape(*batch, self._layout.size)
        return host.ops.xp.broadcast_to(
            host.run(type(density).log_prob, density, arguments, None), shape
        )

    def _sample(self, key: Key, sample_shape: Sequence[int]) -> Array:
        density, batch = self._members.density, (*map(int, sample_shape), *self._shape)
        if not math.prod(batch):
            return self._host.to_host(np.zeros(batch + self._layout.event_shape))
        rows = self._host.run(type(density).sample, density, (key, self._choice), batch)
        return rows.reshape(batch + self._layout.event_shape)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        """The same members, repeated independently over a larger batch.

        Args:
            batch_shape: To which its own broadcasts.

        Returns:
            A distribution that shares its arrays with this one.
        """
        shape, choice = expanded_shape(self._shape, batch_shape), self._choice
        if choice is not None:
            choice = self._host.ops.xp.broadcast_to(
                choice, (*shape, *choice.shape[len(self._shape) :])
            )
        expanded = type(self)(self._members, choice)
        expanded._repeated = shape
        return expanded

    def __getitem__(self, index: Any) -> Any:
        """Some members, as an array of the batch shape would give them.

        Of what `fit_batch` gives, a whole number picks a `BoostedDistribution`. An array may be
        traced, as a plate's subsample is.
        """
        members, host, choice = self._members, self._host, self._choice
        if members.is_family:
            each = index if isinstance(index, tuple) else (index,)
            return type(self)(members, self._choice[(*each, slice(None))])  # type: ignore[index]
        if choice is None:
            numbers = np.broadcast_to(np.arange(len(members.saved.members)), self._shape)
            if isinstance(index, int | np.integer | slice | list) and numbers.ndim == 1:
                if np.ndim(picked := numbers[index]) == 0:
                    return members.member(int(picked))
                if np.ndim(picked) == 1 and len(picked):
                    return type(self)(members.some(tuple(picked.tolist())))
            if is_array(index) and not host.is_traced(index):
                # In NumPy, since jax would not refuse a number that is too large.
                return type(self)(members, host.to_host(numbers[host.to_numpy(index)]))
            choice = host.to_host(numbers)
        return type(self)(members, choice[index])

    def __iter__(self) -> Iterator[Any]:
        if not self._shape:
            raise TypeError("This distribution has no batch to go through.")
        return (self[at] for at in range(self._shape[0]))

    @property
    def mean(self) -> Array:
        """Each member's, as for a `BoostedDistribution`.

        Raises:
            NotImplementedError: For a family's distribution.
        """
        return self._moment("mean")

    @property
    def variance(self) -> Array:
        """Of each column, in the same way as `mean`."""
        return self._moment("variance")

    def _moment(self, name: str) -> Array:
        members, ops = self._members, self._host.ops
        if members.is_family:
            raise NotImplementedError(f"A family has no closed {name}. Take that of its draws.")
        every = (members.member(at) for at in range(len(members.saved.members)))
        moments = ops.xp.stack([getattr(one, name) for one in every])
        moments = moments if self._choice is None else moments[ops.as_index(self._choice)]
        return ops.xp.broadcast_to(moments, (*self._shape, *self._layout.event_shape))

    def rsample(self, *_: Any, **__: Any) -> NoReturn:
        """Not available: it raises a NotImplementedError that says what to use instead."""
        raise NotImplementedError(
            "A fit's draws have no gradient. Use sample(), or biject_to(q.support) with log_prob."
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all the members to one file, which `BoostedDistribution.load` reads in either host.

        Args:
            path: Any file there is replaced, and only once the new one is whole.

        Raises:
            ValueError: If it came from `family.given`. Save the family.
        """
        if self._members.is_family or len(self._shape) != 1:
            raise ValueError(
                "Only a batch of fits along one axis can be saved. Save the family or the batch "
                "that this came from."
            )
        fits, choice = self._members.saved.members, self._choice
        numbers = (
            np.arange(self._shape[0]) % len(fits) if choice is None else self._host.to_numpy(choice)
        )
        files.save(Batch(tuple(fits[int(at)] for at in numbers)), path)

    def __repr__(self) -> str:
        return f"BoostedBatch({self._described}, batch_shape={self._shape})"
