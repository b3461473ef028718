"""Running a user's Pyro model for the core."""

import copy
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import torch
from pyro import poutine
from pyro.distributions import Delta
from pyro.infer.inspect import get_dependencies
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample

from fboost.core import Array, Key, Latent, Model, StopModel, Trace, TracedSite
from fboost.data.distributions import unwrapped
from fboost.data.supports import unknown_support
from pyro_fboost.precision import float_type
from pyro_fboost.sampling import mended
from pyro_fboost.state import without_validation


def is_latent(site: Any) -> bool:
    return site["type"] == "sample" and not site["is_observed"] and not site_is_subsample(site)


class _Sites(Messenger):
    """Calls one function before each sample site has its value, and another after."""

    def __init__(self, before: Callable[[Any], None], after: Callable[[Any], None]) -> None:
        super().__init__()
        self._before, self._after = before, after

    def _pyro_sample(self, site: Any) -> None:
        if is_latent(site):
            self._before(site)

    def _pyro_post_sample(self, site: Any) -> None:
        if not site_is_subsample(site):
            self._after(site)


class PyroModel(Model):
    def _run(self, before: Callable[[Any], None], after: Callable[[Any], None]) -> None:
        with poutine.block(), _Sites(before, after), suppress(StopModel):
            self.function(*self.args, **self.kwargs)

    def trace(self, value_of: Callable[[str, Latent], Array | None], seed: int) -> Trace:
        sites = {}
        plates: set[tuple[int, int | None]] = set()

        def before(site: Any) -> None:
            value = value_of(site["name"], Latent(tuple(site["fn"].shape()), site["fn"]))
            site["value"] = _any_value(site) if value is None else _widened(value, site["fn"])

        def after(site: Any) -> None:
            sites[site["name"]] = _traced_site(site)
            plates.update((frame.size, frame.full_size) for frame in site["cond_indep_stack"])

        with self.host.seeded(seed), without_validation():
            self._run(before, after)
        return Trace(sites, any(size < (whole or 0) for size, whole in plates))

    def parents(self) -> dict[str, set[str]]:
        def fill(site: Any) -> None:
            site["value"] = _any_value(site)

        model = _Sites(fill, lambda _: None)(self.function)
        with self.host.seeded(0), poutine.block(), without_validation():
            found = get_dependencies(model, self.args, dict(self.kwargs))["prior_dependencies"]
        return {name: set(parents) for name, parents in found.items()}

    def at(self, values: Mapping[str, Array], stop: bool = False) -> dict[str, TracedSite]:
        sites = {}

        def before(site: Any) -> None:
            value = values.get(site["name"])
            site["value"] = _placeholder(site) if value is None else _widened(value, site["fn"])

        def after(site: Any) -> None:
            sites[site["name"]] = _traced_site(site)
            if stop and sites.keys() >= values.keys():
                raise StopModel

        self._run(before, after)
        return sites

    def suited_to(self, distributions: Iterable[Any]) -> Self:
        if set(map(float_type, distributions)) - {None} != {torch.float64}:
            return self
        return replace(self, host=self.host.widened(""))

    def sample_prior(
        self, shapes: Mapping[str, tuple[int, ...]], key: Key, count: int
    ) -> dict[str, Array]:
        """All at once if the model broadcasts, else one by one."""
        with torch.no_grad(), without_validation():
            with suppress(RuntimeError, ValueError, IndexError, AssertionError):
                drawn, log_prior = self._draw_in_plate(shapes, count)
                # A model that does not broadcast can run and yet mix up its draws.
                exact = self.host.vectorise(self._log_prior)(drawn)
                if torch.allclose(log_prior, exact, rtol=1e-4, atol=1e-3):
                    return drawn
            runs = [self._draw(shapes)[0] for _ in range(count)]
        return {name: torch.stack([run[name] for run in runs]) for name in shapes}

    def _log_prior(self, values: Mapping[str, Array]) -> Array:
        sites = self.at(values, stop=True)
        return sum(sites[name].distribution.log_prob(value).sum() for name, value in values.items())

    def _draw(
        self, names: Mapping[str, Any], before: Callable[[Any], None] = lambda _: None
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        drawn, distributions = {}, {}

        def after(site: Any) -> None:
            if site["name"] in names:
                drawn[site["name"]], distributions[site["name"]] = site["value"], site["fn"]
            if len(drawn) == len(names):
                raise StopModel

        def prepare(site: Any) -> None:
            before(site)
            try:
                site["value"] = mended(site["fn"]).sample()
            except NotImplementedError:
                raise ValueError(
                    f"The prior of {site['name']!r} has no sampler. Pass base= to fit_target, and "
                    "defensive=0 to importance_sample."
                ) from None

        self._run(prepare, after)
        return drawn, distributions

    def _draw_in_plate(
        self, shapes: Mapping[str, tuple[int, ...]], count: int
    ) -> tuple[dict[str, Array], Array]:
        depth = max(len(prior.batch_shape) for prior in self._draw(shapes)[1].values())

        def widen(site: Any) -> None:
            outer = torch.Size([count] + [1] * depth)
            shape = torch.broadcast_shapes(outer, site["fn"].batch_shape)
            site["fn"] = copy.copy(site["fn"]).expand(shape)  # which may work in place

        drawn, distributions = self._draw(shapes, widen)
        terms = (distributions[name].log_prob(value) for name, value in drawn.items())
        log_prior = sum(term.reshape(count, -1).sum(1) for term in terms)
        return {name: drawn[name].reshape(count, *shapes[name]) for name in drawn}, log_prior


def _traced_site(site: Any) -> TracedSite:
    kind = "latent"
    if site["is_observed"]:
        kind = "deterministic" if isinstance(unwrapped(site["fn"]), Delta) else "observed"
    return TracedSite(kind, site["value"], site["fn"], site["mask"], site["scale"])


def _widened(value: Array, distribution: Any) -> Array:
    return value.double() if float_type(distribution) == torch.float64 else value


def _placeholder(site: Any, fill: Callable[..., Array] = torch.zeros) -> Array:
    """A value in the support, without a draw from the site's distribution."""
    distribution = site["fn"]
    if distribution.support.is_discrete:
        return distribution.enumerate_support()[0]
    try:
        transform = torch.distributions.biject_to(distribution.support)
    except NotImplementedError:
        raise unknown_support(repr(site["name"]), distribution.support) from None
    shape = transform.inverse_shape(distribution.shape())
    return transform(fill(shape, dtype=float_type(distribution)))


def _any_value(site: Any) -> Array:
    try:
        return site["fn"].sample()
    except NotImplementedError:  # an improper prior
        return _placeholder(site, torch.randn)
