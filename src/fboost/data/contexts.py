"""Parting a table into the context that a family is given, and the sites that it describes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fboost.core import REAL, Array, Layout, Site
from fboost.data.selection import Selection, as_names, declared_layout, pick_names
from fboost.data.table import Table
from fboost.data.validation import check_width


class Parted(NamedTuple):
    contexts: Layout  # without names, each column is a site that is called by its number
    layout: Layout
    rows: Array  # the contexts' columns, and then the others
    weights: Array | None


def part_by_name(
    table: Table,
    given: Sequence[str] | str,
    sites: Sequence[str] | None,
    support: Any,
    latents: Sequence[str] | None,
    select: Callable[[Sequence[str], Any], Selection],
) -> Parted:
    """`select` takes the other sites, which by default are any model's `latents`."""
    given = [str(name).strip() for name in np.atleast_1d(given).tolist()]
    declared = support if isinstance(support, Mapping) else ()
    wanted = [str(name).strip() for name in (*given, *as_names(sites), *declared)]
    given = pick_names(given, available := table.names(wanted))
    every = [name for name in latents if name in table] if latents is not None else available
    every = every if sites is None else [str(name).strip() for name in as_names(sites)]
    free = _others(every, given)
    layout, arrays = select(free, _of_the_free(support, every, free))
    contexts = table.floats(given, booleans=True)
    return _parted(
        table, {name: np.atleast_1d(one) for name, one in contexts.items()}, layout, arrays
    )


def part_by_number(table: Table, given: Sequence[int] | int, support: Any) -> Parted:
    rows, numbers = table.floats([""], booleans=True)[""], np.atleast_1d(given)
    if rows.ndim != 2:
        raise ValueError(f"With given=, rows must have shape (n, d), not {rows.shape}.")
    every = list(range(count := rows.shape[1]))
    is_valid = numbers.dtype.kind in "iu" and ((-count <= numbers) & (numbers < count)).all()
    if not is_valid or not 0 < len(set(numbers % count)) == len(numbers):
        raise ValueError(
            f"These rows have no names, so given= takes different column numbers below {count}, "
            f"not {given}."
        )
    free = _others(every, (numbers % count).tolist())
    arrays = {"": rows[:, free]}
    layout = declared_layout(table.host, arrays, _of_the_free(support, every, free))
    return _parted(table, {str(at): rows[:, at] for at in numbers}, layout, arrays)


def _others(every: Sequence[Any], given: Sequence[Any]) -> list[Any]:
    if not (free := [key for key in every if key not in given]):
        raise ValueError("Every column is given, so none is left to fit. Leave one out of given=.")
    return free


def _of_the_free(support: Any, every: Sequence[Any], free: Sequence[Any]) -> Any:
    """A list may also have entries for the given columns, which play no part."""
    if isinstance(support, list | tuple) and len(support) == len(every):
        return [one for key, one in zip(every, support, strict=True) if key in free]
    return support


def _parted(
    table: Table, contexts: dict[str, Array], layout: Layout, arrays: dict[str, Array]
) -> Parted:
    sites = [Site(name, one.shape[1:], (REAL,) * one[0].size) for name, one in contexts.items()]
    check_width((given := Layout(tuple(sites))).size + layout.size)
    return Parted(given, layout, *table.rows(contexts | arrays))
