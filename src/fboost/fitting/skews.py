"""Fitting a skew: four numbers for each column that make it most nearly a standard normal."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import ndtr

from fboost.backend import Array
from fboost.densities.density import LOG_SQRT_2PI
from fboost.densities.warped import Skew
from fboost.fitting.univariate import Column

_BINS = 200
_SIGNIFICANT = 6.0  # nats over all rows, for a column's two further parameters
_WORTHWHILE = 0.003  # nats a row, over all columns
# A power of 1/2 gives exponential tails. Under a logarithm they could be infinite at the bound.
_POWERS = 0.65, 2.5


class ColumnSkew(NamedTuple):
    """By default the identity."""

    offset: float = 0.0
    log_slope: float = 0.0
    power: float = 1.0
    lean: float = 0.0
    log_likelihood: float = 0.0  # of a row
    gain: float = 0.0  # over a Gaussian

    def cdf(self, values: Array) -> Array:
        inner = np.arcsinh(values * np.exp(self.log_slope) + self.offset)
        return ndtr(np.sinh(self.power * inner + self.lean))


def join_skews(columns: Sequence[ColumnSkew]) -> Skew | None:
    """None if the columns look Gaussian as they are."""
    offset, log_slope, power, lean, _, gains = np.transpose(columns)[..., None]
    if gains.sum() < _WORTHWHILE:
        return None
    log_constant = np.asarray((np.log(power) + log_slope).sum())
    return Skew(np.exp(log_slope), offset, power, lean, log_constant)


def fit_skew(column: Column) -> ColumnSkew:
    shares, values, *_ = column.bins(_BINS)
    mean = shares @ values
    sd = np.sqrt(shares @ (values - mean) ** 2) + 1e-9
    start = np.array([-mean / sd, -np.log(sd), 1, 0])
    plain = ColumnSkew(*start)._replace(log_likelihood=-0.5 - np.log(sd) - LOG_SQRT_2PI)
    # The third and fourth moments tell the gain well enough to spare most columns the search.
    deviates = (values - mean) / sd
    hope = (shares @ deviates**3) ** 2 / 12 + (shares @ deviates**4 - 3) ** 2 / 48
    if hope * column.size < _SIGNIFICANT / 4:
        return plain
    bounds = [(-10, 10), (-4, 4), _POWERS, (-2, 2)]
    best = minimize(
        loss, start, (values, shares), "L-BFGS-B", jac=True, bounds=bounds, options={"ftol": 1e-6}
    )
    gain = loss(start, values, shares)[0] - best.fun
    if gain * column.size > _SIGNIFICANT:
        return ColumnSkew(*best.x)._replace(log_likelihood=plain.log_likelihood + gain, gain=gain)
    return plain


def loss(parameters: Array, values: Array, shares: Array) -> tuple[float, Array]:
    """The negative log-likelihood up to a constant, and its gradient."""
    offset, log_slope, power, lean = parameters
    stretched = values * np.exp(log_slope)
    scaled = stretched + offset
    inner, squares = np.arcsinh(scaled), 1 + scaled * scaled
    angle = power * inner + lean
    sinh, cosh = np.sinh(angle), np.cosh(angle)
    d_angle = shares * (sinh * cosh - sinh / cosh)
    d_scaled = d_angle * power / np.sqrt(squares) + shares * scaled / squares
    value = shares @ (0.5 * sinh**2 + np.log(np.sqrt(squares) / cosh)) - log_slope - np.log(power)
    return value, np.array(
        [d_scaled.sum(), d_scaled @ stretched - 1, d_angle @ inner - 1 / power, d_angle.sum()]
    )
