"""Running a user's NumPyro model for the core."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.primitives import Messenger

from fboost.core import Array, Key, Latent, Model, Rng, StopModel, Trace, TracedSite


def is_latent(site: Any) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


class _StopAfter(Messenger):
    def __init__(self, names: Any) -> None:
        super().__init__()
        self._waiting = set(names)

    def postprocess_message(self, site: Any) -> None:
        if site["type"] == "sample" and site["name"] in self._waiting:
            self._waiting.remove(site["name"])
            if not self._waiting:
                raise StopModel


class NumPyroModel(Model):
    def _run(
        self, key: Key, value_of: Callable[[Any], Array | None], until: Any = ()
    ) -> dict[str, Any]:
        def substitute(site: Any) -> Array | None:
            return value_of(site) if is_latent(site) else None

        # Handlers further out see a site's value first, so the trace has it before the stop.
        with (
            suppress(StopModel),
            handlers.block(),
            handlers.trace() as trace,
            _StopAfter(until),
            handlers.seed(rng_seed=key),
            handlers.substitute(substitute_fn=substitute),
        ):
            self.function(*self.args, **self.kwargs)
        return trace

    def trace(self, value_of: Callable[[str, Latent], Array | None], seed: int) -> Trace:
        rng = np.random.default_rng(seed)

        def fill(site: Any) -> Array | None:
            latent = Latent(site["fn"].shape(site["kwargs"]["sample_shape"]), site["fn"])
            value = value_of(site["name"], latent)
            return _any_value(latent, rng) if value is None else value

        with self.host.eagerly():
            sites = self._run(jax.random.key(seed), fill)
        # Only the finished trace has the whole shape of a site inside `scan`.
        plates = [site for site in sites.values() if site["type"] == "plate"]
        subsampled = any(len(site["value"]) < site["args"][0] for site in plates)
        return Trace(_traced_sites(sites), subsampled)

    def parents(self) -> dict[str, set[str]]:
        """From the traced program: NumPyro's own tracking rests on jax's internals."""
        latents = self.trace(lambda *_: None, 0).of_kind("latent")
        values = {name: one.value for name, one in latents.items()}

        def log_probs(values: dict[str, Array]) -> dict[str, Array]:
            sampled = [pair for pair in self.at(values).items() if pair[1].kind != "deterministic"]
            return {name: one.distribution.log_prob(one.value) for name, one in sampled}

        traced, outputs = jax.make_jaxpr(log_probs, return_shape=True)(values)
        # jax flattens a dict in the order of its keys.
        inputs = zip(traced.jaxpr.invars, sorted(values), strict=True)
        sources = {id(one): {name} for one, name in inputs}
        for step in traced.jaxpr.eqns:
            found = set().union(*(sources.get(id(one), ()) for one in step.invars))
            sources |= {id(one): found for one in step.outvars}
        pairs = zip(sorted(outputs), traced.jaxpr.outvars, strict=True)
        return {name: sources.get(id(one), set()) for name, one in pairs}

    def at(self, values: Mapping[str, Array], stop: bool = False) -> dict[str, TracedSite]:
        until = values if stop else ()
        trace = self._run(jax.random.key(0), lambda site: values.get(site["name"]), until)
        return _traced_sites(trace)

    def sample_prior(
        self, shapes: Mapping[str, tuple[int, ...]], key: Key, count: int
    ) -> dict[str, Array]:
        def one(key: Key) -> dict[str, Array]:
            trace = self._run(key, lambda _: None, shapes)
            return {name: trace[name]["value"] for name in shapes}

        return jax.vmap(one)(jax.random.split(key, count))


def _traced_sites(trace: Mapping[str, Any]) -> dict[str, TracedSite]:
    def traced_site(site: Any) -> TracedSite:
        if site["type"] == "deterministic":
            return TracedSite("deterministic", site["value"])
        kind = "observed" if site["is_observed"] else "latent"
        return TracedSite(kind, site["value"], site["fn"], scale=site["scale"])

    kinds = "sample", "deterministic"
    return {name: traced_site(site) for name, site in trace.items() if site["type"] in kinds}


def _any_value(latent: Latent, rng: Rng) -> Array | None:
    """A value in the support. A real draw could be improper, and would cost a compilation."""
    if latent.distribution.support.is_discrete:
        return None
    try:
        transform = biject_to(latent.distribution.support)
    except NotImplementedError:
        return None
    return transform(jnp.asarray(rng.uniform(-2, 2, transform.inverse_shape(latent.shape))))
