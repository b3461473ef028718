"""Running a user's Pyro model for the core."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions.util import scale_and_mask
from pyro.infer.inspect import get_dependencies
from pyro.poutine.messenger import Messenger
from pyro.poutine.util import site_is_subsample
from torch.distributions.constraints import is_dependent

from fboost.backend import Array, Key
from fboost.host import Enough, Latent, Model, Trace
from fboost.inputs.sites import is_proper
from pyro_fboost.sampling import mended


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
        with poutine.block(), _Sites(before, after), suppress(Enough):
            self.function(*self.args, **self.kwargs)

    def trace(self, value_of: Callable[[str, Latent], Array | None], seed: int) -> Trace:
        latents, sizes = {}, [1]
        plates: set[tuple[int, int | None]] = set()

        def before(site: Any) -> None:
            latents[site["name"]] = latent = Latent(tuple(site["fn"].shape()), site["fn"])
            value = value_of(site["name"], latent)
            site["value"] = _any_value(site["fn"]) if value is None else value

        def after(site: Any) -> None:
            sizes.append(torch.as_tensor(site["value"]).numel())
            plates.update((frame.size, frame.full_size) for frame in site["cond_indep_stack"])

        with self.host.seeded(seed), pyro.validation_enabled(False):
            self._run(before, after)
        return Trace(latents, max(sizes), any(size < (whole or 0) for size, whole in plates))

    def parents(self) -> dict[str, set[str]]:
        def fill(site: Any) -> None:
            site["value"] = _any_value(site["fn"])

        model = _Sites(fill, lambda _: None)(self.function)
        with self.host.seeded(0), poutine.block():
            found = get_dependencies(model, self.args, dict(self.kwargs))["prior_dependencies"]
        return {name: set(parents) for name, parents in found.items()}

    def log_terms(
        self, values: Mapping[str, Array], prior_only: bool = False
    ) -> tuple[Array, Array, Array]:
        priors, terms, inside = [], [], []

        def before(site: Any) -> None:
            if site["name"] in values:
                site["value"] = values[site["name"]]
            else:
                site["value"] = _placeholder(site["fn"])

        def after(site: Any) -> None:
            if prior_only and site["name"] not in values:
                return
            log_prob = site["fn"].log_prob(site["value"])
            terms.append(scale_and_mask(log_prob, site["scale"], site["mask"]).sum())
            if site["name"] not in values:
                inside.extend(_possible(site))
            else:
                priors.append(log_prob.sum())
                inside.append(site["fn"].support.check(site["value"]).all())
                if prior_only and len(priors) == len(values):
                    raise Enough

        self._run(before, after)
        return sum(priors), sum(terms), torch.stack(inside).all()

    def sample_prior(
        self, shapes: Mapping[str, tuple[int, ...]], key: Key, count: int
    ) -> dict[str, Array]:
        """All at once if the model broadcasts, else one by one."""
        with torch.no_grad(), pyro.validation_enabled(False):
            with suppress(RuntimeError, ValueError, IndexError):
                drawn, log_prior = self._draw_in_plate(shapes, count)
                # A model that does not broadcast can run and yet mix up its draws.
                exact = torch.func.vmap(lambda values: self.log_terms(values, True)[0])(drawn)
                if torch.allclose(log_prior, exact, rtol=1e-4, atol=1e-3):
                    return drawn
            runs = [self._draw(shapes)[0] for _ in range(count)]
        return {name: torch.stack([run[name] for run in runs]) for name in shapes}

    def _draw(
        self, names: Mapping[str, Any], before: Callable[[Any], None] = lambda _: None
    ) -> tuple[dict[str, Array], dict[str, Any]]:
        drawn, distributions = {}, {}

        def after(site: Any) -> None:
            if site["name"] in names:
                drawn[site["name"]], distributions[site["name"]] = site["value"], site["fn"]
            if len(drawn) == len(names):
                raise Enough

        def prepare(site: Any) -> None:
            before(site)
            site["value"] = mended(site["fn"]).sample()

        self._run(prepare, after)
        return drawn, distributions

    def _draw_in_plate(
        self, shapes: Mapping[str, tuple[int, ...]], count: int
    ) -> tuple[dict[str, Array], Array]:
        depth = max(
            len(distribution.batch_shape) for distribution in self._draw(shapes)[1].values()
        )

        def widen(site: Any) -> None:
            outer = torch.Size([count] + [1] * depth)
            site["fn"] = site["fn"].expand(torch.broadcast_shapes(outer, site["fn"].batch_shape))

        drawn, distributions = self._draw(shapes, widen)
        log_prior = sum(
            distributions[name].log_prob(value).reshape(count, -1).sum(1)
            for name, value in drawn.items()
        )
        return {
            name: value.reshape(count, *shapes[name]) for name, value in drawn.items()
        }, log_prior


def _possible(site: Any) -> list[Array]:
    """Whether an observation is in its support, which may move: torch's log_prob does not say."""
    try:
        support = site["fn"].support
    except NotImplementedError:
        return []
    if (
        not is_proper(site["fn"])
        or site["mask"] is False
        or support is None
        or is_dependent(support)
        or support.is_discrete
    ):
        return []
    inside = support.check(site["value"])
    return [(inside | ~site["mask"] if torch.is_tensor(site["mask"]) else inside).all()]


def _placeholder(distribution: Any) -> Array:
    """A value in the support that needs no random draw."""
    if distribution.support.is_discrete:
        return distribution.enumerate_support()[0]
    transform = torch.distributions.biject_to(distribution.support)
    return transform(torch.zeros(transform.inverse_shape(distribution.shape())))


def _any_value(distribution: Any) -> Array:
    try:
        return distribution.sample()
    except NotImplementedError:  # an improper prior
        return _placeholder(distribution)
