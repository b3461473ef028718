"""One column's density, as a mixture whose components may differ in scale without limit."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from fboost.core import NEGLIGIBLE, NUMPY, TINY, Array, Sample
from fboost.densities.density import LOG_SQRT_2PI

# Nats over all rows. Chance gives a window this much in about one column of 2,000.
SCAN_LIMIT = 15.0
_COMPONENT_PENALTY = 7.0  # nats for three parameters: about BIC's at a hundred rows
_QUICK_COMPONENTS, _MAX_COMPONENTS = 4, 10  # to find spikes and gaps, and to follow their shapes
_MAX_DEGREES = 10.0  # past which a Student-t passes for a Gaussian in any sample
# A tail shows a power law by its index, and by its farthest row against its tenth farthest.
_HEAVY_INDEX, _HEAVY_RATIO = 2.5, 2.5
_MIN_WINDOW = 6  # rows, since fewer crowd together by chance
_BINS = 120  # on which EM runs, so that its time does not grow with the rows
_STEPS = 14  # of EM, from a start that is already near
_RESOLUTION = 1e-6  # the least width, against a component's distance from zero: a few float32 steps


class Univariate(NamedTuple):
    """A mixture of Gaussians, of which the first is a Student-t if the degrees are finite."""

    weights: Array  # (k, 1), as are the next two
    centres: Array
    widths: Array
    degrees: float = math.inf

    @property
    def is_gaussian(self) -> bool:
        return len(self.weights) == 1 and self.degrees == math.inf

    def log_terms(self, values: Array, variances: Array = 0.0) -> Array:
        """Each component's part (k, n) of the density, in bins of these means and variances."""
        squares, degrees = self.squares(values, variances), self.degrees
        terms = -LOG_SQRT_2PI - 0.5 * squares
        if degrees < math.inf:
            log_peak = -special.betaln(0.5, degrees / 2) - 0.5 * math.log(degrees)
            terms[0] = log_peak - (degrees + 1) / 2 * np.log1p(squares[0] / degrees)
        return terms + np.log(self.weights / self.widths)

    def squares(self, values: Array, variances: Array) -> Array:
        return ((values - self.centres) ** 2 + variances) / self.widths**2

    def cdf(self, values: Array, side: int = 1) -> Array:
        """The mass below each value or, with a side of -1, above it."""
        deviates = side * (values - self.centres) / self.widths
        masses = special.ndtr(deviates)
        if self.degrees < math.inf:
            masses[0] = special.stdtr(self.degrees, deviates[0])
        return self.weights[:, 0] @ masses

    def points(self, scores: Array) -> Array:
        """Each component's quantiles at these normal scores, in one sorted list."""
        deviates = np.tile(scores, (len(self.weights), 1))
        if self.degrees < math.inf:
            tails = special.stdtrit(self.degrees, special.ndtr(-np.abs(scores)))
            deviates[0] = -np.sign(scores) * tails
        return np.unique(self.centres + self.widths * deviates)


class Bins(NamedTuple):
    shares: Array
    means: Array
    variances: Array
    grains: Array  # the share that one independent row has there


class Column:
    """One column's values, sorted."""

    def __init__(self, sample: Sample, values: Array) -> None:
        order = np.argsort(values)
        self.values, self.shares = values[order].astype(float), sample.shares[order]
        self.size, self.redundancy = sample.effective_size, sample.redundancy
        self._below = np.append(0, np.cumsum(self.shares))
        self._squares_below = np.append(0, np.cumsum(self.shares**2))

    def quantiles(self, levels: Array) -> Array:
        return self.values[np.searchsorted(self._below[1:-1], levels)]

    def tail_index(self) -> float:
        """Hill's estimate of the power at which the heavier tail falls."""
        ranks = np.arange(1, max(3, min(1.5 * math.sqrt(self.size), self.size / 4)))
        masses, median, heaviest = (ranks - 0.5) / self.size, self.quantiles(0.5), TINY
        for levels in (masses, 1 - masses):
            logs = np.log(np.abs(self.quantiles(levels) - median) + TINY)
            spacings = -np.diff(logs) * ranks[:-1]
            # Under a power law these are alike. The step from a slab down to a spike is not.
            heaviest = max(heaviest, np.minimum(spacings, 8 * np.median(spacings)).mean())
        return 1 / heaviest

    def bins(self, count: int, cuts: Array = ()) -> Bins:
        """They narrow to single rows in the tails, and are cut at these values too."""
        total = len(self.values)
        edges = ((1 - np.cos(np.linspace(0, np.pi, count))) / 2 * total).round().astype(int)
        edges = np.union1d(edges, np.searchsorted(self.values, cuts))
        shares = np.add.reduceat(self.shares, edges[:-1])
        means = np.add.reduceat(self.shares * self.values, edges[:-1]) / shares
        squares = (self.values - np.repeat(means, np.diff(edges))) ** 2
        variances = np.add.reduceat(self.shares * squares, edges[:-1]) / shares
        grains = np.diff(self._squares_below[edges]) / shares * self.redundancy
        return Bins(shares, means, variances, np.maximum(grains, 1 / self.size))

    def scan(
        self, cdf: Callable[[Array], Array], contrast: float = 1.0
    ) -> tuple[float, slice, float]:
        """The window of rows that most exceeds its mass under a cdf: by how many nats over all
        rows, which rows, and by what share of them. It has at least `contrast` times that mass."""
        stride: int = max(_MIN_WINDOW // 2, len(self.values) // 2000)
        edges = np.arange(0, len(self.values), stride)
        if len(edges) < 5:
            return 0.0, slice(0, 0), 0.0
        levels = cdf(self.values[edges])
        # Each length of window starts at every quarter of itself.
        lengths = 2 ** np.arange(1, int(np.log2(len(edges) - 1)))
        starts = [np.arange(0, len(edges) - length, max(1, int(length) // 4)) for length in lengths]
        first = np.concatenate(starts)
        last = first + np.repeat(lengths, list(map(len, starts)))
        low, high = edges[first], edges[last]
        seen = (self._below[high] - self._below[low]).clip(TINY, 1 - NEGLIGIBLE)
        expected = np.clip(levels[last] - levels[first], NEGLIGIBLE * seen, seen)
        nats = seen * np.log(seen / expected) + (1 - seen) * np.log((1 - seen) / (1 - expected))
        # A window's own weights say how many rows it is worth.
        squares = self._squares_below[high] - self._squares_below[low]
        nats *= np.minimum(seen / (squares + TINY) / self.redundancy, self.size)
        best = (nats := nats * (seen >= contrast * expected)).argmax()
        return float(nats[best]), slice(low[best], high[best] + 1), (seen - expected)[best]


class UnivariateFit(NamedTuple):
    mixture: Univariate
    log_likelihood: float  # of a row
    net_gain: float  # over all rows, less the penalty of the parameters


def quick_univariate(column: Column, most: int = _QUICK_COMPONENTS) -> UnivariateFit:
    """Of a few Gaussians."""
    return _grow(column, _refine(column, Univariate(*np.reshape([1, 0, 1.0], (3, 1, 1))), 1), most)


def fit_univariate(column: Column, heavy: bool) -> UnivariateFit:
    """With a Student-t component if the column may have `heavy` tails, and shows them."""
    best = quick_univariate(column, _MAX_COMPONENTS)
    sd = math.sqrt(column.shares @ (column.values - column.shares @ column.values) ** 2)
    low, median, high = column.quantiles([0.16, 0.5, 0.84])
    if heavy and 0 < high - low < 1.9 * sd:
        index = column.tail_index()
        # Wide Gaussians can pass for a power law within the rows' range, but not beyond it.
        tenth, *_, extreme = np.sort(np.abs(column.values - median))[-10:]
        shown = index < _HEAVY_INDEX and extreme > _HEAVY_RATIO * tenth
        # The bulk would choose the degrees by itself, so they are held near the tail's own index.
        least = np.clip(index, 0.7, _MAX_DEGREES)
        most, count = (1.5 * least, 3) if shown else (_MAX_DEGREES, 6)
        degrees = list(np.geomspace(most, least, count))
        start = Univariate(*np.reshape([1, median, (high - low) / 2.5], (3, 1, 1)))
        student = _grow(column, _best_degrees(column, start, degrees), len(best.mixture.weights))
        if len(student.mixture.weights) > 1:
            student = _best_degrees(column, student.mixture, degrees)
        if len(best.mixture.weights) > 1:
            widest_first = np.argsort(-best.mixture.widths[:, 0])
            start = Univariate(*(array[widest_first] for array in best.mixture[:3]))
            rival = _best_degrees(column, start, degrees)
            student = max(student, rival, key=lambda one: one.net_gain)
        if student.net_gain + shown * (3 * _COMPONENT_PENALTY + 0.02 * column.size) > best.net_gain:
            return student
    return best


def _best_degrees(column: Column, start: Univariate, falling: list[float]) -> UnivariateFit:
    best = _refine(column, start._replace(degrees=falling[0]), 8)
    for degrees in falling[1:]:
        heavier = _refine(column, best.mixture._replace(degrees=degrees), 5)
        if heavier.net_gain < best.net_gain:
            break
        best = heavier
    return best


def _grow(column: Column, fitted: UnivariateFit, most: int) -> UnivariateFit:
    """Add components for as long as they pay."""
    for _ in range(most - 1):
        if (more := _born(column, fitted.mixture) or _split(column, fitted.mixture)) is None:
            break
        grown = _refine(column, _refine(column, more, _STEPS // 2).mixture, _STEPS)
        if grown.net_gain <= fitted.net_gain:
            break
        fitted = grown
    return fitted


def _born(column: Column, mixture: Univariate) -> Univariate | None:
    """With a component on the window where the rows most exceed the mixture."""
    weights, centres, widths, degrees = mixture
    nats, window, excess = column.scan(mixture.cdf)
    if nats < SCAN_LIMIT * 2 / 3:
        return None
    values = column.values[window]
    low, centre, high = values[len(values) * np.array([1, 3, 5]) // 6]
    return Univariate(
        np.vstack([weights * (1 - excess), excess]),
        np.vstack([centres, centre]),
        np.vstack([widths, max((high - low) / 2, _RESOLUTION * abs(centre), NEGLIGIBLE)]),
        degrees,
    )


def _split(column: Column, mixture: Univariate) -> Univariate | None:
    """With a wider twin beside the Gaussian whose rows are the most skewed or peaked."""
    weights, centres, widths, degrees = mixture
    shares, means, variances, _ = column.bins(_BINS)
    terms = mixture.log_terms(means, variances)
    owned = np.exp(terms - NUMPY.logsumexp(terms)) * shares / weights
    deviates = ((means - centres) / widths).clip(-10, 10)
    skew, kurtosis = (owned * deviates**3).sum(1), (owned * deviates**4).sum(1) - 3
    projected_gains = (skew**2 / 12 + kurtosis.clip(0) ** 2 / 48) * weights[:, 0] * column.size
    projected_gains[0] *= degrees == math.inf
    if projected_gains[worst := projected_gains.argmax()] < _COMPONENT_PENALTY:
        return None
    own, shift = np.arange(len(weights))[:, None] == worst, np.tanh(skew[worst]) * widths[worst]
    return Univariate(
        np.vstack([weights * (1 - 0.3 * own), 0.3 * weights[worst]]),
        np.vstack([centres - 0.3 * shift * own, centres[worst] + 0.7 * shift]),
        np.vstack([widths * (1 - 0.2 * own), 1.2 * widths[worst]]),
        degrees,
    )


def _refine(column: Column, mixture: Univariate, steps: int) -> UnivariateFit:
    """EM on bins, which are cut so that none straddles the edge of a component."""
    shares, means, variances, grains = column.bins(_BINS, mixture.points(np.arange(-4.5, 5, 0.75)))
    degrees = mixture.degrees
    for _ in range(steps):
        terms = mixture.log_terms(means, variances)
        owned = np.exp(np.maximum(terms - terms.max(0), -200))
        owned = pulls = owned * (shares / owned.sum(0))
        if degrees < math.inf:
            pulls = owned.copy()
            pulls[0] *= (degrees + 1) / (degrees + mixture.squares(means, variances)[0])
        weights, total = owned.sum(1, keepdims=True), pulls.sum(1, keepdims=True)
        centres = pulls @ means[:, None] / total
        scatter = (pulls * ((means - centres) ** 2 + variances)).sum(1, keepdims=True) / total
        widths = np.maximum(np.sqrt(scatter), _RESOLUTION * np.abs(centres) + NEGLIGIBLE)
        # A component that is down to a few rows keeps its width, or it would collapse on one.
        few = weights**2 < 4 * owned @ grains[:, None]
        widths = np.where(few, np.maximum(widths, mixture.widths), widths)
        mixture = Univariate(weights, centres, widths, degrees)
    log_density = float(shares @ NUMPY.logsumexp(mixture.log_terms(means, variances)))
    # Heavy rows are few, however much of the likelihood they hold.
    coarseness = np.sort(owned @ grains / weights[:, 0] * column.size)[1:]
    penalty = _COMPONENT_PENALTY * (coarseness.sum() + 0.5 * (degrees < math.inf))
    # A narrow component had that many more places in which to find a chance cluster.
    penalty += np.log(mixture.widths.max() / mixture.widths).sum()
    return UnivariateFit(mixture, log_density, log_density * column.size - penalty)
