"""The choices of base, each with the way to fit it and the policy for boosting it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fboost.boosting.options import FOR_A_CLOSE_BASE, FOR_ANY_BASE, Policy
from fboost.core import Host, Progress, Rng
from fboost.densities.density import log_prob
from fboost.densities.transformed import Standardised
from fboost.fits.fit import Fit
from fboost.fits.wrapping import truncate, wrap
from fboost.training.base import TrainingSet, choose_base, gaussian_base
from fboost.training.layers import across_layers, box_of, boxed, draws_for_mass
from fboost.training.search import Base


class BaseRecipe(NamedTuple):
    fit: Callable[[Host, TrainingSet, Rng, Progress], Base]
    policy: Policy
    has_margins: bool = False


def _automatic(
    host: Host, data: TrainingSet, rng: Rng, tell: Progress, networks: bool = True
) -> Base:
    if (box := box_of(support := data.support)) is not None:
        data = TrainingSet(data.layout, support, *across_layers(data.train, data.held, box))
    base = choose_base(host, data, rng, tell, networks)
    name = base.name + ", on power-law margins" * bool(support.warps)
    if box is None:
        return base._replace(name=name)
    count, se = draws_for_mass(rough := boxed(base.density, box, rng))
    return base._replace(
        density=rough,
        name=name,
        complete=lambda rng: boxed(base.complete(rng), box, rng, count),
        log_z_se=se,
    )


AUTO = BaseRecipe(_automatic, FOR_A_CLOSE_BASE, has_margins=True)
QUICK = AUTO._replace(fit=partial(_automatic, networks=False))
_GAUSSIAN = BaseRecipe(lambda _, data, *__: gaussian_base(data), FOR_ANY_BASE)
_NAMED = {"auto": AUTO, "gaussian": _GAUSSIAN}


def read_base(base: str | Fit | Any) -> BaseRecipe:
    if not isinstance(base, str):
        return BaseRecipe(partial(_given_base, base), FOR_ANY_BASE)
    if base not in _NAMED:
        raise ValueError(f"base must be 'auto', 'gaussian' or a distribution, not {base!r}.")
    return _NAMED[base]


def _given_base(base: Any, host: Host, data: TrainingSet, rng: Rng, _: Progress) -> Base:
    wrapped = truncate(wrap(host, base, data.layout), data.layout, rng)
    density = Standardised(data.support, wrapped.density)
    if not np.isfinite(log_prob(density, (data.train + data.held).rows)).all():
        raise ValueError(
            "The base has no density at some rows, and boosting cannot add any. Use a base "
            "that covers the data."
        )
    return Base(density, wrapped.name, lambda _: density, log_z_se=wrapped.log_z_se)
