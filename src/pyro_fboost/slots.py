"""The sites of a Pyro model, drawn from one joint fit."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from pyro.distributions import TorchDistribution
from pyro.poutine.messenger import Messenger

from fboost.host import Latent
from fboost.joint import Joint, Slot
from pyro_fboost.model import is_latent
from pyro_fboost.support import Support


class SlotDistribution(TorchDistribution):
    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, slot: Slot, batch_shape: Sequence[int] | None = None) -> None:
        self._slot, self.partners = slot, slot.partners
        shape = slot.batch_shape if batch_shape is None else batch_shape
        super().__init__(torch.Size(shape), torch.Size(slot.event_shape), validate_args=False)

    @property
    def support(self) -> Support:
        return Support(self._slot.frame, self._slot.site.regions, len(self.event_shape))

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "SlotDistribution":
        return SlotDistribution(self._slot, batch_shape)

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> torch.Tensor:
        return self._slot.sample(None, (*sample_shape, *self.batch_shape))

    def log_prob(self, value: torch.Tensor) -> torch.Tensor:
        return self._slot.log_prob(value)


class Replacing(Messenger):
    def __init__(self, joint: Joint, as_guide: bool) -> None:
        super().__init__()
        self._joint, self._as_guide = joint, as_guide

    def _pyro_sample(self, site: Any) -> None:
        if is_latent(site) and site["name"] in self._joint.layout.names:
            prior, altered = site["fn"], site["mask"] is not None or site["scale"] != 1
            site["fn"] = SlotDistribution(
                self._joint.replace(site["name"], Latent(prior.shape(), prior), altered)
            )
        elif self._as_guide and site["is_observed"]:
            site["stop"] = True

    def _pyro_post_sample(self, site: Any) -> None:
        if site["name"] in self._joint.slots:
            self._joint.values[site["name"]] = site["value"]
