"""One joint density behind several sample sites, so that a model keeps its own names.

Each site gets a slot. Slots draw their parts of one joint draw, and all have log-density zero
but the last to be reached, which has that of the whole.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from fboost.adoption import covers
from fboost.backend import Array, Key
from fboost.composition import restrict
from fboost.host import Enough, Model
from fboost.inputs.sites import (
    Survey,
    changed_shape,
    require_parents,
    require_shapes,
    require_sites,
    survey,
)
from fboost.space.layout import Layout, Site


class Joint:
    """What the slots of one run of a model share."""

    def __init__(self, distribution: Any) -> None:
        self.distribution = distribution
        self.layout: Layout = distribution._fit.layout
        self.slots: dict[str, Slot] = {}
        self.values: dict[str, Array] = {}
        self.drawn: Array | None = None

    def slot(
        self, name: str, shape: tuple[int, ...], event_dim: int, altered: bool = False
    ) -> "Slot":
        """For a site whose distribution has this shape, outer plates perhaps included."""
        index = self.layout.names.index(name)
        site = self.layout.sites[index]
        if tuple(shape[len(shape) - len(site.shape) :]) != site.shape:
            raise changed_shape(name, site.shape, shape)
        if altered:
            raise ValueError(
                f"{name!r} is scaled, masked or subsampled, which a joint prior cannot follow. "
                "Leave it out with sites=[...]."
            )
        if name in self.slots:
            raise ValueError(f"The model samples {name!r} twice. Give each site its own name.")
        self.slots[name] = Slot(self, index, event_dim)
        return self.slots[name]

    def finish(self) -> None:
        require_sites(self.layout.names, self.slots)


class Slot:
    def __init__(self, joint: Joint, index: int, event_dim: int) -> None:
        self._joint, self._host = joint, joint.distribution._host
        self.site: Site = joint.layout.sites[index]
        self.frame = joint.distribution._fit.site_frames[index]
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


class Replacement:
    """A model in which a fit stands in for the priors of its sites."""

    def __init__(self, distribution: Any, model: Callable[..., Any], as_guide: bool) -> None:
        distribution._fit.layout.require_names("as_guide" if as_guide else "as_prior")
        self._distribution, self._model, self._as_guide = distribution, model, as_guide
        self._checked = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        host = self._distribution._host
        if not self._checked:
            self._check(host.model_type(host, self._model, args, kwargs))
            self._checked = True
        joint, result = Joint(self._distribution), None
        with suppress(Enough), self._distribution._replacing(joint, self._as_guide):
            result = self._model(*args, **kwargs)
        joint.finish()
        return result

    def _check(self, model: Model) -> None:
        layout = self._distribution._fit.layout
        found = survey(model, {}, runs=2)
        require_shapes(layout, found)
        if not self._as_guide:
            require_parents(model, layout.names, found.sites)
        narrower = Layout(tuple(_within(site, model, found) for site in layout.sites))
        if narrower != layout:
            with model.host.eagerly():
                self._distribution = self._distribution._from_numpy(
                    restrict(self._distribution._numpy_fit(), narrower), model.host
                )


def _within(site: Site, model: Model, found: Survey) -> Site:
    """The site, less any part of its support that the model rules out."""
    try:
        allowed = found.sites[site.name].regions(model, site.name)
    except (ValueError, TypeError):
        # The support moves with another site or a traced argument, so the fit's has to stand.
        return site
    if covers(allowed, site.regions) or not all(
        region.is_scalar for region in (*allowed, *site.regions)
    ):
        return site
    return Site(
        site.name,
        site.shape,
        tuple(ours.within(theirs) for ours, theirs in zip(site.regions, allowed, strict=True)),
    )
