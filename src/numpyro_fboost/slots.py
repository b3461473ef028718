"""The sites of a NumPyro model, drawn from one joint fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax.numpy as jnp
import numpyro
from numpyro import handlers
from numpyro.distributions import Distribution, TransformedDistribution, transforms
from numpyro.primitives import _PYRO_STACK, Messenger

from fboost.core import Array, Key
from fboost.models.interception import Interception, foreseen
from fboost.models.joint import Slot
from fboost.models.reparam import adapted
from numpyro_fboost.model import is_latent
from numpyro_fboost.support import Support

# The handlers that decide a site's value, or its name, and have no other effect.
_FIXING = handlers.condition, handlers.substitute, handlers.replay, handlers.scope, handlers.block


class SlotDistribution(Distribution):
    pytree_aux_fields = ("slot",)
    has_rsample = False

    def __init__(self, slot: Slot) -> None:
        self.slot, self.joint = slot, slot.joint
        super().__init__(slot.batch_shape, slot.event_shape, validate_args=False)

    @property
    def support(self) -> Support:
        return Support(self.slot.preconditioner, self.slot.site.constraints, len(self.event_shape))

    @property
    def mean(self) -> Array:
        return jnp.asarray(self.slot.mean())

    def sample(self, key: Key, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.slot.sample(key, (*sample_shape, *self.batch_shape))

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        return self.slot.log_prob(value)


class _Replacing(Messenger):
    def __init__(self, run: Interception) -> None:
        super().__init__()
        self._run = run

    def process_message(self, site: Any) -> None:
        run = self._run
        if is_latent(site) and run.wants(site):
            # A site inside `scan` arrives with its value already drawn.
            altered = site["scale"] is not None or site["value"] is not None
            shape = site["fn"].shape(site["kwargs"]["sample_shape"])
            site["fn"] = SlotDistribution(run.replace(site, shape, None, altered))
            site["kwargs"]["sample_shape"] = ()
        elif run.as_guide and (site["type"] == "deterministic" or site.get("is_observed")):
            site["stop"] = True
        if site["type"] == "sample":
            if site["name"] in run.dropped:
                site["fn"] = site["fn"].mask(False)
            run.follow(site)

    def postprocess_message(self, site: Any) -> None:
        self._run.record(site)
        # Predictive would take any later site of a guide, such as missing data, as given.
        self._run.stop_if_complete()


def _pull_back(suffix: str, steps: list[Any]) -> Any:
    def reparameterise(name: str, slot: Distribution, _: Any) -> tuple[None, Array]:
        transform = transforms.ComposeTransform(steps)
        free = numpyro.sample(f"{name}_{suffix}", TransformedDistribution(slot, transform.inv))
        return None, transform(free)

    return reparameterise


@contextmanager
def intercepting(run: Interception) -> Iterator[None]:
    fixing = [one.process_message for one in _PYRO_STACK[::-1] if isinstance(one, _FIXING)]

    def foresee(name: str) -> Any:
        site = {"type": "sample", "name": name, "fn": None, "value": None, "is_observed": False}
        return foreseen(fixing, site | {"kwargs": {"rng_key": ()}, "infer": {}})

    run.joint.foresee, run.joint.is_predicting = foresee, lambda: numpyro.get_mask() is False
    reparams = [one for one in _PYRO_STACK if isinstance(one, handlers.reparam)]
    with adapted(reparams, _pull_back, transforms.AffineTransform), _Replacing(run):
        yield
