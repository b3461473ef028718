"""A table as it was read, in which names find their columns and rows are stacked."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from fboost.core import Array, Host
from fboost.data.indexed import by_array, joined
from fboost.data.reading import as_floats, empty_rows, is_index, read_columns
from fboost.data.validation import check_weights


class Table:
    """A name finds its own column, or else the columns of its entries. Plain rows are called ""."""

    def __init__(self, host: Host, data: Any, weights: Any = None) -> None:
        named, self._weights = read_columns(data, weights)
        self.host, self.is_named, self._data = host, named is not None, data
        self._columns = {"": data} if named is None else named
        self._arrays = by_array(self._columns)
        # What may be a draw of something, though nothing asks for it by name.
        self._filled = [
            name
            for name, values in self._columns.items()
            if not self.is_named or not (is_index(host, name, values) or self._is_empty(name))
        ]

    def __contains__(self, name: str) -> bool:
        return bool(self._sources(name))

    def require_names(self) -> None:
        if not self.is_named:
            raise ValueError(
                "sites= and model= need named draws. Pass a dict such as {'theta': draws}."
            )

    def _sources(self, name: str) -> list[str]:
        name = name.strip()
        own = name in self._columns and bool(name) == self.is_named
        return [name] if own else list(self._arrays.get(name, ()))

    def _empty_rows_of(self, name: str) -> Array:
        try:
            return empty_rows(self.host, name, self._columns[name])
        except ValueError:  # ragged, which matters only if it is to be fitted
            return np.zeros(0, bool)

    def _is_empty(self, name: str) -> bool:
        empty = self._empty_rows_of(name)
        return bool(empty.size and empty.all())

    def floats(self, names: Sequence[str], booleans: bool = False) -> dict[str, Array]:
        sources = [source for name in names for source in self._sources(name)]
        arrays = as_floats(
            self.host, {source: self._columns[source] for source in sources}, booleans
        )
        return {
            name: arrays[name.strip()]
            if name.strip() in self._columns
            else joined(name, self._arrays[name.strip()], arrays)
            for name in names
        }

    def peek(self, name: str) -> Array | None:
        """A name's draws, if it has sound ones."""
        with suppress(ValueError):
            return self.floats([name])[name] if name in self else None
        return None

    def names(self, wanted: Collection[str]) -> list[str]:
        """In the table's order, with the `wanted` names in the place of their columns."""
        self.require_names()
        owners = {source: name for name in wanted for source in self._sources(name)}
        kept = set(self._filled)
        if "" in kept:
            raise ValueError("A column has an empty name. Name it or drop it.")
        names = (owners.get(name, name) for name in self._columns if name in owners or name in kept)
        return list(dict.fromkeys(names))

    def unused(self, known: Collection[str]) -> list[str]:
        used = {source for name in known for source in self._sources(name)}
        return [name for name in self._filled if name not in used]

    def rows(self, arrays: Mapping[str, Array]) -> tuple[Array, Array | None]:
        """These draws side by side, and any weights, less the rows that hold nothing at all."""
        if not arrays:
            raise ValueError(
                "There is nothing to fit. Pass draws of at least one column, or of one of the "
                "model's latent sites."
            )
        counts = {name: len(values) for name, values in arrays.items()}
        if (count := min(counts.values())) < max(counts.values()):
            raise ValueError(
                f"The names have different numbers of draws, {counts}. Give each the same number."
            )
        rows = _side_by_side(arrays, count)
        empty = self._empty_rows(lone=not self.is_named and rows.shape[1] == 1)
        kept = ~empty if len(empty) == count and empty.any() and not empty.all() else slice(None)
        if self._weights is None:
            return rows[kept], None
        weights = as_floats(self.host, {"weights": self._weights})["weights"]
        return rows[kept], check_weights(weights, count, kept)

    def with_values(self, arrays: Mapping[str, Array], values: Any) -> tuple[Array, Array]:
        """These draws side by side, and a log-density's values in the same order."""
        count = len(next(iter(arrays.values())))
        ordered = read_columns(self._data, values, "log_density")[1]
        floats = as_floats(self.host, {"log_density": ordered})["log_density"]
        if floats.size != count or floats.ndim > 2:
            raise ValueError(
                f"log_density has shape {floats.shape}, but there are {count} rows. Give one "
                "value for each, or a function."
            )
        if not np.isfinite(floats).any():
            raise ValueError("log_density has no finite value. Correct it, or leave it out.")
        return _side_by_side(arrays, count), floats.ravel()

    def _empty_rows(self, lone: bool) -> Array:
        """In a lone column, a gap is a missing value instead."""
        masks = list(map(self._empty_rows_of, self._filled))
        lone = lone or (len(masks) == 1 and np.ndim(self._columns[self._filled[0]]) < 2)
        if lone or len({len(mask) for mask in masks}) != 1:
            return np.zeros(0, bool)
        return reduce(np.logical_and, masks)


def _side_by_side(arrays: Mapping[str, Array], count: int) -> Array:
    return np.concatenate([values.reshape(count, -1) for values in arrays.values()], axis=1)
