"""The public functions that take a BoostedDistribution of either host."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fboost.derivations import as_fit
from fboost.distribution import BoostedDistributionBase
from fboost.fits.composition import mix_fits
from fboost.inference.importance import ImportanceResult, run_importance
from fboost.inference.products import product_fit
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
    seed: int = 0,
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
        seed: The same seed gives the same result.

    Returns:
        An `ImportanceResult`. If it is not reliable, a RuntimeWarning says why.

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
    return run_importance(bound, as_fit(q), num_samples, defensive, seed)
