"""New fits from old that are exact: mixed, made robust, or cut to a narrower support."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from fboost.core import Array, Constraint, Host, Layout, find, fixed_stream, rewrite
from fboost.densities.density import Density
from fboost.densities.mixture import Mixture, blend
from fboost.densities.transformed import Constrained, Standardised, Vague, through
from fboost.fits.family import Family
from fboost.fits.fit import Fit, sample_of
from fboost.fits.report import Report
from fboost.fits.wrapping import Wrapped, truncate, wrap
from fboost.training.em import cover
from fboost.training.preconditioning import PRECONDITIONER_ROWS, straightening
from fboost.training.tails import contaminated, within_knees
from fboost.training.warps import warped
from fboost.transforms.support import SupportTransform

# Of the vague part's Student-t's. Each overlaps the next, so a sampler can pass between them.
_VAGUE_SHARES, _VAGUE_WIDTHS = np.array([0.15, 0.2, 0.65]), np.array([1.0, 3.0, 10.0])
_VAGUE_REACH = 3.5  # under a logarithm, past which the vague part must fall fast to have moments
# In standard units: about that of any rows; and in normal scores, which near a bound much faster.
_ROWS_REACH, _SCORES_REACH = 4.0, 2.0


def mix_fits(host: Host, parts: Sequence[Fit | Any], weights: Sequence[float] | None) -> Fit:
    shares = np.ones(len(parts)) if weights is None else _fixed_weights(host, weights)
    valid = np.isfinite(shares).all() and (shares >= 0).all() and shares.any()
    if shares.shape != (len(parts),) or not valid:
        raise ValueError(
            f"mix needs {len(parts)} weights, none negative and not all zero, but got {weights}."
        )
    fits = [part for part in parts if isinstance(part, Fit)]
    lead = next((fit.layout for fit in fits if fit.layout.named), fits[0].layout)
    wrapped = [wrap(host, part, lead) for part in parts]
    layout = lead.over(_union([wrapped[index] for index in np.flatnonzero(shares)]))
    shares = shares / shares.sum()
    names = (f"{share:.3g} × {part.name}" for share, part in zip(shares, wrapped, strict=True))
    se = float(shares @ [found.log_z_se for found in wrapped])
    density = blend([found.density for found in wrapped], shares)
    needs_float64 = max(fit.needs_float64 for fit in fits)
    report = Report(f"mixture of {', '.join(names)}", stopped="a mixture is exact", log_z_se=se)
    return _exact(layout, density, report, needs_float64)


def _fixed_weights(host: Host, weights: Any) -> Array:
    parts = weights if isinstance(weights, list | tuple) else [weights]
    if any(map(host.is_traced, parts)):
        raise ValueError(
            "mix needs fixed weights, and these are traced or need a gradient. To infer a "
            "weight, use the host's own mixture, or add the logaddexp of the parts' weighted "
            "log_probs as a factor."
        )
    return np.asarray(host.to_numpy(weights), float)


def _union(parts: Sequence[Wrapped]) -> tuple[Constraint, ...]:
    """The least support that holds every part's."""
    supports = [part.layout.constraints for part in parts]
    if len(set(supports)) == 1:
        return supports[0]
    if any(one.dim < one.size for support in supports for one in support):
        kinds = (
            f"{part.name} on {', '.join(dict.fromkeys(map(str, part.layout.constraints)))}"
            for part in parts
        )
        raise ValueError(
            f"The parts' supports differ in dimension, so their mixture has no density: "
            f"{'; '.join(kinds)}. Give them the same support."
        )
    columns = ([column for one in support for column in one.by_column()] for support in supports)
    return tuple(reduce(Constraint.around, column) for column in zip(*columns, strict=True))


def _exact(layout: Layout, density: Density, report: Report, needs_float64: str) -> Fit:
    sample = sample_of(layout, density, PRECONDITIONER_ROWS, fixed_stream())
    support = SupportTransform.fitted(layout.constraints, sample)
    fit = Fit.of(layout, support, sample, density, report)
    return replace(fit, needs_float64=needs_float64)


def restrict(fit: Fit, layout: Layout) -> Fit:
    """The fit within a narrower support, normalised again."""
    whole = Wrapped(fit.density, fit.layout, fit.report.log_z_se, fit.report.base)
    kept = truncate(whole, layout, fixed_stream())
    report = Report(kept.name, stopped="it is exact", log_z_se=kept.log_z_se)
    return _exact(layout, kept.density, report, fit.needs_float64)


def robustify(fit: Fit, weight: float) -> Fit:
    note = _vague_note(weight)
    return fit.mixed_with([_vague(fit.layout, fit.density)], [weight], note)


def robustify_family(family: Family, weight: float) -> Family:
    note, (support, inner) = _vague_note(weight), family.density.joint.items().values()
    reach = np.maximum(_VAGUE_REACH / support.scale, _ROWS_REACH)
    for margins in support.warps:
        reach[margins.columns] = _SCORES_REACH
    vague = _heavy(
        rewrite(inner, lambda node: node.bare(), Density), support, np.stack([-reach, reach])
    )
    joint = Constrained(support, blend([inner, vague], [1 - weight, weight]))
    old = family.report
    report = Report(old.base, stopped=old.stopped, notes=(*old.notes, note))
    return replace(family, density=replace(family.density, joint=joint), report=report)


def _vague_note(weight: float) -> str:
    if not 0 <= weight <= 1:
        raise ValueError(f"weight must lie between 0 and 1, not {weight}.")
    return f"{weight:g} of the mass is a vague part"


def _vague(layout: Layout, density: Density) -> Density:
    """Student-t's in the place of its Gaussians, under the same correlations and warps.

    So it has no plateau: its slope leads a sampler along any ridge, and back to the fit.
    """
    match density:
        case Vague():
            return density
        case Mixture(parts, log_weights):
            return blend([_vague(layout, part) for part in parts], np.exp(log_weights))
    sample = sample_of(layout, density, PRECONDITIONER_ROWS, fixed_stream())
    match density:
        case Constrained(support, inner) if not (support.warps or find(inner, Standardised)):
            body = rewrite(inner, lambda node: node.bare(), Density)
        case _:
            support = SupportTransform.fitted(layout.constraints, sample)
            warps = straightening(support, sample, density)
            straight = warped(support.standardise(sample), warps)
            body = through(warps, cover(straight, 3, fixed_stream()).density())
    standard = support.standardise(sample).rows
    reach = _VAGUE_REACH / support.scale
    ends = np.stack([np.minimum(standard.min(0), -reach), np.maximum(standard.max(0), reach)])
    return Vague(support, _heavy(body, support, ends))


def _heavy(body: Density, support: SupportTransform, ends: Array) -> Density:
    heavy = contaminated(body, _VAGUE_SHARES, _VAGUE_WIDTHS, everywhere=True)
    return within_knees(heavy, support, ends)
