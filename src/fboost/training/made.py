"""Maximum likelihood for the masked autoregressive network."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from fboost.core import NUMPY, Array, ArrayOps, Host, Rng, Sample, to_float32
from fboost.densities.classifiers import ACTIVATIONS
from fboost.densities.density import Density, log_prob
from fboost.densities.gaussian import Gaussian
from fboost.densities.made import MADE, Pass
from fboost.densities.transformed import through
from fboost.training.covariance import shrunk_moments
from fboost.training.soap import BATCH, EPOCHS, SOAP, Parameters, Schedule, StepRule
from fboost.training.warps import warped
from fboost.transforms.transform import Warps

_WIDTH = 64  # hidden units: a step costs their square, and on few rows more were no closer
_GIVEN_WIDTH = 96
_COMPONENTS = 6  # in each column's mixture, enough for two modes with their skews and tails
_MARGIN = 1.5  # times the data's range, within which the network may place a component
_MIN_LOG_WIDTH = -12.0  # about fifty steps of float32
_MAX_STEPS = 1500
_USUAL_ROWS = _MAX_STEPS * BATCH / EPOCHS  # past which the usual network has no time for them all
_MANY = 3  # times those, from which one large network takes the place of several
_MAX_ROWS = 4_000_000  # past which it grows no more
_ACCELERATED_BATCH = 8  # times the rows in a step, since a launch there costs more than its rows
_START_ROWS = 100_000  # that set the whitening and the range
_CHECKED_ROWS = 5000  # which rank the steps of one run as well as more would
_MOST_COPIED = 500_000  # rows, unless the sample has more
_WORTH_ADDING = 0.1  # held-out rows, as a share of the others, that repay a quarter more steps
_LOG_FLOOR_WEIGHT = -9.0  # that of one outlier among 8,000 rows


class Capacity(NamedTuple):
    width: int
    steps: int
    batch: int = BATCH
    rate: float = 0.025
    components: int = _COMPONENTS

    @classmethod
    def usual(cls, sample: Sample) -> Self:
        steps = int(np.clip(EPOCHS * sample.effective_size / BATCH, 100, _MAX_STEPS))
        return cls(_GIVEN_WIDTH if sample.given else _WIDTH, steps)

    @classmethod
    def large(cls, sample: Sample, is_accelerated: bool) -> Self | None:
        """If the rows can support more than the usual. Its time grows about as their number."""
        usual, surplus = cls.usual(sample), min(sample.effective_size, _MAX_ROWS) / _USUAL_ROWS
        if surplus < _MANY:
            return None
        factor = surplus ** (1 / 3)
        width = int(usual.width * factor * np.clip(sample.dim / 16, 0.5, 4) ** 0.5)
        batch = int(BATCH * factor) * (_ACCELERATED_BATCH if is_accelerated else 1)
        steps = int(usual.steps * surplus**0.12 / (2 if is_accelerated else 1))
        return cls(width, steps, batch, usual.rate * (usual.width / width) ** 0.6, 4)


def start_made(
    sample: Sample, order: Array, rng: Rng, fixed: int = 0, capacity: Capacity | None = None
) -> tuple[MADE, dict[str, StepRule]]:
    """A network that starts as a robust Gaussian, and how each of its trained parameters moves.

    The first `fixed` columns of the order are simply Gaussian, and stay so.
    """
    width, _, _, _, components = capacity or Capacity.usual(sample)
    dim, given, free = sample.dim, sample.given, sample.dim - sample.given
    triangle = replace(sample, rows=sample.rows[:, order]).whitener()
    head_bias = np.zeros((3 * components + 2, free))
    head_bias[2 + components : -components, fixed:] = np.linspace([-1], [1], components)
    head_bias[2 + 2 * components :, fixed:] = -0.2
    if fixed:
        leading = replace(sample, rows=sample.rows[:, order[:fixed]])
        normal = Gaussian.from_moments(*shrunk_moments(leading))
        triangle[:fixed, :fixed] = normal.whitener.T
        head_bias[0, :fixed] = normal.mean @ normal.whitener
    whitener = triangle @ np.eye(dim)[order]
    views = np.stack([np.linalg.inv(triangle), np.eye(dim)], axis=1)
    seen_views = views @ (whitener @ sample.without_outliers().rows.T)
    low = np.minimum(seen_views.min(-1, keepdims=True), -3)
    high = np.maximum(seen_views.max(-1, keepdims=True), 3)
    log_range = np.log(high - low)[:, 1]

    columns = np.arange(dim)
    seen = np.repeat(columns, 3)
    lasts = columns[max(given - 1, 0) : -1]  # the last column that each group of units sees
    units = np.repeat(lasts, math.ceil(width / len(lasts)))
    heads = np.tile(columns[given:], 3 * components + 2)
    # In the neck of a funnel, the noise of full-sized steps in the shift would swamp the signal.
    pace = np.where(np.arange(len(heads)) < free, 0.2, 1.0)[:, None] * (heads >= fixed)[:, None]
    first = 1.0 * (units[:, None] >= seen)
    second = 1.0 * (np.tile(units, 2)[:, None] >= units)
    head = (heads[:, None] > units) * pace / 2
    skip = (heads[: 2 * free, None] > seen) * np.repeat([0.3, 1.0], free)[:, None]
    skip[free:, 2::3] = 0  # an uncompressed input would move a log-scale without limit
    skip[heads[: 2 * free] < fixed] = 0

    def scattered(mask: Array) -> Array:
        return mask * rng.standard_normal(mask.shape) / np.sqrt((mask**2).sum(1, keepdims=True))

    narrowest, widest = np.full_like(log_range, _MIN_LOG_WIDTH), log_range + np.log(0.3)
    network = MADE.from_parameters(
        whitener,
        given,
        reach=_MARGIN * np.maximum(-low, high),
        limits=np.stack([_MARGIN * low[:, 1], _MARGIN * high[:, 1], narrowest, widest])[:, given:],
        first_weight=scattered(first) * 0.3,
        first_bias=0.5 * rng.standard_normal((len(units), 1)),
        second_weight=0.5 * scattered(second),
        second_bias=np.zeros((2 * len(units), 1)),
        head_weight=np.zeros(head.shape),
        head_bias=head_bias.reshape(-1, 1),
        skip_weight=np.zeros(skip.shape),
    )
    return to_float32(network), {
        "first_weight": StepRule(first, is_weight=True),
        "first_bias": StepRule(),
        "second_weight": StepRule(second, is_weight=True),
        "second_bias": StepRule(),
        "head_weight": StepRule(head, is_weight=True),
        "head_bias": StepRule(pace),
        "skip_weight": StepRule(skip, is_weight=True),
    }


def gradient(network: MADE, result: Pass, weights: Array) -> Parameters:
    """The gradient of weights @ log_prob, by the chain rule through `MADE.forward`."""
    mixtures, count = result.conditionals, len(weights)
    size, dim, _ = mixtures.logits.shape
    d_head = np.empty((3 * size + 2, dim, count), weights.dtype)
    d_logits, d_offsets, d_widths = d_head[2:].reshape(3, size, dim, count)
    # The floor keeps denormal numbers out, and gives a component that is very far off a pull back.
    owned = np.exp((result.log_terms - result.log_sums).clip(-20, 0)) * weights
    d_logits[:] = owned - np.exp((mixtures.logits - result.log_norms).clip(-20, 0)) * weights
    lowest, highest, narrowest, widest = network.limits
    pull = owned * result.deviates
    d_centres = pull / result.widths * ((mixtures.centres > lowest) & (mixtures.centres < highest))
    free = (mixtures.log_widths > narrowest) & (mixtures.log_widths < widest)
    np.multiply(pull * result.deviates - owned, free, out=d_widths)
    np.multiply(d_centres, mixtures.scale, out=d_offsets)
    d_head[0] = d_centres.sum(0)
    within = np.abs(mixtures.log_scale) < network.log_scale_limit
    d_head[1] = (d_widths + d_offsets * mixtures.offsets).sum(0) * within
    d_head = d_head.reshape(-1, count)

    silu_slope = ACTIVATIONS["silu"].slope
    d_hidden = network.head_weight.T @ d_head
    values, gate_in = np.split(result.second_in, 2)
    d_gate = d_hidden * values * silu_slope(gate_in, result.gate)
    d_second = np.concatenate([d_hidden * result.gate, d_gate])
    d_first = d_hidden + network.second_weight.T @ d_second
    d_first *= silu_slope(result.first_in, result.first)
    ones = np.ones((count, 1), weights.dtype)
    return {
        "first_weight": d_first @ result.inputs.T,
        "first_bias": d_first @ ones,
        "second_weight": d_second @ result.first.T,
        "second_bias": d_second @ ones,
        "head_weight": d_head @ result.hidden.T,
        "head_bias": d_head @ ones,
        "skip_weight": d_head[: 2 * dim] @ result.inputs.T,
    }


class View(NamedTuple):
    """How a network sees the rows: after some warps, and then in an order of their columns."""

    warps: Warps
    order: Array
    gaussian: Array  # a mask of the columns that are simply Gaussian, which go first


class MADEFitter:
    """One network. Rows that `floor` explains far better are outliers.

    Given a host, it trains on that one's device, by its autodiff.
    """

    def __init__(
        self,
        rows: tuple[Sample, Sample],
        floor: Density,
        view: View,
        rng: Rng,
        capacity: Capacity | None = None,
        host: Host | None = None,
    ) -> None:
        """`rows` are for training, and held out."""
        warps, order, gaussian = view
        train, held = (warped(one, warps) for one in rows)
        order = train.context_first(order[np.argsort(~gaussian[order], kind="stable")])
        self._capacity = capacity = capacity or Capacity.usual(train)
        some = train.at_most(_START_ROWS, rng)
        self._start, self._rules = start_made(some, order, rng, gaussian.sum(), capacity)
        self._floor, self._warps, self._train, self._host = floor, warps, train, host
        held = held.at_most(_CHECKED_ROWS, rng)
        held_floor = log_prob(floor, held.rows) + _LOG_FLOOR_WEIGHT
        log_density = self._log_density(held.rows)

        def score(parameters: Parameters) -> float:
            return float(held.shares @ np.logaddexp(log_density(parameters), held_floor))

        steps = capacity.steps
        schedule = Schedule(steps, capacity.rate, max(10, steps // 20), 6, capacity.batch)
        self._optimiser = self._optimise(self._start, train, score, schedule, rng)

    def run(self, fraction: float = 1.0) -> Density:
        return through(self._warps, replace(self._start, **self._optimiser.run(fraction)))

    def finish(self, more: Sample, rng: Rng) -> Density:
        """A few gentle steps on its own rows and these, unless they are too few to matter."""
        if len(more) < _WORTH_ADDING * len(self._train):
            return self.run()
        steps, capacity = max(1, self._optimiser.best_step // 4), self._capacity
        schedule = Schedule(steps, 0.28 * capacity.rate, steps, 1, capacity.batch)
        start = replace(self._start, **self._optimiser.run())
        everything = self._train + warped(more, self._warps)
        optimiser = self._optimise(start, everything, lambda _: 0.0, schedule, rng)
        return through(self._warps, replace(start, **optimiser.run()))

    def _log_density(self, rows: Array) -> Callable[[Parameters], Array]:
        if (host := self._host) is None:
            return lambda parameters: log_prob(replace(self._start, **parameters), rows)
        start, rows = host.place((self._start, rows))
        evaluate = host.compile(lambda network, rows: network.log_prob(host.ops, rows))
        return lambda parameters: host.to_numpy(evaluate(replace(start, **parameters), rows))

    def _optimise(
        self,
        start: MADE,
        sample: Sample,
        score: Callable[[Parameters], float],
        schedule: Schedule,
        rng: Rng,
    ) -> SOAP:
        # A long run goes round again, so that it holds few copies of the rows.
        count = min(schedule.steps, math.ceil(max(len(sample), _MOST_COPIED) / schedule.batch))
        batches = sample.rows[sample.draw(count * schedule.batch, rng).reshape(count, -1)]
        if self._host is None:
            loss_gradient = _by_hand(start, self._floor, batches)
        else:
            loss_gradient = _by_autodiff(self._host, start, self._floor, batches)
        trained = {name: getattr(start, name) for name in self._rules}
        return SOAP(trained, self._rules, loss_gradient, score, schedule, self._host)


type LossGradient = Callable[[Parameters, int], Parameters]


def _over_floor(ops: ArrayOps, floor: Density, rows: Array, log_density: Array) -> Array:
    """Ten nats lower than it is, so that rows which the young network misses still teach it."""
    return log_density - floor.log_prob(ops, rows) - (_LOG_FLOOR_WEIGHT - 10)


def _by_hand(start: MADE, floor: Density, batches: Array) -> LossGradient:
    def loss_gradient(parameters: Parameters, step: int) -> Parameters:
        network, rows = replace(start, **parameters), batches[step % len(batches)]
        result = network.forward(NUMPY, rows)
        weights = NUMPY.sigmoid(_over_floor(NUMPY, floor, rows, result.log_prob))
        return gradient(network, result, weights / -len(rows))

    return loss_gradient


def _by_autodiff(host: Host, start: MADE, floor: Density, batches: Array) -> LossGradient:
    def loss(parameters: Parameters, start: MADE, floor: Density, batches: Array, at: int) -> Array:
        log_density = replace(start, **parameters).forward(host.ops, batches[at]).log_prob
        return -host.ops.softplus(_over_floor(host.ops, floor, batches[at], log_density)).mean()

    both, placed = host.with_gradient(loss), host.place((start, floor, batches))
    return lambda parameters, step: both(parameters, *placed, step % len(batches))[1]
