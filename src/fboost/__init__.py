"""Boosted densities: the logic that `pyro_fboost` and `numpyro_fboost` share."""

from fboost.boosting.learners import Learner, Network
from fboost.boosting.rounds import Round
from fboost.boosting.theory import guaranteed_decrease, kl_bound, rounds_needed, theory_step
from fboost.core import periodic
from fboost.fits.diagnosis import Diagnosis
from fboost.fits.report import Report
from fboost.fits.summary import Summary
from fboost.functions import black_box, importance_sample, mix, product
from fboost.inference.results import ImportanceResult

__all__ = [
    "Diagnosis",
    "ImportanceResult",
    "Learner",
    "Network",
    "Report",
    "Round",
    "Summary",
    "black_box",
    "guaranteed_decrease",
    "importance_sample",
    "kl_bound",
    "mix",
    "periodic",
    "product",
    "rounds_needed",
    "theory_step",
]
