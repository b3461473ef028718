"""Drawing in the tails that a fit has and its rows do not."""

from typing import NamedTuple

import numpy as np

from fboost.backend import NUMPY, Array
from fboost.densities.density import Density
from fboost.densities.splines import Knees
from fboost.densities.warped import through
from fboost.fitting.sample import Sample, draw, log_prob, single
from fboost.fitting.univariate import Column
from fboost.space.chart import Chart

_DRAWS, _DRAWN_CELLS = 65_536, 4_000_000
_RISES = 0.3, 0.6, 1, 1.5, 2, 3, 4, 6, 9, 13, 18  # the log-slopes past a knee that are tried
_OUTER_RISE, _INNER_RISE = 3, 1  # the most, for the sake of the variance
_LEAST_INDEX = 1.7  # of a tail that may have a variance
_VARIANCE = 1.08  # the most that is left alone, against the rows' own
_LEAST_EXCESS = 0.01  # of that variance, which a tail may always have past the rows
_FAR = 4.0  # times the farthest row's distance, past which lies no more than two rows' share
_STRAY = 2.5  # the same multiple, past which a column with a variance has no draw
_INNER_ROWS = 8  # that lie past the knees, if knees at the farthest rows are not enough
_NEGLIGIBLE_LOSS = 0.002  # nats a row


def held_in_range(
    density: Density, chart: Chart, sample: Sample, rng: np.random.Generator
) -> Density:
    """With a knee in each tail that has too much variance, or too many draws far past the rows.

    Between the knees the density is unchanged, so no ridge or mode moves.
    """
    if not len(chart.unbounded_columns()[0]):
        return density
    tails = _Tails(chart, sample, draw(density, min(_DRAWS, _DRAWN_CELLS // density.dim), rng))
    outer = tails.knees(tails.ends, _OUTER_RISE)
    held = through((outer.knees,) if outer.knees else (), density)
    share = _INNER_ROWS / sample.effective_size
    if outer.suffice or not (
        knees := tails.knees(sample.quantiles([share, 1 - share]), _INNER_RISE).knees
    ):
        return held
    inner = through((knees,), density)
    losses = log_prob(held, sample.rows) - log_prob(inner, sample.rows)
    return inner if sample.shares @ losses < _NEGLIGIBLE_LOSS else held


class _Remedy(NamedTuple):
    knees: Knees | None
    suffice: bool


class _Tails:
    """Rows beside a fit's draws. Arrays (2, c) hold the low and high tail of each unbounded column."""

    def __init__(self, chart: Chart, sample: Sample, drawn: Array) -> None:
        self._chart, self._sample, self._drawn = chart, sample, drawn
        self._free, self._flat = chart.unbounded_columns()
        self.ends = np.stack([sample.rows.min(0), sample.rows.max(0)]).astype(float)
        self._mean = 0.0
        seen = self._deviations(sample.rows)
        self._mean = sample.shares @ seen
        self._seen, self._squares = seen - self._mean, self._deviations(drawn) ** 2
        self._variance = sample.shares @ self._seen**2
        # A few very far draws are a sign of farther ones, which would hold most of the variance.
        strays = self._squares.max(0) > _STRAY**2 * (self._seen**2).max(0)
        self._wide = strays | (self._squares.mean(0) > _VARIANCE * self._variance)
        columns = self._seen.T[self._wide]
        self._wide[self._wide] = [
            Column(sample, column).tail_index() > _LEAST_INDEX for column in columns
        ]

    def knees(self, places: Array, most: float) -> _Remedy:
        """At these places (2, d), each as gentle as will do."""
        free, count, size = self._free, len(self._drawn), self._sample.effective_size
        past = np.stack([self._drawn < places[0], self._drawn > places[1]])[:, :, free]
        moving = past.any((0, 2))
        rows, past = self._drawn[moving].astype(float), past[:, moving]
        unmoved = self._squares.sum(0) - (self._squares[moving] * past.any(0)).sum(0)
        at_knees, farthest = self._deviations(places) ** 2, self._deviations(self.ends) ** 2
        # What is left for the two tails past their knees, once the rest has had its variance.
        room = count * _VARIANCE * self._variance - unmoved - (past.sum(1) * at_knees).sum(0)
        allowed = np.maximum(room / 2, count * _LEAST_EXCESS * self._variance)
        low, lower, higher, high = self._sample.quantiles(
            [2 / size, 8 / size, 1 - 8 / size, 1 - 2 / size]
        )
        lengths = np.maximum([lower - low, high - higher], 1e-3 * np.ptp(self.ends, axis=0)) / 2
        rises, knees, moved = np.zeros((2, len(free))), None, rows
        for rise in _RISES:
            squares = self._deviations(moved) ** 2
            excess = ((squares - at_knees[:, None]).clip(0) * past).sum(1)
            far = (past & (squares > _FAR**2 * farthest.max(0))).sum(1) > 2 * count / size
            strays = (past & (squares > _STRAY**2 * farthest.max(0))).any(1)
            failing = far | ((strays | (excess > allowed)) & self._wide & (rise <= most))
            if not failing.any():
                break
            rises[failing] = rise
            knees = Knees.at(
                {
                    int(column): (places[:, column], lengths[:, column], own)
                    for column, own in zip(free, rises.T, strict=True)
                    if own.any()
                },
                rows.shape[1],
            )
            moved = knees.inverse(NUMPY, rows.T).T
        return _Remedy(knees and single(knees), not (self._wide & (room < 0)).any())

    def _deviations(self, rows: Array) -> Array:
        """From the rows' mean, in the user's coordinates."""
        return self._chart.constrain(NUMPY, rows.astype(float))[0][:, self._flat] - self._mean
