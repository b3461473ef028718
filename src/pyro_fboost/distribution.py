"""BoostedDistribution as a Pyro distribution."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

import pyro
import torch
from pyro.distributions import TorchDistribution

from fboost.distribution import Boosting
from fboost.fit import Fit
from fboost.interception import Interception
from fboost.joint import Slot
from pyro_fboost.host import TorchHost
from pyro_fboost.point import quick_log_prob
from pyro_fboost.slots import SlotDistribution, intercepting
from pyro_fboost.support import Support


class BoostedDistribution(Boosting, TorchDistribution):
    """A boosted density over rows, made by `fit`, `fit_target` or `load`."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    has_rsample = False
    _host_type = TorchHost

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        TorchDistribution.__init__(
            self, torch.Size(), torch.Size(fit.layout.event_shape), validate_args=False
        )

    @property
    def support(self) -> Support:
        return Support(self._fit.frame, self._fit.layout.regions, len(self.event_shape))

    def log_prob(self, value: torch.Tensor) -> torch.Tensor:
        """Minus infinity outside the support."""
        return self._log_prob(value)

    @torch.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> torch.Tensor:
        """Independent draws from exactly the density that `log_prob` states."""
        return self._sample(None, sample_shape)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Self:
        expanded = copy.copy(self)
        expanded._batch_shape = torch.Size(self._expanded_shape(batch_shape))
        return expanded

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """A copy on another device or in another float type, with the arguments of `Tensor.to`."""
        host = TorchHost.of(self._fit.frame.colourer.to(*args, **kwargs))
        if host.dtype not in (torch.float32, torch.float64):
            raise ValueError(f"A fit needs float32 or float64, not {host.dtype}.")
        if self._fit.needs_float64 and host.dtype != torch.float64:
            raise ValueError(f"{self._fit.needs_float64}, or stay in float64.")
        moved = copy.copy(self)
        moved._fit = host.place(self._fit)
        return moved

    def _evaluate(self, value: torch.Tensor) -> torch.Tensor:
        return quick_log_prob(self._fit, value, super()._evaluate)

    def _sample_site(self, slot: Slot) -> torch.Tensor:
        return pyro.sample(slot.site.name, SlotDistribution(slot))

    def _intercepting(self, run: Interception) -> AbstractContextManager[None]:
        return intercepting(run)
