"""The public methods of BoostedDistribution that make a new fit from this one."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from fboost.core import Array, Host
from fboost.fits.composition import robustify
from fboost.fits.fit import Fit
from fboost.inference import derived, refits
from fboost.inference.problems import DEFAULT_BUDGET
from fboost.io.schema import as_saved
from fboost.models.targets import bind
from fboost.queries import DensityQueries


class Derivations(DensityQueries):
    _data: Array | None = None  # some of the fitted rows, for `plot`

    @abstractmethod
    def __init__(self, fit: Fit) -> None: ...

    @abstractmethod
    def as_prior(
        self, model: Callable[..., Any], *, prior_factors: Sequence[str] | None = None
    ) -> Callable[..., Any]: ...

    def update(
        self,
        model: Callable[..., Any],
        model_args: Sequence[Any] = (),
        model_kwargs: Mapping[str, Any] | None = None,
        *,
        prior_factors: Sequence[str] | None = None,
        max_evaluations: int = DEFAULT_BUDGET,
        seed: int = 0,
        progress: bool | None = None,
    ) -> Self:
        """The posterior of a model that has this as its prior, with no MCMC run to manage.

        Args:
            model: As for `as_prior`. Any other latent site keeps the model's own prior.
            model_args: Its arguments, with the new data alone.
            model_kwargs: Likewise.
            prior_factors: As for `as_prior`.
            max_evaluations: The budget. A usual update spends under 100,000.
            seed: The same seed gives the same fit.
            progress: As in `fit`.

        Returns:
            A fit of every latent site. Its report has the log evidence of the new data, and its
            own KL from the exact posterior.

        Raises:
            ValueError: If the model has discrete sites, subsamples, or does not match the fit.

        Example:
            >>> import numpy as np, numpyro, numpyro.distributions as dist
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> def model(y):
            ...     mu = numpyro.sample("mu", dist.Normal(0.0, 10.0))
            ...     numpyro.sample("y", dist.Normal(mu, 1.0), obs=y)
            >>> q = BoostedDistribution.fit({"mu": np.random.default_rng(0).normal(3, 1, 2000)})
            >>> posterior = q.update(model, (5.0,))
            >>> round(float(posterior.mean[0])), round(posterior.report.log_evidence)
            (4, -2)
        """
        replaced = self.as_prior(model, prior_factors=prior_factors)
        bound = bind(self._host, replaced, model_args, model_kwargs)
        fit = derived.update(bound, as_fit(self), max_evaluations, seed, progress)
        return self._from_numpy(fit, self._host)

    def marginal(self, names: Sequence[str] | Sequence[int], *, seed: int = 0) -> Self:
        """The distribution of some sites alone, by a new fit. A taught fit's keeps its tails.

        Args:
            names: Site names or, for a fit without names, column numbers.
            seed: The same seed gives the same fit.

        Returns:
            A distribution over those, in the order given.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> rng = np.random.default_rng(0)
            >>> draws = {"a": rng.normal(size=500), "b": rng.normal(size=(500, 2))}
            >>> q = BoostedDistribution.fit(draws)
            >>> q.marginal(["b"])
            BoostedDistribution(sites=['b'], batch_shape=(), rounds=0)
        """
        return self._from_numpy(refits.marginal(self._host, as_fit(self), names, seed), self._host)

    def condition(self, values: Mapping[Any, Any], *, seed: int = 0) -> Self:
        """The distribution of the other sites given some values, by a new fit to that slice.

        Args:
            values: One value for each of some sites, by name or else by column number.
            seed: The same seed gives the same fit.

        Returns:
            A distribution over the rest. Its report says how near it is to the exact conditional.

        Raises:
            ValueError: If a value has another shape or lies outside the support, or none is left.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> a, noise = np.random.default_rng(0).normal(size=(2, 2000))
            >>> q = BoostedDistribution.fit({"a": a, "b": 2 * a + noise})
            >>> round(float(q.condition({"a": 1.5}).mean[0]))
            3
        """
        fit = refits.condition(self._host, as_fit(self), values, seed)
        return self._from_numpy(fit, self._host)

    def temper(
        self,
        beta: float,
        prior: Any = None,
        *,
        model: Callable[..., Any] | None = None,
        model_args: Sequence[Any] = (),
        model_kwargs: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> Self:
        """Discount what the draws know, by a new fit to a power of this one.

        With the original prior this is the power prior, prior^(1 - beta) q^beta. Without, it is
        q^beta in unconstrained coordinates.

        Args:
            beta: The power: from 0 to 1 with the original prior, and otherwise above 0.
            prior: The original prior, as a distribution over flat rows.
            model: Or a model that has it.
            model_args: The model's arguments.
            model_kwargs: Likewise.
            seed: The same seed gives the same fit.

        Returns:
            A distribution over the same sites. Its report says how near it is to the exact power.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> q = BoostedDistribution.fit(np.random.default_rng(0).normal(3, 1, 2000))
            >>> round(float(q.temper(0.25).variance))
            4
        """
        host = self._host
        bound = None if model is None else bind(host, model, model_args, model_kwargs)
        fit = refits.temper(host, as_fit(self), beta, as_fit(prior), bound, seed)
        return self._from_numpy(fit, host)

    def robustify(self, weight: float = 0.1) -> Self:
        """Mix in a vague part, so that data in conflict with the draws can win. It is exact.

        Args:
            weight: The vague part's share w, from 0 to 1.

        Returns:
            (1 - w) q + w v, where v has Student-t tails up to ten times as wide as q. A mixture is
            its own base, so it has no rounds and no `alphas`.

        Example:
            >>> import numpy as np
            >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
            >>> q = BoostedDistribution.fit(np.random.default_rng(0).normal(3, 1, 2000))
            >>> bool(q.robustify(0.1).log_prob(13.0) > q.log_prob(13.0) + 5)
            True
        """
        return self._from_numpy(robustify(as_fit(self), weight), self._host, self._data)

    @classmethod
    def _from_numpy(cls, fit: Fit, host: Host, data: Array | None = None) -> Self:
        host = host.widened(fit.needs_float64) if fit.needs_float64 else host
        made = cls(host.place(as_saved(fit, host.numpy_dtype)))
        made._data = data
        return made


def as_fit(given: Any) -> Any:
    """What the lower layers take: our own distribution's fit in NumPy, or else what is given."""
    return given._placed.to_numpy() if isinstance(given, Derivations) else given
