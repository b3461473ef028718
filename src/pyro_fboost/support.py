"""A fit's support, whose bijection carries the fitted location and scale."""

from typing import Any

import torch
from torch.distributions import Transform, biject_to, constraints, transform_to

from fboost.core import Constraint
from fboost.data.supports import FittedSupport
from fboost.transforms.preconditioner import Preconditioner
from pyro_fboost.host import TorchHost


class Support(constraints.Constraint, FittedSupport):
    """`event_dim` may leave some of the value's axes to plates."""

    def __init__(
        self, preconditioner: Preconditioner, constraints: tuple[Constraint, ...], event_dim: int
    ) -> None:
        self.preconditioner, self.constraints = preconditioner, constraints
        self.event_dim = event_dim

    def check(self, value: torch.Tensor) -> torch.Tensor:
        host = TorchHost.of(self.preconditioner.like)
        inside = self.preconditioner.contains(host.ops, host.as_value(value))
        return self.preconditioner.over_plates(host.ops, inside, self.event_dim)

    def __repr__(self) -> str:
        return f"Support({', '.join(map(str, self.constraints))})"


class Bijection(Transform):
    bijective = True

    def __init__(self, support: Support, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.codomain = self._support = support
        rank = support.preconditioner.free_event_dim(support.event_dim)
        self.domain = constraints.independent(constraints.real, rank)

    def with_cache(self, cache_size: int = 1) -> Bijection:
        return Bijection(self._support, cache_size)

    def _run(self, method: Any, value: torch.Tensor, static: Any = None) -> torch.Tensor:
        preconditioner = self._support.preconditioner
        host = TorchHost.of(preconditioner.like)
        return host.run(method, preconditioner, host.as_value(value), static)

    def _call(self, x: torch.Tensor) -> torch.Tensor:
        return self._run(Preconditioner.from_free, x)

    def _inverse(self, y: torch.Tensor) -> torch.Tensor:
        return self._run(type(self._support.preconditioner).to_free, y)

    def log_abs_det_jacobian(self, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return self._run(Preconditioner.log_jacobian, x, self._support.event_dim)

    def forward_shape(self, shape: tuple[int, ...]) -> torch.Size:
        return torch.Size(self._support.preconditioner.value_shape_of(tuple(shape)))

    def inverse_shape(self, shape: tuple[int, ...]) -> torch.Size:
        return torch.Size(self._support.preconditioner.free_shape_of(tuple(shape)))


biject_to.register(Support, Bijection)
transform_to.register(Support, Bijection)
