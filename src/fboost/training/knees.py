"""Drawing in the tails that a fit has and its rows do not."""

import numpy as np

from fboost.core import NEGLIGIBLE_KL, NUMPY, Array, Rng, Sample, find, to_float32
from fboost.densities.density import Density, draw_like, log_prob
from fboost.densities.transformed import through
from fboost.training.univariate import Column
from fboost.transforms.splines import Knees
from fboost.transforms.support import SupportTransform

# Enough draws to see a tail's last ten-thousandth, if the columns are few enough to afford them.
_DRAWS, _DRAWN_CELLS = 65_536, 2_000_000
_RISES = 0.3, 0.6, 1, 1.5, 2, 3, 4, 6, 9, 13, 18  # log-slopes past a knee, tried gentlest first
# A tail has a variance past an index of 2. These allow for the estimate's error, either way.
_LEAST_INDEX, _SURE_INDEX = 1.7, 2.5
_VARIANCE = 1.12  # the most that is left alone, against the rows' own: 6% in the sd
_LEAST_EXCESS = 0.01  # of that variance, which a tail may always have, so that no knee is a wall
# In distances of the farthest row. No draw passes the first if the column has a variance, and
# otherwise no more than two rows' share passes the second.
_STRAY, _TOO_FAR = 3.0, 4.0
_SUSPECT = 1.3  # in the same distances, where another column has shown strays
_STRAY_RISE = 3.0  # to spare, for draws farther than any that were seen
# Where knees are tried, in the same distances, and the most rise there for the variance.
_PLACES = (2.0, 18), (1.4, 3), (1.0, 2)
_INNER_ROWS, _INNER_RISE = 8, 1  # the last resort: a gentle knee, with this many rows past it
# The next posterior may land just past a knee, so its slope grows e-fold in no less than this: in
# standard units, and in those of a logarithm.
_LEAST_LENGTH, _LEAST_LOG_LENGTH = 1.0, 0.5


def held_in_range(
    density: Density,
    support: SupportTransform,
    sample: Sample,
    trusted: bool,
    rng: Rng,
) -> Density:
    """With a knee in each tail that has too much variance, or too many draws far past the rows.

    Each knee is as far out and as gentle as will do. Between them the density is unchanged, so no
    ridge or mode moves. A `trusted` density is so simple that its tails are a better guess than the
    rows' own, unless the two differ by more than chance.
    """
    if not len(unbounded := _unbounded(support, sample)[0]):
        return density
    drawn = draw_like(density, sample, min(_DRAWS, _DRAWN_CELLS // density.dim), rng)
    tails = _Tails(support, sample, drawn, trusted)
    for distance, most in _PLACES:
        tails.try_knees(tails.places(distance), most)
        if find(density, Knees):
            # Bounded columns have one at their last rows, and a second near it would make a wall.
            tails.unsettled &= support.heavy[unbounded]
    outer = tails.around(density)
    if not tails.unsettled.any():
        return outer
    share = _INNER_ROWS / sample.effective_size
    tails.try_knees(sample.quantiles([share, 1 - share]), _INNER_RISE)
    inner = tails.around(density)
    losses = log_prob(outer, sample.rows) - log_prob(inner, sample.rows)
    return inner if sample.shares @ losses < NEGLIGIBLE_KL else outer


def _unbounded(support: SupportTransform, sample: Sample) -> tuple[Array, Array]:
    """Less those of a context, which are all unbounded."""
    free, flat = support.unbounded_columns()
    return free[sample.given :], flat[sample.given :]


class _Tails:
    """Rows beside a fit's draws. Arrays (2, c) hold both tails of each unbounded column."""

    def __init__(
        self, support: SupportTransform, sample: Sample, drawn: Array, trusted: bool
    ) -> None:
        self._support, self._sample, self._drawn = support, sample, drawn
        self._free, self._flat = _unbounded(support, sample)
        self._ends = np.stack([sample.rows.min(0), sample.rows.max(0)]).astype(float)
        seen = self._values(sample.rows)
        self._mean = sample.shares @ seen
        self._variance = sample.shares @ (seen - self._mean) ** 2
        self._farthest = np.abs(seen - self._mean).max(0)
        self._squares = self._squared(drawn)
        # A few very far draws are a sign of farther ones, which would hold most of the variance.
        reach = np.sqrt(self._squares.max(0)) / self._farthest
        wide = (reach > _STRAY) | (self._squares.mean(0) > _VARIANCE * self._variance)
        # Where one column has strays, the others may only have been lucky.
        doubtful = wide | ((reach > _SUSPECT) & (reach > _STRAY).any())
        if trusted:
            error = np.sqrt(sample.shares @ (seen - self._mean) ** 4 / sample.effective_size)
            doubtful &= self._squares.mean(0) > self._variance + 2 * error
        doubtful[doubtful] = [_has_variance(Column(sample, x), trusted) for x in seen.T[doubtful]]
        self._wide = wide & doubtful
        self.unsettled = self._wide | self._is_far(self._squares)
        size = sample.effective_size
        levels = [2 / size, 8 / size, 1 - 8 / size, 1 - 2 / size]
        low, lower, higher, high = sample.quantiles(levels)
        least = np.where(support.heavy, _LEAST_LENGTH, _LEAST_LOG_LENGTH / support.scale)
        self._lengths = np.maximum(np.array([lower - low, high - higher]) / 2, least)
        places = self.places(_STRAY)
        knees = np.stack([places, self._lengths, _STRAY_RISE * (places != self._ends)])
        self._knees = {int(at): tuple(knees[..., at]) for at in self._free[doubtful]}

    def places(self, distance: float) -> Array:
        """In standardised rows (2, d): this many times as far as the farthest row, or the ends."""
        rows = self._support.inverse(NUMPY, np.zeros((2, self._sample.dim)))[0]
        rows[:, self._flat] = self._mean + np.array([[-distance], [distance]]) * self._farthest
        both = np.vstack([self._ends, self._support.forward(NUMPY, rows)[0]])
        return np.stack([both.min(0), both.max(0)])

    def try_knees(self, places: Array, most: float) -> None:
        """At these places (2, d), in the columns that knees further out did not settle."""
        if not self.unsettled.any():
            return
        free, count = self._free, len(self._drawn)
        past = np.stack([self._drawn < places[0], self._drawn > places[1]])[:, :, free]
        past &= self.unsettled
        moving = past.any((0, 2))
        rows, past = self._drawn[moving].astype(float), past[:, moving]
        at_knees = self._squared(places)
        # What is left for both tails past their knees, once the rest has had its variance.
        clipped = (self._squares[moving] - at_knees[:, None]).clip(0) * past
        room = count * _VARIANCE * self._variance - self._squares.sum(0) + clipped.sum((0, 1))
        allowed = np.maximum(room / 2, count * _LEAST_EXCESS * self._variance)
        rises, squares = np.zeros((2, len(free))), self._squares[moving] * past
        for rise in _RISES:
            strays = self._wide & (squares.max(1, initial=0) > (_STRAY * self._farthest) ** 2)
            excess = self._wide & ((squares - at_knees[:, None]).clip(0).sum(1) > allowed)
            failing = strays | self._is_far(squares) | (excess & (rise <= most))
            if not failing.any():
                break
            # The next stray may be farther than any of these.
            rises = np.maximum(rises, failing * rise + _STRAY_RISE * strays)
            for column, own in zip(free[rises.any(0)], rises.T[rises.any(0)], strict=True):
                self._knees[int(column)] = places[:, column], self._lengths[:, column], own
            knees = Knees.at(self._knees, rows.shape[1])
            squares = self._squared(knees.inverse_rows(NUMPY, rows)) * past
        self.unsettled &= self._wide & (excess.any(0) | (room < 0))

    def around(self, density: Density) -> Density:
        warps = (to_float32(Knees.at(self._knees, density.dim)),) if self._knees else ()
        return through(warps, density)

    def _is_far(self, squares: Array) -> Array:
        far = (squares > (_TOO_FAR * self._farthest) ** 2).sum(-2)
        return far > 2 * len(self._drawn) / self._sample.effective_size

    def _values(self, rows: Array) -> Array:
        return self._support.inverse(NUMPY, rows.astype(float))[0][:, self._flat]

    def _squared(self, rows: Array) -> Array:
        """Distances from the rows' mean, in the user's coordinates."""
        return (self._values(rows) - self._mean) ** 2


def _has_variance(column: Column, surely: bool) -> bool:
    """By the power of its tail or, less surely, because no one row holds much of it."""
    if surely:
        return column.tail_index() > _SURE_INDEX
    squares = column.shares * (column.values - column.shares @ column.values) ** 2
    return squares.max() < 0.05 * squares.sum() or column.tail_index() > _LEAST_INDEX
