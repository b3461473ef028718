"""Maximum likelihood for the masked autoregressive network."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fboost.core import NUMPY, Array, Host, Rng, Sample, to_float32
from fboost.densities.density import Density, log_prob
from fboost.densities.gaussian import Gaussian
from fboost.densities.made import MADE
from fboost.densities.transformed import through
from fboost.training.capacity import Capacity
from fboost.training.covariance import shrunk_moments
from fboost.training.made_gradient import LOG_FLOOR_WEIGHT, by_autodiff, by_hand
from fboost.training.soap import SOAP, Parameters, Schedule, StepRule
from fboost.training.warps import warped
from fboost.transforms.transform import Warps

_MARGIN = 1.5  # times the data's range, within which the network may place a component
_MIN_LOG_WIDTH = -12.0  # about fifty steps of float32
_START_ROWS = 100_000  # that set the whitening and the range
_CHECKED_ROWS = 5000  # which rank the steps of one run as well as more would
_MOST_COPIED = 500_000  # rows, unless the sample has more
_WORTH_ADDING = 0.1  # held-out rows, as a share of the others, that repay a quarter more steps
# Of a learned activation. It starts as mostly a step, from which it trains to either kind.
_FIRST_SHAPE = np.reshape([0.15, 1.5], (2, 1, 1))


def start_made(
    sample: Sample, order: Array, rng: Rng, fixed: int = 0, capacity: Capacity | None = None
) -> tuple[MADE, dict[str, StepRule]]:
    """A network that starts as a robust Gaussian, and how each of its trained parameters moves.

    The first `fixed` columns of the order are simply Gaussian, and stay so.
    """
    capacity = capacity or Capacity.usual(sample)
    components, is_learned = capacity.components, capacity.learns_activation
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
    widths = capacity.width, capacity.gates
    units, gated = (np.repeat(lasts, math.ceil(width / len(lasts))) for width in widths)
    read = units if len(gated) == len(units) else np.sort([*units, *gated])
    heads = np.tile(columns[given:], 3 * components + 2)
    # In the neck of a funnel, the noise of full-sized steps in the shift would swamp the signal.
    pace = np.where(np.arange(len(heads)) < free, 0.2, 1.0)[:, None] * (heads >= fixed)[:, None]
    head = (heads[:, None] > read) * pace / 2
    if not capacity.varies_shape:
        head = 0.3 * (head[: 2 * free] > 0)
    first = 1.0 * (units[:, None] >= seen)
    second = 1.0 * (np.tile(gated, 2)[:, None] >= units)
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
        first_weight=scattered(first) * (0.6 if is_learned else 0.3),
        first_shape=np.tile(_FIRST_SHAPE, (len(units), 1)) if is_learned else None,
        first_bias=0.5 * rng.standard_normal((len(units), 1)),
        second_weight=0.5 * scattered(second),
        second_bias=np.zeros((2 * len(gated), 1)),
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
    } | ({"first_shape": StepRule()} if is_learned else {})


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
        self._held = held = held.at_most(_CHECKED_ROWS, rng)
        held_floor = log_prob(floor, held.rows) + LOG_FLOOR_WEIGHT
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

    def mixing_gains(self) -> Array:
        """Of its mixtures so far on Gaussians of the same moments, in nats for each column."""
        result = replace(self._start, **self._optimiser.best).forward(NUMPY, self._held.rows)
        centres, shares = result.conditionals.centres, softmax(result.conditionals.logits, axis=0)
        mean = (shares * centres).sum(0)
        variance = (shares * (result.widths**2 + (centres - mean) ** 2)).sum(0)
        plain = -0.5 * ((result.white - mean) ** 2 / variance + np.log(variance))
        gains = result.log_sums - result.log_norms - plain
        return gains.clip(-5, 5) @ self._held.shares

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
            loss_gradient = by_hand(start, self._floor, batches)
        else:
            loss_gradient = by_autodiff(self._host, start, self._floor, batches)
        trained = {name: getattr(start, name) for name in self._rules}
        return SOAP(trained, self._rules, loss_gradient, score, schedule, self._host)
