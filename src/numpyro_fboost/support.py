"""A fit's support, whose bijection carries the fitted location and scale."""

from typing import Any

from numpyro.distributions import biject_to, constraints
from numpyro.distributions.transforms import Transform

from fboost.core import Array, Constraint
from fboost.data.supports import FittedSupport
from fboost.transforms.preconditioner import Preconditioner
from numpyro_fboost.host import JaxHost
from numpyro_fboost.programs import precise


class Support(constraints.Constraint, FittedSupport):
    """`event_dim` may leave some of the value's axes to plates."""

    def __init__(
        self, preconditioner: Preconditioner, constraints: tuple[Constraint, ...], event_dim: int
    ) -> None:
        self.preconditioner, self.constraints = preconditioner, constraints
        self.event_dim = event_dim

    @property
    def host(self) -> JaxHost:
        return JaxHost.of(self.preconditioner.like)

    def __call__(self, x: Array) -> Array:
        inside = precise(self.preconditioner.contains)(self.host.ops, self.host.as_value(x))
        return self.preconditioner.over_plates(self.host.ops, inside, self.event_dim)

    def feasible_like(self, prototype: Array) -> Array:
        shape = self.preconditioner.free_shape_of(prototype.shape)
        free = self.host.ops.zeros(shape, self.preconditioner.like)
        return self.host.run(Preconditioner.from_free, self.preconditioner, free, None)

    def eq(self, other: Any, static: bool = False) -> bool:
        alike = isinstance(other, Support) and self.constraints == other.constraints
        return alike and self.event_dim == other.event_dim

    def tree_flatten(self) -> Any:
        static = {"constraints": self.constraints, "event_dim": self.event_dim}
        return (self.preconditioner,), (("preconditioner",), static)

    def __repr__(self) -> str:
        return f"Support({', '.join(map(str, self.constraints))})"


class Bijection(Transform):
    def __init__(self, support: Support) -> None:
        self._support = support

    @property
    def domain(self) -> Any:
        rank = self._support.preconditioner.free_event_dim(self._support.event_dim)
        return constraints.independent(constraints.real, rank)

    @property
    def codomain(self) -> Support:
        return self._support

    def _run(self, method: Any, value: Array, static: Any = None) -> Array:
        host = self._support.host
        return host.run(method, self._support.preconditioner, host.as_value(value), static)

    def __call__(self, x: Array) -> Array:
        return self._run(Preconditioner.from_free, x)

    def _inverse(self, y: Array) -> Array:
        return self._run(type(self._support.preconditioner).to_free, y)

    def log_abs_det_jacobian(self, x: Array, y: Array, intermediates: Any = None) -> Array:
        return self._run(Preconditioner.log_jacobian, x, self._support.event_dim)

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self._support.preconditioner.value_shape_of(shape)

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self._support.preconditioner.free_shape_of(shape)

    def tree_flatten(self) -> Any:
        return (self._support,), (("_support",), {})


biject_to.register(Support, Bijection)
