"""A model in which a fit stands in for the priors of its sites."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from fboost.core import Constraint, Latent, Layout, Model, Shape, Site, StopModel, covers
from fboost.data.distributions import support_of
from fboost.data.selection import as_names
from fboost.data.supports import has_bounds, innermost, read_support
from fboost.fits.composition import restrict
from fboost.fits.fit import Fit
from fboost.fits.placed import PlacedFit
from fboost.models.growth import Grown, by_entry, old_constraints
from fboost.models.interception import Interception
from fboost.models.joint import GrownSlot, Joint, Slot
from fboost.models.requirements import (
    changed_shape,
    require_latent,
    require_parents,
    require_partners,
    require_sites,
)
from fboost.models.structure import Structure, read_structure
from fboost.models.targets import bind


class Replacement:
    """Checks the fit against the model on its first run, which is when the arguments are known."""

    def __init__(
        self,
        placed: PlacedFit,
        intercepting: Callable[[Interception], AbstractContextManager[Any]],
        model: Callable[..., Any],
        as_guide: bool,
        prior_factors: Sequence[str] | None = None,
    ) -> None:
        """`intercepting` is the host's handler, which puts slots in the place of priors."""
        placed.fit.layout.require_names("as_guide" if as_guide else "as_prior")
        self._placed, self._original, self._intercepting = placed, placed, intercepting
        self._model, self._as_guide, self._prior_factors = model, as_guide, prior_factors
        self._allowed: dict[str, Site] | None = None  # each site as the model has it
        self._dropped: list[str] = []
        self._grown: dict[tuple[str, Shape], Grown] = {}
        self._parents: dict[str, set[str]] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        model = bind(self._placed.host, self._model, args, kwargs)
        if self._allowed is None:
            self._allowed = self._prepare(model)
        joint, result = Joint(self._placed, self._original), None
        run = Interception(joint, self._slot, self._dropped, self._as_guide)
        stopping = suppress(StopModel) if self._as_guide else nullcontext()
        with stopping, self._intercepting(run):
            result = self._model(*args, **kwargs)
        require_sites(joint.layout.names, joint.slots)
        if run.intervened:
            self._require_no_children(model, run.intervened)
        return result

    def _prepare(self, model: Model) -> dict[str, Site]:
        """Cut the fit to the model's supports, and return those."""
        layout, host = self._placed.fit.layout, model.host
        found = read_structure(model, runs=3)
        require_latent(layout.names, found)
        for site in layout.sites:
            if (facts := found.latents[site.name]).shape != site.shape:
                by_entry(site, facts.shape, facts.distribution)
        require_partners(found, layout.names)
        if not self._as_guide:
            _require_absorbed(self._placed.fit, found)
            self._dropped = _prior_factors(found, layout.names, self._prior_factors)
            require_parents(model, layout.names, found.latents, self._dropped)
        allowed = {
            name: Site(name, found.latents[name].shape, self._constraints(name, model, found))
            for name in layout.names
        }
        narrower = Layout(tuple(_within(site, allowed[site.name]) for site in layout.sites))
        if narrower != layout:
            with host.eagerly():
                within = restrict(self._placed.to_numpy(), narrower)
                self._placed = replace(self._placed, fit=host.place(within))
        return allowed

    def _constraints(self, name: str, model: Model, found: Structure) -> tuple[Constraint, ...]:
        try:
            return found.latents[name].bounds(model, name)
        except (ValueError, TypeError) as error:
            if self._as_guide:
                return ()  # a proposal may be wider than its target
            raise ValueError(
                f"The support of {name!r} is not fixed, or not of a kind that can be "
                "fitted, so a fit could leak past it. Give it fixed bounds, not traced ones, "
                "or use sample_sites() in a model of your own."
            ) from error

    def _slot(self, joint: Joint, name: str, prior: Latent) -> Slot:
        """For a model's own site, whose shape may include outer plates."""
        site, distribution = joint.layout.sites[joint.layout.names.index(name)], prior.distribution
        if len(prior.shape) < len(site.shape):
            raise changed_shape(name, site.shape, prior.shape)
        shape = tuple(map(int, prior.shape[len(prior.shape) - len(site.shape) :]))
        allowed = self._allowed_now(name, shape, distribution)
        if shape == site.shape:
            return Slot(joint, name, distribution.event_dim)
        entries = by_entry(site, shape, distribution)
        if (name, shape) not in self._grown:
            if not allowed:
                raise changed_shape(name, site.shape, shape)
            host, fit = self._placed.host, self._placed.to_numpy()
            self._grown[name, shape] = Grown.of(host, fit, site, shape, allowed)
        return GrownSlot(joint, distribution.event_dim, self._grown[name, shape], entries)

    def _allowed_now(self, name: str, shape: Shape, prior: Any) -> tuple[Constraint, ...]:
        """The support that the first run showed, if this run has the same."""
        first, host = (self._allowed or {})[name], self._placed.host
        expected = now = first.constraints
        if shape != first.shape and expected:
            count = int(np.prod(shape)) // expected[0].size
            expected = now = expected[:1] * count * (len(set(expected)) == 1)
        support = innermost(support_of(host, prior))
        if has_bounds(support):
            # Bounds that are traced, or that outer plates have widened, cannot be read.
            with suppress(TypeError, ValueError, RuntimeError):
                now = read_support(host, support, shape, name)
        if first.constraints and (now != expected or not now):
            raise ValueError(
                f"The bounds of {name!r} have changed since this model first ran. Call "
                "as_prior or as_guide again for the new ones."
            )
        return expected

    def _require_no_children(self, model: Model, intervened: Collection[str]) -> None:
        if self._parents is None:
            self._parents = model.parents()
        for name in self._placed.fit.layout.names:
            causes = sorted(self._parents.get(name, set()) & set(intervened) - {name})
            if causes and name not in intervened:
                raise ValueError(
                    f"do() on {causes} should change {name!r}, but a joint prior does not say how. "
                    f"Leave {name!r} out of the fit, so that the model's own prior follows it."
                )


def _require_absorbed(fit: Fit, found: Structure) -> None:
    """One fit may take the place of another only if it came from a run under that other."""
    for name in fit.layout.names:
        earlier = found.earlier_fit(name)
        if earlier and earlier not in fit.absorbed.split():
            raise ValueError(
                f"{name!r} already has a fit as its prior, which this one would silently replace. "
                "If this fit holds all that the earlier one knew, call as_prior on the original "
                "model. To use both, fit a run under the earlier one, or mix them."
            )


def _belongs_to_a_guide(name: str, found: Structure) -> bool:
    """As the new sites of NeuTraReparam and StructuredReparam do."""
    if name.endswith("_shared_latent"):
        return not found.latents[name].drawable
    return name.endswith("_aux") and name.removesuffix("_aux") in found.factors


def _prior_factors(
    found: Structure, names: Sequence[str], stated: Sequence[str] | None
) -> list[str]:
    """The factors that belong to the priors of these sites, and must go with them."""
    if tied := [name for name in names if _belongs_to_a_guide(name, found)]:
        raise ValueError(
            f"{tied} mean nothing without the guide of their reparam handler. Fit the model's own "
            f"sites, with sites={list(found.deterministic)}, and put the handler outside: "
            "reparam(q.as_prior(plain_model))."
        )
    moved = [found.latents[name].prior_factor for name in names if found.latents[name].prior_factor]
    claimed = [facts.prior_factor for facts in found.latents.values()]
    others = [name for name in found.factors if name not in claimed]
    improper = [name for name in names if not found.latents[name].drawable]
    flat = [name for name in improper if not found.latents[name].prior_factor]
    if stated is None and flat and others:
        raise ValueError(
            f"{flat} have an improper prior, and the factors {others} may be their real one, which "
            "the fit already holds. Name those that are, with as_prior(model, "
            "prior_factors=[...]), or pass prior_factors=[] if all are likelihoods of new data."
        )
    if unknown := [name for name in as_names(stated) if name not in found.factors]:
        raise ValueError(f"prior_factors names {unknown}, but the model's factors are {others}.")
    return [*moved, *as_names(stated)]


def _within(site: Site, in_model: Site) -> Site:
    """The site, less any part of its support that the model rules out."""
    allowed = old_constraints(site, in_model.shape, in_model.constraints)
    if not allowed or covers(allowed, site.constraints):
        return site
    if not all(constraint.is_scalar for constraint in allowed):
        return Site(site.name, site.shape, allowed)
    if not all(constraint.is_scalar for constraint in site.constraints):
        return site
    return Site(
        site.name,
        site.shape,
        tuple(map(Constraint.within, site.constraints, allowed, strict=True)),
    )
