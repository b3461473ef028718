"""Second step: which of a table's columns are the draws to fit, and on what supports."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fboost.core import Array, Host, Layout, Shape, Site
from fboost.data.supports import read_support
from fboost.data.table import Table
from fboost.data.validation import check_width

Selection = tuple[Layout, dict[str, Array]]
"""Sites, and the draws of each along a first axis."""
_FEW_CHAINS = 50  # a second axis that is longer than this, and than the first, holds the draws


def select(table: Table, sites: Sequence[str] | None, support: Any) -> Selection:
    """Without a model: the names that were asked for, or else all."""
    available = [""]
    if table.is_named or sites is not None:
        wanted = [*(support if isinstance(support, Mapping) else ()), *as_names(sites)]
        available = table.names([str(name).strip() for name in wanted])
    arrays = table.floats(available if sites is None else pick_names(sites, available))
    return declared_layout(table.host, arrays, by_known_names(support, available)), arrays


def select_like(table: Table, layout: Layout) -> dict[str, Array]:
    """The draws of a fit's sites. Of a plate that has grown, they are the first entries."""
    if not (layout.named and table.is_named):
        arrays = select(table, None, None)[1] if table.is_named else table.floats([""])
        if (size := sum(values[0].size for values in arrays.values())) != layout.size:
            raise ValueError(f"The draws have {size} columns, and the fit has {layout.size}.")
        return arrays
    arrays = table.floats(pick_names(layout.names, table.names(layout.names)))
    for site, (name, values) in zip(layout.sites, arrays.items(), strict=True):
        leading = values.ndim - len(site.shape)
        if leading < 1 or any(np.less(values.shape[leading:], site.shape)):
            raise ValueError(
                f"{name!r} has shape {values.shape[1:]} in the draws, but {site.shape} in the fit."
            )
        arrays[name] = site.leading(values).reshape(-1, *site.shape)
    return arrays


def pick_names(wanted: Sequence[str] | str, available: Sequence[str]) -> list[str]:
    spelt = {name.strip(): name for name in available}
    names = [spelt.get(str(name).strip(), name) for name in as_names(wanted)]
    if not names or any(name not in available for name in names):
        unknown = [name for name in names if name not in available]
        raise ValueError(f"Cannot pick {unknown}. Choose one or more of {list(available)}.")
    return list(dict.fromkeys(names))


def as_names(wanted: Sequence[str] | str | None) -> list[str]:
    return [wanted] if isinstance(wanted, str) else [*(() if wanted is None else wanted)]


def by_known_names(support: Any, names: Sequence[str]) -> Any:
    """A dict of supports with its keys spelt as these names are."""
    if not isinstance(support, Mapping):
        return support
    spelt = {name.strip(): name for name in names}
    if unknown := [name for name in support if str(name).strip() not in spelt]:
        known = [name for name in names if name]
        raise ValueError(
            f"support names {unknown}, but the draws have {known or 'no names'}. Correct or "
            "remove those."
        )
    return {spelt[str(name).strip()]: one for name, one in support.items()}


def supports_by_name(support: Any, names: Sequence[str]) -> Mapping[str, Any]:
    if support is None or isinstance(support, Mapping):
        return support or {}
    if not isinstance(support, list | tuple) or len(names) == 1:
        return dict.fromkeys(names, support)
    if len(support) != len(names):
        raise ValueError(
            f"support lists {len(support)} constraints for the names {list(names)}. Pass a "
            "dict by name."
        )
    return dict(zip(names, support, strict=True))


def declared_layout(host: Host, arrays: Mapping[str, Array], support: Any) -> Layout:
    for name, values in arrays.items():
        if not values.ndim or not values.size:
            raise ValueError(
                f"{name or 'The data'} is empty or a single value (shape {values.shape}). Pass "
                "one draw in each row."
            )
        if name and values.ndim > 1 and values.shape[1] > max(len(values), _FEW_CHAINS):
            raise ValueError(
                f"{name!r} has shape {values.shape}, which is {len(values)} draws. If its first "
                "two axes are chains and draws, join them with .reshape(-1, *shape[2:]), or pass "
                "model=. Otherwise there are too few rows."
            )
        if not name and values.ndim > 2 and getattr(support, "event_dim", 0) != values.ndim - 1:
            raise ValueError(
                f"Rows must have shape (n,) or (n, d), not {values.shape}. Reshape chains or "
                f"walkers with .reshape(-1, {values.shape[-1]}), whichever axis comes first, or "
                "pass draws of a matrix as a dict, {'name': draws}."
            )
    check_width(sum(values[0].size for values in arrays.values()))
    declared = supports_by_name(support, list(arrays))

    def site(name: str, shape: Shape) -> Site:
        what = repr(name) if name else "the data"
        return Site(name, shape, read_support(host, declared.get(name), shape, what))

    return Layout(tuple(site(name, values.shape[1:]) for name, values in arrays.items()))
