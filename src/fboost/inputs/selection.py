"""Which of a table's columns are the draws to fit, and under which names."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np

from fboost.backend import Array
from fboost.host import Host, Model
from fboost.inputs.indexed import by_array, joined
from fboost.inputs.sites import Survey, as_draws
from fboost.inputs.tables import as_floats, empty_rows, is_index
from fboost.targets import deterministic_draws


class Columns:
    """A table, in which a name finds its own column or else the columns of its entries."""

    def __init__(self, host: Host, columns: Mapping[str, Any]) -> None:
        self._host, self._columns, self._arrays = host, columns, by_array(columns)
        # What may be a draw of something, though nothing asks for it by name.
        self._filled = [
            name
            for name, values in columns.items()
            if not is_index(host, name, values) and not self._is_empty(name)
        ]

    def __contains__(self, name: str) -> bool:
        return bool(self._sources(name))

    def _sources(self, name: str) -> list[str]:
        name = name.strip()
        return [name] if name and name in self._columns else list(self._arrays.get(name, ()))

    def _empty_rows_of(self, name: str) -> Array:
        try:
            return empty_rows(self._host, name, self._columns[name])
        except ValueError:  # ragged, which matters only if it is to be fitted
            return np.zeros(0, bool)

    def _is_empty(self, name: str) -> bool:
        empty = self._empty_rows_of(name)
        return bool(empty.size and empty.all())

    def floats(self, names: Sequence[str]) -> dict[str, Array]:
        sources = [source for name in names for source in self._sources(name)]
        arrays = as_floats(self._host, {source: self._columns[source] for source in sources})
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
        owners = {source: name for name in wanted for source in self._sources(name)}
        kept = set(self._filled)
        if "" in kept:
            raise ValueError("A column has an empty name. Name it or drop it.")
        names = (owners.get(name, name) for name in self._columns if name in owners or name in kept)
        return list(dict.fromkeys(names))

    def unused(self, known: Collection[str]) -> list[str]:
        used = {source for name in known for source in self._sources(name)}
        return [name for name in self._filled if name not in used]

    def empty_rows(self) -> Array:
        """Which rows hold nothing at all. In a lone column, a gap is a missing value instead."""
        masks = list(map(self._empty_rows_of, self._filled))
        if len({len(mask) for mask in masks}) != 1 or (
            len(masks) == 1 and np.ndim(self._columns[self._filled[0]]) < 2
        ):
            return np.zeros(0, bool)
        return reduce(np.logical_and, masks)


def model_draws(
    columns: Columns, model: Model, found: Survey, sites: Sequence[str] | None
) -> dict[str, Array]:
    """Of the sites that were asked for, or else of every latent site that has draws."""
    latent = [name for name in found.latents if name in columns]
    if sites is None:
        _require_none_forgotten(columns, found)
    names = latent if sites is None else pick_names(sites, [*latent, *found.deterministic])
    computed = [name for name in names if name not in columns]
    if computed and (missing := [name for name in found.latents if name not in latent]):
        raise ValueError(
            f"{computed} have no draws, and cannot be computed without those of {missing}. Pass "
            "draws of either."
        )
    draws = {
        name: as_draws(name, values, found.sites[name].shape)
        for name, values in columns.floats(
            [name for name in dict.fromkeys(names + latent * bool(computed)) if name in columns]
        ).items()
    }
    if computed:
        draws |= deterministic_draws(model, found, {name: draws[name] for name in latent}, computed)
    return {name: draws[name] for name in names}


def _require_none_forgotten(columns: Columns, found: Survey) -> None:
    forgotten = [
        name for name, facts in found.latents.items() if name not in columns and not facts.discrete
    ]
    if forgotten and (unused := columns.unused([*found.sites, *found.observed])):
        drawn = [name for name in found.latents if name in columns]
        raise ValueError(
            f"The latent sites {forgotten} have no draws, while the columns {unused[:12]} match "
            "no site. Rename the columns"
            + f" or, to leave those sites on their old priors, pass sites={drawn}" * bool(drawn)
            + "."
        )


def pick_names(wanted: Sequence[str] | str, available: Sequence[str]) -> list[str]:
    spelt = {name.strip(): name for name in available}
    names = [spelt.get(str(name).strip(), name) for name in as_names(wanted)]
    if not names or any(name not in available for name in names):
        unknown = [name for name in names if name not in available]
        raise ValueError(f"Cannot pick {unknown}. Choose one or more of {list(available)}.")
    return list(dict.fromkeys(names))


def as_names(wanted: Sequence[str] | str | None) -> list[str]:
    return [wanted] if isinstance(wanted, str) else [*(() if wanted is None else wanted)]
