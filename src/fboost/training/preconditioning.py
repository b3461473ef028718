"""The warps that help a sampler: splines between spikes and modes, or one along a curve."""

from dataclasses import replace

import numpy as np

from fboost.core import NUMPY, Array, Layout, Sample, Site, find, fixed_stream, spans, total_dim
from fboost.densities.density import Density, log_prob
from fboost.densities.transformed import Standardised, Warped, standard_form
from fboost.training.autoregression import AutoregressionFitter
from fboost.training.splines import gaussianising, sharp_columns
from fboost.training.univariate import Univariate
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
_STRONG, _MAX_COLUMNS = 1.5, 32


def preconditioners(
    layout: Layout, support: SupportTransform, sample: Sample, density: Density
) -> tuple[Preconditioner, tuple[Preconditioner, ...]]:
    """For whole rows, and for each named site alone. The sample is in the user's coordinates."""
    sample, whole = sample.at_most(_MAX_ROWS, fixed_stream()), slice(0, support.dim)
    curve = straightening(support, sample, density)
    crossable = {} if curve else _crossable_columns(support, sample, density)

    def warps(free: slice) -> Warps:
        if curve and free == whole:
            return curve
        own = {at - free.start: crossable[at] for at in crossable if free.start <= at < free.stop}
        return (gaussianising(own, free.stop - free.start),) if own else ()

    def of_site(site: Site, span: slice, free: slice) -> Preconditioner:
        part = replace(sample, rows=sample.rows[:, span])
        own = SupportTransform.fitted(site.constraints, part)
        return Preconditioner.fitted(own, warps(free), part, site.shape)

    frees = spans(total_dim(site.constraints) for site in layout.sites)
    pairs = zip(layout.site_columns(), frees, strict=True)
    sites = tuple(of_site(site, span, free) for (site, span), free in pairs if layout.named)
    return Preconditioner.fitted(support, warps(whole), sample, layout.event_shape), sites


def straightening(support: SupportTransform, sample: Sample, density: Density) -> Warps:
    """An autoregression like the density's own, if that is what keeps it far from Gaussian."""
    own = standard_form(support, density).support
    chains = [own.warps[:-1], *(one.warps for one in find(density, Warped))]
    chain = next((warps for warps in chains if find(warps, SparseAutoregressive)), ())
    if not chain or support.dim > _MAX_COLUMNS or any(type(warp) is Spline for warp in chain):
        return ()
    warp, standard = (
        find(chain, SparseAutoregressive)[0],
        support.standardise(sample).without_outliers(),
    )
    if own.blocks is not support.blocks or (own.warps and chain is not chains[0]):
        some = standard.at_most(PRECONDITIONER_ROWS, fixed_stream())
        warp = AutoregressionFitter(some, sweeps=3).fit(warp.order, always=True)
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
