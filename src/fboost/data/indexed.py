"""Columns that hold single entries of an array, as Stan, ArviZ, PyMC and R name them."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from fboost.core import Array

# theta[1,2] or theta[1][2]; theta.1.2, after which R adds a dot; and theta__0_1.
_ENTRY = re.compile(r"(.+?)\s*((?:\[\s*\d+(?:\s*,\s*\d+)*\s*\])+|(?:\.\d+)+\.?|__\d+(?:_\d+)*)")
# ArviZ's data frames have tuples for names: perhaps the group, the entry, and its coordinates.
_TUPLE = re.compile(r"\((?:'posterior', )?'([^']+)'.*\)")

Entries = dict[str, tuple[int, ...]]
"""The index of each column of one array."""


def by_array(names: Iterable[str]) -> dict[str, Entries]:
    """For each name that columns may be the entries of, those columns."""
    arrays: dict[str, Entries] = {}
    for name in names:
        label = wrapped[1] if (wrapped := _TUPLE.fullmatch(name)) else name
        if entry := _ENTRY.fullmatch(label):
            arrays.setdefault(entry[1], {})[name] = tuple(map(int, re.findall(r"\d+", entry[2])))
        elif wrapped:
            arrays.setdefault(label, {})[name] = ()
    return arrays


def joined(name: str, entries: Entries, columns: Mapping[str, Array]) -> Array:
    """The draws of a whole array, whose entries are counted from 0 or from 1."""
    indices = sorted(entries.values())
    first = min([1, *indices[0]])
    shape = tuple(last + 1 - first for last in indices[-1])
    flat = all(columns[column].shape == (len(columns[column]),) for column in entries)
    # Sizes are compared first, since a stray index may be huge.
    whole = flat and np.prod(shape, dtype=float) == len(indices)
    if not whole or indices != [tuple(at + first for at in index) for index in np.ndindex(shape)]:
        raise ValueError(
            f"The columns {list(entries)[:12]} are not the entries of one whole array {name!r}. "
            "Give each entry once, counted from 0 or from 1."
        )
    stacked = np.column_stack([columns[key] for key in sorted(entries, key=entries.__getitem__)])
    return stacked.reshape(len(stacked), *shape)
