"""A host: an array library with its compiler and autodiff, and the front end that rests on it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Self

from fboost.core.arrays import Array, ArrayOps, Key
from fboost.core.frontend import Frontend
from fboost.core.records import map_arrays


class Host(ABC):
    """Places arrays in one float type on one device, and runs functions of them."""

    frontend: ClassVar[Frontend]
    compiles: ClassVar[bool] = False  # and so should be given few shapes

    @property
    @abstractmethod
    def ops(self) -> ArrayOps:
        """Those that suit its device."""

    @classmethod
    @abstractmethod
    def default(cls, like: Any = None) -> Self:
        """With the default float type, on the device of `like` if that is one of its arrays."""

    @classmethod
    @abstractmethod
    def of(cls, array: Array) -> Self: ...

    @abstractmethod
    def widened(self, reason: str) -> Self:
        """The same in float64, or a ValueError that gives the reason and the remedy."""

    @abstractmethod
    def to_host(self, array: Array) -> Array: ...

    @abstractmethod
    def as_value(self, value: Any) -> Array:
        """A user's argument as the host's array, with its gradient and its precision intact."""

    @abstractmethod
    def to_numpy(self, array: Any) -> Array: ...

    @abstractmethod
    def is_traced(self, value: Any) -> bool:
        """Whether it is being traced or differentiated, and so is more than its number."""

    @abstractmethod
    def seeded(self, seed: int) -> AbstractContextManager[Key]:
        """A key. Within the context, a user's code is seeded too, and global state is put back."""

    @abstractmethod
    def run(self, function: Callable, parameters: Any, argument: Any, static: Any) -> Array:
        """function(parameters, argument, ops, static), compiled once for each `static`."""

    @abstractmethod
    def vectorise(self, function: Callable[[Array], Any]) -> Callable[[Array], Any]:
        """Map a user's function of one row over many."""

    @abstractmethod
    def with_gradient(self, function: Callable[..., Array]) -> Callable[..., tuple[Array, Any]]:
        """A function's values, and the gradient of their sum by its first argument.

        That may be rows, or a dict of the parameters of a loss.
        """

    def compile(self, function: Callable) -> Callable:
        return function

    def eagerly(self) -> AbstractContextManager[Any]:
        """A context in which new arrays hold values, even while a program is being traced."""
        return nullcontext()

    def round_size(self, count: int) -> int:
        """A number of rows, no smaller, for which compiled code is likely to exist."""
        return count

    @property
    def numpy_dtype(self) -> Any:
        return self.to_numpy(self.to_host(0.0)).dtype

    def place[Tree](self, tree: Tree) -> Tree:
        return map_arrays(tree, self.to_host)

    def on_numpy(self, function: Callable, *trees: Any) -> Any:
        """Call a function of the host's arrays from NumPy."""
        return map_arrays(function(*self.place(trees)), self.to_numpy)
