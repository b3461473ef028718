"""A model in which a fit stands in for the priors of its sites."""

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext, suppress
from typing import Any

import numpy as np

from fboost.adoption import covers
from fboost.composition import restrict
from fboost.growth import Grown, by_entry, old_regions
from fboost.host import Enough, Latent, Model
from fboost.inputs.selection import as_names
from fboost.inputs.sites import (
    Survey,
    changed_shape,
    require_latent,
    require_parents,
    require_partners,
    require_sites,
    survey,
)
from fboost.inputs.supports import has_bounds, innermost, read_support
from fboost.interception import Interception
from fboost.introspection import support_of
from fboost.joint import GrownSlot, Joint, Slot
from fboost.space.layout import Layout, Region, Site


class Replacement:
    """Checks the fit against the model on its first run, which is when the arguments are known."""

    def __init__(
        self,
        distribution: Any,
        model: Callable[..., Any],
        as_guide: bool,
        prior_factors: Sequence[str] | None = None,
    ) -> None:
        distribution._fit.layout.require_names("as_guide" if as_guide else "as_prior")
        self._distribution, self._model, self._as_guide = distribution, model, as_guide
        self._prior_factors, self._original = prior_factors, distribution
        self._allowed: dict[str, Site] | None = None  # each site as the model has it
        self._dropped: list[str] = []
        self._grown: dict[tuple[str, tuple[int, ...]], Grown] = {}
        self._parents: dict[str, set[str]] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        host = self._distribution._host
        model = host.model_type(host, self._model, args, kwargs)
        if self._allowed is None:
            self._allowed = self._prepare(model)
        joint, result = Joint(self._distribution, self._original), None
        run = Interception(joint, self._slot, self._dropped, self._as_guide)
        stopping = suppress(Enough) if self._as_guide else nullcontext()
        with stopping, self._distribution._intercepting(run):
            result = self._model(*args, **kwargs)
        require_sites(joint.layout.names, joint.slots)
        if run.intervened:
            self._require_no_children(model, run.intervened)
        return result

    def _prepare(self, model: Model) -> dict[str, Site]:
        """Cut the fit to the model's supports, and return those."""
        layout, host = self._distribution._fit.layout, model.host
        found = survey(model, runs=3)
        require_latent(layout.names, found)
        for site in layout.sites:
            if (facts := found.latents[site.name]).shape != site.shape:
                by_entry(site, facts.shape, facts.distribution)
        require_partners(found, layout.names)
        if not self._as_guide:
            _require_absorbed(self._distribution, found)
            self._dropped = _prior_factors(found, layout.names, self._prior_factors)
            require_parents(model, layout.names, found.latents, self._dropped)
        allowed = {
            name: Site(name, found.latents[name].shape, self._regions(name, model, found))
            for name in layout.names
        }
        narrower = Layout(tuple(_within(site, allowed[site.name]) for site in layout.sites))
        if narrower != layout:
            with host.eagerly():
                self._distribution = self._distribution._from_numpy(
                    restrict(self._distribution._numpy_fit(), narrower), host
                )
        return allowed

    def _regions(self, name: str, model: Model, found: Survey) -> tuple[Region, ...]:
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
            host, fit = self._distribution._host, self._distribution._numpy_fit()
            self._grown[name, shape] = Grown.of(host, fit, site, shape, allowed)
        return GrownSlot(joint, distribution.event_dim, self._grown[name, shape], entries)

    def _allowed_now(self, name: str, shape: tuple[int, ...], prior: Any) -> tuple[Region, ...]:
        """The support that the first run showed, if this run has the same."""
        first, host = (self._allowed or {})[name], self._distribution._host
        expected = now = first.regions
        if shape != first.shape and expected:
            count = int(np.prod(shape)) // expected[0].size
            expected = now = expected[:1] * count * (len(set(expected)) == 1)
        support = innermost(support_of(host, prior))
        if has_bounds(support):
            # Bounds that are traced, or that outer plates have widened, cannot be read.
            with suppress(TypeError, ValueError, RuntimeError):
                now = read_support(host, support, shape, name)
        if first.regions and (now != expected or not now):
            raise ValueError(
                f"The bounds of {name!r} have changed since this model first ran. Call "
                "as_prior or as_guide again for the new ones."
            )
        return expected

    def _require_no_children(self, model: Model, intervened: Collection[str]) -> None:
        if self._parents is None:
            self._parents = model.parents()
        for name in self._distribution.names:
            causes = sorted(self._parents.get(name, set()) & set(intervened) - {name})
            if causes and name not in intervened:
                raise ValueError(
                    f"do() on {causes} should change {name!r}, but a joint prior does not say how. "
                    f"Leave {name!r} out of the fit, so that the model's own prior follows it."
                )


def _require_absorbed(distribution: Any, found: Survey) -> None:
    """One fit may take the place of another only if it came from a run under that other."""
    for name in distribution.names:
        earlier = found.earlier_fit(name)
        if earlier and earlier not in distribution._fit.absorbed.split():
            raise ValueError(
                f"{name!r} already has a fit as its prior, which this one would silently replace. "
                "If this fit holds all that the earlier one knew, call as_prior on the original "
                "model. To use both, fit a run under the earlier one, or mix them."
            )


def _belongs_to_a_guide(name: str, found: Survey) -> bool:
    """As the new sites of NeuTraReparam and StructuredReparam do."""
    if name.endswith("_shared_latent"):
        return not found.latents[name].drawable
    return name.endswith("_aux") and name.removesuffix("_aux") in found.factors


def _prior_factors(found: Survey, names: Sequence[str], stated: Sequence[str] | None) -> list[str]:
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
    flat = [
        name
        for name in names
        if not found.latents[name].drawable and not found.latents[name].prior_factor
    ]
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
    allowed = old_regions(site, in_model.shape, in_model.regions)
    if not allowed or covers(allowed, site.regions):
        return site
    if not all(region.is_scalar for region in allowed):
        return Site(site.name, site.shape, allowed)
    if not all(region.is_scalar for region in site.regions):
        return site
    return Site(site.name, site.shape, tuple(map(Region.within, site.regions, allowed)))
