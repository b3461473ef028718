"""Reading a model's sites: their shapes, their supports and their parents."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fboost.backend import Array
from fboost.host import Host, Latent, Model, Statement, Trace
from fboost.inputs.supports import read_support
from fboost.introspection import (
    is_angle,
    is_proper,
    joint_of,
    kind_of,
    masks_of,
    support_of,
    unwrapped,
)
from fboost.space.layout import ANGLE, Layout, Region, Site

_RUNS = 8  # at different values, to see whether a support moves with them
# The hosts' reparameterisers that sample one name and leave its prior, or a part, under another.
_MOVED_PRIORS = (r"(.+)_unwrapped", r"\1_factor"), (r"(.+)_(?:split_\d+|updated)", r"\1")
# Their draws have point masses, or their log_prob is a probability or is unnormalised.
_NO_DENSITY = re.compile("Delta|Empirical|Hurdle|ZeroInflated|Censored|StraightThrough|MRF")


class SiteFacts(NamedTuple):
    shape: tuple[int, ...]
    supports: list[Any]  # one constraint from each run
    distribution: Any = None  # from the first run; a deterministic site has none
    partners: tuple[str, ...] = ()  # the latent sites with which it shares one prior
    is_conditional: bool = False  # whether that prior also covers a site that is fixed
    prior_factor: str = ""  # where a reparameteriser has put its prior
    is_angle: bool = False

    @property
    def discrete(self) -> bool:
        return bool(self.supports[0].is_discrete)

    @property
    def drawable(self) -> bool:
        return is_proper(self.distribution)

    @property
    def proper(self) -> bool:
        """Whether its log_prob is the density of its draws."""
        return self.drawable and not self.is_conditional

    def regions(self, model: Model, name: str) -> tuple[Region, ...]:
        return (ANGLE,) * math.prod(self.shape) if self.is_angle else self.bounds(model, name)

    def bounds(self, model: Model, name: str) -> tuple[Region, ...]:
        """Where the model lets it lie, which for an angle may be anywhere."""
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
    latents: dict[str, SiteFacts]
    deterministic: dict[str, SiteFacts]
    observed: list[str]
    factors: list[str]  # the terms that are no likelihood of data, and so may be part of a prior
    largest: int  # elements in the largest site, observed ones included
    subsampled: bool

    @property
    def sites(self) -> dict[str, SiteFacts]:
        return self.latents | self.deterministic

    def earlier_fit(self, name: str) -> str:
        """The fingerprint of the fit that is this latent site's prior, if one is."""
        joint = joint_of(self.latents[name].distribution)
        return joint.original._numpy_fit().fingerprint() if joint else ""

    def earlier_fits(self) -> str:
        return " ".join(sorted(set(map(self.earlier_fit, self.latents)))).strip()


def survey(
    model: Model, draws_of: Callable[[str], Array | None] = lambda _: None, runs: int = _RUNS
) -> Survey:
    """Run the model at some of the draws, which have one or two leading axes, or at any values."""

    def value_of(run: int, name: str, site: Latent) -> Array | None:
        draws, size = draws_of(name), math.prod(site.shape)
        if draws is None or site.distribution.support.is_discrete:
            return None
        if not draws.size or draws.size % size:
            return None
        values = draws.reshape(-1, *site.shape)
        value = values[(len(values) - 1) * run // max(runs - 1, 1)]
        return model.host.to_host(value) if np.isfinite(value).all() else None

    traces = [model.trace(partial(value_of, run), run) for run in range(runs)]
    latents, *others = (trace.of_kind("latent") for trace in traces)
    if any(list(other) != list(latents) for other in others):
        raise ValueError(
            "The model's latent sites change from run to run. Sample the same ones every time."
        )
    statements = traces[0].statements
    factors = [name for name in statements if _is_factor(model.host, name, traces)]
    sharing = _sharing(statements, factors)
    with model.host.eagerly():
        facts = {name: _facts(model.host, name, traces, factors, sharing[name]) for name in latents}
    return Survey(
        facts,
        {
            name: SiteFacts(one.shape, [None])
            for name, one in traces[0].of_kind("deterministic").items()
        },
        list(traces[0].of_kind("observed")),
        factors,
        max((math.prod(one.shape) for one in statements.values()), default=1),
        traces[0].subsampled,
    )


def _sharing(statements: Mapping[str, Statement], factors: Collection[str]) -> dict[str, list[str]]:
    """For each site, all those that have the same prior, itself included."""
    groups: dict[Any, list[str]] = {}
    for name, one in statements.items():
        prior = joint_of(one.distribution) or _prior_factor(name, factors) or name
        groups.setdefault(prior, []).append(name)
    return {name: group for group in groups.values() for name in group}


def _facts(
    host: Host, name: str, traces: Sequence[Trace], factors: Collection[str], sharing: list[str]
) -> SiteFacts:
    statements = traces[0].statements
    distribution, factor = statements[name].distribution, _prior_factor(name, factors)
    return SiteFacts(
        statements[name].shape,
        [support_of(host, trace.statements[name].distribution) for trace in traces],
        distribution,
        tuple(other for other in sharing if statements[other].kind == "latent"),
        any(statements[other].kind != "latent" and other != factor for other in sharing),
        factor,
        is_angle(distribution) or (bool(factor) and name.endswith("_unwrapped")),
    )


def _prior_factor(name: str, factors: Collection[str]) -> str:
    found = (re.sub(f"^{site}$", factor, name) for site, factor in _MOVED_PRIORS)
    return next((factor for factor in found if factor in factors and factor != name), "")


def _is_factor(host: Host, name: str, traces: Sequence[Trace]) -> bool:
    first: Statement = traces[0].statements[name]
    masks = [first.mask, *masks_of(first.distribution)]
    if first.kind == "latent" or first.distribution is None or any(one is False for one in masks):
        return False
    inner = unwrapped(first.distribution)
    if kind_of(inner) == "Unit":
        return True
    with suppress(TypeError):  # for values that are traced
        if kind_of(inner) == "Delta":
            return bool(host.to_numpy(inner.log_density).any())
        # An "observation" of a latent value is a prior in disguise.
        last = traces[-1].statements.get(name, first).value
        return last is not first.value and not np.array_equal(
            host.to_numpy(first.value), host.to_numpy(last), equal_nan=True
        )
    return False


def require_density(name: str, distribution: Any) -> None:
    if _NO_DENSITY.search(kind := kind_of(unwrapped(distribution))):
        raise ValueError(
            f"{name!r} has the prior {kind}, whose log_prob is not a density of its draws. Build "
            "it from continuous sites, or sum it out of the model."
        )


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


def require_latent(names: Collection[str], found: Survey) -> None:
    if fixed := [name for name in names if name in found.observed]:
        raise ValueError(
            f"The model observes or fixes {fixed}, which the fit carries. Put the condition "
            "handler outside as_prior, or leave them out with q.condition({...}) or q.marginal."
        )
    if computed := [name for name in names if name in found.deterministic]:
        raise ValueError(
            f"{computed} are deterministic or reparameterised in this model, so they have no prior "
            "to replace. Use a model that samples them, with any reparam handler outside "
            f"as_prior, or fit its latent sites {list(found.latents)}."
        )
    require_sites(names, found.latents)


def require_sites(names: Collection[str], latent: Collection[str]) -> None:
    if missing := [name for name in names if name not in latent]:
        raise ValueError(
            f"The model has no latent site {missing}; it has {list(latent)}. Keep only the "
            "sites that it has, with marginal([...]) or sites=[...]."
        )


def require_shapes(layout: Layout, found: Survey) -> None:
    require_latent(layout.names, found)
    for site in layout.sites:
        if found.latents[site.name].shape != site.shape:
            raise changed_shape(site.name, site.shape, found.latents[site.name].shape)


def require_measure(model: Model, site: Site, found: Survey) -> None:
    """Densities on a simplex and around it, say, have different units."""
    support = found.latents[site.name].supports[0]
    try:
        own = read_support(model.host, support, site.shape, repr(site.name))
    except ValueError:  # no kind that we know, so the model's own check must serve
        return
    if sum(one.freedom for one in own) != sum(one.freedom for one in site.regions):
        raise ValueError(
            f"{site.name!r} lies on {own[0]} in the model, but on {site.regions[0]} in the fit. "
            "Fit it again with model=, or with that support."
        )


def require_partners(found: Survey, names: Collection[str]) -> None:
    for name in names:
        if behind := [other for other in found.latents[name].partners if other not in names]:
            raise ValueError(
                f"{name!r} shares a joint prior with {behind}, from an earlier fit or a reparam "
                "handler, and cannot be parted from them. Use the original model, or carry all."
            )


def require_parents(
    model: Model, names: Collection[str], latent: Collection[str], factors: Collection[str] = ()
) -> None:
    """A joint prior cannot stand in for a site whose prior is conditional on one left behind."""
    if set(latent) <= set(names):
        return
    parents = model.parents()
    for name in [*names, *factors]:
        if behind := sorted(parents.get(name, set()) & set(latent) - set(names)):
            raise ValueError(
                f"The prior of {name!r} depends on {behind}, which the fit does not carry: "
                f"replacing it would cut that link. Carry {behind} too, or leave {name!r} out."
            )
