"""A map from the unit cube to about a fit's density, and the exact ratio of the two."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr, ndtri

from fboost.core import NUMPY, Array, Shape, as_rows, fixed_stream, map_arrays
from fboost.densities.density import Density, log_prob
from fboost.densities.gaussian import GaussianMixture
from fboost.densities.transformed import standard_form
from fboost.fits.cdf import DistributionFunction
from fboost.fits.fit import Fit, sample_of
from fboost.training.warped_mixture import warped_mixture
from fboost.transforms.support import SupportTransform

_ROWS, _CELLS = 20_000, 500_000  # of the fit's draws, which fix a few dozen Gaussians


@dataclass(frozen=True)
class UnitCube:
    """Rosenblatt's transform of a Gaussian mixture, and then the way back through a support."""

    density: Density  # the fit's, in float64
    support: SupportTransform
    mixture: GaussianMixture | None  # None where the support itself leads to the cube

    @classmethod
    def of(cls, fit: Fit) -> Self:
        if normal := fit.gaussian:
            mixture = GaussianMixture.from_parameters(
                np.zeros(1), normal.mean[None], normal.root.T[None]
            )
            return cls(fit.density, standard_form(fit.support, fit.density).support, mixture)
        if fit.layout.size == 1:
            return cls(fit.density, DistributionFunction.of(fit).support, None)
        rng, support = fixed_stream(), fit.support
        sample = sample_of(
            fit.layout, fit.density, max(min(_ROWS, _CELLS // support.dim), 10 * support.dim), rng
        )
        margins, warps, mixture = warped_mixture(support, support.standardise(sample, float), rng)
        warps = map_arrays(margins + warps, lambda array: array.astype(float))
        return cls(fit.density, replace(support, warps=warps), mixture)

    def transform(self, uniform: Array) -> Array:
        """Points of the unit cube (..., d), as flat rows (..., d).

        Where the support has fewer dimensions than columns, as a simplex does, the last coordinates
        of the cube play no part.
        """
        cube, batch = self._rows(uniform)
        if not ((cube >= 0) & (cube <= 1)).all():
            raise ValueError("transform takes points of the unit cube, between 0 and 1.")
        rows = cube[:, : self.support.dim].clip(1e-30, np.nextafter(1, 0))
        if self.mixture is not None:
            rows = _rosenblatt(self.mixture, ndtri(rows))
        return self.support.inverse_rows(NUMPY, rows).reshape(*batch, self.support.size)

    def log_correction(self, values: Array) -> Array:
        """At flat rows (..., d): log q less the log-density of `transform`'s results, (...)."""
        rows, batch = self._rows(values)
        standard, log_map = self.support.forward(NUMPY, rows)
        if self.mixture is not None:
            log_map = log_map + self.mixture.log_prob(NUMPY, standard)
        log_ratio = log_prob(self.density, rows) - np.where(log_map > -np.inf, log_map, 0)
        return log_ratio.reshape(batch)[()]

    def _rows(self, values: Array) -> tuple[Array, Shape]:
        return as_rows(np.atleast_1d(np.asarray(values, float)), (self.support.size,))


def _rosenblatt(mixture: GaussianMixture, scores: Array) -> Array:
    """Each column in turn is the quantile, at that normal score, of its mixture given the last."""
    means, roots = mixture.means, mixture.roots
    if len(means) == 1:
        return means + scores @ roots[0].T
    rows, white = np.empty_like(scores), np.zeros((len(means), *scores.shape))
    log_weights = mixture.log_weights[:, None] + 0 * scores[:, 0]
    for at in range(scores.shape[1]):
        centres = means[:, at, None] + (white @ roots[:, at, :, None])[..., 0]
        widths, side = roots[:, at, at, None], np.where(scores[:, at] > 0, -1, 1)
        weights = np.exp(log_weights - NUMPY.logsumexp(log_weights))
        # From the nearer end, where a probability has its digits.
        rows[:, at] = side * _quantile(weights, side * centres, widths, side * scores[:, at])
        white[..., at] = (rows[:, at] - centres) / widths
        log_weights = log_weights - 0.5 * white[..., at] ** 2 - np.log(widths)
    return rows


def _quantile(weights: Array, centres: Array, widths: Array, score: Array) -> Array:
    """Newton's method on the normal score, within a bracket that the components give."""
    own = centres + widths * score
    low, high, value = own.min(0), own.max(0), (weights * own).sum(0)
    with np.errstate(all="ignore"):
        for step in range(200):
            white = (value - centres) / widths
            found = ndtri((weights * ndtr(white)).sum(0))
            if (
                settled := (np.abs(found - score) < 1e-10) | (high - low < 1e-14 * np.abs(value))
            ).all():
                break
            low, high = np.where(found < score, value, low), np.where(found < score, high, value)
            slope = (weights / widths * np.exp(0.5 * (found**2 - white**2))).sum(0)
            newton = value + (score - found) / slope
            # Newton's steps can cycle across a gap, so now and then the bracket is halved anyway.
            trusted = (newton > low) & (newton < high) & (step % 8 < 7)
            value = np.where(settled, value, np.where(trusted, newton, (low + high) / 2))
    return value
