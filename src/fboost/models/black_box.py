"""A log-density in NumPy, without a gradient, perhaps spread over many processes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fboost.core import Array

_TASKS = 256  # in one `map`, past which a pool's overhead for each task would show


@dataclass(frozen=True, eq=False)
class BlackBox:
    function: Callable[..., Any]
    vectorized: bool
    pool: Any

    def __call__(self, point: Array, *args: Any, **kwargs: Any) -> float:
        try:
            points = np.asarray(point, float)[None]
        except (TypeError, RuntimeError) as error:
            raise TypeError(
                "A black box cannot be traced or differentiated, so it cannot be part of a model. "
                "Add the log-prior to it, and pass it in the model's place."
            ) from error
        return float(_values(self.function, self.vectorized, args, kwargs, points)[0])

    def values(self, points: Array, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Array:
        task = partial(_values, self.function, self.vectorized, args, kwargs)
        if self.pool is None:
            return task(points)
        results = list(self.pool.map(task, np.array_split(points, min(len(points), _TASKS))))
        # Dask's client gives futures.
        return np.concatenate([one.result() if hasattr(one, "result") else one for one in results])


def _values(function: Callable, vectorized: bool, args: Any, kwargs: Any, points: Array) -> Array:
    points = points.copy()  # which the function may change
    if vectorized:
        found = np.asarray(function(points, *args, **kwargs), float)
    else:
        found = np.array([function(point, *args, **kwargs) for point in points], float)
    if found.size != len(points):
        raise TypeError(
            f"A black box must give one number for each point, but for the shape {points.shape} it "
            f"gave {found.shape}. Sum its terms, and check `vectorized`."
        )
    return found.ravel()
