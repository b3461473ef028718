"""Immutable trees of arrays, which one walk converts, flattens or saves."""

from collections.abc import Callable
from dataclasses import Field, dataclass, fields
from typing import Any, ClassVar, TypeVar, dataclass_transform

from fboost.backend import Array

Tree = TypeVar("Tree")


@dataclass_transform(frozen_default=True, eq_default=False)
class Record:
    """A frozen dataclass of arrays, records, tuples of those, and static values.

    Class and field names are part of the saved format.
    """

    kinds: ClassVar[dict[str, type["Record"]]] = {}
    _by_value: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=cls._by_value)(cls)
        Record.kinds[cls.__name__] = cls

    def items(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]


class Constant(Record):
    """A record without arrays, which compares and hashes by value."""

    _by_value = True


class External:
    """A user's code inside a fit. It is never saved: `load` takes it again, as `argument`."""

    argument: ClassVar[str]


def is_static(field: Field[Any]) -> bool:
    """Whether a compiler should treat the field as part of the program, not of its input."""
    plain = int | float | str | Constant | External
    return "static" in field.metadata or (
        isinstance(field.type, type) and issubclass(field.type, plain)
    )


def is_array(value: Any) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape")


def rewrite(tree: Tree, change: Callable[[Any], Any]) -> Tree:
    """Rebuild a tree from its leaves upward, passing every node through `change`."""
    node: Any = tree
    if isinstance(tree, Record) and not isinstance(tree, Constant):
        node = type(tree)(**{name: rewrite(item, change) for name, item in tree.items().items()})
    elif type(tree) is tuple:
        node = tuple(rewrite(item, change) for item in node)
    return change(node)


def map_arrays(tree: Tree, function: Callable[[Array], Array]) -> Tree:
    return rewrite(tree, lambda node: function(node) if is_array(node) else node)


def find(tree: Any, kind: type[Tree]) -> list[Tree]:
    """Every node of one type."""
    found: list[Tree] = []

    def visit(node: Any) -> Any:
        if isinstance(node, kind):
            found.append(node)
        return node

    rewrite(tree, visit)
    return found
