"""Boosted densities as native NumPyro distributions."""

import fboost
from fboost import *  # noqa: F403
from fboost.functions import HostFunctions
from numpyro_fboost.batches import BoostedBatch, BoostedFamily
from numpyro_fboost.distribution import BoostedDistribution
from numpyro_fboost.host import JaxHost

evidence = HostFunctions(JaxHost).evidence

__all__ = ["BoostedBatch", "BoostedDistribution", "BoostedFamily", "evidence"]
__all__ += fboost.__all__
