"""Boosted densities as native Pyro distributions."""

import fboost
from fboost import *  # noqa: F403
from pyro_fboost.distribution import BoostedDistribution

__all__ = ["BoostedDistribution"]
__all__ += fboost.__all__
