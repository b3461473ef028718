"""What the user asks of boosting, and what its base calls for."""

import math
import numbers
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from fboost.boosting.divergences import DIVERGENCES, Divergence
from fboost.boosting.learners import Classification, Learner, Network, train_user_learner
from fboost.boosting.perceptron import train_perceptron
from fboost.core import Host, Rng
from fboost.densities.classifiers import Classifiers, UserLearner

_MAX_ROUNDS = 20  # by default; held-out rows end nearly every fit long before

HARMLESS = 0.003  # a shift of mass that the draws can hardly measure
PROMISED_ACCEPTANCE = 0.02  # of the exact sampler, so that a draw costs at most fifty proposals


class Policy(NamedTuple):
    min_rows: int  # independent ones, below which a round cannot be judged
    significance: float  # standard errors of held-out gain that a round needs
    min_acceptance: float  # of the sampler, which sets the highest cap
    moves_envelope: bool  # whether it follows a fit that has left the base behind
    uses_radial: bool  # whether a mixture on the data is among a network's features
    max_harm: float  # to a mode's mass,
    chance_harm: float  # plus this many of the rows' own standard errors
    max_leverage: float  # of one row in a column's variance, for its sd to be watched too


# A base that was chosen for these rows leaves mostly noise to find, and the same held-out rows
# stop the training too, so a round is tested at 4 sigma. A great boost is a classifier's mistake.
FOR_A_CLOSE_BASE = Policy(700, 2.0, 0.15, False, False, 2 * HARMLESS, 0.0, 0.03)
# For a fitted step, 1.25 standard errors are a likelihood-ratio test at 2.5 sigma. Such a base has
# a mass right only by luck, so a round may miss it by as much as chance.
FOR_ANY_BASE = Policy(60, 1.25, 2 * PROMISED_ACCEPTANCE, True, True, 0.02, 1.0, 0.0)


class Options(NamedTuple):
    rounds: int
    divergence: Divergence
    step: str | float  # "search", "theory" or a number
    train: Callable[[Classification, Rng], Classifiers]
    sampler: str
    reads_features: bool  # whether the classifiers see more than the rows
    is_customised: bool = False  # whether the user has said how classifiers are to be trained


def read_options(
    host: Host,
    rounds: int | None = None,
    divergence: str = "gan",
    step: Any = "search",
    learner: Network | Learner | None = None,
    sampler: str = "auto",
) -> Options:
    if rounds is not None and (not isinstance(rounds, numbers.Integral) or rounds < 0):
        raise ValueError(f"rounds must be None or a whole number from 0 up, not {rounds!r}.")
    if divergence not in DIVERGENCES:
        raise ValueError(f"divergence must be one of {list(DIVERGENCES)}, not {divergence!r}.")
    is_positive = isinstance(step, numbers.Real) and 0 < float(step) < math.inf
    if step not in ("search", "theory") and not is_positive:
        raise ValueError(f"step must be 'search', 'theory' or a positive number, not {step!r}.")
    if sampler not in ("auto", "nuts"):
        raise ValueError(f"sampler must be 'auto' or 'nuts', not {sampler!r}.")
    match Network() if learner is None else learner:
        case Network() as network:
            train, reads_features = partial(train_perceptron, network), network.hints
        case Learner() as own if 0 < own.bound < math.inf:
            train, reads_features = partial(train_user_learner, UserLearner(host, own)), False
        case _:
            raise TypeError(
                "learner must be a Network(...), or have fit, logit and a positive bound as "
                "Learner describes."
            )
    most = _MAX_ROUNDS if rounds is None else int(rounds)
    customised = (divergence, step, learner, sampler) != ("gan", "search", None, "auto")
    return Options(most, DIVERGENCES[divergence], step, train, sampler, reads_features, customised)
