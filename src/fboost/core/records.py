"""Immutable trees of arrays, which one walk converts, searches or rewrites."""

from abc import ABC
from collections.abc import Callable
from dataclasses import Field, dataclass, fields
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np

from fboost.core.arrays import Array, ArrayOps


@dataclass_transform(frozen_default=True, eq_default=False)
class Record(ABC):  # noqa: B024
    """A frozen dataclass of arrays, records, tuples of those, and static values.

    Some fields may be caches, which `from_parameters` computes from the others.
    """

    kinds: ClassVar[list[type[Record]]] = []
    _by_value: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=cls._by_value)(cls)
        Record.kinds.append(cls)

    @classmethod
    def from_parameters(cls, *args: Any, **kwargs: Any) -> Self:
        """From the canonical parameters that `io.schema` lists, in NumPy."""
        return cls(*args, **kwargs)

    def items(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]

    def members_at(self, index: Any) -> Self:
        """Some members, if its arrays are those of several records along a first axis."""
        return map_arrays(self, lambda array: array[index])


class Constant(Record):
    """A record without arrays, which compares and hashes by value."""

    _by_value = True


class External:
    """A user's code inside a fit. It is never saved: `load` takes it again, as `argument`."""

    argument: ClassVar[str]
    host: Any  # in whose arrays it is written

    def call(self, ops: ArrayOps, function: Callable, parameters: Any, rows: Array) -> Array:
        """function(parameters, rows, its host's operations, self), from NumPy or from that host."""
        host, count = self.host, rows.shape[0]
        if type(ops) is type(host.ops):
            return function(parameters, rows, ops, self)
        padded = np.pad(rows, ((0, host.round_size(count) - count), (0, 0)), mode="edge")
        found = host.on_numpy(lambda *both: host.run(function, *both, self), parameters, padded)
        return found[:count]


def is_static(field: Field[Any]) -> bool:
    """Whether a compiler should treat the field as part of the program, not of its input."""
    plain = int | float | str | Constant | External
    is_plain = isinstance(field.type, type) and issubclass(field.type, plain)
    return is_plain or "static" in field.metadata


def is_array(value: Any) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape")


def rewrite[Tree](tree: Tree, change: Callable[[Any], Any], kind: Any = object) -> Tree:
    """Rebuild a tree from its leaves upward, passing every node of a kind through `change`."""
    node: Any = tree
    if isinstance(tree, Record) and not isinstance(tree, Constant):
        node = type(tree)(*(rewrite(item, change, kind) for item in tree.items().values()))
    elif type(tree) is tuple:
        node = tuple(rewrite(item, change, kind) for item in node)
    elif type(tree) is dict:
        node = {name: rewrite(item, change, kind) for name, item in node.items()}
    return change(node) if isinstance(node, kind) else node


def map_arrays[Tree](tree: Tree, function: Callable[[Array], Array]) -> Tree:
    return rewrite(tree, lambda node: function(node) if is_array(node) else node)


def to_float32[Tree](tree: Tree) -> Tree:
    """Which halves the time of every large operation."""
    return map_arrays(tree, lambda array: np.asarray(array, np.float32))


def find(tree: Any, kind: Any) -> list[Any]:
    """Every node of a type, or of a union of types."""
    found: list[Any] = []

    def note(node: Any) -> Any:
        found.append(node)
        return node

    rewrite(tree, note, kind)
    return found
