"""BoostedDistribution as a NumPyro distribution."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpyro
from numpyro.distributions import Distribution
from numpyro.distributions.batch_util import promote_batch_shape, vmap_over

from fboost.backend import Array, Key
from fboost.distribution import Boosting
from fboost.fit import Fit
from fboost.interception import Interception
from fboost.joint import Slot
from numpyro_fboost.host import JaxHost
from numpyro_fboost.slots import SlotDistribution, intercepting
from numpyro_fboost.support import Support


class BoostedDistribution(Boosting, Distribution):
    """A boosted density over rows, made by `fit`, `fit_target` or `load`."""

    pytree_data_fields = ("_fit",)
    has_rsample = False
    _host_type = JaxHost

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        Distribution.__init__(self, (), fit.layout.event_shape, validate_args=False)

    @property
    def support(self) -> Support:
        return Support(self._fit.frame, self._fit.layout.regions, len(self.event_shape))

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        """Minus infinity outside the support."""
        return self._log_prob(value)

    def sample(self, key: Key, sample_shape: tuple[int, ...] = ()) -> Array:
        """Independent draws from exactly the density that `log_prob` states."""
        return self._sample(key, sample_shape)

    def expand(self, batch_shape: Sequence[int]) -> Self:
        expanded = copy.copy(self)
        expanded._batch_shape = self._expanded_shape(batch_shape)
        return expanded

    def _moment(self, index: int) -> Array:
        if self._host.is_traced(self._fit.frame.colourer):
            raise NotImplementedError(
                "Moments need a fit that is not traced: take them outside jit, or close over "
                "the fit."
            )
        with self._host.eagerly():
            return super()._moment(index)

    def _sample_site(self, slot: Slot) -> Array:
        return numpyro.sample(slot.site.name, SlotDistribution(slot))

    def _intercepting(self, run: Interception) -> AbstractContextManager[None]:
        return intercepting(run)


@promote_batch_shape.register
def _unstack(distribution: BoostedDistribution) -> BoostedDistribution:
    """`scan` stacks the same fit along time. Keep one, and add time to the batch shape."""
    stacked = distribution._fit.frame.log_volume.shape
    first = (0,) * len(stacked)
    fit = jax.tree.map(lambda leaf: leaf[first], distribution._fit)
    # Were the steps given different fits, keeping one would be silently wrong; NaN is not silent.
    volumes = distribution._fit.frame.log_volume
    poison = jnp.where(jnp.all(volumes == volumes[first]), 0, jnp.nan)
    promoted = copy.copy(distribution)
    promoted._fit = replace(
        fit, density=jax.tree.map(lambda leaf: leaf + poison.astype(leaf.dtype), fit.density)
    )
    promoted._batch_shape = stacked + distribution.batch_shape
    return promoted


@vmap_over.register
def _vmap_over(distribution: BoostedDistribution, **_: Any) -> BoostedDistribution:
    """A fit has no batched parameters, so no axis is mapped."""
    axes = copy.copy(distribution)
    axes._fit = None  # type: ignore[assignment]
    return axes
