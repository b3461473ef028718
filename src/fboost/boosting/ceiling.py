"""The step, the cap and Z, as draws from the envelope and held-out rows show them."""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize_scalar

from fboost.core import (
    NEGLIGIBLE_KL,
    NUMPY,
    TINY,
    Array,
    Estimate,
    Rng,
    effective_size,
    relative_weights,
)
from fboost.densities.boosted import FactoredDensity, cap
from fboost.densities.density import draw, proposals_for

_NEGLIGIBLE_MASS = 0.01  # that the cap may cut for the sake of a faster sampler
_MAX_ALPHA = 3.0  # a classifier that stopped early may need more than the ideal step of one
LOG_Z_SE = 0.003  # a third of the error that an evidence is usually wanted to


class Capped(NamedTuple):
    ceiling: float
    log_z: float
    held: Array  # the normalised log-density at each held-out row, over the envelope's
    binding: bool  # whether the cap had to cut more than a negligible mass


class LogRatios(NamedTuple):
    """The uncapped density's log-ratio to the envelope, at draws from it and at held-out rows."""

    at_draws: Array
    at_held: Array
    shares: Array  # of the held-out rows
    min_acceptance: float

    def stepped(self, alpha: float, at_draws: Array, at_held: Array) -> Self:
        return self._replace(
            at_draws=self.at_draws + alpha * at_draws, at_held=self.at_held + alpha * at_held
        )

    def mean_over_draws(self, values: Array) -> float:
        """An expectation under the capped density."""
        weights = relative_weights(capped_log_ratio(self.at_draws, self.highest_ceiling()))
        return float(np.average(values, weights=weights))

    def collapsed(self) -> bool:
        """Whether the envelope's draws are worth few, or the data hits the cap."""
        few = effective_size(relative_weights(self.at_draws)) < 0.25 * len(self.at_draws)
        return few or bool(self.shares @ (self.at_held > self.highest_ceiling() - 1) > 0.05)

    def highest_ceiling(self) -> float:
        """The one at which the sampler accepts just enough of its proposals."""
        ceiling = log_mean_exp(self.at_draws) - math.log(self.min_acceptance)
        for _ in range(50):
            log_z = log_mean_exp(np.minimum(self.at_draws, ceiling))
            lower = log_z - math.log(self.min_acceptance)
            if lower > ceiling - 0.02:
                break
            ceiling = lower
        return ceiling

    def under(self, ceiling: float) -> Capped:
        log_z = log_mean_exp(capped_log_ratio(self.at_draws, ceiling))
        binding = log_mean_exp(self.at_draws) - log_z > 10 * _NEGLIGIBLE_MASS
        return Capped(ceiling, log_z, capped_log_ratio(self.at_held, ceiling) - log_z, binding)

    def lowest_ceiling(self) -> Capped:
        """Under the lowest ceiling that costs next to nothing, which makes draws fastest."""
        best = loosest = self.under(self.highest_ceiling())
        while True:
            tighter = self.under(best.ceiling - 0.2)
            loss = self.shares @ (loosest.held - tighter.held)
            if not (loosest.log_z - tighter.log_z < _NEGLIGIBLE_MASS and loss < NEGLIGIBLE_KL):
                return best
            best = tighter

    def best_alpha(self, at_draws: Array, at_held: Array) -> float:
        """The step that gains most on the held-out rows, the cap included."""

        def loss(alpha: float) -> float:
            ratios = self.stepped(alpha, at_draws, at_held)
            return -float(self.shares @ ratios.under(ratios.highest_ceiling()).held)

        best = minimize_scalar(loss, bounds=(0, _MAX_ALPHA), options={"xatol": 0.02})
        return float(best.x)


def capped_log_ratio(log_ratio: Array, ceiling: float) -> Array:
    return log_ratio + cap(NUMPY, log_ratio - ceiling)


def log_mean_exp(values: Array) -> float:
    return float(NUMPY.logsumexp(values)) - math.log(len(values))


def normalise[Factored: FactoredDensity](
    fit: Factored, rng: Rng, hopeless: float, se: float = LOG_Z_SE
) -> tuple[Factored, Estimate, float]:
    """Estimate Z afresh, as exp(ceiling) times the rate at which the sampler accepts.

    That rate is returned too. If it is below `hopeless`, the estimate is left rough.
    """
    chances = np.empty(0)
    wanted = 8192
    while len(chances) < wanted:
        rows = draw(fit.envelope or fit.base, min(wanted - len(chances) + 1024, 100_000), rng)
        chances = np.append(chances, fit.acceptance(NUMPY, rows))
        rate = float(chances.mean()) + TINY
        if rate < hopeless:
            break
        wanted = math.ceil(chances.var() / (rate * se) ** 2)
    se = chances.std() / rate / math.sqrt(len(chances))
    log_z = Estimate(float(fit.ceiling + np.log(rate)), float(se))
    proposals = proposals_for(math.log(rate))
    return replace(fit, log_z=np.asarray(log_z.value), proposals_per_draw=proposals), log_z, rate
