"""Finding the local scales of a non-centred model from its gradients, and learning the rest.

If the data see z only through z exp(s), then d/ds = z d/dz for the likelihood. So the target's
gradient by s is that of s's own prior, plus z (d/dz + precision z) for each z that it scales.
"""

from typing import NamedTuple

import numpy as np

from fboost.core import FAR, NEGLIGIBLE, NUMPY, Array, Rng, least_squares, to_float32
from fboost.densities.local_scales import LocalScales, ScaledSurrogate
from fboost.teaching.lessons import STEPS, WIDTH
from fboost.teaching.regression import SurrogateTrainer
from fboost.teaching.teacher import Evaluations
from fboost.transforms.autoregressive import SparseAutoregressive
from fboost.transforms.support import SupportTransform
from fboost.transforms.transform import Warps

_MANY = 8  # scales, of which a network can learn fewer as they are
# In standard units. The first ramp is a straight line wherever there is mass.
_KNOTS, _SHARPNESS = np.append(-12, np.arange(-4, 4.1, 0.5))[:, None, None], 3.0
_LEAST_POWER = 0.25  # of a scale, in a product: a variance has a half
_UNEXPLAINED = 0.02  # a mean squared gradient, which is twice the KL that dropping a column costs
_ROWS_A_TERM = 2
_POWERS, _WORTH_CENTRING = np.linspace(0, 1, 11), 0.5  # of a scale; and nats a row
_LOG_REACH = 15.0  # of a scale's logarithm


class _Scaling(NamedTuple):
    """Of m normal variables."""

    columns: Array  # (m,)
    origins: Array  # (m, 1)
    exponents: Array  # (m, d)
    precisions: Array
    pure: dict[int, Array]  # the ramps' weights, for each scale that enters nowhere else


def _scaling(support: SupportTransform, draws: Evaluations, fewest: int) -> _Scaling | None:
    links, draws = support.links, draws.take(draws.is_sound)
    count, dim = draws.rows.shape
    positive = np.flatnonzero((links.lower > 0) & (links.upper == 0))
    places = np.stack(support.unbounded_columns())
    real, flat = places[:, (links.lower + links.upper)[places[0]] == 0]
    if min(len(positive), len(real)) < fewest or count < _ROWS_A_TERM * (2 * len(real) + 20):
        return None
    columns, gradients = draws.rows.T.astype(float), draws.gradients.T.astype(float)
    origins = -support.inverse_rows(NUMPY, np.zeros((1, dim))).T[flat] / links.slope[real, None]
    normals, ones = columns[real] - origins, np.ones(count)
    terms = np.stack([normals * gradients[real], normals**2])

    def regress(column: int, used: Array) -> tuple[Array, Array, float]:
        """The coefficients of the terms (2, used), those of the ramps, and what is left."""
        ramps = _SHARPNESS * NUMPY.sigmoid(_SHARPNESS * (columns[column] - _KNOTS[:, 0]))
        both = np.vstack([*terms[:, used], ramps])
        found = least_squares(both, gradients[column], ones)
        left = float(np.mean((gradients[column] - found @ both) ** 2))
        return found[: -len(ramps)].reshape(2, -1), found[-len(ramps) :], left

    pairs, pure = np.zeros((2, len(real), dim)), {}
    for column in positive.tolist():
        powers = regress(column, np.ones(len(real), bool))[0][0] / links.slope[column]
        used = np.abs(powers) > _LEAST_POWER
        pairs[:, used, column], ramps, left = regress(column, used)
        if used.any() and left < _UNEXPLAINED:
            pure[column] = ramps
    if len(pure) < fewest:
        return None
    exponents, pulls = pairs[:, scaled := pairs[0].any(1)]
    precisions = (exponents * pulls).sum(1) / (exponents**2).sum(1)
    return _Scaling(real[scaled], origins[scaled], exponents, precisions, pure)


def local_scales(support: SupportTransform, draws: Evaluations) -> LocalScales | None:
    """If there are many."""
    if (found := _scaling(support, draws, _MANY)) is None:
        return None
    pick = np.eye(support.dim)
    scales = LocalScales(
        normals=pick[found.columns],
        origins=found.origins,
        precisions=found.precisions,
        exponents=found.exponents,
        others=np.delete(pick, [*found.columns, *found.pure], axis=0),
        scales=pick[list(found.pure)],
        knots=_KNOTS,
        weights=np.transpose(list(found.pure.values())),
        sharpness=_SHARPNESS,
    )
    return to_float32(scales)


def centring(support: SupportTransform, draws: Evaluations) -> Warps:
    """Each z times the power of its scale that leaves it most nearly Gaussian, if that gains.

    Where the data fix a product, z lies on a ridge that no sampler or mixture can follow far
    (Gorinova, Moore and Hoffman 2020).
    """
    if (found := _scaling(support, draws, 1)) is None:
        return ()
    columns, dim = draws.rows.T.astype(float), support.dim
    normals, logs = columns[found.columns] - found.origins, found.exponents @ columns
    deviations = logs - logs.mean(1, keepdims=True)

    def cost(power: float) -> Array:
        products = normals * np.exp(power * deviations.clip(-_LOG_REACH, _LOG_REACH))
        explained = (products * deviations).mean(1) ** 2 / deviations.var(1)
        return 0.5 * np.log(products.var(1) - explained + NEGLIGIBLE)

    costs = np.stack([cost(power) for power in _POWERS])
    if (costs[0] - costs.min(0)).sum() < _WORTH_CENTRING:
        return ()
    linear, bias = np.zeros((2, dim, dim)), np.zeros((2, dim, 1))
    powers = _POWERS[costs.argmin(0), None]
    linear[1, found.columns], bias[0, found.columns] = powers * found.exponents, found.origins
    order, far = np.argsort(linear[1].any(1), kind="stable"), np.full((dim, 1), FAR)
    warp = SparseAutoregressive.from_parameters(
        order,
        np.zeros((2 * dim, 1)),
        linear=linear[:, order][..., order].reshape(2 * dim, dim),
        bias=bias[:, order].reshape(2 * dim, 1),
        slopes=np.zeros((2, dim)),
        offsets=np.zeros((2, 1)),
        lowest=-far,
        highest=far,
        widest=np.full((dim, 1), -_LOG_REACH),
        narrowest=np.full((dim, 1), _LOG_REACH),
        keeps_order=True,
    )
    return (to_float32(warp),)


def scaled_surrogate(
    scales: LocalScales, draws: Evaluations, weights: Array, rng: Rng
) -> ScaledSurrogate:
    features, log_prior = scales.features(NUMPY, draws.rows)
    normals = draws.rows @ scales.normals.T - scales.origins.T
    by_normals = draws.gradients @ scales.normals.T + scales.precisions * normals
    by_products = by_normals * np.exp(-draws.rows @ scales.exponents.T)
    by_others = (draws.gradients - (by_normals * normals) @ scales.exponents) @ scales.others.T
    rest = Evaluations(features, draws.values - log_prior, np.hstack([by_products, by_others]))
    trainer = SurrogateTrainer(rest, weights, None, rng)
    trainer.begin(WIDTH, STEPS)
    return ScaledSurrogate(scales, trainer.run_for_a_step())
