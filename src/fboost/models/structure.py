"""Reading a model's sites: their shapes, their supports and their parents."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fboost.core import (
    ANGLE,
    Array,
    Constraint,
    Host,
    Latent,
    Model,
    Shape,
    Trace,
    TracedSite,
    is_array,
)
from fboost.data.distributions import (
    is_angle,
    is_proper,
    joint_of,
    kind_of,
    masks_of,
    support_of,
    unwrapped,
)
from fboost.data.supports import read_support

_RUNS = 8  # at different values: a support that moves with them differs in one of so many
# The hosts' reparameterisers that sample one name and leave its prior, or a part, under another.
_MOVED_PRIORS = (r"(.+)_unwrapped", r"\1_factor"), (r"(.+)_(?:split_\d+|updated)", r"\1")


class SiteFacts(NamedTuple):
    shape: Shape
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

    def constraints(self, model: Model, name: str) -> tuple[Constraint, ...]:
        return (ANGLE,) * math.prod(self.shape) if self.is_angle else self.bounds(model, name)

    def bounds(self, model: Model, name: str) -> tuple[Constraint, ...]:
        """Where the model lets it lie, which for an angle may be anywhere."""
        readings = {read_support(model.host, one, self.shape, repr(name)) for one in self.supports}
        if len(readings) > 1:
            raise ValueError(
                f"The support of {name!r} depends on another latent site. Declare fixed bounds "
                f"that hold for all of its draws, with support={{{name!r}: ...}}, or "
                "reparameterise it."
            )
        return readings.pop()


class Structure(NamedTuple):
    latents: dict[str, SiteFacts]
    deterministic: dict[str, SiteFacts]
    observed: list[str]
    factors: list[str]  # the terms that are no likelihood of data, and so may be part of a prior
    largest: int  # elements in the largest site or argument
    subsampled: bool

    @property
    def sites(self) -> dict[str, SiteFacts]:
        return self.latents | self.deterministic

    def earlier_fit(self, name: str) -> str:
        """The fingerprint of the fit that is this latent site's prior, if one is."""
        joint = joint_of(self.latents[name].distribution)
        return joint.original.to_numpy().fingerprint() if joint else ""

    def earlier_fits(self) -> str:
        return " ".join(sorted(set(map(self.earlier_fit, self.latents)))).strip()


def read_structure(
    model: Model, draws_of: Callable[[str], Array | None] = lambda _: None, runs: int = _RUNS
) -> Structure:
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
    sites = traces[0].sites
    factors = [name for name in sites if _is_factor(model.host, name, traces)]
    sharing = _sharing(sites, factors)
    with model.host.eagerly():
        facts = {name: _facts(model.host, name, traces, factors, sharing[name]) for name in latents}
    first = traces[0]
    computed = {
        name: SiteFacts(sites[name].shape, [None]) for name in first.of_kind("deterministic")
    }
    laws = (one.distribution for one in sites.values() if one.distribution is not None)
    arrays = *sites.values(), *filter(is_array, (*model.args, *model.kwargs.values()))
    shapes = *(one.shape for one in arrays), *(one.batch_shape for one in laws)
    largest = max(map(math.prod, shapes), default=1)
    observed = list(first.of_kind("observed"))
    return Structure(facts, computed, observed, factors, largest, first.subsampled)


def _sharing(sites: Mapping[str, TracedSite], factors: Collection[str]) -> dict[str, list[str]]:
    """For each site, all those that have the same prior, itself included."""
    groups: dict[Any, list[str]] = {}
    for name, one in sites.items():
        prior = joint_of(one.distribution) or _prior_factor(name, factors) or name
        groups.setdefault(prior, []).append(name)
    return {name: group for group in groups.values() for name in group}


def _facts(
    host: Host, name: str, traces: Sequence[Trace], factors: Collection[str], sharing: list[str]
) -> SiteFacts:
    sites = traces[0].sites
    distribution, factor = sites[name].distribution, _prior_factor(name, factors)
    return SiteFacts(
        sites[name].shape,
        [support_of(host, trace.sites[name].distribution) for trace in traces],
        distribution,
        tuple(other for other in sharing if sites[other].kind == "latent"),
        any(sites[other].kind != "latent" and other != factor for other in sharing),
        factor,
        is_angle(distribution) or (bool(factor) and name.endswith("_unwrapped")),
    )


def _prior_factor(name: str, factors: Collection[str]) -> str:
    found = (re.sub(f"^{site}$", factor, name) for site, factor in _MOVED_PRIORS)
    return next((factor for factor in found if factor in factors and factor != name), "")


def _is_factor(host: Host, name: str, traces: Sequence[Trace]) -> bool:
    first: TracedSite = traces[0].sites[name]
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
        last = traces[-1].sites.get(name, first).value
        both = host.to_numpy(first.value), host.to_numpy(last)
        return last is not first.value and not np.array_equal(*both, equal_nan=True)
    return False
