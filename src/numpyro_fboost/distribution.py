"""BoostedDistribution as a NumPyro distribution."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpyro
from numpyro.distributions import Distribution
from numpyro.distributions.batch_util import promote_batch_shape, vmap_over

from fboost.core import Array, Key
from fboost.distribution import BoostedDistributionBase
from fboost.fits.cdf import DistributionFunction
from fboost.fits.fit import Fit
from fboost.models.joint import Slot
from fboost.queries import expanded_shape
from numpyro_fboost.batches import BoostedBatch, BoostedFamily
from numpyro_fboost.host import JaxHost
from numpyro_fboost.pytrees import packed, stacked_shape, unpacked
from numpyro_fboost.slots import SlotDistribution, intercepting
from numpyro_fboost.support import Support


class BoostedDistribution(BoostedDistributionBase, Distribution):
    """A boosted density, log q = log Q0 + sum_t alpha_t log d_t - log Z, as a NumPyro distribution.

    Make one with `fit`, `fit_target` or `load`. Its event shape is that of one row: (), (d,), or
    for named sites the length of all of them flattened and joined.

    Example:
        >>> import jax, numpy as np
        >>> from numpyro_fboost import BoostedDistribution
        >>> q = BoostedDistribution.fit(np.random.default_rng(0).normal(size=(1000, 2)))
        >>> draws = q.sample(jax.random.key(0), (5,))
        >>> tuple(draws.shape), tuple(q.log_prob(draws).shape)
        ((5, 2), (5,))
    """

    pytree_data_fields = ("_leaves",)
    has_rsample = False
    _host_type, _batch_type, _family_type = JaxHost, BoostedBatch, BoostedFamily
    _intercepting = staticmethod(intercepting)

    def __init__(self, fit: Fit) -> None:
        self._fit, self._unpacked = fit, (fit, None)
        Distribution.__init__(self, (), fit.layout.event_shape, validate_args=False)

    @cached_property
    def _fit(self) -> Fit:  # type: ignore[override]
        """For a copy that jax has made from its leaves."""
        return self._unpacked[0]

    @cached_property
    def _unpacked(self) -> tuple[Fit, DistributionFunction | None]:
        with JaxHost.default().eagerly():
            return unpacked(self._leaves)

    def _distribution_function(self) -> DistributionFunction:
        return self._unpacked[1] or super()._distribution_function()

    def tree_flatten(self) -> Any:
        """For jax. A fit of one column takes its `cdf` along, which a traced one could not make.

        Returns:
            The leaves, and the structure.
        """
        if "_leaves" not in vars(self):
            host, fit = self._host, self._fit
            has_table = fit.layout.size == 1 and not host.is_traced(fit.preconditioner.like)
            with host.eagerly():
                self._leaves: Any = packed(
                    fit, self._distribution_function() if has_table else None
                )
        return super().tree_flatten()

    @property
    def support(self) -> Support:
        """The constraint on values. Its `biject_to` centres, scales and whitens them too."""
        return Support(self._fit.preconditioner, self._fit.layout.constraints, self.event_dim)

    def log_prob(self, value: Array, intermediates: Any = None) -> Array:
        """The normalised log-density, which can be differentiated.

        Args:
            value: Of shape (*batch, *event_shape).
            intermediates: Not used.

        Returns:
            An array of shape `batch`, which is minus infinity outside the support.
        """
        return self._log_prob(value)

    def sample(self, key: Key, sample_shape: tuple[int, ...] = ()) -> Array:
        """Independent draws from exactly the density that `log_prob` states.

        Args:
            key: A jax random key.
            sample_shape: How many, in what shape.

        Returns:
            An array of shape (*sample_shape, *batch_shape, *event_shape), without a gradient.
        """
        return self._sample(key, sample_shape)

    def expand(self, batch_shape: Sequence[int]) -> Self:
        """The same fit, repeated independently over a batch.

        Args:
            batch_shape: To which its own broadcasts.

        Returns:
            A distribution that shares its arrays with this one.
        """
        expanded = copy.copy(self)
        expanded._batch_shape = expanded_shape(self.batch_shape, batch_shape)
        return expanded

    def _sample_site(self, slot: Slot) -> Array:
        return numpyro.sample(slot.site.name, SlotDistribution(slot))


@promote_batch_shape.register
def _unstack(distribution: BoostedDistribution) -> BoostedDistribution:
    """`scan` stacks the same fit along time. Keep one, and add time to the batch shape."""
    promoted = jax.tree.map(lambda leaf: leaf, distribution)
    stacked = stacked_shape(leaves := promoted._leaves)
    volumes, first = leaves[0].preconditioner.like, (0,) * len(stacked)
    promoted = jax.tree.map(lambda leaf: leaf[first], distribution)
    # Were the steps given different fits, keeping one would be silently wrong; NaN is not silent.
    poison = jnp.where(jnp.all(volumes == volumes[first]), 0, jnp.nan)
    fit, *others = promoted._leaves
    density = jax.tree.map(lambda leaf: leaf + poison.astype(leaf.dtype), fit.density)
    promoted._leaves = replace(fit, density=density), *others
    promoted._batch_shape = stacked + distribution.batch_shape
    return promoted


@vmap_over.register
def _vmap_over(distribution: BoostedDistribution, **_: Any) -> BoostedDistribution:
    """A fit has no batched parameters, so no axis is mapped."""
    axes = copy.copy(distribution)
    axes._leaves = None
    return axes
