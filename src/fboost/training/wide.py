"""A quick base for hundreds of columns, where a full autoregression would take minutes."""

from functools import partial

from fboost.core import Array, Progress, Rng, Sample
from fboost.training.autoregression import AutoregressionFitter
from fboost.training.covariance import raw_error
from fboost.training.cross_validation import CrossValidation
from fboost.training.mixture_path import MixturePath
from fboost.training.normality import nonlinear_gain
from fboost.training.orders import scales_first
from fboost.training.search import Base, ModelSearch
from fboost.training.warps import MAX_WARP_ROWS, as_warps, column_warps, warped
from fboost.transforms.support import SupportTransform
from fboost.transforms.transform import Warps

_FEW_COLUMNS = 4  # that are not Gaussian, which mixtures can take
_ROWS_A_COLUMN = 50  # under which a network or a classifier would find nothing
_TOP_COLUMNS = 6  # of a hierarchy, on which the others are regressed
_SLIGHT = 0.1  # of the error of a Gaussian's own moments, which a regression would add to


def has_few_rows(sample: Sample) -> bool:
    return sample.effective_size < _ROWS_A_COLUMN * sample.dim


def wide_base(
    validation: CrossValidation, support: SupportTransform, rng: Rng, tell: Progress
) -> Base | None:
    """If each column's own warp leaves little to find, perhaps once a hierarchy is undone."""
    train = validation.train
    if validation.fewest_rows < train.dim + 5:
        return None

    def best(path: MixturePath, enough: str) -> Base:
        search = ModelSearch(validation, [path], support, rng, tell)
        if not path.is_simply_gaussian():
            search.grow_mixtures()
        return search.best()._replace(enough=enough)

    path = MixturePath(validation, rng, partial(_warps, support.heavy, None))
    if path.is_simply_gaussian() or (~path.gaussian_columns).sum() <= _FEW_COLUMNS:
        return best(path, "all but a few columns are Gaussian, under any warps")
    if not has_few_rows(train):
        return None
    if left := nonlinear_gain(warped(train, path.warps)):
        order = scales_first(train.without_outliers())
        regressed = MixturePath(validation, rng, partial(_warps, support.heavy, order))
        if regressed.scores[0] > path.scores[0]:
            path, left = regressed, nonlinear_gain(warped(train, regressed.warps))
    if left > _SLIGHT * raw_error(train):
        return None
    return best(path, "the warps leave little to find")


def _warps(heavy: Array, order: Array | None, sample: Sample, rng: Rng) -> Warps:
    """Each column's own, after a regression on the first few of any order."""
    sample = sample.at_most(MAX_WARP_ROWS, rng)
    if order is None:
        return column_warps(sample, heavy)
    first = as_warps(AutoregressionFitter(sample, sweeps=2).fit(order, True, _TOP_COLUMNS))
    return first + column_warps(warped(sample, first), heavy[order])
