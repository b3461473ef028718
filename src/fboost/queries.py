"""The public methods of BoostedDistribution that read its density."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, ClassVar, NoReturn

import numpy as np

from fboost.core import Array, Host, Key, Layout, Shape, as_rows
from fboost.densities.density import log_prob
from fboost.fits.cdf import DistributionFunction
from fboost.fits.fit import Fit
from fboost.fits.placed import PlacedFit
from fboost.fits.summary import Summary, summarise
from fboost.fits.unit_cube import UnitCube
from fboost.io.schema import as_saved
from fboost.named import NamedSites


def expanded_shape(own: Sequence[int], batch_shape: Sequence[int]) -> Shape:
    shape = tuple(map(int, batch_shape))
    if np.broadcast_shapes(tuple(own), shape) != shape:
        raise ValueError(f"Cannot broadcast the batch shape {tuple(own)} to {shape}.")
    return shape


class DensityQueries(NamedSites):
    _host_type: ClassVar[type[Host]]
    _placed_type: ClassVar[type[PlacedFit]] = PlacedFit
    _fit: Fit
    batch_shape: Any

    def cdf(self, value: Array) -> Array:
        """P(X <= value), for a fit of one column. It can be differentiated.

        The first call integrates the density, to about 1e-5. An angle counts from its `low`.

        Args:
            value: Of any shape.

        Returns:
            An array of the same shape, broadcast with `batch_shape`.

        Raises:
            ValueError: If the fit has several columns. Take one with `marginal`.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> q = BoostedDistribution.fit(np.random.default_rng(0).normal(3, 1, 4000))
            >>> round(float(q.cdf(4.0)), 1)
            0.8
        """
        return self._through(DistributionFunction.cdf, value)

    def icdf(self, q: Array) -> Array:
        """The quantile function, which is the inverse of `cdf`. It can be differentiated.

        Args:
            q: Probabilities, of any shape. 0 and 1 give the ends of the support, and others NaN.

        Returns:
            An array of the same shape, broadcast with `batch_shape`.

        Raises:
            ValueError: If the fit has several columns. Take one with `marginal`.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> q = BoostedDistribution.fit(np.random.default_rng(0).normal(3, 1, 4000))
            >>> [round(value) for value in q.icdf([0.025, 0.5, 0.975]).tolist()]
            [1, 3, 5]
        """
        return self._through(DistributionFunction.icdf, q)

    def summary(self, quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> Summary:
        """Each column's mean, sd and quantiles, the last from 131,072 fixed draws.

        Args:
            quantiles: The levels, between 0 and 1.

        Returns:
            A `Summary`, which is a dict by column and prints as a table. The mean and sd are NaN
            where `mean` is not available.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> q = BoostedDistribution.fit({"mu": np.random.default_rng(0).normal(3, 1, 4000)})
            >>> {name: round(value, 1) for name, value in q.summary([0.975])["mu"].items()}
            {'mean': 3.0, 'sd': 1.0, '97.5%': 4.9}
        """
        placed, both = self._placed, np.full((2, self._fit.layout.size), np.nan)
        with suppress(NotImplementedError):
            both = placed.moments()
        return summarise(self._in_float64, both, quantiles)

    def logpdf(self, x: Any) -> Array:
        """The log-density in NumPy and float64, for SciPy, emcee, Cobaya, bilby and the like.

        Nothing is compiled, and it is smooth enough for finite differences. A base or a learner of
        your own still runs in the host, at its precision.

        Args:
            x: Of shape (*batch, *event_shape); or values by name, in a dict or a DataFrame.

        Returns:
            An array of shape `batch`, or a float for one point; minus infinity outside the support.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> from scipy.optimize import minimize
            >>> a, b = np.random.default_rng(0).normal([[30], [-5]], 1, (2, 4000))
            >>> q = BoostedDistribution.fit({"a": a, "b": b})
            >>> minimize(lambda x: -q.logpdf(x), [0, 0]).x.round(1).tolist()
            [30.0, -5.0]
            >>> bool(q.logpdf({"a": 30, "b": -5}) == q.logpdf([30, -5]))
            True
        """
        layout, density = (fit := self._in_float64).layout, fit.density
        if hasattr(x, "keys") and (layout.named or isinstance(x, Mapping)):
            named = {str(name).strip(): name for name in x.keys()}  # noqa: SIM118
            values = {
                name: np.asarray(x[named[name]], float) for name in layout.names if name in named
            }
            x = layout.flatten(np, values)
        rows, batch = as_rows(np.asarray(x, float), layout.event_shape)
        return log_prob(density, rows).reshape(batch)[()]

    def unit_cube(self) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
        """This prior in the form that a nested sampler takes, such as dynesty or UltraNest.

        `transform` of uniform points has the density q / exp(log_correction). So with the
        correction added to the log-likelihood, the evidence and the posterior are exactly those
        under q. The map is fitted to q, which may take a few seconds, so the correction is small.

        Returns:
            Two NumPy functions, which can be pickled. `transform` takes points of the cube
            (*batch, d) to flat rows (*batch, d), and `log_correction` takes those to (*batch,).

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> q = BoostedDistribution.fit(np.random.default_rng(0).normal(3, 1, 4000))
            >>> transform, log_correction = q.unit_cube()
            >>> x = transform(np.random.default_rng(1).random((10_000, 1)))
            >>> log_likelihood = -0.5 * (x[:, 0] - 3) ** 2 + log_correction(x)
            >>> round(float(np.exp(log_likelihood).mean()), 1)  # the evidence, 1 / sqrt(2)
            0.7
        """
        cube = self._placed.derived("unit cube", lambda _: UnitCube.of(self._in_float64))
        return cube.transform, cube.log_correction

    def rsample(self, *_: Any, **__: Any) -> NoReturn:
        """Not available: it raises a NotImplementedError that says what to use instead."""
        raise NotImplementedError(
            "A fit's draws have no gradient. Use sample(); for gradients through draws, use "
            "icdf(uniform) on one column, or biject_to(q.support) with log_prob."
        )

    def entropy(self) -> NoReturn:
        """Not available: it raises a NotImplementedError that says what to use instead."""
        raise NotImplementedError(
            "A fit has no closed entropy. Estimate it as minus the mean log_prob of its draws."
        )

    @property
    def mode(self) -> NoReturn:
        """Not available: it raises a NotImplementedError that says what to use instead."""
        raise NotImplementedError(
            "A fit has no closed mode. Search from the best of its draws, with "
            "scipy.optimize.minimize(lambda x: -q.logpdf(x), start), or use AutoDelta."
        )

    def enumerate_support(self, *_: Any, **__: Any) -> NoReturn:
        """Not available: it raises a NotImplementedError that says what to use instead."""
        raise NotImplementedError("A fit is continuous, so it cannot be enumerated. Use sample().")

    @classmethod
    def infer_shapes(cls, *_: Any, **__: Any) -> NoReturn:
        """Not available: it raises a NotImplementedError that says what to use instead."""
        raise NotImplementedError("A fit's shape comes from its draws. Read q.event_shape.")

    @property
    def mean(self) -> Array:
        """Of shape (*batch_shape, *event_shape): exact for a Gaussian, else from 131,072 draws.

        Raises:
            NotImplementedError: If a base of your own states no variance, or the fit is traced.
        """
        return self._moment(0)

    @property
    def variance(self) -> Array:
        """Of each column, in the same way as `mean`."""
        return self._moment(1)

    @property
    def _host(self) -> Host:
        return self._host_type.of(self._fit.preconditioner.like)

    @property
    def _layout(self) -> Layout:
        return self._fit.layout

    @property
    def _placed(self) -> PlacedFit:
        return self._placed_type(self._host, self._fit)

    def _log_prob(self, value: Array) -> Array:
        if isinstance(value, Mapping):
            raise TypeError("log_prob takes flat rows: pass q.flatten(named), or use q.logpdf.")
        placed = self._placed
        result = placed.log_prob(placed.host.as_value(value))
        if not self.batch_shape:
            return result
        shape = np.broadcast_shapes(result.shape, self.batch_shape)
        return placed.host.ops.xp.broadcast_to(result, shape)

    def _sample(self, key: Key, sample_shape: Sequence[int]) -> Array:
        return self._placed.sample(key, (*map(int, sample_shape), *self.batch_shape))

    def _moment(self, index: int) -> Array:
        host, shape = self._host, self._fit.layout.event_shape
        moment = host.to_host(self._placed.moments()[index].reshape(shape))
        return host.ops.xp.broadcast_to(moment, (*self.batch_shape, *shape))

    @cached_property
    def _in_float64(self) -> Fit:
        return self._placed.derived("NumPy density", lambda fit: as_saved(fit, float))

    def _through(self, function: Callable, value: Array) -> Array:
        host, value = self._host, self._host.as_value(value)
        if self.batch_shape:
            shape = *self.batch_shape, *self._fit.layout.event_shape
            value = host.ops.xp.broadcast_to(value, np.broadcast_shapes(value.shape, shape))
        return host.run(function, self._distribution_function(), value, None)

    def _distribution_function(self) -> DistributionFunction:
        return self._placed.derived(
            "cdf", lambda _: self._host.place(DistributionFunction.of(self._in_float64))
        )
