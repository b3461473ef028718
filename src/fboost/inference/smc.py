"""Sequential Monte Carlo from a start to a target, with a count of what it costs."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fboost.boosting.mala import MALA
from fboost.core import (
    HUGE,
    NUMPY,
    Array,
    Host,
    Rng,
    Sample,
    largest_power,
    relative_weights,
    resample,
    to_float32,
)
from fboost.densities.density import Density, draw, log_prob
from fboost.models.targets import Target, in_batches, without_sentinels
from fboost.training.em import cover
from fboost.transforms.support import SupportTransform

_KEPT_SHARE = 0.5  # of the effective size from one temperature to the next, as is usual in SMC
_MALA_STEPS = 3  # at each temperature, after a jump that does most of the mixing


class StartDraws(NamedTuple):
    """Those at which the target has mass."""

    rows: Array  # in the user's coordinates
    log_weights: Array  # toward the target


class TemperingPath:
    """The densities start^(1 - beta) target^beta, in standardised coordinates."""

    def __init__(
        self, host: Host, support: SupportTransform, start: Density, target: Target, batch: int
    ) -> None:
        self.evaluations = 0
        self.support, self.start = support, start
        self._host, self._batch = host, min(batch, target.batch)
        placed_support, placed_start = host.place((support, start))

        def tempered(rows: Array, beta: Array) -> Array:
            values, log_jacobian = placed_support.inverse(host.ops, rows)
            log_start = placed_start.log_prob(host.ops, values)
            return (1 - beta) * log_start + beta * target.log_density(values) + log_jacobian

        self._log_target = partial(host.on_numpy, host.compile(target.log_density))
        self._tempered = partial(host.on_numpy, host.with_gradient(tempered))

    def log_target(self, values: Array) -> Array:
        """At rows in the user's coordinates. Where it is undefined, it has no mass."""
        self.evaluations += len(values)
        found = in_batches(self._log_target, values, self._batch)
        return np.where(found < np.inf, without_sentinels(found), -np.inf).astype(float)

    def start_draws(self, rows: Array) -> StartDraws:
        with np.errstate(invalid="ignore"):
            log_weights = self.log_target(rows) - log_prob(self.start, rows)
        return StartDraws(rows[usable := np.isfinite(log_weights)], log_weights[usable])

    def ends(self, rows: Array, log_ratio: Array | None = None) -> tuple[Array, Array]:
        """The start's log-density at standardised rows, and the target's log-ratio to it."""
        values, log_jacobian = self.support.inverse(NUMPY, rows)
        log_start = np.maximum(log_prob(self.start, values), -HUGE)
        if log_ratio is None:
            log_ratio = self.log_target(values) - log_start
        return log_start + log_jacobian, log_ratio

    def with_gradient(self, rows: Array, beta: float) -> tuple[Array, Array]:
        self.evaluations += len(rows)
        value, slope = in_batches(lambda x: self._tempered(x, np.asarray(beta)), rows, self._batch)
        return value.astype(float), slope.astype(float)


def run_smc(
    path: TemperingPath, first: StartDraws, count: int, budget: int, rng: Rng
) -> tuple[Array, float]:
    """Particles in the user's coordinates, and the power of the target that they reached."""
    first = _enough_draws(path, first, count, budget // 2, rng)
    rows, mala, beta = path.support.forward(NUMPY, first.rows)[0], MALA(), 0.0
    while beta < 1 and (beta == 0 or path.evaluations + (_MALA_STEPS + 3) * count <= budget):
        log_start, log_ratio = path.ends(rows, None if beta else first.log_weights)
        step = largest_power(log_ratio, _KEPT_SHARE * np.isfinite(log_ratio).sum(), 1 - beta)
        beta = 1.0 if step == 1 - beta else beta + step
        chosen = resample(relative_weights(step * log_ratio), count, rng)
        rows = _jump(path, rows[chosen], (log_start + beta * log_ratio)[chosen], beta, rng)
        rows = mala.move(partial(path.with_gradient, beta=beta), rows, _MALA_STEPS, rng)
    return path.support.inverse(NUMPY, rows)[0], beta


def _enough_draws(
    path: TemperingPath, found: StartDraws, count: int, budget: int, rng: Rng
) -> StartDraws:
    """More of them, if the target has mass at few."""
    least = path.support.dim + 5
    while len(found.rows) < max(count / 8, least) and path.evaluations + count <= budget:
        more = path.start_draws(draw(path.start, count, rng, float))
        found = StartDraws(*map(np.concatenate, zip(found, more, strict=True)))
    if len(found.rows) < least:
        raise ValueError(
            "The target is zero or NaN at nearly every draw from the start. Check the model on "
            "its data, raise max_evaluations, or start from a base that is nearer the target."
        )
    return found


def _jump(path: TemperingPath, rows: Array, log_density: Array, beta: float, rng: Rng) -> Array:
    """A Metropolis step from a mixture fitted to the particles, which can cross between modes."""
    centre, scale = np.median(rows, axis=0), Sample.independent(rows).spread() + 1e-12
    standard = (rows - centre) / scale
    # As many doublings as the particles can support without being memorised.
    levels = int(np.clip(np.log2(len(rows) / (rows.shape[1] * (rows.shape[1] + 20))), 0, 3))
    mixture = to_float32(cover(Sample.independent(standard), levels, rng).density())
    proposed = draw(mixture, len(rows), rng).astype(float)
    log_start, log_ratio = path.ends(proposed * scale + centre)
    gain = log_start + beta * log_ratio - log_density
    gain += log_prob(mixture, standard) - log_prob(mixture, proposed)
    accepted = -rng.standard_exponential(len(rows)) < gain
    return np.where(accepted[:, None], proposed * scale + centre, rows)
