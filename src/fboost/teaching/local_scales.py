"""Finding the local scales of a non-centred model from its gradients, and learning the rest.

If the data see z only through z exp(s), then d/ds = z d/dz for the likelihood. So the target's
gradient by s is that of s's own prior, plus z (d/dz + precision z) for each z that it scales.
"""

from dataclasses import replace

import numpy as np

from fboost.core import NUMPY, Array, Rng, least_squares, to_float32
from fboost.densities.local_scales import LocalScales, ScaledSurrogate
from fboost.teaching.lessons import STEPS, WIDTH
from fboost.teaching.regression import SurrogateTrainer
from fboost.teaching.teacher import Evaluations
from fboost.transforms.support import SupportTransform

_MANY = 8  # scales, of which a network can learn fewer as they are
# In standard units. The first ramp is a straight line wherever there is mass.
_KNOTS, _SHARPNESS = np.append(-12, np.arange(-4, 4.1, 0.5))[:, None, None], 3.0
_LEAST_POWER = 0.25  # of a scale, in a product: a variance has a half
_UNEXPLAINED = 0.02  # a mean squared gradient, which is twice the KL that dropping a column costs
_ROWS_A_TERM = 4


def local_scales(support: SupportTransform, draws: Evaluations) -> LocalScales | None:
    """If there are many."""
    links, (count, dim) = support.links, draws.rows.shape
    positive = np.flatnonzero((links.lower > 0) & (links.upper == 0))
    places = np.stack(support.unbounded_columns())
    real, flat = places[:, (links.lower + links.upper)[places[0]] == 0]
    if min(len(positive), len(real)) < _MANY or count < _ROWS_A_TERM * (2 * len(real) + 20):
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
    if len(pure) < _MANY:
        return None
    scaled, pick = pairs[0].any(1), np.eye(dim)
    exponents, pulls = pairs[:, scaled]
    found = LocalScales(
        normals=pick[real[scaled]],
        origins=origins[scaled],
        precisions=(exponents * pulls).sum(1) / (exponents**2).sum(1),
        exponents=exponents,
        others=np.delete(pick, [*real[scaled], *pure], axis=0),
        scales=pick[list(pure)],
        knots=_KNOTS,
        weights=np.transpose(list(pure.values())),
        sharpness=_SHARPNESS,
    )
    return to_float32(found)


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
    # Without the walls around its range: a likelihood may be flat, and the step is bounded.
    network = trainer.run(1.0)
    return ScaledSurrogate(scales, replace(network, stiffness=0 * network.stiffness))
