"""What trains one round's classifier to tell the data from the current fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from fboost.boosting.divergences import Divergence
from fboost.core import NUMPY, Array, Rng, Sample
from fboost.densities.classifiers import ACTIVATIONS, Classifiers, UserClassifiers, UserLearner

_MAX_BOUND = 20.0  # past this, the odds that `pearson` squares overflow in float32


@runtime_checkable
class Learner(Protocol):
    """Your own classifier, for the `learner` of `fit`. Any object with these members will do.

    It sees rows (n, d) as the host's arrays, unconstrained and standardised. Its logit c becomes
    the round's factor exp(alpha c), and is best at c = log dP/dQ. A saved file keeps the
    parameters but not the code, so `load` takes the learner again.

    Example:
        >>> import numpy as np
        >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
        >>> from numpyro.distributions import Normal
        >>> class Discriminant:
        ...     bound = 5.0
        ...     def fit(self, positives, negatives, seed):
        ...         return [positives.mean(0) - negatives.mean(0)]
        ...     def logit(self, parameters, rows):
        ...         return rows @ parameters[0]
        >>> draws = np.random.default_rng(0).normal(1, 1, 2000)
        >>> q = BoostedDistribution.fit(draws, base=Normal(0.0, 1.0), learner=Discriminant())
        >>> bool(abs(q.mean - 1) < 0.2)
        True
    """

    bound: float
    """The largest logit, c*. Logits past it are clipped."""

    def fit(self, positives: Array, negatives: Array, seed: int) -> Sequence[Array]:
        """Train one round's classifier.

        Args:
            positives: Rows of the data, (n, d), repeated by their weights.
            negatives: As many draws from the current fit.
            seed: For any randomness of its own.

        Returns:
            The arrays that `logit` will be given.
        """

    def logit(self, parameters: Sequence[Array], rows: Array) -> Array:
        """Classify, in differentiable operations of the host.

        Args:
            parameters: What `fit` returned.
            rows: (n, d).

        Returns:
            The log-odds (n,) that each row is data.
        """


@dataclass(frozen=True, kw_only=True)
class Network:
    """The built-in classifier: a perceptron whose logit is `bound * tanh(output / bound)`.

    Args:
        widths: The units in each hidden layer.
        activation: "silu", "tanh", "softplus", "relu" or "selu". NUTS prefers the first three.
        bound: The largest logit, c*.
        waves: Fourier features beside the first hidden layer: sines at learned frequencies.
        hints: Whether its features include the base's residuals and log-density.

    Raises:
        ValueError: If an option is out of range.

    Example:
        >>> import numpy as np
        >>> from numpyro_fboost import BoostedDistribution, Network  # or pyro_fboost
        >>> draws = np.random.default_rng(0).exponential(size=1000)
        >>> learner = Network(widths=(8, 8), activation="tanh", bound=2.0)
        >>> q = BoostedDistribution.fit(draws, base="gaussian", learner=learner, rounds=1)
        >>> q.report.rounds[0].c_star
        2.0
    """

    widths: Sequence[int] = (48, 48)
    activation: str = "silu"
    bound: float = 10.0
    waves: int = 32
    hints: bool = True

    def __post_init__(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise ValueError(
                f"activation must be one of {list(ACTIVATIONS)}, not {self.activation!r}."
            )
        if not self.widths or min(self.widths) < 1 or self.waves < 0:
            raise ValueError(
                "widths needs at least one positive width, and waves cannot be negative."
            )
        if not 0 < self.bound <= _MAX_BOUND:
            raise ValueError(f"bound must be above 0 and at most {_MAX_BOUND:g}, not {self.bound}.")


class Examples(NamedTuple):
    """Rows of one class, with the features (n, f) about each."""

    sample: Sample
    features: Array
    log_base: Array

    def take(self, index: Array) -> Examples:
        return Examples(self.sample[index], self.features[index], self.log_base[index])

    def logits(self, classifiers: Classifiers) -> Array:
        """(n, T)"""
        dim = self.sample.dim
        both = np.hstack([self.sample.rows, self.features])
        return NUMPY.map_rows(lambda x: classifiers.logits(NUMPY, x[:, :dim], x[:, dim:].T).T, both)


class Classification(NamedTuple):
    positives: Examples
    negatives: Examples
    held_positives: Examples
    divergence: Divergence


def train_user_learner(learner: UserLearner, task: Classification, rng: Rng) -> Classifiers:
    # Classes of equal size, since unequal ones would shift the logit.
    count = min(len(task.negatives.sample), 4 * len(task.positives.sample))
    host, classes = learner.host, (task.positives.sample, task.negatives.sample)
    positives, negatives = (host.to_host(one.rows[one.draw(count, rng)]) for one in classes)
    seed = int(rng.integers(2**31))
    with host.seeded(seed):
        found = learner.learner.fit(positives, negatives, seed)
    parameters = tuple(np.array(host.to_numpy(array)) for array in found)
    return UserClassifiers(float(learner.learner.bound), learner, (parameters,))
