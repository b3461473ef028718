"""Boosted densities as native Pyro distributions."""

import fboost
from fboost import *  # noqa: F403
from fboost.functions import HostFunctions
from pyro_fboost.batches import BoostedBatch, BoostedFamily
from pyro_fboost.distribution import BoostedDistribution
from pyro_fboost.host import TorchHost

evidence = HostFunctions(TorchHost).evidence

__all__ = ["BoostedBatch", "BoostedDistribution", "BoostedFamily", "evidence"]
__all__ += fboost.__all__
