"""One joint density behind several sample sites, so that a model keeps its own names.

Each site gets a slot. Slots draw their parts of one joint draw, and all have log-density zero
but the last to be reached, which has that of the whole.
"""

import math
from typing import Any

import numpy as np

from fboost.backend import Array, Key
from fboost.host import Latent
from fboost.inputs.sites import (
    changed_shape,
    require_sites,
)
from fboost.space.layout import Layout, Site


class Joint:
    """What the slots of one run of a model share."""

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution
        self.layout: Layout = distribution._fit.layout
        self.slots: dict[str, Slot] = {}
        self.values: dict[str, Array] = {}
        self.supports: dict[str, Any] = {}  # of the priors that were replaced
        self.drawn: Array | None = None

    def slot(self, name: str, event_dim: int) -> "Slot":
        if name in self.slots:
            raise ValueError(f"The model samples {name!r} twice. Give each site its own name.")
        self.slots[name] = Slot(self, self.layout.names.index(name), event_dim)
        return self.slots[name]

    def replace(self, name: str, prior: Latent, altered: bool) -> "Slot":
        """The slot for a model's own site, whose shape may include outer plates."""
        site, shape = self.layout.sites[self.layout.names.index(name)], tuple(prior.shape)
        if shape[len(shape) - len(site.shape) :] != site.shape:
            raise changed_shape(name, site.shape, shape)
        if altered:
            raise ValueError(
                f"{name!r} is scaled, masked, subsampled or inside scan, which a joint prior "
                "cannot follow. Leave it out with sites=[...]."
            )
        self.supports[name] = prior.distribution.support
        return self.slot(name, prior.distribution.event_dim)

    def finish(self) -> None:
        require_sites(self.layout.names, self.slots)


class Slot:
    def __init__(self, joint: Joint, index: int, event_dim: int) -> None:
        self._joint, self._host = joint, joint.distribution._host
        self.site: Site = joint.layout.sites[index]
        self.frame = joint.distribution._fit.site_frames[index]
        self.partners = tuple(joint.layout.names)
        own_rank = len(self.site.shape) - event_dim
        self.batch_shape, self.event_shape = self.site.shape[:own_rank], self.site.shape[own_rank:]
        self._is_first, self._is_last = (
            not joint.slots,
            len(joint.slots) == len(joint.layout.sites) - 1,
        )

    def sample(self, key: Key, shape: tuple[int, ...]) -> Array:
        """`shape` is the sample shape, then the batch shape that any plates have made."""
        joint, outer = self._joint, tuple(shape[: len(shape) - len(self.batch_shape)])
        count = math.prod(outer)
        if self._is_first or joint.drawn is None or joint.drawn.shape[0] != count:
            joint.drawn = joint.distribution._sample(key, (count,))
        return joint.layout.unflatten(joint.drawn)[self.site.name].reshape(outer + self.site.shape)

    def log_prob(self, value: Array) -> Array:
        xp, batch = self._host.xp, tuple(value.shape[: value.ndim - len(self.event_shape)])
        if not self._is_last:
            return self._host.zeros(batch, value)
        values = self._joint.values | {self.site.name: value}
        named = {name: slot._by_draw(values[name]) for name, slot in self._joint.slots.items()}
        log_prob = self._joint.distribution._log_prob(self._joint.layout.flatten(xp, named))
        while log_prob.ndim > len(batch) and log_prob.shape[0] == 1:
            log_prob = log_prob[0]
        # The site's own plates will sum their elements, so each takes an equal share.
        return xp.broadcast_to(
            log_prob / math.prod(self.batch_shape), np.broadcast_shapes(log_prob.shape, batch)
        )

    def _by_draw(self, value: Array) -> Array:
        """With axes of one in place of the site's own plates, so that outer plates line up."""
        outer = tuple(value.shape[: value.ndim - len(self.site.shape)])
        return value.reshape(outer + (1,) * len(self.batch_shape) + self.site.shape)
