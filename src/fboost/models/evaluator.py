"""Every evaluation of a target, from NumPy: in batches, counted, and perhaps kept in a file."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from fboost.core import NUMPY, Array, Host, Progress, fixed_stream, progress_bar
from fboost.models.checkpoint import Checkpoint
from fboost.models.targets import Target, without_sentinels
from fboost.transforms.support import SupportTransform

_BATCH, _SMALL_BATCH = 256, 64  # since a compiler should see one shape
_STEP, _ROUNDING = 1e-3, 1e-5  # of a difference, in standard units; and of a value in float32
_MANY = 32_768  # rows, which repay compiling a second and larger one
_FEWEST_BATCHES = 32  # in a budget, so that little of it goes on padding
_POOLED, _SECONDS = 256, 5.0  # a black box's first chunk under a pool; chunks double until so slow


class _NoGradientError(Exception):
    """The first attempt at a gradient failed."""


class Evaluator:
    """`count` includes any rows that pad a batch, and those that a checkpoint supplies."""

    def __init__(
        self,
        host: Host,
        target: Target,
        budget: int,
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> None:
        self.host, self._target, self.count, self.batch = host, target, 0, _BATCH
        self.limit_batch(budget)
        self.on_progress: Callable[[], None] = lambda: None
        self.no_gradient = "it is a black box" if target.black_box else ""  # why, once known
        self._checkpoint = None if checkpoint is None else Checkpoint(checkpoint)
        self._chunk = _POOLED if target.black_box and target.black_box.pool is not None else 1
        self._has_gradient = False

        def standardised(rows: Array, support: SupportTransform) -> Array:
            values, log_jacobian = support.inverse(host.ops, rows)
            return target.log_density(values) + log_jacobian

        self._value, self._both = host.compile(target.log_density), host.with_gradient(standardised)

    @property
    def is_black_box(self) -> bool:
        return self._target.black_box is not None

    def limit_batch(self, budget: int) -> None:
        self.batch = max(1, min(self._target.batch, self.batch, budget // _FEWEST_BATCHES))

    def economise(self) -> None:
        """For when padding matters more than the time that each call takes."""
        self.batch = min(self.batch, _SMALL_BATCH)

    def whole_batches(self, count: int) -> int:
        return count + -count % self.batch

    def values(self, rows: Array) -> Array:
        """At rows in the user's coordinates."""

        def compute(some: Array) -> Array:
            if self.is_black_box:
                return self._target.log_density(some.astype(float))[:, None]
            return self.host.on_numpy(self._value, some)[:, None]

        return self._in_chunks(compute, rows, lambda some: some)[:, 0]

    def with_gradient(self, support: SupportTransform, rows: Array) -> tuple[Array, Array]:
        """At standardised rows. A target that cannot be differentiated has NaN gradients."""

        def unstandardised(some: Array) -> tuple[Array, Array]:
            with np.errstate(over="ignore"):
                return support.inverse(NUMPY, some.astype(float))

        if not self.no_gradient:
            compute = partial(self._differentiated, self.host.place(support))
            try:
                found = self._in_chunks(
                    compute, rows, lambda x: np.hstack([x, unstandardised(x)[0]])
                )
                return found[:, 0], np.where(np.isfinite(found[:, :1]), found[:, 1:], np.nan)
            except _NoGradientError as error:
                self.no_gradient = f"it cannot be differentiated ({error})"
        values, log_jacobian = unstandardised(rows)
        return self.values(values) + log_jacobian, np.full(rows.shape, np.nan)

    def check_gradient(self, support: SupportTransform, rows: Array) -> None:
        """Give it up if differences belie it, as when a likelihood has left the host's autodiff."""
        if self.no_gradient:
            return
        steps = _STEP * fixed_stream().standard_normal(rows.shape)
        values, gradients = self.with_gradient(support, np.vstack([rows, rows + steps]))
        (before, after), slopes = NUMPY.halves(values), sum(NUMPY.halves(gradients)) / 2
        with np.errstate(invalid="ignore"):
            rises, promised = after - before, (slopes * steps).sum(1)
            is_clear = np.isfinite(promised) & (np.abs(rises) > _ROUNDING * (1 + np.abs(before)))
            is_wrong = is_clear & (np.abs(rises - promised) > np.abs(rises) / 2)
        if is_wrong.sum() > max(is_clear.sum() / 2, len(rows) / 4):
            self.no_gradient = "its gradient does not match its values"

    def _differentiated(self, placed: SupportTransform, rows: Array) -> Array:
        try:
            found = self.host.on_numpy(lambda some: self._both(some, placed), rows)
        except Exception as error:  # a user's code may raise anything under a host's autodiff
            if self._has_gradient:
                raise
            raise _NoGradientError(first_line(error)) from error
        self._has_gradient = True
        return np.column_stack(found)

    def _in_chunks(self, compute: Callable, rows: Array, points: Callable) -> Array:
        """`points` gives what names each row in a checkpoint."""
        is_padded, batch = self.host.compiles and not self.is_black_box, self.batch
        if len(rows) >= _MANY and len(rows) % self._target.batch == 0:
            batch = self._target.batch

        def whole(some: Array, chosen: Array | slice) -> Array:
            some = some[chosen]
            padded = np.resize(some, (batch, some.shape[1])) if is_padded else some
            return compute(padded)[: len(some)]

        found, done = [], 0
        while done < len(rows):
            size = self._chunk if self.is_black_box else self._target.batch
            some, start = rows[done : done + (batch if is_padded else size)], time.monotonic()
            if self._checkpoint is None:
                found.append(whole(some, slice(None)))
            else:
                found.append(self._checkpoint.results(points(some), partial(whole, some)))
            done += len(some)
            self.count += batch if is_padded else len(some)
            if time.monotonic() - start < _SECONDS:
                self._chunk = min(2 * self._chunk, self._target.batch)
            self.on_progress()
        results = np.concatenate(found).astype(float)
        results[:, 0] = without_sentinels(results[:, 0])
        return results


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).partition(chr(10))[0][:120]}"


@contextmanager
def counting(evaluator: Evaluator, progress: bool | None) -> Iterator[Progress]:
    """A bar that also shows the evaluations, as they are made."""
    stage: list[Any] = [0.0, "starting"]
    with progress_bar(progress) as show:

        def tell(percent: float, doing: str) -> None:
            stage[:] = percent, doing
            show(percent, f"{doing}, {evaluator.count:,} evaluations")

        evaluator.on_progress = lambda: tell(*stage)
        yield tell
        evaluator.on_progress = lambda: None
