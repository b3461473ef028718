"""Choosing the base: the cheapest that is enough, from a Gaussian up to a blend with networks."""

from typing import NamedTuple

import numpy as np

from fboost.core import Array, Host, Layout, Progress, Rng, Sample, to_float32
from fboost.densities.density import Density
from fboost.densities.gaussian import Gaussian, GaussianMixture
from fboost.densities.regression import MixtureRegression
from fboost.densities.student import StudentT
from fboost.training.capacity import has_many_rows
from fboost.training.covariance import raw_error, shrunk_moments
from fboost.training.cross_validation import CrossValidation
from fboost.training.made import View
from fboost.training.mixture_path import MixturePath
from fboost.training.orders import along_a_tree, leaves_last
from fboost.training.search import Base, ModelSearch
from fboost.training.warps import MAX_WARP_ROWS, WarpFitter, column_warps, trial_rows
from fboost.training.wide import has_few_rows, wide_base
from fboost.transforms.support import SupportTransform

# Independent rows, below which these have more parameters than the rows can fix.
MIN_WARP_ROWS, _MIN_NETWORK_ROWS = 40, 300
_PLANE = 2  # columns, in which mixtures do all that a network can
_MANY_COLUMNS = 20  # among which a warp will leave one or two not quite Gaussian
_WIDE = 128  # columns
_SLIGHT = 0.02  # nats a row that mixtures find there, after which a classifier would find nothing


class TrainingSet(NamedTuple):
    layout: Layout
    support: SupportTransform
    train: Sample  # standardised
    held: Sample  # likewise, and empty if there are few rows


def choose_base(
    host: Host, data: TrainingSet, rng: Rng, tell: Progress, networks: bool = True
) -> Base:
    _, support, train, held = data
    dim, size = train.dim, train.effective_size
    validation = CrossValidation(train, held, _floor(support, train.given), rng)
    # In a wide posterior, most columns are Gaussian or nearly so, and all else is slow.
    is_wide = dim > _WIDE and not train.given
    if is_wide and (base := wide_base(validation, support, rng, tell)):
        return base
    plain = MixturePath(validation, rng)
    paths = [plain]
    search = ModelSearch(validation, paths, support, rng, tell)
    if plain.is_simply_gaussian():
        return search.blend(plain.candidates[:1])._replace(enough="the rows look simply Gaussian")
    if size <= MIN_WARP_ROWS or validation.fewest_rows < dim + 5:
        search.grow_mixtures()
        return search.best()
    tell(0, "warps")
    tree = along_a_tree(trial_rows(train, rng), rng)
    warped_path = MixturePath(validation, rng, WarpFitter(train, support.heavy, tree, rng))
    if warped_path.is_warped:
        paths.append(warped_path)
    if warped_path.is_warped and warped_path.scores[0] > plain.scores[0]:
        if warped_path.is_simply_gaussian():
            enough = "the warps leave nothing more to find"
            return search.blend(warped_path.candidates[:1])._replace(enough=enough)
        before, after = ((~path.gaussian_columns).sum() for path in paths)
        if dim >= _MANY_COLUMNS and after <= _PLANE < before:
            paths.remove(plain)
            search.grow_mixtures()
            slight = max(warped_path.scores) < warped_path.scores[0] + _SLIGHT
            return search.best()._replace(enough="the warps leave little to find" * slight)
    if is_wide and has_few_rows(train):
        search.grow_mixtures()
        return search.best()._replace(enough="there are too few rows for so many columns")
    if not (networks and (dim > _PLANE or train.given) and size > max(_MIN_NETWORK_ROWS, 5 * dim)):
        search.grow_mixtures()
    elif len(validation.folds) == 1 and (train.given or has_many_rows(train)):
        # Large mixtures spend themselves on a context, and a large network outdoes several small.
        device = host if host.ops.is_accelerated else None
        search.train_one_network(_views(data, tree, plain.gaussian_columns, rng), device)
    else:
        search.grow_mixtures()
        search.train_networks(_views(data, tree, plain.gaussian_columns, rng))
    return search.best()


def _views(data: TrainingSet, tree: Array, gaussian: Array, rng: Rng) -> list[View]:
    """Which order suits a network is hard to foresee, and unlike networks blend well."""
    listed = np.arange(data.train.dim)
    warps = column_warps(data.train.at_most(MAX_WARP_ROWS, rng), data.support.heavy)
    views = [((), listed), ((), listed[::-1]), (warps, tree)]
    if has_many_rows(data.train):
        views.append(((), leaves_last(data.train, rng)))
    return [View(first, order, gaussian) for first, order in views]


def _floor(support: SupportTransform, given: int) -> Density:
    floor = StudentT.floor(support.heavy, support.scale)
    if not given:
        return to_float32(floor)
    plain = GaussianMixture.from_parameters(
        np.zeros(1), floor.mean[None], np.diag(floor.scale)[None]
    )
    ignoring = MixtureRegression.from_parameters(plain, given)
    return to_float32(ignoring.with_tails(np.ones(1), np.ones(1), everywhere=True))


def gaussian_base(data: TrainingSet) -> Base:
    both = data.train + data.held
    optimism = 2 * raw_error(data.train)  # Akaike's
    return Base(_gaussian(data.train), "Gaussian", lambda _: _gaussian(both), optimism=optimism)


def best_mixture(data: TrainingSet, rng: Rng) -> Base:
    """The Gaussian mixture alone."""
    ones = np.ones(data.train.dim)
    validation = CrossValidation(data.train, data.held, to_float32(StudentT.floor(ones, ones)), rng)
    paths = [MixturePath(validation, rng)]
    search = ModelSearch(validation, paths, data.support, rng, lambda *_: None)
    search.grow_mixtures()
    return search.best()


def _gaussian(sample: Sample) -> Density:
    return to_float32(Gaussian.from_moments(*shrunk_moments(sample.without_outliers())))
