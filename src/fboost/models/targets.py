"""An unnormalised density to aim at: a model's posterior, or a user's log-density."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fboost.core import HUGE, NUMPY, Array, Host, Key, Layout, Model, Site, TracedSite
from fboost.data.distributions import guarded, in_one_turn
from fboost.densities.external import Source
from fboost.models.black_box import BlackBox
from fboost.models.requirements import require_density
from fboost.models.structure import Structure
from fboost.transforms.support import SupportTransform

_MAX_BATCH = 4096  # rows that are evaluated at once, past which a call's overhead is spread thin
_BATCH_CELLS = 4_000_000  # of a model's largest site over those rows, which bounds the memory
# A sentinel has two significant digits, give or take the model's other terms, or is past the last.
_LEAST_SENTINEL, _OTHER_TERMS, _DEEPEST = 1e8, 1e3, HUGE


class Target(NamedTuple):
    log_density: Callable[[Array], Array]  # of flat rows (n, d) in the host's arrays
    batch: int = _MAX_BATCH
    black_box: BlackBox | None = None  # with one, the arrays are NumPy's


def bind(
    host: Host,
    function: Callable[..., Any],
    args: Sequence[Any] | None,
    kwargs: Mapping[str, Any] | None,
) -> Model:
    if not callable(function):
        raise TypeError(f"The model must be a function, not {type(function).__name__}.")
    return host.frontend.model_type(host, function, tuple(args or ()), kwargs or {})


def is_log_density(model: Model) -> bool:
    """A log-density wants one argument more than it was given: the point."""
    if isinstance(model.function, BlackBox):
        return True
    try:
        # A torch module takes any arguments, and passes them on.
        function = getattr(model.function, "forward", model.function)
        inspect.signature(function).bind(*model.args, **model.kwargs)
    except TypeError:
        return True
    return False


def function_target(model: Model, layout: Layout) -> Target:
    if isinstance(box := model.function, BlackBox):

        def values(rows: Array) -> Array:
            return box.values(rows.reshape(-1, *layout.event_shape), model.args, model.kwargs)

        return Target(values, black_box=box)

    def at(row: Array) -> Array:
        value = model.function(row.reshape(layout.event_shape), *model.args, **model.kwargs)
        if math.prod(getattr(value, "shape", (0,))) != 1:
            raise TypeError(
                "A log-density must return one number for one point. If this is a model, pass "
                "its model_args."
            )
        return value.reshape(())

    def at_rows(rows: Array) -> Array:
        try:
            return model.host.vectorise(at)(rows)
        except Exception as error:  # each host has several for an array that leaves it
            if _is_written_in_numpy(model, layout):
                raise TypeError(
                    "The log-density uses NumPy or SciPy, which the host cannot trace. Pass "
                    "black_box(function), or write it in the host's operations."
                ) from error
            raise

    return Target(at_rows)


def _is_written_in_numpy(model: Model, layout: Layout) -> bool:
    support = SupportTransform.unscaled(layout.constraints)
    point = support.inverse_rows(NUMPY, np.zeros((1, support.dim))).reshape(layout.event_shape)
    try:
        value = model.function(point, *model.args, **model.kwargs)
    except Exception:
        return False
    return isinstance(value, float | np.floating | np.ndarray) and np.size(value) == 1


def model_target(model: Model, layout: Layout, found: Structure) -> Target:
    """The log joint, which is minus infinity outside the model's support."""
    if found.subsampled:
        raise ValueError(
            "The model subsamples its data, so its density is only an estimate. Leave out "
            "subsample_size."
        )
    for name, facts in found.latents.items():
        require_density(name, facts.distribution)

    def at(row: Array) -> Array:
        sites = model.at(layout.unflatten(row))
        return _log_density(model.host, sites, found, weighted=True)

    return Target(model.host.vectorise(at), _batch(found))


def _batch(found: Structure) -> int:
    return int(np.clip(_BATCH_CELLS // max(found.largest, 1), 1, _MAX_BATCH))


def _log_density(
    host: Host, sites: Mapping[str, TracedSite], found: Structure, weighted: bool
) -> Array:
    """Of these sites together, `weighted` by their masks and scales or not."""
    xp, terms = host.ops.xp, []
    for name, (_, value, distribution, mask, scale) in sites.items():
        if distribution is None or (weighted and mask is False):
            continue
        try:
            term = guarded(host, distribution).log_prob(value)
        except NotImplementedError:
            raise ValueError(f"{name!r} has no log_prob. Reparameterise it.") from None
        if weighted and not isinstance(mask, bool | None):
            term = xp.where(mask, term, 0.0)
        terms.append(term * scale if weighted and scale is not None else term)
        if name in found.latents and found.latents[name].is_angle:
            terms.append(xp.where(in_one_turn(value), 0.0, -math.inf))
    # Where one site is impossible, the others are often NaN.
    impossible = xp.stack([(term == -math.inf).any() for term in terms]).any()
    return xp.where(impossible, -math.inf, sum(term.sum() for term in terms))


def deterministic_draws(
    model: Model, found: Structure, draws: Mapping[str, Array], names: Sequence[str]
) -> dict[str, Array]:
    """Some deterministic sites, at these draws of every latent one."""
    host = model.suited_to(facts.distribution for facts in found.latents.values()).host
    latents, wanted = (
        Layout(tuple(Site(name, found.sites[name].shape, ()) for name in some))
        for some in (draws, names)
    )

    def at(row: Array) -> Array:
        sites = model.at(latents.unflatten(row))
        values = {name: host.as_value(sites[name].value) for name in names}
        return wanted.flatten(host.ops.xp, values)

    compiled, rows = host.compile(host.vectorise(at)), latents.flatten(np, draws)
    values = in_batches(lambda part: host.on_numpy(compiled, part), rows, _batch(found))
    return wanted.unflatten(values.astype(float))


class ModelPrior(Source):
    """The prior of some sites of a model, which must include their parents."""

    argument = "model"

    def __init__(self, model: Model, layout: Layout, found: Structure) -> None:
        self.host, self._model, self._layout, self._found = model.host, model, layout, found

    def log_prob(self, rows: Array, only: Collection[str] = ()) -> Array:
        """Or `only` the terms of some sites, given the others."""

        def at(row: Array) -> Array:
            sites = self._model.at(self._layout.unflatten(row), stop=True)
            own = {name: sites[name] for name in only or self._layout.names}
            return _log_density(self.host, own, self._found, weighted=False)

        return self.host.vectorise(at)(rows)

    def sample(self, key: Key, count: int) -> Array:
        shapes = {site.name: site.shape for site in self._layout.sites}
        return self._layout.flatten(self.host.ops.xp, self._model.sample_prior(shapes, key, count))


def is_extreme(rows: Array) -> Array:
    """Rows whose squares leave float32, where a sound model may give NaN."""
    sizes = np.abs(rows)
    return (~(sizes < 1e18) | ((sizes > 0) & (sizes < 1e-18))).any(1)


def without_sentinels(log_density: Array) -> Array:
    """Minus infinity where a model has put a huge round number in its place.

    A real log-density can be as low, far out in a vague prior, and tempering needs its slope.
    """
    depth = np.clip(-np.nan_to_num(log_density.astype(float)), 1, _DEEPEST)
    unit = 10.0 ** np.floor(np.log10(depth) - 1)
    is_round = np.abs(depth - unit * np.round(depth / unit)) < _OTHER_TERMS + 1e-6 * depth
    return np.where(is_round & (depth > _LEAST_SENTINEL - _OTHER_TERMS), -np.inf, log_density)


def in_batches(function: Callable[[Array], Any], rows: Array, batch: int) -> Any:
    """Batches of one size, the last one padded, so that a compiler sees one shape."""
    batch = min(batch, len(rows))
    padded = np.concatenate([rows, rows[: -len(rows) % batch]])
    results = [function(padded[start : start + batch]) for start in range(0, len(padded), batch)]
    if isinstance(results[0], tuple):
        return tuple(np.concatenate(parts)[: len(rows)] for parts in zip(*results, strict=True))
    return np.concatenate(results)[: len(rows)]
