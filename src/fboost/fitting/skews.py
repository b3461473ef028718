"""Fitting a skew: four numbers for each column that make it most nearly a standard normal."""

import numpy as np
from scipy.optimize import minimize

from fboost.backend import Array
from fboost.densities.warped import Skew
from fboost.fitting.sample import Sample

_BINS = 200
_SIGNIFICANT = 6.0  # nats over all rows, for a column's two further parameters
_WORTHWHILE = 0.003  # nats a row, over all columns
# A power of 1/2 gives exponential tails. Under a logarithm they could be infinite at the bound.
_POWERS = 0.65, 2.5


def fit_skew(sample: Sample) -> Skew | None:
    """None if the columns look Gaussian as they are."""
    found, gains = zip(*(_fit_column(sample, column) for column in sample.rows.T), strict=True)
    if sum(gains) < _WORTHWHILE:
        return None
    offset, log_slope, power, lean = np.transpose(found)[..., None]
    log_constant = np.asarray((np.log(power) + log_slope).sum())
    return Skew(np.exp(log_slope), offset, power, lean, log_constant)


def _fit_column(sample: Sample, column: Array) -> tuple[Array, float]:
    values, shares = _summarise(column.astype(float), sample.shares)
    mean = shares @ values
    sd = np.sqrt(shares @ (values - mean) ** 2) + 1e-9
    plain = np.array([-mean / sd, -np.log(sd), 1, 0])
    bounds = [(-10, 10), (-4, 4), _POWERS, (-2, 2)]
    best = minimize(
        loss, plain, (values, shares), "L-BFGS-B", jac=True, bounds=bounds, options={"ftol": 1e-6}
    )
    gain = loss(plain, values, shares)[0] - best.fun
    return (best.x, gain) if gain * sample.effective_size > _SIGNIFICANT else (plain, 0.0)


def _summarise(column: Array, shares: Array) -> tuple[Array, Array]:
    """The means and shares of bins of sorted rows, which narrow to single rows in the tails."""
    order = np.argsort(column)
    edges = (1 - np.cos(np.linspace(0, np.pi, _BINS))) / 2 * len(column)
    starts = np.unique(edges.round().astype(int))[:-1]
    totals = np.add.reduceat(shares[order], starts)
    return np.add.reduceat((shares * column)[order], starts) / totals, totals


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
