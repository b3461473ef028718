"""The conditional of a Gaussian mixture: linear regressions, whose weights follow the context."""

from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np

from fboost.core import Array, ArrayOps, Key, rows_in_cache
from fboost.densities.density import LOG_SQRT_2PI, Density, choose
from fboost.densities.gaussian import GaussianMixture
from fboost.densities.student import Contamination, noise


class MixtureRegression(Density):
    joint: GaussianMixture
    given: int
    log_peaks: Array  # (k, 1), of each component's conditional
    tails: Contamination | None = None  # of those

    @classmethod
    def from_parameters(cls, joint: GaussianMixture, given: int, tails: Any = None) -> Self:
        widths = np.einsum("kii->ki", joint.roots)[:, given:]
        return cls(joint, given, -(np.log(widths) + LOG_SQRT_2PI).sum(1, keepdims=True), tails)

    @property
    def dim(self) -> int:
        return self.joint.dim

    def with_tails(self, shares: Array, widths: Array, everywhere: bool) -> Density:
        joint = replace(self.joint, tails=None)
        tails = Contamination.of(shares[:, None], widths, self.dim - self.given)
        return replace(self, joint=joint, tails=tails)

    def _log_shares(self, ops: ArrayOps, white: Array) -> Array:
        logits = self.joint.log_peaks - self.log_peaks - ops.sum_squares(white[: self.given])
        # Twice, since far logits are so large that their normaliser rounds.
        logits = logits - ops.logsumexp(logits)
        return logits - ops.logsumexp(logits)

    def log_prob(self, ops: ArrayOps, rows: Array) -> Array:
        def evaluate(chunk: Array) -> Array:
            white = self.joint.whiten(ops, chunk)
            squares = ops.sum_squares(white[self.given :])
            kernels = -squares if self.tails is None else self.tails.log_kernel(ops, squares)
            return ops.logsumexp(self._log_shares(ops, white) + self.log_peaks + kernels)

        return ops.map_rows(evaluate, rows, rows_in_cache(self.joint.whiteners.shape[0]))

    def complete(self, ops: ArrayOps, key: Key, rows: Array) -> Array:
        xp, given, (count, dim) = ops.xp, self.given, rows.shape
        choice_key, noise_key = ops.split(key, 2)
        white = self.joint.whiten(ops, rows)
        chosen = choose(ops, self._log_shares(ops, white), ops.uniform(choice_key, (count,), rows))
        known = ops.take_along(white[:given], chosen[None, None], 1)[:, 0].T * 2**0.5
        fresh = noise(ops, self.tails, noise_key, (count, dim - given), rows)
        steps = self.joint.roots[:, given:][chosen] * xp.concat([known, fresh], axis=1)[:, None]
        return xp.concat(
            [rows[:, :given], self.joint.means[chosen, given:] + steps.sum(-1)], axis=1
        )

    def sample(self, ops: ArrayOps, key: Key, count: int) -> NoReturn:
        raise TypeError("A conditional density has no draws without a context.")
