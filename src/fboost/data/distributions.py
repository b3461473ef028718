"""What a host's distribution really is, under its wrappers and whatever support it declares.

Both hosts give these classes and attributes the same names.
"""

import copy
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from fboost.core import Array, Host
from fboost.data.supports import FittedSupport, has_bounds, innermost

_WRAPPERS = "Independent", "ExpandedDistribution", "MaskedDistribution"
_UNCHECKED = "_Real", "_Circular", "_Dependent"
_HALF_TURN = float(np.float32(math.pi))  # a little over pi, so that float32 rounds no angle out
_ANGLES = "VonMises", "SineBivariateVonMises", "SineSkewed"


def kind_of(thing: Any) -> str:
    return type(thing).__name__


def _layers(distribution: Any) -> Iterator[Any]:
    yield distribution
    if kind_of(distribution) in _WRAPPERS:
        yield from _layers(distribution.base_dist)


def unwrapped(distribution: Any) -> Any:
    return list(_layers(distribution))[-1]


def masks_of(distribution: Any) -> list[Any]:
    """Each is False, or an array."""
    found = (one._mask for one in _layers(distribution) if kind_of(one) == "MaskedDistribution")
    return [mask for mask in found if mask is not True]


def is_proper(distribution: Any) -> bool:
    while distribution is not None:
        if masks_of(distribution) or kind_of(distribution) == "ImproperUniform":
            return False
        distribution = getattr(distribution, "base_dist", None)
    return True


def joint_of(distribution: Any) -> Any:
    """The joint prior of which this is a slot, perhaps wrapped or reparameterised, or None."""
    if distribution is None or hasattr(distribution, "joint"):
        return getattr(distribution, "joint", None)
    return joint_of(getattr(distribution, "base_dist", None))


def is_angle(distribution: Any) -> bool:
    """torch declares these real, where their density repeats for ever."""
    inner = unwrapped(distribution)
    if kind_of(inner) == "MixtureSameFamily":
        return is_angle(inner.component_distribution)
    return kind_of(inner) in _ANGLES or kind_of(innermost(declared_support(inner))) == "_Circular"


def in_one_turn(angles: Array) -> Array:
    return abs(angles) <= _HALF_TURN


def declared_support(distribution: Any) -> Any:
    try:
        return distribution.support
    except NotImplementedError:  # torch's default, which zuko's flows keep
        return None


def support_of(host: Host, distribution: Any) -> Any:
    """A transformed distribution declares all that its last transform can reach, and no less."""
    inner, declared = unwrapped(distribution), declared_support(distribution)
    if kind_of(inner) != "TransformedDistribution" or any(
        transform.domain.event_dim or transform.codomain.event_dim for transform in inner.transforms
    ):
        return declared
    base = innermost(support_of(host, inner.base_dist))
    ends = getattr(base, "lower_bound", -math.inf), getattr(base, "upper_bound", math.inf)
    if is_angle(inner.base_dist):
        ends = -math.pi, math.pi
    elif not has_bounds(base):
        return declared
    # Bounds that are traced cannot be read, and a transform that is not monotone has no sign.
    with suppress(TypeError, NotImplementedError):
        first, last = map(host.as_value, ends)
        for transform in inner.transforms:
            first, last = (transform(end) + 0 * transform.sign for end in (first, last))
        first, last = np.broadcast_arrays(host.to_numpy(first), host.to_numpy(last))
        if ((first < last) | (last < first)).all():
            return host.frontend.constraints.interval(*np.sort([first, last], axis=0))
    return declared


def guarded(host: Host, distribution: Any) -> Any:
    """A copy whose `log_prob` is minus infinity at impossible values, whatever the validation.

    So are those of the distributions inside it, which is how a shift or a mixture gets its bounds.
    """
    made, base, xp = copy.copy(distribution), host.frontend.distribution_type, host.ops.xp
    for name, part in vars(distribution).items():
        if isinstance(part, base):
            vars(made)[name] = guarded(host, part)
        elif isinstance(part, list) and part and isinstance(part[0], base):
            vars(made)[name] = [guarded(host, one) for one in part]
    made._validate_args = False
    if kind_of(made) in _WRAPPERS or "Mixture" in kind_of(made):
        return made
    support, plain = declared_support(made), made.log_prob
    # A real support rules out only NaN, which marks a missing observation.
    if isinstance(support, FittedSupport | None) or kind_of(innermost(support)) in _UNCHECKED:
        return made

    # A bound may be declared for each entry of an event.
    loose_axes = (len(made.event_shape) - support.event_dim) * has_bounds(support)

    def log_prob(value: Array, *args: Any, **kwargs: Any) -> Array:
        on_numpy = np.isscalar(value) or isinstance(value, np.ndarray)
        inside, value = host.frontend.checked(support, xp.asarray(value) if on_numpy else value)
        for _ in range(loose_axes):
            inside = inside.all(-1)
        return xp.where(inside, plain(value, *args, **kwargs), -math.inf)

    made.log_prob = log_prob
    return made
