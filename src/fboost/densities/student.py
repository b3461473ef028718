"""Student-t tails: for the Gaussians inside a density, and as a wide density of their own."""

import math
from typing import Self

import numpy as np

from fboost.core import HUGE, NEGLIGIBLE, Array, ArrayOps, Key, Record, to_float32
from fboost.densities.density import LOG_SQRT_2PI, Density

_DEGREES = 3  # the heaviest tails of a whole-numbered Student-t that still have a variance


def _log_peak(degrees: int, dim: int) -> float:
    """Of a Student-t, over a Gaussian's of the same scale."""
    power = (degrees + dim) / 2
    return math.lgamma(power) - math.lgamma(degrees / 2) - dim / 2 * math.log(degrees / 2)


class Contamination(Record):
    """Turns a Gaussian into its mixture with m Student-t's of the same centre and shape.

    Such tails fall away from the Gaussian in every direction, so their gradient leads back to it.
    Shares may differ between c Gaussians.
    """

    shares: Array  # (1 + m, c, 1): the Gaussian's, then each Student-t's
    widths: Array  # (m,), in the Gaussian's own
    log_peaks: Array  # (1 + m, c, 1), over the Gaussian's
    degrees: int
    dim: int

    @classmethod
    def from_parameters(cls, shares: Array, widths: Array, degrees: int, dim: int) -> Self:
        peaks = np.append(0, _log_peak(degrees, dim) - dim * np.log(widths))[:, None, None]
        log_shares = np.where(shares > NEGLIGIBLE, np.log(shares.clip(NEGLIGIBLE)), -HUGE)
        return cls(shares, widths, log_shares + peaks, degrees, dim)

    @classmethod
    def of(cls, shares: Array, widths: Array, dim: int) -> Self:
        """From the Student-t's shares (m, c), for Gaussians of `dim` columns."""
        shares = np.vstack([1 - shares.sum(0), shares])[..., None]
        return to_float32(cls.from_parameters(shares, widths, _DEGREES, dim))

    def log_kernel(self, ops: ArrayOps, half_squares: Array) -> Array:
        """What takes the place of minus half the squared distance, (..., c, n)."""
        terms, power = [self.log_peaks[0] - half_squares], (self.degrees + self.dim) / 2
        for index in range(self.widths.shape[0]):
            spread = half_squares * (2 / self.degrees / self.widths[index] ** 2)
            terms.append(self.log_peaks[index + 1] - power * ops.xp.log(1 + spread))
        return ops.logsumexp(ops.xp.stack(terms))

    def stretches(self, ops: ArrayOps, key: Key, count: int) -> Array:
        """The factors (c, count) by which to multiply Gaussian noise."""
        xp, shape = ops.xp, (self.shares.shape[1], count)
        choice_key, noise_key = ops.split(key, 2)
        choices = ops.uniform(choice_key, shape, self.widths)
        chosen = (xp.cumsum(self.shares, axis=0)[:-1] <= choices).sum(0)
        variance = (ops.normal(noise_key, (self.degrees, *shape), self.widths) ** 2).mean(0)
        return xp.where(chosen > 0, self.widths[chosen - 1] / xp.sqrt(variance), 1.0)


def noise(
    ops: ArrayOps, tails: Contamination | None, key: Key, shape: tuple[int, int], like: Array
) -> Array:
    """Draws (n, d) from the kernel."""
    if tails is None:
        return ops.normal(key, shape, like)
    key, stretch_key = ops.split(key, 2)
    return ops.normal(key, shape, like) * tails.stretches(ops, stretch_key, shape[0]).T


class StudentT(Density):
    """A joint Student-t on the unbounded columns, times Gaussians on the others.

    It guards proposals, and takes the outliers while a base is chosen. It is no part of a prior.
    Under a log or logit, Student-t tails would make the density infinite at the bound.
    """

    mean: Array  # (d,)
    scale: Array  # (d,)
    heavy: Array  # (d,), one on the Student-t columns and zero elsewhere
    degrees: int
    log_peak: Array
    power: float
    is_defensive = True

    @classmethod
    def from_parameters(
        cls, mean: Array, scale: Array, heavy: Array, degrees: int = _DEGREES
    ) -> Self:
        count = int(heavy.sum())
        log_peak = _log_peak(degrees, count) - len(mean) * LOG_SQRT_2PI - np.log(scale).sum()
        return cls(mean, scale, 1.0 * heavy, degrees, np.asarray(log_peak), (degrees + count) / 2)

    @classmethod
    def floor(cls, heavy: Array, unit: Array) -> Self:
        """Somewhat wider than standardised rows, whose standard unit is `unit`."""
        # Under a logarithm, a Gaussian much wider than one would make a spike at the bound.
        scale = np.where(heavy, 2.0, np.clip(1 / unit, 1.0, 3.0))
        return cls.from_parameters(np.zeros(len(heavy)), scale, heavy)

    @property
    def dim(self) -> int:
        return self.mean.shape[0]

    def log_prob(self, ops: ArrayOps, rows: Array) -> Array:
        squares = ((rows - self.mean) / self.scale) ** 2
        heavy = self.power * ops.xp.log(1 + squares @ (self.heavy / self.degrees))
        return self.log_peak - heavy - squares @ (0.5 - 0.5 * self.heavy)

    def sample(self, ops: ArrayOps, key: Key, count: int) -> Array:
        normal = ops.normal(key, (count, self.degrees + self.dim), self.mean)
        variance = (normal[:, : self.degrees] ** 2).mean(-1)[:, None]
        return self.mean + self.scale * normal[:, self.degrees :] * variance ** (-0.5 * self.heavy)
