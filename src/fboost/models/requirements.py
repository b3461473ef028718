"""Refusing a model that does not match a fit, with the cause and the remedy."""

import re
from collections.abc import Collection
from typing import Any

from fboost.core import Layout, Model, Shape, Site, total_dim
from fboost.data.distributions import kind_of, unwrapped
from fboost.data.supports import read_support
from fboost.models.structure import Structure

# Their draws have point masses, or their log_prob is a probability or is unnormalised.
_NO_DENSITY = re.compile("Delta|Empirical|Hurdle|ZeroInflated|Censored|StraightThrough|MRF")


def require_density(name: str, distribution: Any) -> None:
    if _NO_DENSITY.search(kind := kind_of(unwrapped(distribution))):
        raise ValueError(
            f"{name!r} has the prior {kind}, whose log_prob is not a density of its draws. Build "
            "it from continuous sites, or sum it out of the model."
        )


def changed_shape(name: str, fitted: Shape, in_model: Shape) -> ValueError:
    return ValueError(
        f"{name!r} has shape {tuple(in_model)} in the model, but {tuple(fitted)} in the draws. "
        "Leave it out with sites=[...], or use the model and arguments that the draws came from."
    )


def require_latent(names: Collection[str], found: Structure) -> None:
    if fixed := [name for name in names if name in found.observed]:
        raise ValueError(
            f"The model observes or fixes {fixed}, which the fit carries. Put the condition "
            "handler outside as_prior, or leave them out with q.condition({...}) or q.marginal."
        )
    if computed := [name for name in names if name in found.deterministic]:
        raise ValueError(
            f"{computed} are deterministic or reparameterised in this model, so they have no prior "
            "to replace. Use a model that samples them, with any reparam handler outside "
            f"as_prior, or fit its latent sites {list(found.latents)}."
        )
    require_sites(names, found.latents)


def require_sites(names: Collection[str], latent: Collection[str]) -> None:
    if missing := [name for name in names if name not in latent]:
        raise ValueError(
            f"The model has no latent site {missing}; it has {list(latent)}. Keep only the "
            "sites that it has, with marginal([...]) or sites=[...]."
        )


def require_shapes(layout: Layout, found: Structure) -> None:
    require_latent(layout.names, found)
    for site in layout.sites:
        if found.latents[site.name].shape != site.shape:
            raise changed_shape(site.name, site.shape, found.latents[site.name].shape)


def require_measure(model: Model, site: Site, found: Structure) -> None:
    """Densities on a simplex and around it, say, have different units."""
    support = found.latents[site.name].supports[0]
    try:
        own = read_support(model.host, support, site.shape, repr(site.name))
    except ValueError:  # no kind that we know, so the model's own check must serve
        return
    if total_dim(own) != total_dim(site.constraints):
        raise ValueError(
            f"{site.name!r} lies on {own[0]} in the model, but on {site.constraints[0]} in the "
            "fit. Fit it again with model=, or with that support."
        )


def require_partners(found: Structure, names: Collection[str]) -> None:
    for name in names:
        if behind := [other for other in found.latents[name].partners if other not in names]:
            raise ValueError(
                f"{name!r} shares a joint prior with {behind}, from an earlier fit or a reparam "
                "handler, and cannot be parted from them. Use the original model, or carry all."
            )


def require_parents(
    model: Model, names: Collection[str], latent: Collection[str], factors: Collection[str] = ()
) -> None:
    """A joint prior cannot stand in for a site whose prior is conditional on one left behind."""
    if set(latent) <= set(names):
        return
    parents = model.parents()
    for name in [*names, *factors]:
        if behind := sorted(parents.get(name, set()) & set(latent) - set(names)):
            raise ValueError(
                f"The prior of {name!r} depends on {behind}, which the fit does not carry: "
                f"replacing it would cut that link. Carry {behind} too, or leave {name!r} out."
            )
