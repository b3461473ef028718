"""The Metropolis-adjusted Langevin algorithm, on many particles at once."""

from collections.abc import Callable

import numpy as np

from fboost.core import FAR, HUGE, Array, Rng, Sample

ValueAndGradient = Callable[[Array], tuple[Array, Array]]

_TARGET_ACCEPTANCE = 0.57  # the best for Langevin proposals (Roberts and Rosenthal 1998)


class MALA:
    """It remembers its step size from one call to the next."""

    def __init__(self) -> None:
        self._step = 0.3

    def move(self, target: ValueAndGradient, rows: Array, steps: int, rng: Rng) -> Array:
        dtype, centre = rows.dtype, np.median(rows, axis=0)
        scale = Sample.independent(rows).spread() + 1e-12
        root = np.linalg.inv(Sample.independent((rows - centre) / scale).whitener()).T * scale

        def evaluate(points: Array) -> tuple[Array, Array]:
            value, slope = target(points.astype(dtype))
            usable = np.isfinite(value) & np.isfinite(slope).all(1)
            return np.where(usable, value, -HUGE), np.where(usable[:, None], slope, 0) @ root.T

        value, slope = evaluate(rows)
        for _ in range(steps):
            # A range of step sizes serves the narrow and the wide parts of one density.
            size = self._step * np.exp(rng.normal(0, 0.7, (len(rows), 1)))
            momentum = rng.standard_normal(rows.shape)
            halfway = momentum + 0.5 * size * slope
            moved = np.clip(rows + (size * halfway) @ root, -FAR, FAR).astype(dtype)
            new_value, new_slope = evaluate(moved)
            final = halfway + 0.5 * size * new_slope
            log_ratio = new_value - value + 0.5 * ((momentum**2).sum(1) - (final**2).sum(1))
            accepted = -rng.standard_exponential(len(rows)) < log_ratio
            rows = np.where(accepted[:, None], moved, rows)
            value = np.where(accepted, new_value, value)
            slope = np.where(accepted[:, None], new_slope, slope)
            self._step *= np.exp(1.5 * (accepted.mean() - _TARGET_ACCEPTANCE))
        return rows
