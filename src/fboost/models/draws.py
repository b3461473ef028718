"""Selecting a table's columns by a model's sites, which also give their shapes and supports."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fboost.core import ANGLE, Array, Layout, Model, Shape, Site
from fboost.data.selection import Selection, by_known_names, pick_names, supports_by_name
from fboost.data.supports import read_support
from fboost.data.table import Table
from fboost.data.validation import check_width
from fboost.models.requirements import changed_shape
from fboost.models.structure import Structure, read_structure
from fboost.models.targets import deterministic_draws


def select_sites(
    table: Table, model: Model, sites: Sequence[str] | None, support: Any
) -> Selection:
    table.require_names()
    found = read_structure(model, table.peek)
    arrays = _site_draws(table, model, found, sites)
    support = by_known_names(support, list(found.sites))
    declared = supports_by_name(support, list(arrays))
    for name, values in arrays.items():
        # A sampler may wind an angle round any number of times.
        if found.sites[name].is_angle and name not in declared:
            arrays[name] = np.where(np.abs(values) > math.pi, ANGLE.wrap(values), values)
    return model_layout(model, found, list(arrays), support), arrays


def model_layout(model: Model, found: Structure, names: Sequence[str], support: Any) -> Layout:
    """A declared support takes the place of the model's."""
    check_width(sum(math.prod(found.sites[name].shape) for name in names))
    declared = supports_by_name(support, names)

    def site(name: str) -> Site:
        facts = found.sites[name]
        if name not in declared:
            return Site(name, facts.shape, facts.constraints(model, name))
        own = read_support(model.host, declared[name], facts.shape, repr(name))
        return Site(name, facts.shape, own)

    return Layout(tuple(map(site, names)))


def _site_draws(
    table: Table, model: Model, found: Structure, sites: Sequence[str] | None
) -> dict[str, Array]:
    """Of the sites that were asked for, or else of every latent site that has draws."""
    latent = [name for name in found.latents if name in table]
    if sites is None:
        _require_none_forgotten(table, found)
    names = latent if sites is None else pick_names(sites, [*latent, *found.deterministic])
    computed = [name for name in names if name not in table]
    if computed and (missing := [name for name in found.latents if name not in latent]):
        raise ValueError(
            f"{computed} have no draws, and cannot be computed without those of {missing}. Pass "
            "draws of either."
        )
    needed = dict.fromkeys(names + latent * bool(computed))
    arrays = table.floats([name for name in needed if name in table])
    draws = {name: _as_draws(name, one, found.sites[name].shape) for name, one in arrays.items()}
    if computed:
        draws |= deterministic_draws(model, found, {name: draws[name] for name in latent}, computed)
    return {name: draws[name] for name in names}


def _require_none_forgotten(table: Table, found: Structure) -> None:
    continuous = [name for name, facts in found.latents.items() if not facts.discrete]
    forgotten = [name for name in continuous if name not in table]
    if forgotten and (unused := table.unused([*found.sites, *found.observed])):
        drawn = [name for name in found.latents if name in table]
        raise ValueError(
            f"The latent sites {forgotten} have no draws, while the columns {unused[:12]} match "
            "no site. Rename the columns"
            + f" or, to leave those sites on their old priors, pass sites={drawn}" * bool(drawn)
            + "."
        )


def _as_draws(name: str, values: Array, shape: Shape) -> Array:
    """One draw in each row, without chains or the axes of one with which Pyro pads for plates."""
    leading = values.ndim - len(shape)
    if leading < 1 or values.shape[leading:] != shape or math.prod(values.shape[2:leading]) != 1:
        raise changed_shape(name, values.shape[1:], shape)
    return values.reshape(math.prod(values.shape[:leading]), *shape)
