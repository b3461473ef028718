"""Sequential Monte Carlo from a start to a target, with a count of what it costs."""

from functools import partial

import numpy as np
from scipy.optimize import brentq

from fboost.backend import NUMPY, Array
from fboost.densities.density import Density, sample_in_chunks
from fboost.fitting.mixtures import cover
from fboost.fitting.particles import Langevin
from fboost.fitting.sample import (
    Sample,
    draw,
    effective_size,
    log_prob,
    relative_weights,
    resample,
    single,
)
from fboost.host import Host
from fboost.space.chart import Chart
from fboost.targets import Target, in_batches, without_sentinels

_KEPT_SHARE = 0.5  # of the effective size, from one temperature to the next
_LANGEVIN_STEPS = 3


class Path:
    """The densities start^(1 - beta) target^beta, in the standardised coordinates of a chart."""

    def __init__(
        self, host: Host, chart: Chart, start: Density, target: Target, batch: int
    ) -> None:
        self.evaluations = 0
        self.chart, self.start = chart, start
        self._host, self._batch = host, min(batch, target.batch)
        placed_chart, placed_start = host.place((chart, start))

        def tempered(rows: Array, beta: Array) -> Array:
            values, log_jacobian = placed_chart.constrain(host, rows)
            return (
                (1 - beta) * placed_start.log_prob(host, values)
                + beta * target.log_density(values)
                + log_jacobian
            )

        self._log_target, self._tempered = (
            host.compile(target.log_density),
            host.with_gradient(tempered),
        )

    def log_target(self, values: Array) -> Array:
        """At rows in the user's coordinates. Where it is undefined, it has no mass."""
        self.evaluations += len(values)
        found = in_batches(
            lambda rows: self._host.on_numpy(self._log_target, rows), values, self._batch
        )
        return np.where(found < np.inf, without_sentinels(found), -np.inf).astype(float)

    def ends(self, rows: Array) -> tuple[Array, Array]:
        """The start's log-density at standardised rows, and the target's log-ratio to it."""
        values, log_jacobian = self.chart.constrain(NUMPY, rows)
        log_start = np.maximum(log_prob(self.start, values), -1e30)
        return log_start + log_jacobian, self.log_target(values) - log_start

    def with_gradient(self, rows: Array, beta: float) -> tuple[Array, Array]:
        self.evaluations += len(rows)
        value, slope = in_batches(
            lambda part: self._host.on_numpy(self._tempered, part, np.asarray(beta)),
            rows,
            self._batch,
        )
        return value.astype(float), slope.astype(float)


def largest_power(log_weights: Array, wanted_size: float, at_most: float = 1.0) -> float:
    """The largest power of the weights that leaves them this effective size."""
    finite = log_weights[np.isfinite(log_weights)]
    wanted_size = min(wanted_size, 0.9 * len(finite))

    def surplus(log_power: float) -> float:
        return effective_size(relative_weights(np.exp(log_power) * finite)) - wanted_size

    if surplus(np.log(at_most)) >= 0:
        return at_most
    return float(np.exp(brentq(surplus, -100, np.log(at_most), xtol=0.01)))


def temper(path: Path, count: int, budget: int, rng: np.random.Generator) -> tuple[Array, float]:
    """Particles in the user's coordinates, and the power of the target that they reached."""
    rows = path.chart.unconstrain(NUMPY, _living_draws(path, count, budget // 2, rng)).rows
    langevin, beta = Langevin(), 0.0
    while beta < 1 and (beta == 0 or path.evaluations + (_LANGEVIN_STEPS + 3) * count <= budget):
        log_start, log_ratio = path.ends(rows)
        step = largest_power(log_ratio, _KEPT_SHARE * np.isfinite(log_ratio).sum(), 1 - beta)
        beta = 1.0 if step == 1 - beta else beta + step
        chosen = resample(relative_weights(step * log_ratio), count, rng)
        rows = _jump(path, rows[chosen], (log_start + beta * log_ratio)[chosen], beta, rng)
        rows = langevin.move(partial(path.with_gradient, beta=beta), rows, _LANGEVIN_STEPS, rng)
    return path.chart.constrain(NUMPY, rows)[0], beta


def _living_draws(path: Path, count: int, budget: int, rng: np.random.Generator) -> Array:
    """Draws from the start at which the target has mass, repeated if they are hard to find."""
    living = np.empty((0, path.chart.size))
    while (
        len(living) < max(count / 8, path.chart.freedom + 5) and path.evaluations + count <= budget
    ):
        rows = sample_in_chunks(NUMPY, path.start, rng, count).astype(float)
        living = np.concatenate([living, rows[np.isfinite(path.log_target(rows))]])
    if len(living) < path.chart.freedom + 5:
        raise ValueError(
            "The target is zero or NaN at nearly every draw from the start. Check the model on "
            "its data, raise max_evaluations, or start from a base that is nearer the target."
        )
    return living[np.arange(count) % len(living)]


def _jump(
    path: Path, rows: Array, log_density: Array, beta: float, rng: np.random.Generator
) -> Array:
    """A Metropolis step from a mixture fitted to the particles, which can cross between modes."""
    centre, scale = np.median(rows, axis=0), Sample.independent(rows).spread() + 1e-12
    standard = (rows - centre) / scale
    # As many doublings as the particles can support without being memorised.
    levels = int(np.clip(np.log2(len(rows) / (rows.shape[1] * (rows.shape[1] + 20))), 0, 3))
    mixture = single(cover(Sample.independent(standard), levels, rng).density())
    proposed = draw(mixture, len(rows), rng).astype(float)
    log_start, log_ratio = path.ends(proposed * scale + centre)
    gain = (
        log_start
        + beta * log_ratio
        - log_density
        + log_prob(mixture, standard)
        - log_prob(mixture, proposed)
    )
    accepted = -rng.standard_exponential(len(rows)) < gain
    return np.where(accepted[:, None], proposed * scale + centre, rows)
