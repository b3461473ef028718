"""The public functions that take a BoostedDistribution of either host."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fboost.core import Host, Stream
from fboost.data.table import Table
from fboost.derivations import as_fit
from fboost.distribution import BoostedDistributionBase
from fboost.fits.composition import mix_fits
from fboost.inference.evidence import run_evidence
from fboost.inference.importance import run_importance
from fboost.inference.problems import DEFAULT_BUDGET, read_problem
from fboost.inference.products import product_fit
from fboost.inference.results import ImportanceResult
from fboost.models.black_box import BlackBox
from fboost.models.targets import bind


def mix(parts: Sequence[Any], weights: Sequence[float] | None = None) -> Any:
    """The exact mixture sum_k w_k q_k, of fits and other distributions of the host.

    Args:
        parts: Distributions over the same columns, of which at least one is a fit.
        weights: One fixed number for each part, at any scale. By default they are equal.

    Returns:
        A `BoostedDistribution` with the fits' names, on the least support that holds every part's.

    Raises:
        ValueError: If the parts' columns differ, or the weights are negative or traced.

    Example:
        >>> import numpy as np
        >>> from numpyro_fboost import BoostedDistribution, mix  # or pyro_fboost
        >>> rng = np.random.default_rng(0)
        >>> parts = [BoostedDistribution.fit(rng.normal(mean, 1, 2000)) for mean in (0, 8)]
        >>> round(float(mix(parts, [3, 1]).mean))
        2
    """
    lead = next((part for part in parts if isinstance(part, BoostedDistributionBase)), None)
    if lead is None:
        raise TypeError(
            "mix needs at least one BoostedDistribution. Mix others with the host's own mixtures."
        )
    return lead._from_numpy(mix_fits(lead._host, list(map(as_fit, parts)), weights), lead._host)


def product(
    parts: Sequence[BoostedDistributionBase],
    prior: Any = None,
    *,
    model: Callable[..., Any] | None = None,
    model_args: Sequence[Any] = (),
    model_kwargs: Mapping[str, Any] | None = None,
    seed: int = 0,
) -> Any:
    """The posterior given all the data, from those of independent analyses or shards.

    It is the product of the parts, in which the prior of the sites that they share is counted once.

    Args:
        parts: Fits, each under the whole prior. Sites with the same name are the same quantity;
            any others stay each part's own.
        prior: Of the shared sites: a distribution over their flat rows, or a dict with one for
            each site.
        model: Or a model that has that prior.
        model_args: The model's arguments.
        model_kwargs: Likewise.
        seed: The same seed gives the same fit.

    Returns:
        A `BoostedDistribution` over every part's sites. Its report gives its KL from the exact
        product, and says if it lies past what a part was fitted on.

    Raises:
        ValueError: If a shared site has no prior, or different shapes in the parts.

    Example:
        >>> import numpy as np, numpyro.distributions as dist
        >>> from numpyro_fboost import BoostedDistribution, product  # or pyro_fboost
        >>> rng = np.random.default_rng(0)
        >>> parts = [BoostedDistribution.fit(rng.normal(mean, 1, 4000)) for mean in (2, 4)]
        >>> round(float(product(parts, dist.Normal(0.0, 2.0**0.5)).mean))  # 6 / (2 - 1 / 2)
        4
    """
    if not parts or not all(isinstance(part, BoostedDistributionBase) for part in parts):
        raise TypeError("product needs a list of one or more BoostedDistributions.")
    lead, host = parts[0], parts[0]._host
    bound = None if model is None else bind(host, model, model_args, model_kwargs)
    if isinstance(prior, Mapping):
        prior = {name: as_fit(one) for name, one in prior.items()}
    fit = product_fit(host, list(map(as_fit, parts)), as_fit(prior), bound, seed)
    return lead._from_numpy(fit, host)


def importance_sample(
    model: Callable[..., Any],
    q: BoostedDistributionBase,
    num_samples: int,
    model_args: Sequence[Any] = (),
    model_kwargs: Mapping[str, Any] | None = None,
    *,
    defensive: float | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> ImportanceResult:
    """Estimate a model's evidence and posterior, with `q` as the proposal.

    Args:
        model: A model, or an unnormalised log-density of one point.
        q: A fit of every latent site.
        num_samples: The number of draws.
        model_args: The model's arguments.
        model_kwargs: Likewise.
        defensive: The share of draws to take from the model's prior, if it is proper. By default
            a pilot run chooses it, from 0.02 to 0.5.
        checkpoint: As in `evidence`.
        seed: The same seed gives the same result.
        progress: As in `fit`.

    Returns:
        An `ImportanceResult`. Chains on the target, and climbs from a model's prior, look for mass
        that q lacks. If it is not reliable, a RuntimeWarning says why.

    Raises:
        ValueError: If the fit lacks a latent site, or gives one another shape or support.

    Example:
        >>> import numpy as np, numpyro, numpyro.distributions as dist
        >>> from numpyro_fboost import BoostedDistribution, importance_sample  # or pyro_fboost
        >>> def model():
        ...     mu = numpyro.sample("mu", dist.Normal(0.0, 10.0))
        ...     numpyro.factor("data", dist.Normal(5.0, 1.0).log_prob(mu))
        >>> q = BoostedDistribution.fit({"mu": np.random.default_rng(0).normal(5, 1, 1000)})
        >>> result = importance_sample(model, q, 10_000)
        >>> abs(result.log_evidence + 3.35) < 0.01  # log N(5; 0, 101)
        True
    """
    if not isinstance(q, BoostedDistributionBase):
        raise TypeError(f"q must be a BoostedDistribution, not {type(q).__name__}.")
    bound = bind(q._host, model, model_args, model_kwargs)
    return run_importance(bound, as_fit(q), num_samples, defensive, checkpoint, seed, progress)


def black_box(
    function: Callable[..., Any], vectorized: bool = False, pool: Any = None
) -> Callable[..., float]:
    """Mark a log-density as written in NumPy or SciPy, or as calling any other program.

    `evidence`, `fit_target`, `importance_sample` and `fit(log_density=)` take the result in the
    place of a log-density, and never ask for its gradient. It is the whole target, prior included.

    Args:
        function: From one point, a float64 array of the event shape, to a number. Minus infinity
            marks a point without mass. Any `model_args` follow the point.
        vectorized: Whether it takes many points instead, along the first axis.
        pool: Anything with `map(function, items)`, such as a process pool, an MPI pool or a Dask
            client. The function must then pickle. The result does not depend on the pool.

    Returns:
        The same log-density, as a function of one point.

    Raises:
        TypeError: If the function cannot be called, or the pool has no `map`.

    Example:
        >>> import numpyro.distributions as dist
        >>> from scipy import stats
        >>> from numpyro_fboost import black_box, evidence  # or pyro_fboost
        >>> target = black_box(lambda x: stats.norm.logpdf(x, 3, 0.5) + 2, vectorized=True)
        >>> round(evidence(target, base=dist.Normal(0.0, 5.0)).log_evidence, 1)
        2.0
    """
    if not callable(function) or not (pool is None or hasattr(pool, "map")):
        raise TypeError("black_box needs a function and, if any pool, one that has a map method.")
    return BlackBox(function, vectorized, pool)


class HostFunctions:
    """Those that are given no fit, from which to tell the host."""

    def __init__(self, host_type: type[Host]) -> None:
        self._host_type = host_type

    def evidence(
        self,
        model: Callable[..., Any],
        model_args: Sequence[Any] = (),
        model_kwargs: Mapping[str, Any] | None = None,
        *,
        draws: Any = None,
        base: Any = None,
        support: Any = None,
        tolerance: float = 0.01,
        max_evaluations: int = DEFAULT_BUDGET,
        checkpoint: str | os.PathLike[str] | None = None,
        seed: int = 0,
        progress: bool | None = None,
    ) -> ImportanceResult:
        """A model's log evidence and its posterior, to a given precision.

        Args:
            model: A model; or an unnormalised log-density of one point, such as a `black_box`,
                which then needs `base` or `draws`.
            model_args: Its arguments, after the point for a log-density.
            model_kwargs: Likewise.
            draws: Of the posterior, in any form that `fit` takes. They save the tempering, and
                need not have found every mode.
            base: Where to look for the target. By default the model's prior.
            support: As in `fit`. By default the model's, or the base's.
            tolerance: The standard error of the log evidence at which to stop.
            max_evaluations: The whole budget. One point is one evaluation, with or without its
                gradient.
            checkpoint: A file that keeps every evaluation. After an interruption, the same call
                reads them and goes on.
            seed: The same seed gives the same result.
            progress: As in `fit`.

        Returns:
            An `ImportanceResult`. If it is not reliable, a RuntimeWarning says why.

        Raises:
            ValueError: If the model has no density that can be fitted, or none at the start.

        Example:
            >>> import numpyro, numpyro.distributions as dist
            >>> from numpyro_fboost import evidence  # or pyro_fboost
            >>> def model(y):
            ...     mu = numpyro.sample("mu", dist.Normal(0.0, 10.0))
            ...     numpyro.sample("y", dist.Normal(mu, 1.0), obs=y)
            >>> result = evidence(model, (5.0,))
            >>> result.reliable, abs(result.log_evidence + 3.35) < 0.02  # log N(5; 0, 101)
            (True, True)
        """
        if not 0 < tolerance < math.inf:
            raise ValueError(f"tolerance must be above 0, not {tolerance}.")
        host = self._host_type.default(next(iter(model_args), None))
        run = host.frontend.read_run(draws)
        table = None if draws is None else Table(host, draws if run is None else run.draws, None)
        bound, rng = bind(host, model, model_args, model_kwargs), Stream.PROPOSAL.of(seed)
        problem = read_problem(
            bound, as_fit(base), support, max_evaluations, checkpoint, rng, table
        )
        return run_evidence(problem, tolerance, seed, progress)
