"""A sampler's ceiling for a surrogate, and the mass that lies above it."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from fboost.boosting.ceiling import log_mean_exp
from fboost.core import NUMPY, TINY, Array
from fboost.densities.boosted import cap

AIMED_EXCESS = 3e-5  # a third of what is promised, since it is an estimate
_TAIL, _FEWEST = 0.005, 30  # the mass, and the draws, whose log-ratios give the rate of their tail
_BOUNDED = 2.0  # such lengths past the highest ratio, where a Student-t has ended that tail


class SurrogateRatios(NamedTuple):
    """At draws from a proposal: the surrogate's log-ratio to an envelope, and to that proposal."""

    to_envelope: Array
    to_proposal: Array

    def excess(self, ceiling: float) -> float:
        """Among these draws."""
        shares = special.softmax(self.to_proposal)
        return float(shares @ -np.expm1(np.minimum(ceiling - self.to_envelope, 0)))

    def estimated_excess(self, ceiling: float) -> float:
        """By these draws, or by the trend of their tail if that says more."""
        start, length, at_start, end = self._tail()
        trend = at_start * math.exp(min(start - ceiling, 0) / length) * (ceiling < end)
        return max(self.excess(ceiling), trend)

    def ceiling(self) -> float:
        """The lowest that leaves little above it."""
        start, length, at_start, end = self._tail()
        ceiling = min(start + length * math.log(max(at_start / AIMED_EXCESS, 1)), end)
        while self.excess(ceiling) > AIMED_EXCESS:
            ceiling += 0.1 + 0.1 * (self.to_envelope.max() - ceiling)
        return float(ceiling)

    def capped(self, ceiling: float) -> Array:
        """The log-ratios to the proposal, under a cap."""
        return self.to_proposal + cap(NUMPY, self.to_envelope - ceiling)

    def cap_for(self, acceptance: float) -> float:
        ceiling = log_mean_exp(self.to_proposal) - math.log(acceptance)
        for _ in range(10):
            ceiling = log_mean_exp(self.capped(ceiling)) - math.log(acceptance)
        return ceiling

    def _tail(self) -> tuple[float, float, float, float]:
        """An exponential one (Hill 1975): its start, its length, the excess there, and its end."""
        order = np.argsort(-self.to_envelope)
        ratios, shares = self.to_envelope[order], special.softmax(self.to_proposal)[order]
        top = max(int(np.searchsorted(shares.cumsum(), _TAIL)), _FEWEST)
        mass = float(shares[:top].sum())
        length = float(shares[:top] @ (ratios[:top] - ratios[top])) / (mass + TINY) + 1e-6
        return (
            float(ratios[top]),
            length,
            mass * length / (1 + length),
            float(ratios[0]) + _BOUNDED * length,
        )
