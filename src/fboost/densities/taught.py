"""A boosted density whose one factor was learned from the target's own log-density.

The best classifier's logit is log p - log Q0, and a surrogate stands in for log p. With a whole
step and no cap the base cancels, so the tails are the surrogate's however far under them the base
lies. The sampler then falls short only where the density passes its ceiling.
"""

import math
from functools import partial

from fboost.core import Array, ArrayOps
from fboost.densities.boosted import FactoredDensity, cap
from fboost.densities.local_scales import ScaledSurrogate
from fboost.densities.surrogate import Surrogate


class TaughtDensity(FactoredDensity):
    surrogate: Surrogate | ScaledSurrogate
    bound: float  # of the logit; if it is infinite, the step is one
    is_capped: bool  # as it always is with a bound

    def logits(self, ops: ArrayOps, rows: Array) -> tuple[Array, Array]:
        log_base = self.base.log_prob(ops, rows)
        logit = self.surrogate.log_density(ops, rows) - log_base
        if self.bound < math.inf:
            logit = self.bound * ops.xp.tanh(logit / self.bound)
        return log_base, logit[None]

    def log_cap(self, ops: ArrayOps, log_ratio: Array) -> Array:
        return super().log_cap(ops, log_ratio) if self.is_capped else ops.xp.zeros_like(log_ratio)

    def log_prob(self, ops: ArrayOps, rows: Array) -> Array:
        if self.bound < math.inf:
            return super().log_prob(ops, rows)

        def evaluate(chunk: Array) -> Array:
            value = self.surrogate.log_density(ops, chunk)
            if self.is_capped:
                value = value + self.log_cap(ops, value - self._log_envelope(ops, chunk))
            return value - self.log_z

        return ops.map_rows(evaluate, rows)

    def _log_envelope(self, ops: ArrayOps, rows: Array) -> Array:
        return ops.map_rows(partial((self.envelope or self.base).log_prob, ops), rows)

    def acceptance(self, ops: ArrayOps, rows: Array) -> Array:
        if self.bound < math.inf:
            return super().acceptance(ops, rows)
        value = ops.map_rows(partial(self.surrogate.log_density, ops), rows)
        excess = value - self._log_envelope(ops, rows) - self.ceiling
        if self.is_capped:
            return ops.xp.exp(cap(ops, -excess, self.sharpness))
        return ops.xp.exp(ops.clip(excess, -math.inf, 0.0))
