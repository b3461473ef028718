"""The variational bounds J = E_P[on_data(c)] + E_Q[on_model(c)], up to constants.

Each is written in the logit c, never in the odds, and is least at c = log dP/dQ.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fboost.core import NUMPY, Array


class Loss(NamedTuple):
    value: Callable[[Array], Array]
    slope: Callable[[Array], Array]


class Divergence(NamedTuple):
    on_data: Loss
    on_model: Loss


def _exponential(rate: float, size: float = 1.0) -> Loss:
    return Loss(lambda c: size * np.exp(rate * c), lambda c: size * rate * np.exp(rate * c))


def _linear(rate: float) -> Loss:
    return Loss(lambda c: rate * c, lambda c: np.full_like(c, rate))


def _logistic(sign: float) -> Loss:
    return Loss(lambda c: NUMPY.softplus(sign * c), lambda c: sign * NUMPY.sigmoid(sign * c))


DIVERGENCES = {
    "gan": Divergence(_logistic(-1), _logistic(1)),
    "kl": Divergence(_linear(-1), _exponential(1)),
    "reverse_kl": Divergence(_exponential(-1), _linear(1)),
    "hellinger": Divergence(_exponential(-0.5), _exponential(0.5)),
    "pearson": Divergence(_exponential(1, -2), _exponential(2)),
}
