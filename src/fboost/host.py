"""What a front end supplies: its arrays, its distributions and its models."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Self

from fboost.backend import Array, Backend, Key
from fboost.records import Tree, map_arrays


class Latent(NamedTuple):
    shape: tuple[int, ...]
    distribution: Any


class Statement(NamedTuple):
    """One site of a model, once it has run."""

    kind: str  # "latent", "observed" or "deterministic"
    value: Array
    distribution: Any = None
    mask: Any = None  # where the host keeps it apart from the distribution
    scale: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, getattr(self.value, "shape", ())))


class Trace(NamedTuple):
    """What one run of a model shows."""

    statements: dict[str, Statement]
    subsampled: bool

    def of_kind(self, kind: str) -> dict[str, Statement]:
        return {name: one for name, one in self.statements.items() if one.kind == kind}


class Model:
    """A user's model with its arguments. Its runs are hidden from any handlers outside."""

    def __init__(
        self,
        host: "Host",
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
    ) -> None:
        self.host, self.function, self.args, self.kwargs = host, function, args, kwargs

    def trace(self, value_of: Callable[[str, Latent], Array | None], seed: int) -> Trace:
        """Run once. Each latent site takes the value given, or else any in its support."""
        raise NotImplementedError

    def parents(self) -> dict[str, set[str]]:
        """For each site, the sites on which its distribution directly depends."""
        raise NotImplementedError

    def at(self, values: Mapping[str, Array], stop: bool = False) -> dict[str, Statement]:
        """Run at these values of latent sites, and perhaps `stop` once it has met them all."""
        raise NotImplementedError

    def suited_to(self, distributions: Iterable[Any]) -> Self:
        """On a host with the float type of these distributions."""
        return self

    def sample_prior(
        self, shapes: Mapping[str, tuple[int, ...]], key: Key, count: int
    ) -> dict[str, Array]:
        raise NotImplementedError


class Enough(Exception):  # noqa: N818
    """Raised from a handler to stop a model that has met every site wanted."""


class Run(NamedTuple):
    """An MCMC run. Chains follow each other along the first axis."""

    draws: Mapping[str, Array]
    model: Callable[..., Any] | None
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


def not_yet_run() -> ValueError:
    return ValueError("This MCMC object has no draws yet. Call its run(...) first.")


class Host(Backend):
    """One framework's operations, for one float type on one device."""

    model_type: type[Model]
    distribution_type: Any
    constraints: Any

    @classmethod
    def default(cls, like: Any = None) -> Self:
        """With the default float type, on the device of `like` if that is one of its arrays."""
        raise NotImplementedError

    @classmethod
    def of(cls, array: Array) -> Self:
        raise NotImplementedError

    def widened(self, reason: str) -> Self:
        """The same in float64, or a ValueError that gives the reason and the remedy."""
        raise NotImplementedError

    def to_host(self, array: Array) -> Array:
        raise NotImplementedError

    def as_value(self, value: Any) -> Array:
        """A user's argument as the host's array, with its gradient and its precision intact."""
        raise NotImplementedError

    def to_numpy(self, array: Any) -> Array:
        raise NotImplementedError

    def is_traced(self, value: Any) -> bool:
        """Whether it is being traced or differentiated, and so is more than its number."""
        raise NotImplementedError

    def seeded(self, seed: int) -> AbstractContextManager[Key]:
        """A key. Within the context, a user's code is seeded too, and global state is put back."""
        raise NotImplementedError

    def compile(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def run(
        self, function: Callable[..., Array], parameters: Any, argument: Any, static: Any
    ) -> Array:
        """function(parameters, argument, self, static), compiled once for each `static`."""
        return function(parameters, argument, self, static)

    def eagerly(self) -> AbstractContextManager[Any]:
        """A context in which new arrays hold values, even while a program is being traced."""
        return nullcontext()

    def vectorise(self, function: Callable[[Array], Any]) -> Callable[[Array], Any]:
        """Map a user's function of one row over many."""
        raise NotImplementedError

    def with_gradient(self, function: Callable[..., Array]) -> Callable[..., tuple[Array, Array]]:
        """A row-wise function's values, and their gradients by its first argument."""
        raise NotImplementedError

    def nuts(
        self,
        potential: Callable[[Array], Array],
        start: Array,
        warmup: int,
        draws: int,
        depth: int,
        seed: int,
    ) -> Array:
        """One run of the host's NUTS: (draws, *start.shape)."""
        raise NotImplementedError

    def checked(self, support: Any, value: Array) -> tuple[Array, Array]:
        """Whether values are in a support, and values at which `log_prob` will not raise."""
        return support.check(value), value

    def sample_from(self, distribution: Any, key: Key, count: int) -> Array:
        raise NotImplementedError

    def read_run(self, data: Any) -> Run | None:
        """None unless `data` is the host's MCMC object."""
        raise NotImplementedError

    def place(self, tree: Tree) -> Tree:
        return map_arrays(tree, self.to_host)

    def on_numpy(self, function: Callable[..., Any], *trees: Any) -> Any:
        """Call a function of the host's arrays from NumPy."""
        return map_arrays(function(*self.place(trees)), self.to_numpy)

    def asinh(self, x: Array) -> Array:
        """Several times faster than the hosts' own, with the right gradient at zero."""
        sign = 1 - 2 * (x < 0)
        return sign * self.xp.log(sign * x + self.xp.sqrt(x * x + 1))

    def by_column(self, rows: Array) -> Array:
        """The same rows, laid out so that operations on a few columns run along the long axis."""
        return rows

    def round_size(self, count: int) -> int:
        """A number of rows, no smaller, for which compiled code is likely to exist."""
        return count

    def call(
        self, host: Any, function: Callable[..., Array], parameters: Any, rows: Array, source: Any
    ) -> Array:
        return function(parameters, rows, self, source)

    def call_sampler(
        self, host: Any, function: Callable[..., Array], key: Key, count: int, source: Any
    ) -> Array:
        return self.to_host(function(None, key, self, (source, count)))
