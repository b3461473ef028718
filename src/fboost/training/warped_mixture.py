"""One Gaussian mixture under warps that are bijections of all rows: quick, and easy to widen."""

from dataclasses import replace

import numpy as np

from fboost.core import HUGE, Rng, Sample
from fboost.densities.density import log_prob
from fboost.densities.gaussian import GaussianMixture
from fboost.densities.transformed import through
from fboost.training.em import MAX_DIM, Components, join
from fboost.training.margins import with_margins
from fboost.training.modes import ModeFitter, WideFitter
from fboost.training.orders import along_a_tree
from fboost.training.warps import WarpFitter, trial_rows, warped
from fboost.transforms.support import SupportTransform
from fboost.transforms.transform import Warps

_LEVELS = 6  # doublings of the Gaussians, each of which slows every call
_WORTHWHILE = 0.01  # nats a row, for two doublings
_WIDE_SHARE, _WIDE_VARIANCE = 0.01, 4.0  # which keep a ratio to it moderate in the tails


def warped_mixture(
    support: SupportTransform, standard: Sample, rng: Rng, levels: int = _LEVELS
) -> tuple[Warps, Warps, GaussianMixture]:
    """The margins, the warps after those, and the mixture."""
    margins = with_margins(support, standard, rng, layers=False).warps
    standard = warped(standard, margins)
    standard = replace(standard, rows=standard.rows.astype(np.float32))
    tree = along_a_tree(trial_rows(standard, rng), rng)
    warps = WarpFitter(standard, support.heavy, tree, rng)(standard, rng)
    options = [(*_best_mixture(standard, some, levels, rng), some) for some in ((), warps)]
    _, mixture, warps = max(options, key=lambda option: option[0])
    return margins, warps, mixture


def _best_mixture(
    sample: Sample, warps: Warps, levels: int, rng: Rng
) -> tuple[float, GaussianMixture]:
    """Of the warped rows, with its score on held-out ones."""
    train, held = sample.split(8, rng)
    train = warped(train, warps).without_outliers()
    first = Components.of(train)
    wide = first._replace(covariances=_WIDE_VARIANCE * first.covariances).weighing(_WIDE_SHARE)
    fitter = ModeFitter(train) if train.dim <= MAX_DIM else WideFitter(train)
    parts, found = first, []
    for level in range(levels + 1):
        mixture = join(parts.weighing(1 - _WIDE_SHARE), wide).density()
        score = float(held.shares @ log_prob(through(warps, mixture), held.rows).clip(-HUGE))
        found.append((score - _WORTHWHILE / 2 * level, mixture))
        best = max(found, key=lambda pair: pair[0])
        if level == levels or (level >= 3 - 2 * (train.dim > MAX_DIM) and best in found[:-2]):
            break
        parts = fitter.grow(parts, rng)
    return best
