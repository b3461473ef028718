"""A site whose plate has grown since the fit: old entries come first, and new ones follow."""

import math
from typing import Any, NamedTuple

import numpy as np

from fboost.backend import NUMPY, Array
from fboost.composition import sample_of
from fboost.fit import Fit
from fboost.fitting.sample import Sample
from fboost.host import Host
from fboost.inputs.sites import changed_shape
from fboost.introspection import is_proper, joint_of, kind_of
from fboost.space.chart import Chart
from fboost.space.frame import Frame
from fboost.space.layout import Region, Site

_FRAME_ROWS = 2048


def by_entry(site: Site, shape: tuple[int, ...], prior: Any) -> Any:
    """The prior with an axis of its batch for each that has grown, or else an error."""
    while kind_of(prior) == "Independent":
        prior = prior.base_dist
    rank = len(shape) - len(prior.event_shape)
    if len(shape) != len(site.shape) or any(np.less(shape, site.shape)):
        raise changed_shape(site.name, site.shape, shape)
    if joint_of(prior) or shape[rank:] != site.shape[rank:] or not is_proper(prior):
        raise ValueError(
            f"{site.name!r} has grown from {site.shape} to {shape}, but its new entries have no "
            "proper prior of their own. Sample them in a plate of the original model, or leave "
            "the site out with sites=[...]."
        )
    return prior


def old_entries(site: Site, shape: tuple[int, ...]) -> Array:
    old = np.zeros(shape, bool)
    old[tuple(map(slice, site.shape))] = True
    return old


def old_regions(
    site: Site, shape: tuple[int, ...], regions: tuple[Region, ...]
) -> tuple[Region, ...]:
    """Of the regions of a grown site, those of the fitted entries."""
    old = old_entries(site, shape).reshape(len(regions), -1)[:, 0] if regions else ()
    return tuple(region for region, kept in zip(regions, old, strict=True) if kept)


class Grown(NamedTuple):
    """What is the same in every run of a model with this shape."""

    site: Site
    frame: Frame
    old: Array  # in the grown shape
    nearest: list[int]  # for each entry of the flat site, the fitted entry that is nearest

    @classmethod
    def of(
        cls, host: Host, fit: Fit, site: Site, shape: tuple[int, ...], allowed: tuple[Region, ...]
    ) -> "Grown":
        """`allowed` is the model's support for the whole grown site."""
        old = old_entries(site, shape)
        if len(own := site.regions) != len(old_regions(site, shape, allowed)):
            raise ValueError(
                f"The fit and the model give {site.name!r} different kinds of support."
            )
        kept = iter(own)
        pairs = zip(allowed, old.reshape(len(allowed), -1)[:, 0], strict=True)
        regions = tuple(next(kept) if is_old else region for region, is_old in pairs)
        places = np.indices(shape).reshape(len(shape), -1)
        nearest = np.ravel_multi_index(tuple(places), site.shape, mode="clip")
        rng = np.random.default_rng(0)
        fitted = fit.layout.unflatten(sample_of(fit.layout, fit.density, _FRAME_ROWS, rng).rows)
        values = fitted[site.name].reshape(len(fitted[site.name]), -1, own[0].size)
        # A new entry starts like any of the old ones, if those lie where it may.
        picks = rng.integers(len(own), size=(len(values), len(regions)))
        rows = values[rng.integers(len(values), size=picks.shape), picks].reshape(len(values), -1)
        if len(set(regions)) > 1:
            chart = Chart.unscaled(regions)
            rows = chart.constrain(NUMPY, rng.standard_normal((len(values), chart.freedom)))[0]
        rows[:, old.ravel()] = values.reshape(len(values), math.prod(site.shape))
        sample = Sample.independent(rows)
        frame = Frame.fitted(Chart.fitted(regions, sample), sample, shape, None)
        with host.eagerly():
            return cls(
                Site(site.name, shape, regions),
                host.place(frame),
                old,
                list(map(int, np.ravel(nearest))),
            )
