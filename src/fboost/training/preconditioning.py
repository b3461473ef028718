"""The warps that help a sampler: splines between spikes and modes, or one along a curve."""

from dataclasses import replace

import numpy as np

from fboost.core import (
    NUMPY,
    Array,
    Layout,
    Sample,
    Shape,
    Site,
    find,
    fixed_stream,
    spans,
    total_dim,
)
from fboost.densities.density import Density, log_prob
from fboost.densities.transformed import Standardised, Warped, standard_form
from fboost.training.autoregression import AutoregressionFitter
from fboost.training.splines import gaussianising, sharp_columns
from fboost.training.univariate import Univariate
from fboost.training.warps import column_warps, warped
from fboost.transforms.autoregressive import SparseAutoregressive
from fboost.transforms.preconditioner import Preconditioner
from fboost.transforms.splines import Spline
from fboost.transforms.support import SupportTransform
from fboost.transforms.transform import Warps

PRECONDITIONER_ROWS = 4096  # draws, which fix a centre and a scale to 2%

_MAX_ROWS = 20_000  # of data, in which a spike of a thousandth of the mass still shows
_SHARP = 12.0  # a ratio of densities, below which a sampler needs no help
_ROWS, _SWAPS = 4000, 64  # enough to tell the acceptance below from none
_MIN_ACCEPTANCE = 0.03  # at which a chain of a thousand steps crosses many times
_MIN_WEIGHT = 0.02  # of a component that must be reached; a lighter one has too few rows to test
# A wide component keeps a gap open, for a posterior that lands in it. Any more, and samplers would
# often step into the gap and diverge.
_GAP_WEIGHT = 1e-3
# An autoregression is undone column by column at every step, so it must gain these nats, on so few.
_STRONG, _MAX_COLUMNS = 1.0, 32


def preconditioners(
    layout: Layout, support: SupportTransform, sample: Sample, density: Density
) -> tuple[Preconditioner, tuple[Preconditioner, ...]]:
    """For whole rows, and for each named site alone. The sample is in the user's coordinates."""
    sample, whole = sample.at_most(_MAX_ROWS, fixed_stream()), slice(0, support.dim)
    curve, own = straightening(support, sample, density), standard_form(support, density).support
    crossable = {} if curve else _crossable_columns(support, sample, density)

    def fitted(part: SupportTransform, rows: Sample, free: slice, shape: Shape) -> Preconditioner:
        sharp = {at - free.start: crossable[at] for at in crossable if free.start <= at < free.stop}
        warps: Warps = (gaussianising(sharp, part.dim),) if sharp else ()
        if curve and free == whole:
            warps = curve
        elif curve and part.dim > 1:
            order = [at - free.start for at in curve[0].order if free.start <= at < free.stop]
            warps = _if_strong(None, np.array(order), part.standardise(rows))
        if own.warps and not sharp:
            # Under a logarithm, a power law has a long tail on one side and a wall on the other.
            some = part.standardise(rows.at_most(PRECONDITIONER_ROWS, fixed_stream()))
            warps += column_warps(warped(some, warps), None)
        return Preconditioner.fitted(part, warps, rows, shape)

    def of_site(site: Site, span: slice, free: slice) -> Preconditioner:
        rows = replace(sample, rows=sample.rows[:, span])
        return fitted(SupportTransform.fitted(site.constraints, rows), rows, free, site.shape)

    frees = spans(total_dim(site.constraints) for site in layout.sites)
    pairs = zip(layout.site_columns(), frees, strict=True)
    sites = tuple(of_site(site, span, free) for (site, span), free in pairs if layout.named)
    return fitted(support, sample, whole, layout.event_shape), sites


def straightening(
    support: SupportTransform, sample: Sample, density: Density
) -> tuple[SparseAutoregressive, ...]:
    """An autoregression like the density's own, if that is what keeps it far from Gaussian."""
    own, chains = (
        standard_form(support, density).support,
        [one.warps for one in find(density, Warped)],
    )
    found = find((own.warps, *chains), SparseAutoregressive)
    if not found or support.dim > _MAX_COLUMNS:
        return ()
    if own.blocks is support.blocks and len(own.warps) > 1:
        return (found[0],)  # any other would differ without limit, far down a funnel's neck
    if any(type(warp) is Spline for warps in chains for warp in warps):
        return ()
    return _if_strong(
        found[0] if own is support else None, found[0].order, support.standardise(sample)
    )


def _if_strong(
    warp: SparseAutoregressive | None, order: Array, standard: Sample
) -> tuple[SparseAutoregressive, ...]:
    """This autoregression, or else a new one in this order."""
    standard = standard.without_outliers()
    some = standard.at_most(PRECONDITIONER_ROWS, fixed_stream())
    if (warp := warp or AutoregressionFitter(some, sweeps=3).fit(order)) is None:
        return ()
    rows, log_jacobian = warp.forward(NUMPY, standard.rows)
    both = standard, replace(standard, rows=rows)
    before, after = (np.linalg.slogdet(one.moments()[1])[1] / 2 for one in both)
    return (warp,) if before - after + standard.shares @ log_jacobian > _STRONG else ()


def _crossable_columns(
    support: SupportTransform, sample: Sample, density: Density
) -> dict[int, Univariate]:
    """The mixture of each sharp column whose parts can be crossed with the other columns fixed.

    Elsewhere a spline would only bend a ridge, or press modes against each other's corners.
    """
    standard, rng = support.standardise(sample), fixed_stream()
    found, sharp = {}, sharp_columns(standard.without_outliers(), least=_SHARP)
    rows = standard.rows[standard.draw(min(len(standard), _ROWS), rng)].astype(float)

    free = Standardised(support, density)

    def acceptance(column: int, some: Array, others: Array) -> float:
        """Of a Metropolis move that swaps one column between pairs of rows."""
        pairs = np.stack([rng.choice(some, _SWAPS), rng.choice(others, _SWAPS)])
        swapped = pairs.copy()
        swapped[:, :, column] = pairs[::-1, :, column]
        both = np.stack([pairs, swapped]).reshape(-1, standard.dim)
        before, after = log_prob(free, both).reshape(2, 2, _SWAPS).sum(1)
        return float(np.exp(np.minimum(np.nan_to_num(after - before), 0)).mean())

    for column, mixture in sharp.items():
        labels = mixture.log_terms(rows[:, column]).argmax(0)
        shares = np.bincount(labels) / len(labels)
        main = rows[labels == shares.argmax()]
        parts = (rows[labels == label] for label in np.flatnonzero(shares > _MIN_WEIGHT))
        if all(acceptance(column, part, main) > _MIN_ACCEPTANCE for part in parts):
            weights, centres, widths, degrees = mixture
            found[column] = Univariate(
                np.vstack([weights * (1 - _GAP_WEIGHT), _GAP_WEIGHT]),
                np.vstack([centres, (centres.max() + centres.min()) / 2]),
                np.vstack([widths, max(np.ptp(centres) / 3, widths.min())]),
                degrees,
            )
    return found
