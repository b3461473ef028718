"""The warps that would help a sampler: splines between spikes and modes, a bend along a curve."""

from dataclasses import replace

import numpy as np

from fboost.backend import NUMPY, Array
from fboost.densities.charted import Constrained
from fboost.densities.density import Density
from fboost.densities.splines import Knees, Spline
from fboost.densities.warped import Bend, Warped
from fboost.fitting.sample import Sample, log_prob
from fboost.fitting.splines import sharp_columns
from fboost.fitting.univariate import Univariate
from fboost.records import find
from fboost.space.chart import Chart

_SHARP = 12.0  # a ratio of densities, below which a sampler needs no help
_ROWS, _SWAPS = 4000, 64
_MIN_ACCEPTANCE = 0.03
_MIN_WEIGHT = 0.02  # of a component that must be reached
# A wide component keeps a gap open, for a posterior that lands in it. Any more, and samplers would
# often step into the gap and diverge.
_GAP_WEIGHT = 1e-3
# A bend is undone column by column at every step, so it must gain these nats, on few columns.
_STRONG, _MAX_BENT = 1.5, 32


def strong_bend(chart: Chart, sample: Sample, density: Density) -> Bend | None:
    """The density's own bend, if that is what keeps it far from Gaussian."""
    if not isinstance(density, Constrained) or density.chart is not chart:
        return None
    inner = density.inner
    if not isinstance(inner, Warped) or inner.dim > _MAX_BENT:
        return None
    warps = [warp for warp in inner.warps if not isinstance(warp, Knees)]
    if not warps or not isinstance(bend := warps[0], Bend) or find(tuple(warps), Spline):
        return None
    standard = chart.standardise(sample).without_outliers()
    columns, log_jacobian = bend.forward(NUMPY, standard.rows.T)
    before, after = (
        np.linalg.slogdet(one.moments()[1])[1] / 2
        for one in (standard, replace(standard, rows=columns.T))
    )
    return bend if before - after + standard.shares @ log_jacobian > _STRONG else None


def crossable_columns(chart: Chart, sample: Sample, density: Density) -> dict[int, Univariate]:
    """The mixture of each sharp column whose parts can be crossed with the other columns fixed.

    Elsewhere a spline would only bend a ridge, or press modes against each other's corners.
    """
    standard, rng = chart.standardise(sample), np.random.default_rng(0)
    found, sharp = {}, sharp_columns(standard.without_outliers(), least=_SHARP)
    rows = standard.rows[standard.draw(min(len(standard), _ROWS), rng)].astype(float)

    def log_density(points: Array) -> Array:
        values, log_jacobian = chart.constrain(NUMPY, points)
        return log_prob(density, values) + log_jacobian

    def acceptance(column: int, some: Array, others: Array) -> float:
        """Of a Metropolis move that swaps one column between pairs of rows."""
        pairs = np.stack([rng.choice(some, _SWAPS), rng.choice(others, _SWAPS)])
        swapped = pairs.copy()
        swapped[:, :, column] = pairs[::-1, :, column]
        both = np.stack([pairs, swapped]).reshape(-1, standard.dim)
        before, after = log_density(both).reshape(2, 2, _SWAPS).sum(1)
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
