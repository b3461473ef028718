"""From whatever `fit` was given to clean, weighted, grouped rows with a layout."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fboost.adoption import adopt, require_alike
from fboost.backend import Array
from fboost.fitting.sample import Sample
from fboost.host import Host, Model
from fboost.inputs import checks
from fboost.inputs.chains import count_walkers, in_blocks
from fboost.inputs.grids import histogram, is_lattice
from fboost.inputs.piles import find_piles
from fboost.inputs.selection import Columns, as_names, model_draws, pick_names
from fboost.inputs.sites import Survey, survey
from fboost.inputs.supports import read_support
from fboost.inputs.tables import as_floats, empty_rows, read_columns
from fboost.inputs.ties import merge_repeats, off_bounds, untie
from fboost.space.layout import Layout, Site

# Against the largest weight. A million such rows together would not move a fit.
_NEGLIGIBLE_WEIGHT = 1e-12


class Table(NamedTuple):
    layout: Layout
    rows: Array
    weights: Array | None


def read_draws(
    host: Host,
    data: Any,
    support: Any,
    weights: Any,
    sites: Sequence[str] | None,
    model: Model | None,
    base: Any,
    seed: int,
) -> tuple[Layout, Sample]:
    """Rows strictly inside the support, which is the base's where nothing else declares one."""
    table = read_table(host, data, support, sites, model, weights)
    if support is None and model is None and not isinstance(base, str):
        adopted = adopt(host, base)
        require_alike(base, adopted, table.layout)
        table = table._replace(layout=table.layout.over(adopted.regions))
    return table.layout, _clean(table, np.random.default_rng([seed, 0]))


def read_table(
    host: Host,
    data: Any,
    support: Any,
    sites: Sequence[str] | None,
    model: Model | None,
    weights: Any = None,
) -> Table:
    named, weights = read_columns(data, weights)
    if named is not None:
        columns = Columns(host, named)
        layout, arrays = _named_draws(host, columns, support, sites, model)
        empty = columns.empty_rows()
    elif sites is not None or model is not None:
        raise ValueError(
            "sites= and model= need named draws. Pass a dict such as {'theta': draws}."
        )
    else:
        arrays = as_floats(host, {"": data})
        layout = _declared_layout(host, arrays, by_known_names(support, [""]))
        empty = empty_rows(host, "", arrays[""]) & (layout.size > 1)
    if len(lengths := {len(values) for values in arrays.values()}) > 1:
        counts = {name: len(values) for name, values in arrays.items()}
        raise ValueError(
            f"The names have different numbers of draws, {counts}. Give each the same number."
        )
    count = lengths.pop()
    rows = np.concatenate([values.reshape(count, -1) for values in arrays.values()], axis=1)
    kept = ~empty if len(empty) == count and empty.any() and not empty.all() else slice(None)
    if weights is not None:
        weights = checks.check_weights(
            as_floats(host, {"weights": weights})["weights"], count, kept
        )
    return Table(layout, rows[kept], weights)


def _named_draws(
    host: Host, columns: Columns, support: Any, sites: Sequence[str] | None, model: Model | None
) -> tuple[Layout, dict[str, Array]]:
    if model is None:
        wanted = [*(support if isinstance(support, Mapping) else ()), *as_names(sites)]
        available = columns.names([str(name).strip() for name in wanted])
        arrays = columns.floats(available if sites is None else pick_names(sites, available))
    else:
        found = survey(model, columns.peek)
        available, arrays = list(found.sites), model_draws(columns, model, found, sites)
    support = by_known_names(support, available)
    if not arrays:
        raise ValueError(
            "There is nothing to fit. Pass draws of at least one column, or of one of the "
            "model's latent sites."
        )
    if model is None:
        return _declared_layout(host, arrays, support), arrays
    for name, values in arrays.items():
        # A sampler may wind an angle round any number of times.
        if found.sites[name].is_angle and name not in _supports_by_name(support, list(arrays)):
            wound = (values + math.pi) % (2 * math.pi) - math.pi
            arrays[name] = np.where(np.abs(values) > math.pi, wound, values)
    return model_layout(model, found, list(arrays), support), arrays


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


def _supports_by_name(support: Any, names: Sequence[str]) -> Mapping[str, Any]:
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


def model_layout(model: Model, found: Survey, names: Sequence[str], support: Any) -> Layout:
    """A declared support takes the place of the model's."""
    checks.check_width(sum(math.prod(found.sites[name].shape) for name in names))
    declared = _supports_by_name(support, names)

    def site(name: str) -> Site:
        facts = found.sites[name]
        if name in declared:
            return Site(
                name, facts.shape, read_support(model.host, declared[name], facts.shape, repr(name))
            )
        return Site(name, facts.shape, facts.regions(model, name))

    return Layout(tuple(map(site, names)))


def _declared_layout(host: Host, arrays: Mapping[str, Array], support: Any) -> Layout:
    for name, values in arrays.items():
        if not values.ndim or not values.size:
            raise ValueError(
                f"{name or 'The data'} is empty or a single value (shape {values.shape}). Pass "
                "one draw in each row."
            )
        if name and values.ndim > 1 and values.shape[1] > max(len(values), 50):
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
    checks.check_width(sum(values[0].size for values in arrays.values()))
    declared = _supports_by_name(support, list(arrays))
    return Layout(
        tuple(
            Site(
                name,
                values.shape[1:],
                read_support(
                    host, declared.get(name), values.shape[1:], repr(name) if name else "the data"
                ),
            )
            for name, values in arrays.items()
        )
    )


def _clean(table: Table, rng: np.random.Generator) -> Sample:
    layout, listed, given = table
    weights = np.ones(len(listed)) if given is None else given
    kept = weights > _NEGLIGIBLE_WEIGHT
    rows, weights = checks.check_values(layout, listed[kept]), weights[kept]
    if given is not None and is_lattice(layout, listed):
        sample = histogram(layout, listed, rows, weights, rng)
        off_bounds(layout, sample.rows, rng)
        return sample
    walkers = count_walkers(np.where(kept[:, None], listed, rows.mean(0)))
    if walkers > 1:
        order = np.argsort(np.flatnonzero(kept) % walkers, kind="stable")
        rows, weights = rows[order], weights[order]
    checks.check_rows(layout, len(rows), weighted=not kept.all())
    piles = find_piles(layout, rows, weights)
    rows, weights = merge_repeats(rows, weights, piles, rng)
    if len(rows) > 1:  # a lone row is better described as constant columns
        checks.check_worth(layout, weights, weighted=given is not None)
    checks.check_vector_piles(layout, Sample.independent(rows, weights))
    checks.check_columns(layout, Sample.independent(rows, weights))
    sample = in_blocks(rows, weights)
    untie(layout, sample.rows, piles, rng)
    return sample
