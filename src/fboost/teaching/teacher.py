"""A target's values and gradients in standardised coordinates, within a budget."""

import math
import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fboost.core import NEGLIGIBLE, NUMPY, Array
from fboost.models.evaluator import Evaluator
from fboost.transforms.support import SupportTransform

_RESERVE = 0.16  # of the budget, for judging the fit and any rival
_TIMINGS = 3  # so that no passing delay decides
_ROUNDING = 0.01  # standard units by which a row may move in the host's float type


class Evaluations(NamedTuple):
    rows: Array  # (n, d)
    values: Array  # (n,), minus infinity where the target has no mass or is undefined
    gradients: Array  # (n, d), NaN where there is none

    def take(self, index: Array) -> Evaluations:
        return Evaluations(*(array[index] for array in self))

    @property
    def is_sound(self) -> Array:
        return np.isfinite(self.values) & np.isfinite(self.gradients).all(1)


def pooled(parts: Iterable[Evaluations]) -> Evaluations:
    return Evaluations(*map(np.concatenate, zip(*parts, strict=True)))


class Teacher:
    def __init__(self, evaluator: Evaluator, support: SupportTransform, budget: int) -> None:
        self.evaluator, self.support, self.budget = evaluator, support, budget
        self._before, self._dtype = evaluator.count, evaluator.host.numpy_dtype

    @property
    def spent(self) -> int:
        return self.evaluator.count - self._before

    @property
    def _batch(self) -> int:
        return self.evaluator.batch

    def affordable(self, share: float, most: int, is_last: bool = False) -> int:
        """Rows in whole batches, for about this share of the budget. Only the last may end it."""
        left = (1 - _RESERVE * (not is_last)) * self.budget - self.spent
        wanted = max(min(share * self.budget, most), self._batch)
        return max(int(min(wanted, left)), 0) // self._batch * self._batch

    def keep_to(self, seconds: float, rows: Array) -> None:
        """Lower the budget to what these seconds pay for, if a few timed batches are slow.

        That is rounded down to a power of two, so that a seed seldom gives another fit.
        """
        for _ in range(_TIMINGS):  # the first also compiles
            start = time.perf_counter()
            self(rows[: self._batch])
            paid_for = seconds * self._batch / (time.perf_counter() - start + NEGLIGIBLE)
            if paid_for >= self.budget:
                return
        self.budget = 2 ** int(math.log2(max(paid_for, 1)))
        self.evaluator.limit_batch(self.budget)

    def __call__(self, rows: Array) -> Evaluations:
        values, gradients = self.evaluator.with_gradient(self.support, rows)
        values = np.where(values < np.inf, values, -np.inf)
        gradients = np.where(np.isfinite(values)[:, None], gradients, np.nan)
        return Evaluations(rows.astype(np.float32), values.astype(float), gradients.astype("f4"))

    def within(self, most: int, rows: Array) -> tuple[Array, Array]:
        """Values and gradients, or NaN if those would take what is spent past `most`."""
        if self.spent + len(rows) > most:
            return np.full(len(rows), np.nan), rows
        return self(rows)[1:]

    def resolves(self, rows: Array) -> Array:
        """Which rows the host can tell from a bound, and from their neighbours."""
        with np.errstate(all="ignore"):
            values = self.support.inverse_rows(NUMPY, rows.astype(float)).astype(self._dtype)
            back = self.support.forward(NUMPY, values.astype(float))[0]
        return (np.abs(back - rows) < _ROUNDING).all(1)
