"""Compiled code, which fits of one structure share, and which goes when they have gone."""

from collections import deque
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

import jax
from jax.extend.core import get_opaque_trace_state

from fboost.core import Array, Record

# LLVM's highest level takes twice as long over a sampler's loops, and they run no faster.
_ON_A_CPU = {"xla_backend_optimization_level": 2}
with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()

_by_record: WeakKeyDictionary[Record, Callable[..., Array]] = WeakKeyDictionary()
_by_structure: WeakValueDictionary[Any, Callable[..., Array]] = WeakValueDictionary()
# In a loop of updates, each fit is dropped before the next, of the same structure, is used.
_recent: deque[Callable[..., Array]] = deque(maxlen=12)


def precise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Accelerators multiply in fewer bits by default, which would blur a narrow density."""

    def call(*args: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*args)

    return call


def compiled(function: Callable[..., Any], static: tuple[int, ...] = ()) -> Callable[..., Any]:
    """`jax.jit`, with options that jax allows only outside any other transformation."""
    function = precise(function)
    options = _ON_A_CPU if jax.default_backend() == "cpu" else {}
    outer = jax.jit(function, static_argnums=static, compiler_options=options)
    inner = jax.jit(function, static_argnums=static)
    return lambda *args: (outer if get_opaque_trace_state() == _UNTRACED else inner)(*args)


def program(parameters: Any, static: Any) -> Callable[..., Array]:
    """Takes a function, and then its parameters, argument, operations and static argument."""
    owned = isinstance(parameters, Record)
    if owned and (found := _by_record.get(parameters)) is not None:
        return found
    leaves, tree = jax.tree.flatten(parameters)
    # Without a record, the static argument may be a user's model, which must not be kept for ever.
    structure = tree, tuple(leaf.shape for leaf in leaves), None if owned else static
    if (found := _by_structure.get(structure)) is None:
        # jax keeps compiled code for as long as the function lives, so each has a new one.
        found = compiled(lambda function, *args: function(*args), (0, 3, 4))
        _by_structure[structure] = found
    if found in _recent:
        _recent.remove(found)
    _recent.append(found)
    if owned:
        _by_record[parameters] = found
    return found
