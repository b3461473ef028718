"""An unnormalised density to aim at: a model's posterior, or a user's log-density."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fboost.backend import Array, Key
from fboost.densities.foreign import Source
from fboost.host import Host, Model
from fboost.inputs.sites import Survey
from fboost.space.layout import Layout

_BATCH_CELLS = 4_000_000  # of a model's largest site, over the rows that are evaluated at once


class Target(NamedTuple):
    log_density: Callable[[Array], Array]  # of flat rows (n, d) in the host's arrays
    batch: int = 4096


def bind(
    host: Host,
    function: Callable[..., Any],
    args: Sequence[Any] | None,
    kwargs: Mapping[str, Any] | None,
) -> Model:
    if not callable(function):
        raise TypeError(f"The model must be a function, not {type(function).__name__}.")
    return host.model_type(host, function, tuple(args or ()), kwargs or {})


def is_log_density(model: Model) -> bool:
    """A log-density wants one argument more than it was given: the point."""
    try:
        inspect.signature(model.function).bind(*model.args, **model.kwargs)
    except TypeError:
        return True
    return False


def function_target(model: Model, layout: Layout) -> Target:
    def at(row: Array) -> Array:
        value = model.function(row.reshape(layout.event_shape), *model.args, **model.kwargs)
        if math.prod(getattr(value, "shape", (0,))) != 1:
            raise TypeError(
                "A log-density must return one number for one point. If this is a model, pass "
                "its model_args."
            )
        return value.reshape(())

    return Target(model.host.vectorise(at))


def model_target(model: Model, layout: Layout, found: Survey) -> Target:
    """The log joint, which is minus infinity outside the model's support."""
    if found.subsampled:
        raise ValueError(
            "The model subsamples its data, so its density is only an estimate. Leave out "
            "subsample_size."
        )

    def at(row: Array) -> Array:
        _, log_joint, inside = model.log_terms(layout.unflatten(row))
        return model.host.xp.where(inside, log_joint, -math.inf)

    return Target(
        model.host.vectorise(at), int(np.clip(_BATCH_CELLS // max(found.largest, 1), 1, 4096))
    )


class ModelPrior(Source):
    """The prior of some sites of a model, which must include their parents."""

    argument = "model"

    def __init__(self, model: Model, layout: Layout) -> None:
        self.host, self._model, self._layout = model.host, model, layout

    def contains(self, rows: Array) -> Array:
        return self.host.xp.isfinite(rows).all(-1)

    def log_prob(self, rows: Array) -> Array:
        def at(row: Array) -> Array:
            log_prior, _, inside = self._model.log_terms(
                self._layout.unflatten(row), prior_only=True
            )
            return self.host.xp.where(inside, log_prior, -math.inf)

        return self.host.vectorise(at)(rows)

    def sample(self, key: Key, count: int) -> Array:
        shapes = {site.name: site.shape for site in self._layout.sites}
        return self._layout.flatten(self.host.xp, self._model.sample_prior(shapes, key, count))


def is_extreme(rows: Array) -> Array:
    """Rows whose squares leave float32, where a sound model may give NaN."""
    sizes = np.abs(rows)
    return (~(sizes < 1e18) | ((sizes > 0) & (sizes < 1e-18))).any(1)


def in_batches(function: Callable[[Array], Any], rows: Array, batch: int) -> Any:
    """Batches of one size, the last one padded, so that a compiler sees one shape."""
    batch = min(batch, len(rows))
    padded = np.concatenate([rows, rows[: -len(rows) % batch]])
    results = [function(padded[start : start + batch]) for start in range(0, len(padded), batch)]
    if isinstance(results[0], tuple):
        return tuple(np.concatenate(parts)[: len(rows)] for parts in zip(*results, strict=True))
    return np.concatenate(results)[: len(rows)]
