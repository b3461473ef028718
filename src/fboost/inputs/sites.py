"""Reading a model's latent sites: their shapes, their supports and their parents."""

import math
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from fboost.backend import Array
from fboost.host import Latent, Model
from fboost.inputs.supports import read_support
from fboost.space.layout import Layout, Region

_RUNS = 8  # at different values, to see whether a support moves with them


class SiteFacts(NamedTuple):
    shape: tuple[int, ...]
    supports: list[Any]  # one constraint from each run
    proper: bool  # whether its log_prob is the density of its draws
    partners: tuple[str, ...]  # the sites that share its prior, if that is an earlier fit

    def regions(self, model: Model, name: str) -> tuple[Region, ...]:
        readings = {
            read_support(model.host, support, self.shape, repr(name)) for support in self.supports
        }
        if len(readings) > 1:
            raise ValueError(
                f"The support of {name!r} depends on another latent site. Declare fixed bounds "
                f"that hold for all of its draws, with support={{{name!r}: ...}}, or "
                "reparameterise it."
            )
        return readings.pop()


class Survey(NamedTuple):
    sites: dict[str, SiteFacts]
    largest: int  # elements in the largest site, observed ones included
    subsampled: bool


def survey(model: Model, draws: Mapping[str, Array], runs: int = _RUNS) -> Survey:
    """Run the model at some of the draws, which have one or two leading axes, or at any values."""

    def value_of(run: int, name: str, site: Latent) -> Array | None:
        if name not in draws or site.distribution.support.is_discrete:
            return None
        size = math.prod(site.shape)
        if not draws[name].size or draws[name].size % size:
            return None
        values = draws[name].reshape(-1, *site.shape)
        return model.host.to_host(values[(len(values) - 1) * run // max(runs - 1, 1)])

    traces = [model.trace(partial(value_of, run), run) for run in range(runs)]
    if any(list(trace.latents) != list(traces[0].latents) for trace in traces):
        raise ValueError(
            "The model's latent sites change from run to run. Sample the same ones every time."
        )
    sites = {
        name: SiteFacts(
            shape,
            [trace.latents[name].distribution.support for trace in traces],
            is_proper(distribution),
            getattr(distribution, "partners", (name,)),
        )
        for name, (shape, distribution) in traces[0].latents.items()
    }
    return Survey(sites, traces[0].largest, traces[0].subsampled)


def as_draws(name: str, values: Array, shape: tuple[int, ...]) -> Array:
    """One draw in each row, without chains or the axes of one with which Pyro pads for plates."""
    leading = values.ndim - len(shape)
    if leading < 1 or values.shape[leading:] != shape or math.prod(values.shape[2:leading]) != 1:
        raise changed_shape(name, values.shape[1:], shape)
    return values.reshape(math.prod(values.shape[:leading]), *shape)


def changed_shape(name: str, fitted: tuple[int, ...], in_model: tuple[int, ...]) -> ValueError:
    return ValueError(
        f"{name!r} has shape {tuple(in_model)} in the model, but {tuple(fitted)} in the draws. "
        "Leave it out with sites=[...], or use the model and arguments that the draws came from."
    )


def is_proper(distribution: Any) -> bool:
    while distribution is not None:
        if type(distribution).__name__ in ("MaskedDistribution", "ImproperUniform"):
            return False
        distribution = getattr(distribution, "base_dist", None)
    return True


def require_sites(names: Collection[str], latent: Collection[str]) -> None:
    if missing := [name for name in names if name not in latent]:
        raise ValueError(
            f"The model has no latent site {missing}; it has {list(latent)}. Keep only the "
            "sites that it has, with marginal([...]) or sites=[...]."
        )


def require_shapes(layout: Layout, found: Survey) -> None:
    require_sites(layout.names, found.sites)
    for site in layout.sites:
        if found.sites[site.name].shape != site.shape:
            raise changed_shape(site.name, site.shape, found.sites[site.name].shape)


def require_proper(found: Survey, names: Collection[str], remedy: str) -> None:
    if improper := [name for name in names if not found.sites[name].proper]:
        raise ValueError(f"{improper} have no proper prior. {remedy}")


def require_partners(found: Survey, names: Collection[str]) -> None:
    for name in names:
        if behind := [other for other in found.sites[name].partners if other not in names]:
            raise ValueError(
                f"{name!r} shares a joint prior with {behind}, from an earlier fit, and cannot "
                "be parted from them. Use the original model, or carry them too."
            )


def require_parents(model: Model, names: Collection[str], latent: Collection[str]) -> None:
    """A joint prior cannot stand in for a site whose prior is conditional on one left behind."""
    if set(latent) <= set(names):
        return
    parents = model.parents()
    for name in names:
        if behind := sorted(parents[name] & set(latent) - set(names)):
            raise ValueError(
                f"The prior of {name!r} depends on {behind}, which the fit does not carry: "
                f"replacing it would cut that link. Carry {behind} too, or leave {name!r} out."
            )
