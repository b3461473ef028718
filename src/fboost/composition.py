"""New fits from old that are exact: mixed, made robust, or cut to a narrower support."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from fboost.adoption import Adopted, HasFit, adopt, confine, require_alike
from fboost.backend import NUMPY, Array
from fboost.densities.boosted import Boosted
from fboost.densities.charted import Constrained, Standardised, Vague
from fboost.densities.density import Density, sample_in_chunks
from fboost.densities.mixture import Mixture, blend
from fboost.densities.splines import Knees
from fboost.densities.tails import Tails
from fboost.densities.warped import Warped, through
from fboost.fit import Fit
from fboost.fitting.mixtures import cover
from fboost.fitting.sample import Sample
from fboost.fitting.tails import contaminated, within_knees
from fboost.host import Host
from fboost.records import find, rewrite
from fboost.report import Report
from fboost.space.chart import Chart
from fboost.space.layout import Layout, Region
from fboost.target_fitter import as_sample

_FRAME_ROWS = 4096
# Of the vague part's Student-t's. Each overlaps the next, so a sampler can pass between them.
_VAGUE_SHARES, _VAGUE_WIDTHS = np.array([0.15, 0.2, 0.65]), np.array([1.0, 3.0, 10.0])
_VAGUE_REACH = 3.5  # under a logarithm, past which the vague part must fall fast to have moments


def mix(host: Host, parts: Sequence[Any], weights: Sequence[float] | None) -> Fit:
    shares = np.ones(len(parts)) if weights is None else _fixed_weights(host, weights)
    if shares.shape != (len(parts),) or not (
        np.isfinite(shares).all() and (shares >= 0).all() and shares.any()
    ):
        raise ValueError(
            f"mix needs {len(parts)} weights, none negative and not all zero, but got {weights}."
        )
    fits = [part._numpy_fit() for part in parts if isinstance(part, HasFit)]
    adopted = [adopt(host, part) for part in parts]
    lead = next((fit.layout for fit in fits if fit.layout.named), fits[0].layout)
    for part, found in zip(parts, adopted, strict=True):
        require_alike(part, found, lead)
    layout = lead.over(
        _union([found for found, share in zip(adopted, shares, strict=True) if share])
    )
    shares = shares / shares.sum()
    name = "mixture of " + ", ".join(
        f"{share:.3g} × {found.name}" for share, found in zip(shares, adopted, strict=True)
    )
    se = float(shares @ [found.log_z_se for found in adopted])
    density = blend([found.density for found in adopted], shares)
    needs_float64 = max(fit.needs_float64 for fit in fits)
    return _exact(
        layout, density, Report(name, stopped="a mixture is exact", log_z_se=se), needs_float64
    )


def _fixed_weights(host: Host, weights: Any) -> Array:
    parts = weights if isinstance(weights, list | tuple) else [weights]
    if any(map(host.is_traced, parts)):
        raise ValueError(
            "mix needs fixed weights, and these are traced or need a gradient. To infer a "
            "weight, use the host's own mixture, or add the logaddexp of the parts' weighted "
            "log_probs as a factor."
        )
    return np.asarray(host.to_numpy(weights), float)


def _union(parts: Sequence[Adopted]) -> tuple[Region, ...]:
    """The least support that holds every part's."""
    supports = [part.regions for part in parts]
    if len(set(supports)) == 1:
        return supports[0]
    if any(region.freedom < region.size for regions in supports for region in regions):
        kinds = (
            f"{part.name} on {', '.join(dict.fromkeys(map(str, part.regions)))}" for part in parts
        )
        raise ValueError(
            f"The parts' supports differ in dimension, so their mixture has no density: "
            f"{'; '.join(kinds)}. Give them the same support."
        )
    columns = ([one for region in regions for one in region.by_column()] for regions in supports)
    return tuple(reduce(Region.around, regions) for regions in zip(*columns, strict=True))


def _exact(layout: Layout, density: Density, report: Report, needs_float64: str) -> Fit:
    sample = sample_of(layout, density, _FRAME_ROWS, np.random.default_rng(0))
    return Fit.framing(
        layout, Chart.fitted(layout.regions, sample), sample, density, report, needs_float64
    )


def sample_of(layout: Layout, density: Density, count: int, rng: np.random.Generator) -> Sample:
    return as_sample(layout, sample_in_chunks(NUMPY, density, rng, count), rng)


def rough_fit(layout: Layout, sample: Sample, rng: np.random.Generator) -> Density:
    """A quick mixture with heavy tails, wide enough to propose from."""
    chart = Chart.fitted(layout.regions, sample)
    mixture = cover(chart.standardise(sample), 4, rng).density()
    return Constrained(chart, blend([mixture, Tails.floor(chart.heavy, chart.scale)], [0.95, 0.05]))


def restrict(fit: Fit, layout: Layout) -> Fit:
    """The fit within a narrower support, normalised again."""
    whole = Adopted(fit.density, fit.layout.regions, fit.report.log_z_se, fit.report.base)
    kept = confine(whole, layout, Chart.unscaled(layout.regions), np.random.default_rng(0))
    return _exact(
        layout,
        kept.density,
        Report(kept.name, stopped="it is exact", log_z_se=kept.log_z_se),
        fit.needs_float64,
    )


def robustify(fit: Fit, weight: float) -> Fit:
    if not 0 <= weight <= 1:
        raise ValueError(f"weight must lie between 0 and 1, not {weight}.")
    report = replace(
        fit.report, notes=(*fit.report.notes, f"{weight:g} of the mass is a vague part")
    )
    return replace(
        fit,
        density=blend([fit.density, _vague(fit.layout, fit.density)], [1 - weight, weight]),
        report=report,
    )


def _vague(layout: Layout, density: Density) -> Density:
    """Student-t's in the place of its Gaussians, under the same correlations and warps.

    So it has no plateau: its slope leads a sampler along any ridge, and back to the fit.
    """
    if isinstance(density, Vague):
        return density
    if isinstance(density, Mixture):
        return blend([_vague(layout, part) for part in density.parts], np.exp(density.log_weights))
    sample = sample_of(layout, density, _FRAME_ROWS, np.random.default_rng(0))
    if isinstance(density, Constrained) and not find(density, Standardised):
        chart, body = density.chart, rewrite(density.inner, _without_factors)
    else:
        chart = Chart.fitted(layout.regions, sample)
        body = cover(chart.standardise(sample), 3, np.random.default_rng(0)).density()
    standard = chart.standardise(sample).rows
    reach = _VAGUE_REACH / chart.scale
    ends = np.stack([np.minimum(standard.min(0), -reach), np.maximum(standard.max(0), reach)])
    heavy = contaminated(body, _VAGUE_SHARES, _VAGUE_WIDTHS, everywhere=True)
    return Vague(chart, within_knees(heavy, chart, ends))


def _without_factors(node: Any) -> Any:
    """Nor the knees that hold tails in."""
    if isinstance(node, Warped):
        return through(
            tuple(warp for warp in node.warps if not isinstance(warp, Knees)), node.inner
        )
    return node.radial or node.base if isinstance(node, Boosted) else node
