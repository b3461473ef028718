"""What a reparam handler outside a joint prior does at its slots.

Most reparameterisers rebuild a distribution from its family, which a slot lacks. But any change of
coordinates leaves the density alone, so a slot takes the same change where it can, and else none.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from fboost.core import REAL
from fboost.data.distributions import kind_of, unwrapped

# These need no more of a distribution than its log_prob and support.
_GENERAL = {"NeuTraReparam", "StructuredReparam", "UnitJacobianReparam", "ExplicitReparam"}
_LEARNED_CENTRING = 0.5  # where the hosts start it

PullBack = Callable[[str, list[Any]], Any]
"""From a new site's suffix, and the transforms from it to the slot, the host's reparameteriser."""


@contextmanager
def adapted(handlers: Sequence[Any], pull_back: PullBack, affine: Any) -> Iterator[None]:
    """`affine` is the host's AffineTransform."""
    configs = [handler.config for handler in handlers]
    try:
        for handler, config in zip(handlers, configs, strict=True):
            handler.config = partial(_reparameteriser, config, pull_back, affine)
        yield
    finally:
        for handler, config in zip(handlers, configs, strict=True):
            handler.config = config


def _reparameteriser(config: Any, pull_back: PullBack, affine: Any, site: Any) -> Any:
    chosen: Any = config.get(site["name"]) if isinstance(config, Mapping) else config(site)
    slot = getattr(unwrapped(site["fn"]), "slot", None)
    own = type(chosen).__module__.split(".")[0] not in ("pyro", "numpyro")
    if slot is None or own or _GENERAL & {kind.__name__ for kind in type(chosen).__mro__}:
        return chosen
    prior = unwrapped(slot.replaced)
    if site["is_observed"] or set(slot.site.constraints) != {REAL}:
        return None
    if kind_of(chosen) == "TransformReparam" and hasattr(prior, "transforms"):
        return pull_back("base", list(prior.transforms))
    if kind_of(chosen) == "LocScaleReparam" and hasattr(prior, "loc") and hasattr(prior, "scale"):
        centred = _LEARNED_CENTRING if chosen.centered is None else chosen.centered
        scale = prior.scale ** (1 - centred)
        return pull_back("decentered", [affine(prior.loc * (1 - centred * scale), scale)])
    return None
