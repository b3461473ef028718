"""A wide density that keeps a fit from being surprised without limit."""

import math
from typing import Self

import numpy as np

from fboost.backend import Array, Backend, Key
from fboost.densities.density import LOG_SQRT_2PI, Density

# The heaviest tails of a whole-numbered Student-t that still have a variance.
_DEGREES = 3


class Tails(Density):
    """A joint Student-t on the unbounded columns, times Gaussians on the others.

    Under a log or logit, Student-t tails would make the density infinite at the bound.
    """

    mean: Array  # (d,)
    scale: Array  # (d,)
    heavy: Array  # (d,), one on the Student-t columns and zero elsewhere
    log_peak: Array
    power: float

    @classmethod
    def around(cls, mean: Array, scale: Array, heavy: Array) -> Self:
        count = int(heavy.sum())
        power = (_DEGREES + count) / 2
        log_peak = (
            math.lgamma(power)
            - math.lgamma(_DEGREES / 2)
            - count / 2 * math.log(_DEGREES * math.pi)
            - (len(mean) - count) * LOG_SQRT_2PI
            - np.log(scale).sum()
        )
        return cls(mean, scale, heavy.astype(float), np.asarray(log_peak), power)

    @classmethod
    def floor(cls, heavy: Array, unit: Array) -> Self:
        """Somewhat wider than standardised rows, whose standard unit is `unit`."""
        # Under a logarithm, a Gaussian much wider than one would make a spike at the bound.
        return cls.around(
            np.zeros(len(heavy)), np.where(heavy, 2.0, np.clip(1 / unit, 1.0, 3.0)), heavy
        )

    @property
    def dim(self) -> int:
        return self.mean.shape[0]

    def log_prob(self, ops: Backend, rows: Array) -> Array:
        squares = ((rows - self.mean) / self.scale) ** 2
        heavy = self.power * ops.xp.log(1 + squares @ (self.heavy / _DEGREES))
        return self.log_peak - heavy - squares @ (0.5 - 0.5 * self.heavy)

    def sample(self, ops: Backend, key: Key, count: int) -> Array:
        noise = ops.normal(key, (count, _DEGREES + self.dim), self.mean)
        variance = (noise[:, :_DEGREES] ** 2).mean(-1)[:, None]
        return self.mean + self.scale * noise[:, _DEGREES:] * variance ** (-0.5 * self.heavy)
