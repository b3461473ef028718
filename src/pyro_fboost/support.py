"""A fit's support, whose bijection carries the fitted location and scale."""

from typing import Any

import torch
from torch.distributions import Transform, biject_to, constraints, transform_to

from fboost.inputs.supports import FittedSupport
from fboost.space.frame import Frame
from fboost.space.layout import Region
from pyro_fboost.host import TorchHost


class Support(constraints.Constraint, FittedSupport):
    """`event_dim` may leave some of the frame's axes to plates."""

    def __init__(self, frame: Frame, regions: tuple[Region, ...], event_dim: int) -> None:
        self.frame, self.regions, self.event_dim = frame, regions, event_dim

    def check(self, value: torch.Tensor) -> torch.Tensor:
        host = TorchHost.of(self.frame.colourer)
        return self.frame.over_plates(
            host, self.frame.contains(host, host.as_value(value)), self.event_dim
        )

    def __repr__(self) -> str:
        return f"Support({', '.join(map(str, self.regions))})"


class Bijection(Transform):
    bijective = True

    def __init__(self, support: Support, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.codomain = self._support = support
        self.domain = constraints.independent(
            constraints.real, support.frame.free_event_dim(support.event_dim)
        )

    def with_cache(self, cache_size: int = 1) -> "Bijection":
        return Bijection(self._support, cache_size)

    def _run(self, method: Any, value: torch.Tensor, static: Any = None) -> torch.Tensor:
        frame = self._support.frame
        host = TorchHost.of(frame.colourer)
        return host.run(method, frame, host.as_value(value), static)

    def _call(self, x: torch.Tensor) -> torch.Tensor:
        return self._run(Frame.from_free, x)

    def _inverse(self, y: torch.Tensor) -> torch.Tensor:
        return self._run(Frame.to_free, y)

    def log_abs_det_jacobian(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self._run(Frame.log_jacobian, x, self._support.event_dim)

    def forward_shape(self, shape: tuple[int, ...]) -> torch.Size:
        return torch.Size(self._support.frame.value_shape_of(tuple(shape)))

    def inverse_shape(self, shape: tuple[int, ...]) -> torch.Size:
        return torch.Size(self._support.frame.free_shape_of(tuple(shape)))


biject_to.register(Support, Bijection)
transform_to.register(Support, Bijection)
