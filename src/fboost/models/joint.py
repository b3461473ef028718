"""One joint density behind several sample sites, so that a model keeps its own names.

Each site gets a slot. Slots draw their parts of one joint draw, and all have log-density zero
but the last to be reached, which has that of the whole.
"""

import copy
import math
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fboost.core import Array, Key, Shape, Site
from fboost.fits.conditional import Conditional
from fboost.fits.fit import Fit
from fboost.fits.placed import PlacedFit
from fboost.models.growth import Grown

_conditionals: WeakKeyDictionary[Fit, dict[frozenset[str], Conditional]] = WeakKeyDictionary()


class Joint:
    """What the slots of one run of a model share."""

    def __init__(self, placed: PlacedFit, original: PlacedFit | None = None) -> None:
        """The `original` is the user's fit, before any cut to the model's support."""
        self.placed, self.original = placed, original or placed
        self.host, self.layout = placed.host, placed.fit.layout
        self.slots: dict[str, Slot] = {}
        self.values: dict[str, Array] = {}
        # From the host's handler: the value at which handlers outside will fix a later site, if
        # any, and whether this run is for its draws and not only for a sampler's start.
        self.foresee: Callable[[str], Array | None] = lambda _: None
        self.is_predicting: Callable[[], bool] = lambda: False
        self._drawn: Array | None = None
        self._sampled: set[str] = set()
        # The sites on whose values the latest draw rests, and those that have taken their parts.
        self._given: set[str] = set()
        self._taken: set[str] = set()

    def add(self, slot: Slot) -> Slot:
        if (name := slot.site.name) in self.slots:
            raise ValueError(f"The model samples {name!r} twice. Give each site its own name.")
        self.slots[name] = slot
        return slot

    def draw(self, name: str, key: Key, count: int) -> Array:
        """A site's part of a joint draw, given the sites that handlers have fixed."""
        # Sites whose values have come from elsewhere since the last draw.
        surprises = self.values.keys() - self._sampled
        stale = self._drawn is None or self._drawn.shape[0] != count or name in self._taken
        if stale or surprises - self._given:
            fixed = {other: self.slots[other].fitted(self.values[other]) for other in surprises}
            for other in self.layout.names:
                if other not in self.slots and (value := self.foresee(other)) is not None:
                    fixed[other] = self.fitted_part(other, value)
            self._given = set(fixed)
            self._taken = set() if stale else self._taken
            fixed |= {other: self.layout.unflatten(self._drawn)[other] for other in self._taken}
            self._drawn = self._draw_given(fixed, key, count)
        self._sampled.add(name)
        self._taken.add(name)
        return self.layout.unflatten(self._drawn)[name]

    def fitted_part(self, name: str, value: Any) -> Array:
        site, value = self.layout.sites[self.layout.names.index(name)], self.host.as_value(value)
        if value.ndim < len(site.shape):
            return self.host.ops.xp.broadcast_to(value, site.shape)
        return site.leading(value)

    def _draw_given(self, fixed: dict[str, Array], key: Key, count: int) -> Array:
        placed, host = self.placed, self.host
        if not fixed:
            return placed.sample(key, (count,))
        known, names = _conditionals.setdefault(placed.fit, {}), frozenset(fixed)
        if names not in known:
            with host.eagerly():
                known[names] = host.place(Conditional.of(placed.to_numpy(), names))
        if not known[names].is_accurate and self.is_predicting():
            raise ValueError(
                f"This fit is too intricate for forward draws given {sorted(fixed)}. Use "
                "q.condition({...}) as the prior of the other sites."
            )
        anchors = host.ops.xp.broadcast_to(known[names].anchor, (count, self.layout.size))
        values = self.layout.unflatten(anchors)
        for site in self.layout.sites:
            if site.name in fixed:
                values[site.name] = fixed[site.name].reshape(-1, *site.shape)
                if values[site.name].shape[0] not in (1, count):
                    raise ValueError(
                        f"{site.name!r} is fixed at {values[site.name].shape[0]} values, for "
                        f"{count} draws. Give it one value, or one for each draw."
                    )
        rows = host.to_host(self.layout.flatten(host.ops.xp, values))
        return host.run(Conditional.draw, known[names], (key, rows), None)


class Slot:
    def __init__(self, joint: Joint, name: str, event_dim: int, grown: Grown | None = None) -> None:
        self.joint, self._host = joint, joint.host
        index = joint.layout.names.index(name)
        self._fitted: Site = joint.layout.sites[index]
        self.site = grown.site if grown else self._fitted
        own = joint.placed.fit.site_preconditioners[index]
        self.preconditioner = grown.preconditioner if grown else own
        own_rank = len(self.site.shape) - event_dim
        self.batch_shape, self.event_shape = self.site.shape[:own_rank], self.site.shape[own_rank:]
        self.replaced: Any = None  # the model's own prior, if it had one
        self._is_last = len(joint.slots) == len(joint.layout.sites) - 1

    def fitted(self, value: Any) -> Array:
        """The entries of a value that the fit covers."""
        return self.joint.fitted_part(self.site.name, value)

    def sample(self, key: Key, shape: Shape) -> Array:
        """`shape` is the sample shape, then the batch shape that any plates have made."""
        outer = tuple(shape[: len(shape) - len(self.batch_shape)])
        drawn = self.joint.draw(self.site.name, key, math.prod(outer))
        return drawn.reshape(outer + self._fitted.shape)

    def mean(self) -> Array:
        """Of the site alone, without outer plates."""
        means = self.joint.layout.unflatten(self.joint.placed.moments()[0])
        return self._host.to_host(means[self.site.name])

    def log_prob(self, value: Array) -> Array:
        xp, value = self._host.ops.xp, self._host.as_value(value)
        value = xp.broadcast_to(value, np.broadcast_shapes(value.shape, self.site.shape))
        batch = tuple(value.shape[: value.ndim - len(self.event_shape)])
        if not self._is_last:
            return self._host.ops.zeros(batch, value)
        values = self.joint.values | {self.site.name: value}
        named = {name: slot._by_draw(values[name]) for name, slot in self.joint.slots.items()}
        log_prob = self.joint.placed.log_prob(self.joint.layout.flatten(xp, named))
        while log_prob.ndim > len(batch) and log_prob.shape[0] == 1:
            log_prob = log_prob[0]
        # The site's own plates will sum their elements, so each takes an equal share.
        share = log_prob / math.prod(self.batch_shape)
        return xp.broadcast_to(share, np.broadcast_shapes(share.shape, batch))

    def _by_draw(self, value: Array) -> Array:
        """With axes of one in place of the site's own plates, so that outer plates line up."""
        value = self.fitted(value)
        outer = tuple(value.shape[: value.ndim - len(self.site.shape)])
        return value.reshape(outer + (1,) * len(self.batch_shape) + self._fitted.shape)


class GrownSlot(Slot):
    """The fitted entries take the fit, and the new ones the model's own prior for each entry."""

    def __init__(self, joint: Joint, event_dim: int, grown: Grown, prior: Any) -> None:
        super().__init__(joint, grown.site.name, event_dim, grown)
        self._grown, self._prior = grown, prior

    def _with_new(self, fitted: Array, new: Array) -> Array:
        outer = tuple(fitted.shape[: fitted.ndim - len(self.site.shape)])
        padded = fitted.reshape(*outer, -1)[..., self._grown.nearest]
        padded = padded.reshape(outer + self.site.shape)
        return self._host.ops.xp.where(self._host.to_host(self._grown.old) > 0, padded, new)

    def sample(self, key: Key, shape: Shape) -> Array:
        old_key, new_key = self._host.ops.split(key, 2)
        whole = (*shape, *self.event_shape)
        prior = copy.copy(self._prior).expand(whole[: len(whole) - len(self._prior.event_shape)])
        new = self._host.frontend.sample_from(prior, new_key, 1)[0]
        return self._with_new(super().sample(old_key, shape), new)

    def mean(self) -> Array:
        return self._with_new(super().mean(), self._prior.mean)

    def log_prob(self, value: Array) -> Array:
        host, rank = self._host, len(self._prior.event_shape)
        old = host.to_host(self._grown.old[(..., *[0] * rank)]) > 0
        new = host.ops.xp.where(old, 0.0, self._prior.log_prob(value))
        for _ in range(len(self.event_shape) - rank):
            new = new.sum(-1)
        return super().log_prob(value) + new
