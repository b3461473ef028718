"""New fits from old that are exact: mixed, made robust, or cut to a narrower support."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fboost.adoption import Adopted, HasFit, adopt, confine, covers, require_alike
from fboost.backend import NUMPY
from fboost.densities.charted import Constrained
from fboost.densities.density import Density, sample_in_chunks
from fboost.densities.mixture import blend
from fboost.densities.tails import Tails
from fboost.fit import Fit
from fboost.fitting.sample import Sample
from fboost.host import Host
from fboost.report import Report
from fboost.space.chart import Chart
from fboost.space.layout import Layout
from fboost.target_fitter import as_sample

_FRAME_ROWS = 4096


def mix(host: Host, parts: Sequence[Any], weights: Sequence[float] | None) -> Fit:
    shares = np.ones(len(parts)) if weights is None else np.asarray(host.to_numpy(weights), float)
    if shares.shape != (len(parts),) or not (
        np.isfinite(shares).all() and (shares >= 0).all() and shares.any()
    ):
        raise ValueError(
            f"mix needs {len(parts)} weights, none negative and not all zero, but got {weights}."
        )
    fits = [part._numpy_fit() for part in parts if isinstance(part, HasFit)]
    widest = [
        fit
        for fit in fits
        if all(covers(fit.layout.regions, other.layout.regions) for other in fits)
    ]
    lead, rng = (widest or fits)[0], np.random.default_rng(0)
    adopted = [adopt(host, part) for part in parts]
    for part, found in zip(parts, adopted, strict=True):
        require_alike(part, found, lead.layout)
    if not widest:
        raise ValueError(
            "The fits have different supports, and none covers the rest. Fit them with the "
            "same support=."
        )
    adopted = [confine(found, lead.layout, lead.frame.chart, rng) for found in adopted]
    shares = shares / shares.sum()
    name = "mixture of " + ", ".join(
        f"{share:.3g} × {found.name}" for share, found in zip(shares, adopted, strict=True)
    )
    se = float(shares @ [found.log_z_se for found in adopted])
    density = blend([found.density for found in adopted], shares)
    needs_float64 = max(fit.needs_float64 for fit in fits)
    return _exact(
        lead.layout, density, Report(name, stopped="a mixture is exact", log_z_se=se), needs_float64
    )


def _exact(layout: Layout, density: Density, report: Report, needs_float64: str) -> Fit:
    sample = sample_of(layout, density, _FRAME_ROWS, np.random.default_rng(0))
    return Fit.framing(
        layout, Chart.fitted(layout.regions, sample), sample, density, report, needs_float64
    )


def sample_of(layout: Layout, density: Density, count: int, rng: np.random.Generator) -> Sample:
    return as_sample(layout, sample_in_chunks(NUMPY, density, rng, count), rng)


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
        density=blend([fit.density, _vague(fit.frame.chart)], [1 - weight, weight]),
        report=report,
    )


def _vague(chart: Chart) -> Density:
    """Ten times as wide. Under a logarithm, at most so wide that moments stay sensible."""
    widths = np.where(chart.heavy, 10, np.maximum(1.5 / chart.scale, 1.2))
    return Constrained(chart, Tails.around(np.zeros(chart.freedom), widths, chart.heavy))
