"""Running a user's NumPyro model for the core."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer.inspect import get_dependencies
from numpyro.primitives import Messenger

from fboost.backend import Array, Key
from fboost.host import Enough, Latent, Model, Trace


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
                raise Enough


class NumPyroModel(Model):
    def _run(
        self, key: Key, value_of: Callable[[Any], Array | None], until: Any = ()
    ) -> dict[str, Any]:
        def substitute(site: Any) -> Array | None:
            return value_of(site) if is_latent(site) else None

        # Handlers further out see a site's value first, so the trace has it before the stop.
        with (
            suppress(Enough),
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

        with jax.ensure_compile_time_eval():
            sites = self._run(jax.random.key(seed), fill)
        # Only the finished trace has the whole shape of a site inside `scan`.
        samples = _samples(sites)
        latents = {
            name: Latent(jnp.shape(site["value"]), site["fn"])
            for name, site in samples.items()
            if is_latent(site)
        }
        largest = max((jnp.size(site["value"]) for site in samples.values()), default=1)
        plates = [site for site in sites.values() if site["type"] == "plate"]
        return Trace(latents, largest, any(len(site["value"]) < site["args"][0] for site in plates))

    def parents(self) -> dict[str, set[str]]:
        with handlers.block():
            found = get_dependencies(self.function, self.args, dict(self.kwargs))[
                "prior_dependencies"
            ]
        return {name: set(parents) for name, parents in found.items()}

    def log_terms(
        self, values: Mapping[str, Array], prior_only: bool = False
    ) -> tuple[Array, Array, Array]:
        trace = _samples(
            self._run(
                jax.random.key(0),
                lambda site: values.get(site["name"]),
                values if prior_only else (),
            )
        )
        terms = {name: site["fn"].log_prob(site["value"]) for name, site in trace.items()}
        scaled = [
            term if trace[name]["scale"] is None else trace[name]["scale"] * term
            for name, term in terms.items()
        ]
        inside = jnp.stack(
            [jnp.all(trace[name]["fn"].support(value)) for name, value in values.items()]
        ).all()
        return sum(terms[name].sum() for name in values), sum(term.sum() for term in scaled), inside

    def sample_prior(
        self, shapes: Mapping[str, tuple[int, ...]], key: Key, count: int
    ) -> dict[str, Array]:
        def one(key: Key) -> dict[str, Array]:
            trace = self._run(key, lambda _: None, shapes)
            return {name: trace[name]["value"] for name in shapes}

        return jax.vmap(one)(jax.random.split(key, count))


def _samples(trace: Mapping[str, Any]) -> dict[str, Any]:
    return {name: site for name, site in trace.items() if site["type"] == "sample"}


def _any_value(latent: Latent, rng: np.random.Generator) -> Array | None:
    """A value in the support. A real draw could be improper, and would cost a compilation."""
    if latent.distribution.support.is_discrete:
        return None
    transform = biject_to(latent.distribution.support)
    return transform(jnp.asarray(rng.uniform(-2, 2, transform.inverse_shape(latent.shape))))
