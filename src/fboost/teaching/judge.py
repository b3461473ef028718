"""KL(P, Q) for any fit, and the target's mass, from evaluations that no fit was trained on."""

from typing import NamedTuple

import numpy as np
from scipy import special

from fboost.boosting.ceiling import log_mean_exp
from fboost.core import HUGE, NEGLIGIBLE, Array, Estimate, Rng, Sample, effective_size
from fboost.densities.density import Density, draw, log_prob
from fboost.teaching.teacher import Evaluations, Teacher

_MIN_SHARE = 0.02  # of the proposal's draws that they must be worth, to be believed


class Verdict(NamedTuple):
    kl: Estimate
    log_mass: Estimate  # of the target, if the fit is normalised


class Judge:
    def __init__(
        self,
        teacher: Teacher,
        proposal: Density,
        count: int,
        draws: Evaluations,
        weights: Array,
        rng: Rng,
    ) -> None:
        self.proposal, self._draws, self._draw_weights = proposal, draws, weights
        rows = draw(proposal, count, rng)
        self._rows, self._values, _ = teacher(rows)
        self._log_proposal = log_prob(proposal, rows)
        self._log_weights = np.fmax(self._values - self._log_proposal, -HUGE)
        self._shares = special.softmax(self._log_weights)

    @property
    def sample(self) -> Sample:
        return Sample.independent(self._rows, self._shares)[self._shares > NEGLIGIBLE]

    @property
    def efficiency(self) -> float:
        return effective_size(self._shares) / len(self._shares)

    @property
    def is_sound(self) -> bool:
        return self.efficiency > _MIN_SHARE

    def __call__(self, density: Density) -> Verdict:
        """Both densities are weighed at the same draws, so that most of the error cancels."""
        log_fit, shares = np.fmax(log_prob(density, self._rows), -HUGE), self._shares
        own = log_fit - self._log_proposal
        log_mass = log_mean_exp(self._log_weights) - log_mean_exp(own)
        gaps = shares - special.softmax(own)
        ratios = np.where(shares > 0, self._values - log_fit - log_mass, 0)
        kl = float(shares @ ratios)
        se = float(np.linalg.norm(shares * (ratios - kl) - gaps))
        # The draws show any place where both the fit and the proposal have too little.
        short = (self._draws.values - log_prob(density, self._draws.rows) - log_mass).clip(0, HUGE)
        holes = np.average(short + np.expm1(-short), weights=self._draw_weights)
        return Verdict(
            Estimate(max(kl, float(holes), 0.0), se),
            Estimate(log_mass, float(np.linalg.norm(gaps))),
        )
