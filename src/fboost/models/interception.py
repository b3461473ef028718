"""What a host's handler does at each sample site, to put a joint's slots into a model.

The hosts' messages are dicts with the same keys. Handlers further out may rename a site, copy it or
make it deterministic, so a site is followed by its message and not by its name.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from fboost.core import Latent, Shape, StopModel
from fboost.data.distributions import masks_of
from fboost.models.joint import Joint, Slot


class Interception:
    """Of one run. Without `slot_for`, it only follows the slots that are sampled directly."""

    def __init__(
        self,
        joint: Joint,
        slot_for: Callable[[Joint, str, Latent], Slot] | None = None,
        dropped: Collection[str] = (),
        as_guide: bool = False,
    ) -> None:
        self.joint, self.dropped, self.as_guide = joint, dropped, as_guide
        self.intervened: list[str] = []
        self._slot_for, self._mark = slot_for, f"_fboost_{id(self)}"
        self._pending: dict[int, str] = {}

    def wants(self, site: Any) -> bool:
        """Whether this latent site's prior is to be replaced."""
        fresh = self._mark not in site and self._slot_for is not None
        return fresh and site["name"] in self.joint.layout.names

    def replace(self, site: Any, shape: Shape, mask: Any, altered: bool) -> Slot:
        name, masks = site["name"], [mask, *masks_of(site["fn"])]
        if altered or any(not isinstance(one, bool | None) for one in masks):
            raise ValueError(
                f"{name!r} is scaled, masked, subsampled, substituted or inside scan, which a "
                "joint prior cannot follow. Leave it out with sites=[...]."
            )
        assert self._slot_for is not None
        slot = self.joint.add(self._slot_for(self.joint, name, Latent(shape, site["fn"])))
        slot.replaced = site["fn"]
        return slot

    def follow(self, site: Any) -> None:
        """Call for every sample site, on its way out."""
        if self._mark not in site and getattr(site["fn"], "joint", None) is self.joint:
            site[self._mark] = site["fn"].slot.site.name
        if self._mark in site:
            self._pending[id(site)] = site[self._mark]

    def record(self, site: Any) -> None:
        """Call for every site, once it has its value."""
        if (name := self._pending.pop(id(site), None)) is None:
            return
        if name in self.joint.values:
            # `do` has sent a copy ahead, which keeps the prior, and gives this one its own value.
            self.intervened.append(name)
            return
        self.joint.values[name] = site["value"]
        plates = len(self.joint.slots[name].batch_shape)
        for weight in (site.get("mask"), site.get("scale"), *masks_of(site.get("fn"))):
            if plates and _varies(weight, plates):
                raise ValueError(
                    f"A handler outside masks or scales some entries of {name!r}, which a joint "
                    "prior cannot follow. Apply it to the observed sites alone."
                )

    def stop_if_complete(self) -> None:
        if self.as_guide and len(self.joint.values) == len(self.joint.layout.sites):
            raise StopModel


def _varies(weight: Any, plates: int) -> bool:
    return any(size > 1 for size in getattr(weight, "shape", ())[-plates:])


def foreseen(handlers: Sequence[Callable[[Any], None]], site: dict[str, Any]) -> Any:
    """The value that these handlers, innermost first, will give a site that is yet to come."""
    try:
        for handler in handlers:
            handler(site)
            if site.get("stop"):
                break
    except AttributeError, KeyError, TypeError:
        # The site has no distribution yet, so a strategy that would draw from it fixes nothing.
        return None
    return site["value"]
