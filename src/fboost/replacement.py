"""A model in which a fit stands in for the priors of its sites."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

from fboost.adoption import covers
from fboost.composition import restrict
from fboost.host import Enough, Model
from fboost.inputs.sites import Survey, require_parents, require_partners, require_shapes, survey
from fboost.inputs.supports import read_support
from fboost.joint import Joint
from fboost.space.layout import Layout, Region, Site


class Replacement:
    """Checks the fit against the model on its first run, which is when the arguments are known."""

    def __init__(self, distribution: Any, model: Callable[..., Any], as_guide: bool) -> None:
        distribution._fit.layout.require_names("as_guide" if as_guide else "as_prior")
        self._distribution, self._model, self._as_guide = distribution, model, as_guide
        self._allowed: dict[str, tuple[Region, ...]] | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        host = self._distribution._host
        if self._allowed is None:
            self._allowed = self._prepare(host.model_type(host, self._model, args, kwargs))
        joint, result = Joint(self._distribution), None
        stopping = suppress(Enough) if self._as_guide else nullcontext()
        with stopping, self._distribution._replacing(joint, self._as_guide):
            result = self._model(*args, **kwargs)
        joint.finish()
        self._require_same_bounds(joint, self._allowed)
        return result

    def _prepare(self, model: Model) -> dict[str, tuple[Region, ...]]:
        """Cut the fit to the model's supports, and return those."""
        layout, host = self._distribution._fit.layout, model.host
        found = survey(model, {}, runs=3)
        require_shapes(layout, found)
        require_partners(found, layout.names)
        if not self._as_guide:
            require_parents(model, layout.names, found.sites)
        allowed = {
            site.name: regions
            for site in layout.sites
            if (regions := self._regions(site, model, found))
        }
        narrower = Layout(
            tuple(_within(site, allowed.get(site.name, site.regions)) for site in layout.sites)
        )
        if narrower != layout:
            with host.eagerly():
                self._distribution = self._distribution._from_numpy(
                    restrict(self._distribution._numpy_fit(), narrower), host
                )
        return allowed

    def _regions(self, site: Site, model: Model, found: Survey) -> tuple[Region, ...]:
        try:
            return found.sites[site.name].regions(model, site.name)
        except (ValueError, TypeError) as error:
            if self._as_guide:
                return ()  # a proposal may be wider than its target
            raise ValueError(
                f"The support of {site.name!r} is not fixed, or not of a kind that can be "
                "fitted, so a fit could leak past it. Give it fixed bounds, not traced ones, "
                "or use sample_sites() in a model of your own."
            ) from error

    def _require_same_bounds(self, joint: Joint, allowed: dict[str, tuple[Region, ...]]) -> None:
        for name, regions in allowed.items():
            support = joint.supports[name]
            support = getattr(support, "base_constraint", support)
            if not hasattr(support, "lower_bound") and not hasattr(support, "upper_bound"):
                continue
            # Bounds that are traced, or that outer plates have widened, cannot be read.
            with suppress(TypeError, ValueError, RuntimeError):
                regions = read_support(
                    self._distribution._host, support, joint.slots[name].site.shape, name
                )
            if regions != allowed[name]:
                raise ValueError(
                    f"The bounds of {name!r} have changed since this model first ran. Call "
                    "as_prior or as_guide again for the new ones."
                )


def _within(site: Site, allowed: tuple[Region, ...]) -> Site:
    """The site, less any part of its support that the model rules out."""
    if covers(allowed, site.regions):
        return site
    if not all(region.is_scalar for region in allowed):
        return Site(site.name, site.shape, allowed)
    if not all(region.is_scalar for region in site.regions):
        return site
    return Site(site.name, site.shape, tuple(map(Region.within, site.regions, allowed)))
