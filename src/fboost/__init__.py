"""Boosted densities: the logic that `pyro_fboost` and `numpyro_fboost` share."""

from fboost.fitting.learners import Learner, Network
from fboost.functions import importance_sample, mix
from fboost.importance import ImportanceResult
from fboost.report import Report, Round
from fboost.space.layout import periodic
from fboost.theory import guaranteed_decrease, kl_bound, rounds_needed, theory_step

__all__ = [
    "ImportanceResult",
    "Learner",
    "Network",
    "Report",
    "Round",
    "guaranteed_decrease",
    "importance_sample",
    "kl_bound",
    "mix",
    "periodic",
    "rounds_needed",
    "theory_step",
]
