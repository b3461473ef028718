"""Boosted densities as native NumPyro distributions."""

import fboost
from fboost import *  # noqa: F403
from numpyro_fboost.distribution import BoostedDistribution

__all__ = ["BoostedDistribution"]
__all__ += fboost.__all__
