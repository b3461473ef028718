"""Draws from the envelope, on which steps, the cap and Z are judged."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from fboost.backend import NUMPY, Array
from fboost.densities.boosted import Boosted, cap
from fboost.densities.density import proposals_for
from fboost.fitting.sample import Estimate, draw, effective_size, relative_weights

_NEGLIGIBLE_MASS = 0.01  # that the cap may cut for the sake of a faster sampler
_NEGLIGIBLE_LOSS = 0.002
_MAX_ALPHA = 3.0
_LOG_Z_SE = 0.003


class Judgement(NamedTuple):
    ceiling: float
    log_z: float
    held: Array  # the normalised log-density at each held-out row, over the envelope's
    cramped: bool  # whether the cap had to cut more than a negligible mass


class Pool(NamedTuple):
    """The uncapped density's log-ratio to the envelope, at draws from it and at held-out rows."""

    at_draws: Array
    at_held: Array
    shares: Array  # of the held-out rows
    min_acceptance: float

    def stepped(self, alpha: float, at_draws: Array, at_held: Array) -> "Pool":
        return self._replace(
            at_draws=self.at_draws + alpha * at_draws, at_held=self.at_held + alpha * at_held
        )

    def mean_over_draws(self, values: Array) -> float:
        """An expectation under the capped density."""
        weights = relative_weights(_capped(self.at_draws, self.highest_ceiling()))
        return float(np.average(values, weights=weights))

    def collapsed(self) -> bool:
        """Whether the envelope's draws are worth few, or the data hits the cap."""
        few = effective_size(relative_weights(self.at_draws)) < 0.25 * len(self.at_draws)
        return few or bool(self.shares @ (self.at_held > self.highest_ceiling() - 1) > 0.05)

    def highest_ceiling(self) -> float:
        """The one at which the sampler accepts just enough of its proposals."""
        ceiling = _log_mean_exp(self.at_draws) - math.log(self.min_acceptance)
        for _ in range(50):
            lower = _log_mean_exp(np.minimum(self.at_draws, ceiling)) - math.log(
                self.min_acceptance
            )
            if lower > ceiling - 0.02:
                break
            ceiling = lower
        return ceiling

    def under(self, ceiling: float) -> Judgement:
        log_z = _log_mean_exp(_capped(self.at_draws, ceiling))
        cramped = _log_mean_exp(self.at_draws) - log_z > 10 * _NEGLIGIBLE_MASS
        return Judgement(ceiling, log_z, _capped(self.at_held, ceiling) - log_z, cramped)

    def judge(self) -> Judgement:
        """Under the lowest ceiling that costs next to nothing, which makes draws fastest."""
        best = loosest = self.under(self.highest_ceiling())
        while True:
            tighter = self.under(best.ceiling - 0.2)
            loss = self.shares @ (loosest.held - tighter.held)
            if not (loosest.log_z - tighter.log_z < _NEGLIGIBLE_MASS and loss < _NEGLIGIBLE_LOSS):
                return best
            best = tighter

    def best_alpha(self, at_draws: Array, at_held: Array) -> float:
        """The step that gains most on the held-out rows, the cap included."""

        def loss(alpha: float) -> float:
            pool = self.stepped(alpha, at_draws, at_held)
            return -float(self.shares @ pool.under(pool.highest_ceiling()).held)

        return float(
            minimize_scalar(
                loss, bounds=(0, _MAX_ALPHA), method="bounded", options={"xatol": 0.02}
            ).x
        )


def _capped(log_ratio: Array, ceiling: float) -> Array:
    return log_ratio + cap(NUMPY, log_ratio - ceiling)


def _log_mean_exp(values: Array) -> float:
    return float(NUMPY.logsumexp(values)) - math.log(len(values))


def normalise(
    fit: Boosted, rng: np.random.Generator, hopeless: float
) -> tuple[Boosted, Estimate, float]:
    """Estimate Z afresh, as exp(ceiling) times the rate at which the sampler accepts.

    That rate is returned too. If it is below `hopeless`, the estimate is left rough.
    """
    chances = np.empty(0)
    wanted = 8192
    while len(chances) < wanted:
        rows = draw(fit.envelope or fit.base, min(wanted - len(chances) + 1024, 100_000), rng)
        log_ratio = NUMPY.map_rows(lambda chunk: fit.terms(NUMPY, chunk).log_ratio, rows)
        chances = np.append(chances, np.exp(cap(NUMPY, fit.ceiling - log_ratio.astype(float))))
        rate = float(chances.mean()) + 1e-300
        if rate < hopeless:
            break
        wanted = math.ceil(chances.var() / (rate * _LOG_Z_SE) ** 2)
    log_z = Estimate(
        float(fit.ceiling + np.log(rate)), float(chances.std() / rate / math.sqrt(len(chances)))
    )
    return (
        replace(fit, log_z=np.asarray(log_z.value), proposals_per_draw=proposals_for(rate)),
        log_z,
        rate,
    )
