"""The public functions that take a BoostedDistribution of either host."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fboost.distribution import BoostedDistributionBase, as_fit
from fboost.fits.composition import mix_fits
from fboost.inference.importance import ImportanceResult, run_importance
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
