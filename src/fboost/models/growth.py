"""A site whose plate has grown since the fit: old entries come first, and new ones follow."""

import math
from typing import Any, NamedTuple

import numpy as np

from fboost.core import NUMPY, Array, Constraint, Host, Sample, Shape, Site, fixed_stream
from fboost.data.distributions import is_proper, joint_of, kind_of
from fboost.fits.fit import Fit, sample_of
from fboost.models.requirements import changed_shape
from fboost.training.preconditioning import PRECONDITIONER_ROWS
from fboost.transforms.preconditioner import Preconditioner
from fboost.transforms.support import SupportTransform


def by_entry(site: Site, shape: Shape, prior: Any) -> Any:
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


def old_entries(site: Site, shape: Shape) -> Array:
    old = np.zeros(shape, bool)
    old[tuple(map(slice, site.shape))] = True
    return old


def old_constraints(
    site: Site, shape: Shape, constraints: tuple[Constraint, ...]
) -> tuple[Constraint, ...]:
    """Of the constraints of a grown site, those of the fitted entries."""
    old = old_entries(site, shape).reshape(len(constraints), -1)[:, 0] if constraints else ()
    return tuple(constraint for constraint, kept in zip(constraints, old, strict=True) if kept)


class Grown(NamedTuple):
    """What is the same in every run of a model with this shape."""

    site: Site
    preconditioner: Preconditioner
    old: Array  # in the grown shape
    nearest: list[int]  # for each entry of the flat site, the fitted entry that is nearest

    @classmethod
    def of(
        cls, host: Host, fit: Fit, site: Site, shape: Shape, allowed: tuple[Constraint, ...]
    ) -> Grown:
        """`allowed` is the model's support for the whole grown site."""
        old = old_entries(site, shape)
        if len(own := site.constraints) != len(old_constraints(site, shape, allowed)):
            raise ValueError(
                f"The fit and the model give {site.name!r} different kinds of support."
            )
        kept = iter(own)
        pairs = zip(allowed, old.reshape(len(allowed), -1)[:, 0], strict=True)
        constraints = tuple(next(kept) if is_old else constraint for constraint, is_old in pairs)
        places = np.indices(shape).reshape(len(shape), -1)
        nearest = np.ravel(np.ravel_multi_index(tuple(places), site.shape, mode="clip"))
        rng = fixed_stream()
        drawn = sample_of(fit.layout, fit.density, PRECONDITIONER_ROWS, rng)
        fitted = fit.layout.unflatten(drawn.rows)
        values = fitted[site.name].reshape(len(fitted[site.name]), -1, own[0].size)
        # A new entry starts like any of the old ones, if those lie where it may.
        picks = rng.integers(len(own), size=(len(values), len(constraints)))
        rows = values[rng.integers(len(values), size=picks.shape), picks].reshape(len(values), -1)
        if len(set(constraints)) > 1:
            support = SupportTransform.unscaled(constraints)
            rows = support.inverse(NUMPY, rng.standard_normal((len(values), support.dim)))[0]
        rows[:, old.ravel()] = values.reshape(len(values), math.prod(site.shape))
        sample = Sample.independent(rows)
        support = SupportTransform.fitted(constraints, sample)
        with host.eagerly():
            preconditioner = host.place(Preconditioner.fitted(support, (), sample, shape))
        return cls(Site(site.name, shape, constraints), preconditioner, old, nearest.tolist())
