"""A fit's support, whose bijection carries the fitted location and scale."""

from typing import Any

from numpyro.distributions import biject_to, constraints
from numpyro.distributions.transforms import Transform

from fboost.backend import Array
from fboost.inputs.supports import FittedSupport
from fboost.space.frame import Frame
from fboost.space.layout import Region
from numpyro_fboost.host import JaxHost
from numpyro_fboost.programs import precise


class Support(constraints.Constraint, FittedSupport):
    """`event_dim` may leave some of the frame's axes to plates."""

    def __init__(self, frame: Frame, regions: tuple[Region, ...], event_dim: int) -> None:
        self.frame, self.regions, self.event_dim = frame, regions, event_dim

    @property
    def host(self) -> JaxHost:
        return JaxHost.of(self.frame.colourer)

    def __call__(self, x: Array) -> Array:
        inside = precise(self.frame.contains)(self.host, self.host.as_value(x))
        return self.frame.over_plates(self.host, inside, self.event_dim)

    def feasible_like(self, prototype: Array) -> Array:
        free = self.host.zeros(self.frame.free_shape_of(prototype.shape), self.frame.colourer)
        return self.host.run(Frame.from_free, self.frame, free, None)

    def eq(self, other: object, static: bool = False) -> bool:
        return isinstance(other, Support) and (self.regions, self.event_dim) == (
            other.regions,
            other.event_dim,
        )

    def tree_flatten(self) -> Any:
        return (self.frame,), (("frame",), {"regions": self.regions, "event_dim": self.event_dim})

    def __repr__(self) -> str:
        return f"Support({', '.join(map(str, self.regions))})"


class Bijection(Transform):
    def __init__(self, support: Support) -> None:
        self._support = support

    @property
    def domain(self) -> Any:
        return constraints.independent(
            constraints.real, self._support.frame.free_event_dim(self._support.event_dim)
        )

    @property
    def codomain(self) -> Support:
        return self._support

    def _run(self, method: Any, value: Array, static: Any = None) -> Array:
        host = self._support.host
        return host.run(method, self._support.frame, host.as_value(value), static)

    def __call__(self, x: Array) -> Array:
        return self._run(Frame.from_free, x)

    def _inverse(self, y: Array) -> Array:
        return self._run(Frame.to_free, y)

    def log_abs_det_jacobian(self, x: Array, y: Array, intermediates: Any = None) -> Array:
        return self._run(Frame.log_jacobian, x, self._support.event_dim)

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self._support.frame.value_shape_of(shape)

    def inverse_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return self._support.frame.free_shape_of(shape)

    def tree_flatten(self) -> Any:
        return (self._support,), (("_support",), {})


biject_to.register(Support, Bijection)
