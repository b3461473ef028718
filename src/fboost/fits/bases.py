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
from fboost.training.search import Base


class BaseRecipe(NamedTuple):
    fit: Callable[[Host, TrainingSet, Rng, Progress], Base]
    policy: Policy


AUTO = BaseRecipe(lambda _, *args: choose_base(*args), FOR_A_CLOSE_BASE)
QUICK = BaseRecipe(lambda _, data, rng, tell: choose_base(data, rng, tell, False), FOR_A_CLOSE_BASE)
_NAMED = {
    "auto": AUTO,
    "gaussian": BaseRecipe(lambda _, data, *__: gaussian_base(data), FOR_ANY_BASE),
}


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
