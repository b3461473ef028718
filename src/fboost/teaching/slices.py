"""A mixture of Gaussians for many columns, from gradients.

A posterior is often nearly Gaussian once a few directions are fixed, such as a hierarchy's scales.
The gradient strays most from a Gaussian's along those (Zahm et al. 2022). So the rows are sliced
along them, and each slice's gradients give its Gaussian from far fewer rows than its moments would.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from fboost.core import JITTER, NEGLIGIBLE, NUMPY, Array, Sample
from fboost.densities.gaussian import GaussianMixture
from fboost.teaching.gaussian import from_gradients
from fboost.training.em import Components, join
from fboost.transforms.transform import Warps, forward_all

_SPACING = 0.8  # standard deviations along the direction
_CENTRES, _OVERLAP = (
    _SPACING * np.arange(-5, 6)[:, None],
    1.4,
)  # and a factor on each variance there
_FLATTENING = 0.6  # a power of the weights and of each slice's mass, which favours the tails
_SLANTED = 1.5  # how much more a slanted direction must stray than any column's, to be taken
_STEP = 1e-3  # of the differences that give a warp's derivatives, in float64


def sliced_mixture(sample: Sample, gradients: Array, warps: Warps) -> GaussianMixture:
    """After these warps, of each column alone. The sample is weighted from a wider proposal."""
    rows, gradients = _through(warps, sample.rows.astype(float), gradients.astype(float))
    mean, covariance = (sample := replace(sample, rows=rows)).moments()
    root = np.linalg.cholesky(covariance + JITTER * np.eye(sample.dim)).T
    white, slopes = (rows - mean) @ np.linalg.inv(root), gradients @ root.T
    axes = _axes(replace(sample, rows=white), slopes, root / np.linalg.norm(root, axis=0))
    white, slopes, root = white @ axes, slopes @ axes, axes.T @ root

    found = []
    for owned in special.softmax(-(((white[:, 0] - _CENTRES) / _SPACING) ** 2), axis=0):
        kept = owned > 0.02
        own = Sample.independent(white, owned * sample.weights)[kept]
        flat = replace(own, weights=own.weights**_FLATTENING)
        if len(own) and flat.effective_size > sample.dim + 10:
            centre, spread = _slice(
                flat, slopes[kept], *replace(own, rows=own.rows[:, :1]).moments()
            )
            count = (owned @ sample.shares) ** _FLATTENING
            found.append(
                Components(
                    np.array([count]), (mean + centre @ root)[None], (root.T @ spread @ root)[None]
                )
            )
    return join(*found or [Components.of(sample)]).density()


def _through(warps: Warps, rows: Array, gradients: Array) -> tuple[Array, Array]:
    """For warps of each column alone."""
    if not warps:
        return rows, gradients
    below, at, above = (forward_all(NUMPY, warps, rows + step)[0] for step in (-_STEP, 0, _STEP))
    slopes = np.maximum((above - below) / (2 * _STEP), NEGLIGIBLE)
    return at, (gradients - (above - 2 * at + below) / _STEP**2 / slopes) / slopes


def _axes(white: Sample, slopes: Array, columns: Array) -> Array:
    """Orthogonal ones, with the direction to slice along first."""
    slips = slopes + white.rows
    strays = replace(white, rows=slips).moments()[1]
    variances, axes = np.linalg.eigh(strays)
    own = np.einsum("ij,ij->j", columns, strays @ columns)
    first = axes[:, -1] if variances[-1] > _SLANTED * own.max() else columns[:, own.argmax()]
    return np.linalg.qr(np.column_stack([first, np.eye(white.dim)]))[0]


def _slice(sample: Sample, slopes: Array, mean: Array, covariance: Array) -> tuple[Array, Array]:
    """The Gaussian with these moments of the first coordinates, and the rest's own given those."""
    count, dim = len(mean), sample.dim
    covariance = _OVERLAP * covariance + 1e-10 * np.eye(count)
    if count == dim:
        return mean, covariance
    terms = np.vstack([np.ones(len(sample)), (sample.rows[:, :count] - mean).T])
    both = np.hstack([sample.rows[:, count:], slopes[:, count:]])
    trends = np.linalg.pinv((terms * sample.shares) @ terms.T) @ (terms * sample.shares) @ both
    left, left_slopes = np.hsplit(both - terms.T @ trends, 2)
    root = from_gradients(replace(sample, rows=left), left_slopes).root
    trend, pull = np.hsplit(trends, 2)
    trend = trend + pull @ root.T @ root
    along = np.hstack([np.eye(count), trend[1:]])
    return np.append(mean, trend[0]), along.T @ covariance @ along + np.pad(
        root.T @ root, (count, 0)
    )
