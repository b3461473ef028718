"""What a probabilistic programming library supplies: distributions, models and NUTS."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from fboost.core.arrays import Array, Key, Shape


class Latent(NamedTuple):
    """A latent site, before it has a value."""

    shape: Shape
    distribution: Any


class TracedSite(NamedTuple):
    """One site of a model, once it has run."""

    kind: str  # "latent", "observed" or "deterministic"
    value: Array
    distribution: Any = None
    mask: Any = None  # where the host keeps it apart from the distribution
    scale: Any = None

    @property
    def shape(self) -> Shape:
        return tuple(map(int, getattr(self.value, "shape", ())))


class Trace(NamedTuple):
    """What one run of a model shows."""

    sites: dict[str, TracedSite]
    subsampled: bool

    def of_kind(self, kind: str) -> dict[str, TracedSite]:
        return {name: one for name, one in self.sites.items() if one.kind == kind}


class StopModel(Exception):  # noqa: N818
    """Raised from a handler to stop a model that has met every site wanted."""


@dataclass(frozen=True, eq=False)
class Model(ABC):
    """A user's model with its arguments. Its runs are hidden from any handlers outside."""

    host: Any
    function: Callable
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    @abstractmethod
    def trace(self, value_of: Callable[[str, Latent], Array | None], seed: int) -> Trace:
        """Run once. Each latent site takes the value given, or else any in its support."""

    @abstractmethod
    def parents(self) -> dict[str, set[str]]:
        """For each site, the sites on which its distribution directly depends."""

    @abstractmethod
    def at(self, values: Mapping[str, Array], stop: bool = False) -> dict[str, TracedSite]:
        """Run at these values of latent sites, and perhaps `stop` once it has met them all."""

    @abstractmethod
    def sample_prior(self, shapes: Mapping[str, Shape], key: Key, count: int) -> dict: ...

    def suited_to(self, distributions: Iterable[Any]) -> Self:
        """On a host with the float type of these distributions."""
        return self


class Run(NamedTuple):
    """An MCMC run. Chains follow each other along the first axis."""

    draws: Mapping[str, Array]
    model: Callable | None
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


def not_yet_run() -> ValueError:
    return ValueError("This MCMC object has no draws yet. Call its run(...) first.")


class NUTSSettings(NamedTuple):
    warmup: int
    draws: int
    depths: tuple[int, int]  # of the deepest tree, in the warm-up and after it
    step_size: float  # at the start of the warm-up


class Frontend(ABC):
    model_type: type[Model]
    distribution_type: Any
    constraints: Any  # its module of those

    @abstractmethod
    def read_run(self, data: Any) -> Run | None:
        """None unless `data` is its MCMC object."""

    @abstractmethod
    def nuts(self, potential: Callable, start: Array, settings: NUTSSettings, seed: int) -> Array:
        """One run of its NUTS, with a unit mass matrix: (draws, *start.shape)."""

    @abstractmethod
    def sample_from(self, distribution: Any, key: Key, count: int) -> Array: ...

    def checked(self, support: Any, value: Array) -> tuple[Array, Array]:
        """Whether values are in a support, and values at which `log_prob` will not raise."""
        return support.check(value), value
