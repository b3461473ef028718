"""Drawing in the tails that a fit has and its rows do not."""

import numpy as np

from fboost.backend import NUMPY, Array
from fboost.densities.density import Density
from fboost.densities.splines import Knees
from fboost.densities.warped import through
from fboost.fitting.sample import Sample, draw, single
from fboost.fitting.univariate import Column
from fboost.space.chart import Chart

_DRAWS, _DRAWN_CELLS = 50_000, 4_000_000
_RISES = 0.5, 1, 1.5, 2, 3, 4, 6, 9, 13, 18  # the log-slopes past a knee that are tried
_VARIANCE, _LEAST_EXCESS = (
    1.06,
    0.02,
)  # against the rows' variance: the aim, and what may lie past them
_FAR = 4.0  # times the farthest row's distance, past which lies no more than two rows' share


def held_in_range(
    density: Density, chart: Chart, sample: Sample, ends: Array, rng: np.random.Generator
) -> Density:
    """With knees at the `ends` (2, d) of the rows, in each column whose draws go too far past them.

    Between the knees the density is unchanged, so no ridge or mode moves.
    """
    free, own = chart.unbounded_columns()
    if not len(free):
        return density

    def values(rows: Array) -> Array:
        return chart.constrain(NUMPY, rows.astype(float))[0][:, own]

    drawn = draw(density, min(_DRAWS, _DRAWN_CELLS // density.dim), rng)
    outside = drawn[((drawn < ends[0]) | (drawn > ends[1])).any(1)].astype(float)
    if not len(outside):
        return density
    seen = values(sample.rows)
    mean, low, high = sample.shares @ seen, seen.min(0), seen.max(0)
    variance = sample.shares @ (seen - mean) ** 2
    within = ((values(drawn).clip(low, high) - mean) ** 2).mean(0) / variance
    allowed = np.maximum(_VARIANCE - within, _LEAST_EXCESS) * variance * len(drawn)

    def faults(rows: Array) -> tuple[Array, Array]:
        """Which columns have too much variance past the rows, and which too many far draws."""
        past = values(rows) - mean
        excess = (past**2 - past.clip(low - mean, high - mean) ** 2).sum(0)
        far = ((past < _FAR * (low - mean)) | (past > _FAR * (high - mean))).sum(0)
        return excess > allowed, far > 2 * len(drawn) / sample.effective_size

    wide, far = faults(outside)
    has_variance = np.zeros(len(free), bool)
    has_variance[wide] = [_has_variance(Column(sample, column)) for column in seen.T[wide]]
    if not (failing := has_variance | far).any():
        return density
    tenth = min(10 / sample.effective_size, 0.1)
    lengths = np.abs(
        sample.quantiles([tenth, 1 - tenth]) - sample.quantiles([tenth / 4, 1 - tenth / 4])
    )
    lengths, rises = np.maximum(lengths, 1e-3 * (ends[1] - ends[0])) / 2, np.zeros(len(free))
    for rise in _RISES:
        rises[failing] = rise
        knees = Knees.at(
            {
                int(column): (ends[:, column], lengths[:, column], np.full(2, rise))
                for column, rise in zip(free, rises, strict=True)
                if rise
            },
            density.dim,
        )
        wide, far = faults(knees.inverse(NUMPY, outside.T).T)
        if not (failing := failing & ((wide & has_variance) | far)).any():
            break
    return through((single(knees),), density)


def _has_variance(column: Column) -> bool:
    squares = column.shares * (column.values - column.shares @ column.values) ** 2
    return bool(squares.max() < 0.25 * squares.sum()) and column.tail_index() > 1.5
