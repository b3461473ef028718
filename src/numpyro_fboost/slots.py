"""The sites of a NumPyro model, drawn from one joint fit."""

from typing import Any

from numpyro.distributions import Distribution
from numpyro.primitives import Messenger

from fboost.backend import Array, Key
from fboost.host import Enough, Latent
from fboost.joint import Joint, Slot
from numpyro_fboost.model import is_latent
from numpyro_fboost.support import Support


class SlotDistribution(Distribution):
    pytree_aux_fields = ("_slot",)
    has_rsample = False

    def __init__(self, slot: Slot) -> None:
        self._slot, self.partners = slot, slot.partners
        super().__init__(slot.batch_shape, slot.event_shape, validate_args=False)

    @property
    def support(self) -> Support:
        return Support(self._slot.frame, self._slot.site.regions, len(self.event_shape))

    def sample(self, key: Key, sample_shape: tuple[int, ...] = ()) -> Array:
        return self._slot.sample(key, (*sample_shape, *self.batch_shape))

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        return self._slot.log_prob(value)


class Replacing(Messenger):
    def __init__(self, joint: Joint, as_guide: bool) -> None:
        super().__init__()
        self._joint, self._as_guide = joint, as_guide

    def process_message(self, site: Any) -> None:
        if is_latent(site) and site["name"] in self._joint.layout.names:
            # A site inside `scan` arrives with its value already drawn.
            prior, altered = site["fn"], site["scale"] is not None or site["value"] is not None
            shape = prior.shape(site["kwargs"]["sample_shape"])
            site["fn"] = SlotDistribution(
                self._joint.replace(site["name"], Latent(shape, prior), altered)
            )
            site["kwargs"]["sample_shape"] = ()
        elif self._as_guide and (site["type"] == "deterministic" or site.get("is_observed")):
            site["stop"] = True

    def postprocess_message(self, site: Any) -> None:
        if site["type"] == "sample" and site["name"] in self._joint.slots:
            self._joint.values[site["name"]] = site["value"]
            # Predictive would take any later site of a guide, such as missing data, as given.
            if self._as_guide and len(self._joint.values) == len(self._joint.layout.sites):
                raise Enough
