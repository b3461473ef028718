"""The loop of Cranko and Nock (2019): Q_t = Q_{t-1} exp(alpha_t c_t) / Z_t."""

from collections.abc import Iterator

from fboost.boosting.learners import Classification
from fboost.boosting.options import HARMLESS, Options, Policy
from fboost.boosting.rounds import Round
from fboost.boosting.state import BoostingState
from fboost.core import Rng
from fboost.densities.boosted import BoostedDensity

_WORTHWHILE = 0.01  # nats a row, for the time that a round adds to every evaluation
_MAX_MENDINGS = 2  # rounds that are kept for any gain, since a mode has been harmed


def boost(
    state: BoostingState, options: Options, policy: Policy, rng: Rng
) -> Iterator[tuple[BoostedDensity, Round]]:
    """Each round that is kept, with the density so far. Its Z is provisional."""
    mendings = _MAX_MENDINGS
    for _ in range(options.rounds):
        # Draw from Q_{t-1}, and train c_t to tell the data from those draws.
        negatives = state.negatives()
        task = Classification(state.positives, negatives, state.held, options.divergence)
        classifier = options.train(task, rng)

        # Choose alpha_t, cap the product, and estimate Z_t.
        trial = state.stepped(classifier, negatives.sample)

        # Keep Q_t if held-out rows prefer it.
        gain, needed = trial.record.gain, 0.0
        if options.step == "search":
            needed = max(_WORTHWHILE, policy.significance * trial.record.gain_se)
        if 0 < gain <= needed and mendings and state.harm() > HARMLESS:
            needed, mendings = 0.0, mendings - 1
        if not gain > needed:
            state.reject(trial)
            return
        state.accept(trial)
        yield trial.fit, trial.record
