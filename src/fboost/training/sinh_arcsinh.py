"""Fitting a sinh-arcsinh: the four numbers that make a column most nearly a standard normal."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr

from fboost.core import Array
from fboost.densities.density import LOG_SQRT_2PI
from fboost.training.univariate import Column
from fboost.transforms.sinh_arcsinh import SinhArcsinh

_BINS = 200  # which narrow to single rows in the tails, so that the search costs the same at any n
_SIGNIFICANT = 6.0  # nats over all rows, which chance gives two parameters in one column of 400
_WORTHWHILE = 0.003  # nats a row over all columns, for the time that the warp adds
# A power of 1/2 gives exponential tails. Under a logarithm they could be infinite at the bound.
_POWERS = 0.65, 2.5


class SinhArcsinhFit(NamedTuple):
    """By default the identity."""

    offset: float = 0.0
    log_slope: float = 0.0
    power: float = 1.0
    skew: float = 0.0
    log_likelihood: float = 0.0  # of a row
    gain: float = 0.0  # over a Gaussian

    def cdf(self, values: Array) -> Array:
        inner = np.arcsinh(values * np.exp(self.log_slope) + self.offset)
        return ndtr(np.sinh(self.power * inner + self.skew))


def joint_sinh_arcsinh(columns: Sequence[SinhArcsinhFit]) -> SinhArcsinh | None:
    """None if the columns look Gaussian as they are."""
    offset, log_slope, power, skew, _, gains = np.transpose(columns)[..., None]
    if gains.sum() < _WORTHWHILE:
        return None
    return SinhArcsinh.from_parameters(np.exp(log_slope), offset, power, skew)


def fit_sinh_arcsinh(column: Column) -> SinhArcsinhFit:
    shares, values, *_ = column.bins(_BINS)
    mean = shares @ values
    sd = np.sqrt(shares @ (values - mean) ** 2) + 1e-9
    start = np.array([-mean / sd, -np.log(sd), 1, 0])
    plain = SinhArcsinhFit(*start)._replace(log_likelihood=-0.5 - np.log(sd) - LOG_SQRT_2PI)
    # The third and fourth moments tell the gain well enough to spare most columns the search.
    deviates = (values - mean) / sd
    projected = (shares @ deviates**3) ** 2 / 12 + (shares @ deviates**4 - 3) ** 2 / 48
    if projected * column.size < _SIGNIFICANT / 4:
        return plain
    bounds = [(-10, 10), (-4, 4), _POWERS, (-2, 2)]
    options = {"jac": True, "bounds": bounds, "options": {"ftol": 1e-6}}
    best = minimize(loss, start, (values, shares), "L-BFGS-B", **options)
    gain = loss(start, values, shares)[0] - best.fun
    if gain * column.size > _SIGNIFICANT:
        return SinhArcsinhFit._make([*best.x, plain.log_likelihood + gain, gain])
    return plain


def loss(parameters: Array, values: Array, shares: Array) -> tuple[float, Array]:
    """The negative log-likelihood up to a constant, and its gradient."""
    offset, log_slope, power, skew = parameters
    stretched = values * np.exp(log_slope)
    scaled = stretched + offset
    inner, squares = np.arcsinh(scaled), 1 + scaled * scaled
    angle = power * inner + skew
    sinh, cosh = np.sinh(angle), np.cosh(angle)
    d_angle = shares * (sinh * cosh - sinh / cosh)
    d_scaled = d_angle * power / np.sqrt(squares) + shares * scaled / squares
    value = shares @ (0.5 * sinh**2 + np.log(np.sqrt(squares) / cosh)) - log_slope - np.log(power)
    slopes = d_scaled.sum(), d_scaled @ stretched - 1, d_angle @ inner - 1 / power, d_angle.sum()
    return value, np.array(slopes)
