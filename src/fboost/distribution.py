"""The public methods of BoostedDistribution that use, judge and store a fit."""

import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from fboost.boosting.nuts import nuts_draws
from fboost.constructors import Constructors
from fboost.core import NUMPY, Array, Stream
from fboost.data.selection import select_like
from fboost.data.table import Table
from fboost.densities.transformed import standard_form
from fboost.derivations import as_fit
from fboost.fits.diagnosis import Diagnosis, diagnose_fit
from fboost.fits.plotting import corner_plot
from fboost.fits.report import Report
from fboost.io import files
from fboost.models.interception import Interception
from fboost.models.joint import Joint, Slot
from fboost.models.replacement import Replacement


class BoostedDistributionBase(Constructors):
    """A boosted density: log q = log Q0 + sum_t alpha_t log d_t - log Z. Make one with `fit`."""

    _intercepting: ClassVar[Any]  # the handler that puts slots in the place of a model's priors

    @property
    def report(self) -> Report:
        """How the fit went, as a `Report`. It prints as a table."""
        return self._fit.report

    @property
    def base(self) -> Self:
        """Q0, normalised, over the same rows."""
        return type(self)(self._fit.base)

    @property
    def alphas(self) -> Array:
        """The step of each round, then 1 for the cap. Empty if no round was kept."""
        boosted, host = self._fit.boosted, self._host
        if boosted is None:
            return host.to_host(np.zeros(0))
        return host.ops.xp.concat([boosted.alphas, host.ops.xp.ones_like(boosted.alphas[:1])])

    @property
    def log_z(self) -> Array:
        """The logarithm of the normalising constant, a scalar. It is 0 if no round was kept."""
        boosted = self._fit.boosted
        return self._host.to_host(np.zeros(())) if boosted is None else boosted.log_z

    def log_factors(self, value: Array) -> Array:
        """The terms of log q(x) = base.log_prob(x) + log_factors(x) @ alphas - log_z.

        Args:
            value: Of shape (*batch, *event_shape).

        Returns:
            log d_t for each round, and then the cap's log-factor: (*batch, len(alphas)).

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> draws = np.random.default_rng(0).exponential(size=1000)
            >>> q = BoostedDistribution.fit(draws, base="gaussian", rounds=1)
            >>> parts = q.base.log_prob(1.0) + q.log_factors(1.0) @ q.alphas - q.log_z
            >>> bool(abs(parts - q.log_prob(1.0)) < 1e-4)
            True
        """
        return self._placed.log_factors(self._host.as_value(value))

    def sample_nuts(self, num_samples: int, *, seed: int = 0) -> Array:
        """Draw by the host's NUTS, as the paper does. `sample` is exact, and faster.

        Many short chains start at exact draws, so separate modes keep their weights.

        Args:
            num_samples: How many, from 1 up.
            seed: The same seed gives the same draws.

        Returns:
            An array of shape (num_samples, *event_shape).

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> q = BoostedDistribution.fit(np.random.default_rng(0).normal(3, 1, 2000))
            >>> round(float(q.sample_nuts(200).mean()))
            3
        """
        if num_samples < 1:
            raise ValueError(f"num_samples must be at least 1, not {num_samples}.")
        fit, host = as_fit(self), self._host
        density = standard_form(fit.support, fit.density)
        standard = nuts_draws(
            host, density.support, density.inner, num_samples, Stream.NUTS.of(seed)
        )
        rows = density.support.inverse_rows(NUMPY, standard)
        return host.to_host(rows.reshape(num_samples, *fit.layout.event_shape))

    def sample_sites(self) -> dict[str, Array]:
        """Inside a model or guide: sample every site under its own name, from this joint prior.

        Returns:
            Each site's value, by name.

        Raises:
            ValueError: If the fit has no names.

        Example:
            >>> import numpy as np, numpyro, numpyro.distributions as dist
            >>> from numpyro_fboost import BoostedDistribution, importance_sample  # or pyro_fboost
            >>> q = BoostedDistribution.fit({"mu": np.random.default_rng(0).normal(3, 1, 2000)})
            >>> def model():
            ...     mu = q.sample_sites()["mu"]
            ...     numpyro.factor("data", dist.Normal(5.0, 1.0).log_prob(mu))
            >>> result = importance_sample(model, q, 10_000)
            >>> round(float(result.resample(1000)["mu"].mean()))  # between 3 and 5
            4
        """
        self._fit.layout.require_names("sample_sites")
        joint = Joint(self._placed)
        with self._intercepting(Interception(joint)):
            slots = (Slot(joint, site.name, len(site.shape)) for site in joint.layout.sites)
            return {slot.site.name: self._sample_site(joint.add(slot)) for slot in slots}

    def as_prior(
        self, model: Callable[..., Any], *, prior_factors: Sequence[str] | None = None
    ) -> Callable[..., Any]:
        """The same model, with this as the joint prior of the fitted sites.

        Args:
            model: Where a plate has grown, its first entries take the fit and the rest keep the
                model's prior.
            prior_factors: The names of factors that are part of the old prior, and so are dropped
                with it. It must be given, if only as [], when a fitted site is improper and the
                model has factors.

        Returns:
            A model with the same arguments and site names. Its first run checks the fit against the
            model, and raises a ValueError that names any site whose prior cannot be replaced.

        Example:
            >>> import numpy as np, numpyro, numpyro.distributions as dist
            >>> from numpyro_fboost import BoostedDistribution, importance_sample  # or pyro_fboost
            >>> def model():
            ...     mu = numpyro.sample("mu", dist.Normal(0.0, 10.0))
            ...     numpyro.factor("data", dist.Normal(5.0, 1.0).log_prob(mu))
            >>> q = BoostedDistribution.fit({"mu": np.random.default_rng(0).normal(3, 1, 2000)})
            >>> result = importance_sample(q.as_prior(model), q, 10_000)
            >>> round(float(result.resample(1000)["mu"].mean()))  # between 3 and 5
            4
        """
        return Replacement(self._placed, self._intercepting, model, False, prior_factors)

    def as_guide(self, model: Callable[..., Any]) -> Callable[..., Any]:
        """A guide that proposes the fitted sites, for the host's importance samplers and SMC.

        Args:
            model: It gives the sites' plates and supports. Any other latent site is proposed from
                its prior.

        Returns:
            A function with the model's arguments, which observes nothing.

        Example:
            >>> import numpy as np, numpyro, numpyro.distributions as dist
            >>> from numpyro_fboost import BoostedDistribution
            >>> def model():
            ...     mu = numpyro.sample("mu", dist.Normal(0.0, 10.0))
            ...     numpyro.factor("data", dist.Normal(5.0, 1.0).log_prob(mu))
            >>> q = BoostedDistribution.fit({"mu": np.random.default_rng(0).normal(3, 1, 2000)})
            >>> guide = numpyro.handlers.seed(q.as_guide(model), 0)
            >>> list(numpyro.handlers.trace(guide).get_trace())
            ['mu']
        """
        return Replacement(self._placed, self._intercepting, model, as_guide=True)

    def diagnose(self, draws: Any, *, weights: Any = None, seed: int = 0) -> Diagnosis:
        """How far to trust this fit where some draws lie. It takes about as long as a fit.

        Args:
            draws: In any form that `fit` takes: fresh ones of the same distribution, or those of
                a later run under this prior. Other names are ignored.
            weights: One for each row, at any scale.
            seed: The same seed gives the same result.

        Returns:
            A `Diagnosis`, which prints as a table.

        Raises:
            ValueError: If the draws lack a site, or lie outside the support.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> old, new = np.random.default_rng(0).normal(size=(2, 2000))
            >>> q = BoostedDistribution.fit(old)
            >>> q.diagnose(new).agrees, q.diagnose(new + 6).beyond > 0.9
            (True, True)
        """
        return diagnose_fit(self._host, as_fit(self), *self._rows_of(draws, weights), seed)

    def _rows_of(self, data: Any, weights: Any = None) -> tuple[Array, Array | None]:
        run, layout = self._host.frontend.read_run(data), self._fit.layout
        table = Table(self._host, data if run is None else run.draws, weights)
        return table.rows(select_like(table, layout))

    def plot(self, data: Any = None, *, columns: Sequence[int] | None = None) -> Any:
        """A matplotlib figure of the data against the fit, and the gain by round.

        Args:
            data: By default the fitted rows, which a saved file does not keep.
            columns: Column numbers in a flat row. By default the first six.

        Returns:
            The figure, on which the fit's contours hold 68% and 95% of the mass.

        Raises:
            ImportError: Without matplotlib, which the `plot` extra installs.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> rng = np.random.default_rng(0)
            >>> draws = {"a": rng.normal(size=500), "b": rng.normal(size=(500, 2))}
            >>> q = BoostedDistribution.fit(draws)
            >>> type(q.plot(columns=[0, 1])).__name__
            'Figure'
        """
        rows = self._data if data is None else self._rows_of(data)[0]
        return corner_plot(as_fit(self), rows, None if columns is None else list(columns))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, which either host can load. It holds no code and no table of draws.

        Args:
            path: Any file there is replaced, and only once the new one is whole.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> import tempfile
            >>> q = BoostedDistribution.fit(np.random.default_rng(0).normal(3, 1, 2000))
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     q.save(f"{folder}/prior.fboost")
            ...     again = BoostedDistribution.load(f"{folder}/prior.fboost")
            >>> bool(again.log_prob(2.0) == q.log_prob(2.0))
            True
        """
        files.save(as_fit(self), path)

    @abstractmethod
    def _sample_site(self, slot: Slot) -> Array: ...

    def __repr__(self) -> str:
        batch, rounds = tuple(self.batch_shape), len(self.report.rounds)
        return f"BoostedDistribution({self._described}, batch_shape={batch}, rounds={rounds})"
