"""Training a surrogate on a target's values and gradients (Sobolev training)."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fboost.core import FAR, NEGLIGIBLE, NUMPY, Array, Rng, Sample, to_float32
from fboost.densities.surrogate import PowerTails, Surrogate
from fboost.teaching.derivatives import Derivatives, tail_derivatives
from fboost.teaching.gaussian import from_gradients, matrix_power, symmetric_whitener
from fboost.teaching.teacher import Evaluations
from fboost.training.soap import BATCH, SOAP, Parameters, Schedule, StepRule

COVERED_DEPTH = 20.0  # nats under the typical draw, to which a taught fit is to be right
_QUARTER_WEIGHT = 8.0  # the depth at which a row counts for a quarter
_DEEP = 2 * COVERED_DEPTH  # past which only a value's logarithm matters
_VALUE_WEIGHT = 0.3  # against the gradient, which tells d times as much
_HUBER = 0.3  # nats, or white units of slope, past which an error counts in proportion
_STEEP = 4.0  # a mean squared slope, past which a gradient's error is taken as a share of it
_FAR_OFF = 5.0  # nats of error, past which the value must be mended before the slope
_MAX_PRIORITY = 10.0  # how much more often than most the worst rows are shown
_RATE, _SQUARES_RATE = 0.01, 0.3  # at the peak; and the squares' share, since each moves the value
_BOX_UNITS = 8.0  # to a coordinate's range: past it, a Gaussian's precision grows by a quarter
_WALL_UNITS, _EDGE, _SHALLOW = 100.0, 0.02, 5.0  # instead, if rows so near the edge are so high

_THINNEST = 1e-3  # of the usual spread, which is about how well a linear map can be trained
_MAX_LOG_PRECISION = 12.0  # which is about all that float32 resolves
# Only these squares have a centre that varies. The others can narrow without end, as in a funnel.
_FEWEST_SHIFTED, _MOST_SHIFTED = 8, 32


class WhiteRows(NamedTuple):
    """In the network's own coordinates, and without the powers' share."""

    white: Array  # (n, d)
    values: Array  # over the typical draw's
    gradients: Array  # (n, d)
    steepness: Array  # (n,), infinite without a gradient


class SurrogateTrainer:
    """Its rows may grow between any two parts of a schedule."""

    def __init__(
        self, at_draws: Evaluations, weights: Array, tails: PowerTails | None, rng: Rng
    ) -> None:
        self._rng, rows = rng, at_draws.rows
        columns, log_powers = tails.apply(NUMPY, rows.T) if tails else (rows.T, 0.0)
        self._level = float(np.median(at_draws.values - log_powers))
        self.network = _blank(tails, Sample.independent(columns.T.astype(float), weights), rng)
        self._examples = self._converted(at_draws)
        self._predicted = np.empty(0, np.float32)  # at the first examples, by the latest network
        self._usual_steepness = float(np.median(self._examples.steepness))
        self._start_as_gaussian(weights)

    def add(self, evaluations: Evaluations) -> None:
        new = self._converted(evaluations)
        # A neck that is too thin to learn is left out. Else it would be learned as high and wide.
        steepest = (1 + self._usual_steepness) / _THINNEST**2
        is_thin = np.isfinite(new.steepness) & (new.steepness > steepest)
        new.values[is_thin] = np.minimum(new.values[is_thin], -4 * _DEEP)
        new.steepness[is_thin] = np.inf
        both = zip(self._examples, new, strict=True)
        self._examples = WhiteRows(*map(np.concatenate, both))

    def error(self, evaluations: Evaluations) -> float:
        """The mean error of the network's values, in nats, over the depths that it must cover."""
        white, values, *_ = self._converted(evaluations)
        predicted = self._heads_and_values(white)[1]
        covered = np.maximum(values, predicted) > -COVERED_DEPTH
        return float(
            np.abs(predicted - values)[covered].clip(0, _FAR_OFF).sum() / (covered.sum() + 1)
        )

    def begin(self, width: int, steps: int, decay: float = 0.0) -> None:
        """A new schedule, with this many hidden units."""
        self.network = network = _widened(self.network, width, self._rng)
        dim, squares = network.linear.shape[::-1]
        scales = np.repeat([0, _SQUARES_RATE, 1], [dim, 2 * squares - dim, 1])[:, None]
        self._is_trained = (scales > 0).astype("f4")
        matrix = StepRule(is_weight=True, decay=decay, both_sides=True)
        rules = {
            "first_weight": matrix,
            "second_weight": matrix,
            "linear": matrix._replace(decay=0.0),
        }
        rules |= dict.fromkeys(("first_bias", "second_bias", "head_bias"), StepRule())
        rules["head_weight"] = matrix._replace(scale=scales)
        start = _with_volume({name: getattr(network, name) for name in rules}, -1)
        schedule = Schedule(steps, _RATE, check_every=10, patience=steps)
        self._optimiser = SOAP(start, rules, self._gradient, self._score, schedule)

    def run(self, fraction: float) -> Surrogate:
        """Go on until this fraction of the schedule has passed. The result is held to its range."""
        white, values, *_ = self._examples
        self._edges = np.cumsum(self._priorities(), dtype=float)
        with np.errstate(all="ignore"):  # the optimiser skips a step that overflows
            self.network = self._network_at(self._optimiser.run(fraction))
        kept, self._predicted = values > -2 * _DEEP, np.empty_like(values)
        limits, self._predicted[kept] = self._heads_and_values(white[kept])
        if not kept.all():
            self._predicted[~kept] = self._heads_and_values(white[~kept])[1]
        return self._held_to(white[kept], values[kept], limits[..., None])

    def run_for_a_step(self) -> Surrogate:
        """The whole schedule, with no walls around its range, which would cut a base's tails."""
        network = self.run(1.0)
        return replace(network, stiffness=0 * network.stiffness)

    def _held_to(self, white: Array, values: Array, limits: Array) -> Surrogate:
        network = self.network
        columns = np.linalg.inv(network.whitener) @ (white.T - network.offset)
        box = np.stack([columns.min(1), columns.max(1)])[..., None]
        # Where the density is still high at the edge, as in a neck, any widening past it is mass.
        gaps = np.minimum(columns - box[0], box[1] - columns) / (box[1] - box[0])
        is_high = ((gaps < _EDGE) & (values > -_SHALLOW)).any(1, keepdims=True)
        stiffness = np.where(is_high, _WALL_UNITS, _BOX_UNITS) / (box[1] - box[0])
        return to_float32(replace(network, limits=limits, box=box, stiffness=stiffness))

    def _network_at(self, parameters: Parameters) -> Surrogate:
        return replace(self.network, **_with_volume(parameters, 1))

    def _heads_and_values(self, white: Array) -> tuple[Array, Array]:
        """The least and the greatest of each head (2, 2 k + 1), and the value at each row."""
        ends, values = [], []
        for start in range(0, len(white), BATCH):
            found = self.network.forward(
                NUMPY, np.ascontiguousarray(white[start : start + BATCH].T)
            )
            ends += [found.head.min(1), found.head.max(1)]
            values.append(found.value)
        return np.stack([np.min(ends, axis=0), np.max(ends, axis=0)]), np.concatenate(values)

    def _start_as_gaussian(self, weights: Array) -> None:
        network, (white, values, gradients, steepness) = self.network, self._examples
        weights = weights / (_STEEP + self._usual_steepness + steepness)
        normal = from_gradients(Sample.independent(white, weights), gradients)
        root = matrix_power(normal.whitener @ normal.whitener.T, 0.5)
        network.linear[: len(root)], network.head_bias[: len(root), 0] = root, -root @ normal.mean
        network.head_bias[-1] = np.median(values - self._heads_and_values(white)[1])

    def _converted(self, evaluations: Evaluations) -> WhiteRows:
        network, (rows, values, gradients) = self.network, evaluations
        _, white, log_powers = network.coordinates(NUMPY, rows)
        stretch, by_powers = tail_derivatives(network.tails, rows)
        gradients = np.where(evaluations.is_sound, gradients.T, 0).clip(-FAR, FAR)
        gradients = (gradients - by_powers) / stretch
        gradients = np.linalg.inv(network.whitener).T @ gradients
        steepness = np.where(evaluations.is_sound, (gradients**2).mean(0), np.inf)
        values = np.maximum(values - log_powers - self._level, -FAR)
        parts = white.T, values, gradients.T, steepness
        return WhiteRows(*(np.ascontiguousarray(part, np.float32) for part in parts))

    def _priorities(self) -> Array:
        """How often each row is shown. A funnel's neck, or a stray mode, has few."""
        white, values, *_ = self._examples
        if len(new := white[len(predicted := self._predicted) :]):
            predicted = np.append(predicted, self._heads_and_values(new)[1])
        errors = depth_weights(values, predicted) * np.abs(predicted - values).clip(0, _DEEP)
        return 1 + np.minimum(errors / (errors.mean() + NEGLIGIBLE), _MAX_PRIORITY)

    def _score(self, parameters: Parameters) -> float:
        """Exact evaluations cannot be overfitted by much, so the last parameters are the best."""
        return 0.0

    def _gradient(self, parameters: Parameters, _: int) -> Parameters:
        chosen = np.searchsorted(self._edges, self._edges[-1] * self._rng.random(BATCH))
        batch = WhiteRows(*(part[chosen] for part in self._examples))
        network = self._network_at(parameters)
        found = Derivatives(network, np.ascontiguousarray(batch.white.T))
        result = found.by_parameters(*self._loss_slopes(network, found, batch))
        for head in result["head_weight"], result["head_bias"]:
            head[len(head) // 2 : -1] += head[-1]
        result["head_weight"] *= self._is_trained
        return result

    def _loss_slopes(
        self, network: Surrogate, found: Derivatives, batch: WhiteRows
    ) -> tuple[Array, Array]:
        """Of a Huber loss, by each row's value (n,) and by its gradient (d, n)."""
        weights, errors = depth_weights(batch.values, found.value), found.value - batch.values
        pulls = _VALUE_WEIGHT * weights * errors / np.sqrt(_HUBER**2 + errors**2)
        pulls /= 1 + np.maximum(-found.value, 0) / _DEEP

        curvature = (network.linear**2).sum(1) @ found.precisions**2 / len(network.whitener)
        units = 1 + (batch.steepness + self._usual_steepness + curvature) / _STEEP
        slips = found.gradient - batch.gradients.T
        weights /= units * np.sqrt(_HUBER**2 + (slips * slips).sum(0) / units)
        return pulls, slips * (weights / (1 + np.abs(errors) / _FAR_OFF))


def depth_weights(values: Array, predicted: Array) -> Array:
    """A row matters as much as the higher of the two densities says."""
    depths = np.maximum(-np.maximum(values, predicted), 0)
    return (depths < 4 * _DEEP) / (1 + depths / _QUARTER_WEIGHT) ** 2


def _with_volume(parameters: Parameters, sign: int) -> Parameters:
    """With the log-precisions added to the level, or taken from it.

    The optimiser moves the level without them, so that narrowing a square keeps its mass.
    """
    heads = {name: parameters[name].copy() for name in ("head_weight", "head_bias")}
    for head in heads.values():
        head[-1] += sign * head[len(head) // 2 : -1].sum(0)
    return parameters | heads


def _blank(tails: PowerTails | None, sample: Sample, rng: Rng) -> Surrogate:
    """Without hidden units, in coordinates that whiten the sample."""
    (mean, whitener), dim = symmetric_whitener(sample), sample.dim
    squares = dim + int(np.clip(dim, _FEWEST_SHIFTED, _MOST_SHIFTED))
    limits = np.repeat([FAR, _MAX_LOG_PRECISION, FAR], [squares, squares, 1])[:, None]
    blank = Surrogate(
        tails=tails,
        whitener=whitener,
        offset=-whitener @ mean[:, None],
        first_weight=np.zeros((0, dim)),
        first_bias=np.zeros((0, 1)),
        second_weight=np.zeros((0, 0)),
        second_bias=np.zeros((0, 1)),
        head_weight=np.zeros((2 * squares + 1, 0)),
        head_bias=np.zeros((2 * squares + 1, 1)),
        linear=rng.normal(0, 0.1 / math.sqrt(dim), (squares, dim)),
        limits=np.stack([-limits, limits]),
        box=np.zeros((2, dim, 1)),
        stiffness=np.zeros((dim, 1)),
    )
    return to_float32(blank)


def _widened(network: Surrogate, width: int, rng: Rng) -> Surrogate:
    """The same function, since nothing yet listens to the new units."""
    old, dim = network.first_weight.shape
    more = width - old
    wider = replace(
        network,
        first_weight=np.vstack([network.first_weight, rng.normal(0, 0.7 / dim**0.5, (more, dim))]),
        first_bias=np.vstack([network.first_bias, rng.normal(0, 0.7, (more, 1))]),
        second_weight=np.vstack(
            [
                np.pad(network.second_weight, ((0, 0), (0, more))),
                rng.normal(0, width**-0.5, (more, width)),
            ]
        ),
        second_bias=np.pad(network.second_bias, ((0, more), (0, 0))),
        head_weight=np.pad(network.head_weight, ((0, 0), (0, more))),
    )
    return to_float32(wider)
