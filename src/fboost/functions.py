"""The public functions that take a BoostedDistribution of either host."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fboost import composition, importance
from fboost.distribution import Boosting
from fboost.targets import bind


def mix(parts: Sequence[Any], weights: Sequence[float] | None = None) -> Any:
    """The exact mixture of fits and other distributions of the host, by default in equal parts."""
    lead = next((part for part in parts if isinstance(part, Boosting)), None)
    if lead is None:
        raise TypeError(
            "mix needs at least one BoostedDistribution. Mix others with the host's own mixtures."
        )
    return lead._from_numpy(composition.mix(lead._host, parts, weights), lead._host)


def importance_sample(
    model: Callable[..., Any],
    q: Boosting,
    num_samples: int,
    model_args: Sequence[Any] = (),
    model_kwargs: Mapping[str, Any] | None = None,
    *,
    defensive: float | None = None,
    seed: int = 0,
) -> importance.ImportanceResult:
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
    """
    if not isinstance(q, Boosting):
        raise TypeError(f"q must be a BoostedDistribution, not {type(q).__name__}.")
    bound = bind(q._host, model, model_args, model_kwargs)
    return importance.importance_sample(bound, q._numpy_fit(), num_samples, defensive, seed)
