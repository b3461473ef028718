"""Combining the posteriors of independent analyses, with the prior that they share counted once."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from fboost.core import CHUNK_ROWS, NUMPY, Array, Constraint, Host, Layout, Model, Rng, Site, Stream
from fboost.data.cleaning import as_sample
from fboost.densities.density import Density, draw
from fboost.fits.fit import Fit, sample_of
from fboost.fits.wrapping import wrap
from fboost.inference.derived import noting_extrapolation, rows_for
from fboost.inference.problems import rough_fit
from fboost.inference.refits import closeness, host_log_prob, refit
from fboost.models.requirements import require_parents, require_partners, require_shapes
from fboost.models.structure import read_structure
from fboost.models.targets import ModelPrior
from fboost.training.preconditioning import PRECONDITIONER_ROWS
from fboost.transforms.support import SupportTransform

_REACH = 4.0  # the widening of a part's draws, among which its greatest likelihood is sought


def product_fit(
    host: Host, parts: Sequence[Fit], prior: Any, model: Model | None, seed: int
) -> Fit:
    if (prior is None) == (model is None):
        raise ValueError("Give the parts' shared prior once: as prior, or through model=.")
    layout, rng = _union(parts), Stream.PRODUCT.of(seed)
    if len(parts) == 1:
        return parts[0]
    held = [frozenset(part.layout.names or [""]) for part in parts]
    shared = [site for site in layout.sites if sum(site.name in names for names in held) > 1]
    priors = _model_priors(model, shared, parts) if model else _given_priors(host, prior, shared)
    for term in priors:
        if any(0 < len(names & term.names) < len(term.names) for names in held):
            raise ValueError(
                f"One prior covers {sorted(term.names)}, which are not all in the same parts. Pass "
                "a dict with a prior for each site, or model=."
            )
    factors = [_Factor.of(host, part, priors, rng) for part in parts]

    def log_density(rows: Array) -> Array:
        xp = host.ops.xp
        terms = [factor.log_likelihood(host, layout, rows) for factor in factors]
        terms += [term.log_prob(layout, rows) for term in priors]
        impossible = xp.stack([~(term > -math.inf) for term in terms]).any(0)
        return xp.where(impossible, -math.inf, sum(terms))

    start = _start(layout, parts, rng)
    fit = refit(host, layout, start, log_density, seed, min(map(closeness, parts)))
    return noting_extrapolation(fit, parts)


class _Prior(NamedTuple):
    """Of some shared sites."""

    names: frozenset[str]
    log_prob: Callable[[Layout, Array], Array]  # at rows of any layout that has what it needs


class _Factor(NamedTuple):
    """A part over the priors of its shared sites."""

    layout: Layout
    density: Density  # in the host's arrays
    priors: list[_Prior]
    most: float

    @classmethod
    def of(cls, host: Host, part: Fit, priors: list[_Prior], rng: Rng) -> Self:
        """Past what a part knows its tail may be heavier than the prior's, so there is a most."""
        own = [term for term in priors if term.names <= set(part.layout.names or [""])]
        factor = cls(part.layout, host.place(part.density), own, math.inf)
        standard = part.support.standardise(
            sample_of(part.layout, part.density, CHUNK_ROWS, rng)
        ).rows
        wider = standard.mean(0) + (standard - standard.mean(0)) * rng.uniform(
            1, _REACH, (len(standard), 1)
        )
        rows = part.support.inverse_rows(NUMPY, np.vstack([standard, wider]).astype(float))
        ratios = host.on_numpy(
            host.compile(partial(factor.log_likelihood, host, part.layout)), rows
        )
        known = ratios[~part.beyond(rows) & np.isfinite(ratios)]
        if not len(known):
            raise ValueError(
                "The prior has no density where a part lies. Pass the one that it had."
            )
        return factor._replace(most=float(known.max() + np.ptp(np.quantile(known, [0.5, 1])) + 1))

    def log_likelihood(self, host: Host, whole: Layout, rows: Array) -> Array:
        ratio = host_log_prob(host, self.density, rows_for(self.layout, whole, host.ops.xp, rows))
        ratio = ratio - sum(term.log_prob(whole, rows) for term in self.priors)
        return host.ops.clip(ratio, -math.inf, self.most)


def _union(parts: Sequence[Fit]) -> Layout:
    """Every site once, where all the parts that have it allow it to lie."""
    if len({part.layout.named for part in parts}) > 1:
        raise ValueError("Some parts have names and some have none. Fit them all from dicts.")
    sites: dict[str, Site] = {}
    for site in (site for part in parts for site in part.layout.sites):
        first = sites.setdefault(site.name, site)
        is_scalar = all(one.is_scalar for one in (*first.constraints, *site.constraints))
        if first.shape != site.shape or not (is_scalar or first == site):
            raise ValueError(
                f"{site.name or 'A row'!r} has different shapes or supports in the parts, such as "
                f"{first.shape} and {site.shape}. If each has its own, name them apart."
            )
        if is_scalar:
            both = tuple(map(Constraint.within, first.constraints, site.constraints, strict=True))
            sites[site.name] = replace(first, constraints=both)
    return Layout(tuple(sites.values()))


def _given_priors(host: Host, prior: Any, shared: list[Site]) -> list[_Prior]:
    def term(given: Any, sites: list[Site]) -> _Prior:
        layout = Layout(tuple(sites))
        if isinstance(given, Fit) and set(given.layout.names) == set(layout.names):
            layout = given.layout
        density = host.place(wrap(host, given, layout).density)

        def log_prob(whole: Layout, rows: Array) -> Array:
            return host_log_prob(host, density, rows_for(layout, whole, host.ops.xp, rows))

        return _Prior(frozenset(site.name for site in sites), log_prob)

    if not isinstance(prior, Mapping):
        return [term(prior, shared)] if shared else []
    if lacking := [site.name for site in shared if site.name not in prior]:
        raise ValueError(
            f"The parts share {lacking}, so prior needs a distribution for each of those."
        )
    return [term(prior[site.name], [site]) for site in shared]


def _model_priors(model: Model, shared: list[Site], parts: Sequence[Fit]) -> list[_Prior]:
    """A site's parents must be in every part that has it, or its prior there is only a marginal."""
    parts[0].layout.require_names("product(model=...)")
    if not shared:
        return []
    found, names = read_structure(model, runs=1), [site.name for site in shared]
    require_shapes(Layout(tuple(shared)), found)
    require_partners(found, names)
    if found.factors and (flat := [name for name in names if not found.latents[name].drawable]):
        raise ValueError(
            f"{flat} are improper beside a factor, which may be their prior. Pass prior."
        )
    groups: dict[tuple[bool, ...], list[Site]] = {}
    for site in shared:
        groups.setdefault(tuple(site.name in part.layout.names for part in parts), []).append(site)
    for part in parts:
        require_parents(model, [name for name in names if name in part.layout.names], found.latents)

    def term(sites: list[Site]) -> _Prior:
        own = frozenset(site.name for site in sites)

        def log_prob(whole: Layout, rows: Array) -> Array:
            given = Layout(tuple(site for site in shared if site.name in whole.names))
            some = rows_for(given, whole, model.host.ops.xp, rows)
            return ModelPrior(model, given, found).log_prob(some, own)

        return _Prior(own, log_prob)

    return list(map(term, groups.values()))


def _start(layout: Layout, parts: Sequence[Fit], rng: Rng) -> Density:
    """Rows in which each site comes from one of the parts that have it."""
    rows = []
    for first in range(len(parts)):
        named: dict[str, Array] = {}
        for part in (*parts[first:], *parts[:first])[::-1]:
            drawn = draw(part.density, PRECONDITIONER_ROWS // len(parts) + 1, rng, float)
            named |= part.layout.unflatten(drawn) if layout.named else {"": drawn}
        rows.append(layout.flatten(np, named) if layout.named else named[""])
    pooled_rows = np.vstack(rows)
    inside = SupportTransform.unscaled(layout.constraints).contains(NUMPY, pooled_rows)
    return rough_fit(layout, as_sample(layout, pooled_rows[inside], rng), rng)
