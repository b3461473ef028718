"""The sites of a Pyro model, drawn from one joint fit."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar

import pyro
import torch
from pyro import poutine
from pyro.contrib.autoname.scoping import ScopeMessenger
from pyro.distributions import Delta, TorchDistribution, TransformedDistribution, transforms
from pyro.infer.reparam.reparam import Reparam
from pyro.poutine.block_messenger import BlockMessenger
from pyro.poutine.condition_messenger import ConditionMessenger
from pyro.poutine.messenger import Messenger
from pyro.poutine.reparam_messenger import ReparamMessenger
from pyro.poutine.replay_messenger import ReplayMessenger
from pyro.poutine.runtime import _PYRO_STACK

from fboost.models.interception import Interception, foreseen
from fboost.models.joint import Slot
from fboost.models.reparam import adapted
from pyro_fboost.model import is_latent
from pyro_fboost.precision import float_type
from pyro_fboost.support import Support

# The handlers that decide a site's value, or its name, and have no other effect.
_FIXING = ConditionMessenger, ReplayMessenger, ScopeMessenger, BlockMessenger


class SlotDistribution(TorchDistribution):
    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        slot: Slot,
        dtype: torch.dtype | None = None,
        batch_shape: Sequence[int] | None = None,
    ) -> None:
        """Its values are at least as wide as `dtype`, which is that of the prior it replaces."""
        self.slot, self.joint = slot, slot.joint
        self.dtype = torch.promote_types(slot.preconditioner.like.dtype, dtype or torch.float32)
        shape = slot.batch_shape if batch_shape is None else batch_shape
        super().__init__(torch.Size(shape), torch.Size(slot.event_shape), validate_args=False)

    @property
    def support(self) -> Support:
        return Support(self.slot.preconditioner, self.slot.site.constraints, len(self.event_shape))

    @property
    def mean(self) -> torch.Tensor:
        return self.slot.mean().to(self.dtype).expand(self.shape())

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> SlotDistribution:
        return SlotDistribution(self.slot, self.dtype, batch_shape)

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> torch.Tensor:
        return self.slot.sample(None, (*sample_shape, *self.batch_shape)).to(self.dtype)

    def log_prob(self, value: torch.Tensor) -> torch.Tensor:
        return self.slot.log_prob(value)


class _Replacing(Messenger):
    def __init__(self, run: Interception) -> None:
        super().__init__()
        self._run = run

    def _pyro_sample(self, site: Any) -> None:
        run, prior = self._run, site["fn"]
        if is_latent(site) and run.wants(site):
            altered = bool(torch.as_tensor(site["scale"] != 1).any())
            slot = run.replace(site, prior.shape(), site["mask"], altered)
            site["fn"], site["mask"] = SlotDistribution(slot, float_type(prior)), None
        elif run.as_guide and site["is_observed"]:
            site["stop"] = True
        elif site["name"] in run.dropped:
            site["fn"] = prior.mask(False)
        run.follow(site)

    def _pyro_post_sample(self, site: Any) -> None:
        self._run.record(site)


class _PullBack(Reparam):
    def __init__(self, suffix: str, steps: list[Any]) -> None:
        self._suffix, self._transform = suffix, transforms.ComposeTransform(steps)

    def apply(self, site: Any) -> Any:
        # A value here is a start, which the new site takes over.
        slot, value, back = site["fn"], site["value"], self._transform.inv
        free = pyro.sample(
            f"{site['name']}_{self._suffix}",
            TransformedDistribution(slot, back),
            obs=None if value is None else back(value),
            infer={"is_observed": False},
        )
        value = self._transform(free) if value is None else value
        fixed = Delta(value, event_dim=slot.event_dim).mask(False)
        return {"fn": fixed, "value": value, "is_observed": True}


@contextmanager
def intercepting(run: Interception) -> Iterator[None]:
    fixing = [one._process_message for one in _PYRO_STACK[::-1] if isinstance(one, _FIXING)]

    def foresee(name: str) -> Any:
        site = {"type": "sample", "name": name, "fn": None, "value": None, "is_observed": False}
        return foreseen(fixing, site | {"infer": {}, "stop": False})

    run.joint.foresee, run.joint.is_predicting = foresee, lambda: poutine.get_mask() is False
    reparams = [one for one in _PYRO_STACK if isinstance(one, ReparamMessenger)]
    with adapted(reparams, _PullBack, transforms.AffineTransform), _Replacing(run):
        yield
