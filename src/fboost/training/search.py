"""Mixtures and networks, each trained for as long as it shows promise, and the best blend."""

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from fboost.core import Array, Host, Progress, Rng, Sample, counted, to_float32
from fboost.densities.density import Density
from fboost.densities.mixture import blend
from fboost.training.capacity import Capacity, has_many_rows
from fboost.training.cross_validation import Candidate, CrossValidation
from fboost.training.made import MADEFitter, View
from fboost.training.mixture_path import MixturePath
from fboost.training.tails import TailFitter, tail_share
from fboost.transforms.support import SupportTransform

_NETWORK_PENALTY = 0.027  # nats a row, for taking about as long as a mixture of hundreds
_LEAST_PROJECTED_GAIN = 0.01  # what any network may yet gain, since averaging alone gives that
_ENSEMBLE_GAIN = 0.05  # from averaging networks, past which one more is likely to pay its penalty
_DECISIVE_LEAD = 0.5  # of a network, in nats a row, past which mixtures only fill its holes
_LARGE_GAIN = 0.05  # nats a column, that a large network may gain on a small one's first steps
_FEW_COLUMNS = 8  # in which a small classifier may still sharpen a large network's edges
_FEW_CANDIDATES = 5  # up to sixteen Gaussians, which is enough to fill a network's holes
_MIN_CANDIDATES = 4  # before which no path is given up: a ring gains nothing until eight parts


class Base(NamedTuple):
    density: Density  # has not seen the held-out rows
    name: str
    complete: Callable[[Rng], Density]  # the same, refitted on every row
    enough: str = ""  # why boosting would add nothing, if it would not
    log_z_se: float = 0.0
    optimism: float = 0.0  # nats a row by which it suits its own rows better than new ones


class ModelSearch:
    def __init__(
        self,
        validation: CrossValidation,
        paths: list[MixturePath],
        support: SupportTransform,
        rng: Rng,
        tell: Progress,
    ) -> None:
        self._support = support
        self._validation, self._paths, self._rng, self._tell = validation, paths, rng, tell
        self._networks: list[Candidate[MADEFitter]] = []
        self._growing = paths
        self._large: Candidate[MADEFitter] | None = None

    @property
    def _mixtures(self) -> list[Candidate[Any]]:
        return [candidate for path in self._paths for candidate in path.candidates]

    def grow_mixtures(self, most: float = np.inf) -> None:
        """To so many sizes."""
        while (growing := self._growing) and len(growing[0].candidates) < most:
            self._tell(len(growing[0].candidates), "Gaussian mixtures")
            self._growing = list(filter(self._may_win, [path for path in growing if path.grow()]))

    def train_one_network(self, views: list[View], host: Host | None) -> None:
        """In the best of these views, and as large as the rows allow. It may use a host's device.

        The mixtures then grow on only if they may catch up.
        """
        validation, score = self._validation, self._validation.score
        self.grow_mixtures(_FEW_CANDIDATES)
        started = {self._start([view], 0.2): view for view in views}
        network, train = max(started, key=score), validation.train
        if has_many_rows(train) and self._promising(network, _LARGE_GAIN * train.dim, []):
            large = Capacity.large(train, network.members[0].mixing_gains(), host is not None)
            self._large = network = self._start([started[network]], 1.0, large, host)
        else:
            network.densities, network.scores = self._train(network.members, 1.0)
        self._networks = [network]
        mixtures = max((path.scores for path in self._paths), key=max)
        if score(network) < max(mixtures) + np.ptp(mixtures[-3:]):
            self.grow_mixtures()

    def train_networks(self, views: list[View]) -> None:
        """Try each view briefly, and go on with those that show promise."""
        folds = self._validation.folds
        # Under cross-validation the folds share the views out, and stand or fall together.
        ensembles = [[view] for view in views] if len(folds) == 1 else [views]
        started = {self._start(ensemble, 0.08): ensemble for ensemble in ensembles}
        networks = list(started)
        for fraction in (0.2, 0.45):
            earlier = {network: self._validation.score(network) for network in networks}
            for network in networks:
                network.densities, network.scores = self._train(network.members, fraction)
            # Each may gain as much again as it has just gained.
            gains = {one: self._validation.score(one) - earlier[one] for one in networks}
            networks = [one for one in networks if self._promising(one, gains[one], networks)]
        for network in networks:
            network.densities, network.scores = self._train(network.members, 1.0)
        if len(networks) > 1:
            best = max(networks, key=self._validation.score)
            alone = self._validation.stack([*self._mixtures, best])[1]
            together = self._validation.stack([*self._mixtures, *networks])[1]
            # Networks that err in different ways gain from averaging, and so will one more.
            if together > alone + _ENSEMBLE_GAIN:
                networks.append(self._start(started[best], 1.0))
        self._networks = networks

    def best(self) -> Base:
        score, mixtures = self._validation.score, self._mixtures
        lead = max(map(score, self._networks), default=-np.inf) - max(map(score, mixtures))
        if lead > _DECISIVE_LEAD:
            # The largest mixtures know their own rows by heart, which would mislead a classifier.
            smaller = (one.candidates[: int(np.argmax(one.scores)) or 1] for one in self._paths)
            mixtures = [candidate for some in smaller for candidate in some]
        base = self.blend(chosen := self._validation.select([*mixtures, *self._networks]))
        is_enough = self._large in chosen and self._validation.train.dim > _FEW_COLUMNS
        return base._replace(enough="the network is far larger than a classifier" * is_enough)

    def blend(self, chosen: list[Candidate[Any]]) -> Base:
        validation = self._validation
        weights = validation.stack(chosen)[0]
        shares = dict(zip(chosen, weights, strict=True))
        owned = ({c: shares[c] for c in path.candidates if c in shares} for path in self._paths)
        paths = [(path, own) for path, own in zip(self._paths, owned, strict=True) if own]
        ensembles = [(one.members, shares[one]) for one in self._networks if one in shares]
        networks = [(member, share / len(some)) for some, share in ensembles for member in some]

        def assemble(more: Sample, rng: Rng) -> Density:
            parts = [(member.finish(more, rng), share) for member, share in networks]
            parts += [(path.blend(own, more), sum(own.values())) for path, own in paths]
            return to_float32(blend(*zip(*parts, strict=True)))

        counts = [(path.size(own), "warped " * path.is_warped + "Gaussian") for path, own in paths]
        counts.append((len(networks), "autoregressive network"))
        name = " and ".join(counted(count, kind) for count, kind in counts if count)
        name = "Gaussian" if name == "1 Gaussian" else name
        body = assemble(validation.held[:0], self._rng)
        share = tail_share(validation, chosen, weights, body, self._support.warps)
        tails = TailFitter(self._support, validation.train + validation.held, share)

        def complete(rng: Rng) -> Density:
            whole = assemble(validation.held, rng) if len(validation.held) else body
            return tails.finished(whole, rng)

        density, name = tails.added(body), name + ", with heavy tails" * (share > 0)
        if len(validation.held):
            return Base(density, name, complete)
        return Base(density, name, complete, optimism=validation.optimism(density, chosen))

    def _may_win(self, path: MixturePath) -> bool:
        """A warp must help at every size. Plain mixtures may trail for a while, and catch up."""
        scores = path.scores
        if len(scores) < _MIN_CANDIDATES:
            return True
        if path.is_warped:
            return max(scores) >= max(max(rival.scores[: len(scores)]) for rival in self._paths)
        best_gaussian = max(rival.scores[0] for rival in self._paths)
        if len(scores) > _MIN_CANDIDATES and max(scores) < best_gaussian:
            return False
        projection = max(scores) + 3 * (max(scores) - max(scores[:-2])) + 0.05
        return projection > max(map(self._validation.score, self._mixtures))

    def _start(
        self,
        views: list[View],
        fraction: float,
        capacity: Capacity | None = None,
        host: Host | None = None,
    ) -> Candidate[MADEFitter]:
        ensemble = [
            MADEFitter(fold, self._validation.floor, view, self._rng, capacity, host)
            for fold, view in zip(self._validation.folds, cycle(views))
        ]
        penalty = _NETWORK_PENALTY * len(ensemble)
        return Candidate(ensemble, *self._train(ensemble, fraction), penalty, is_network=True)

    def _train(self, ensemble: list[MADEFitter], fraction: float) -> tuple[list[Density], Array]:
        self._tell(15 + 30 * fraction, "networks")
        densities = [fitter.run(fraction) for fitter in ensemble]
        return densities, self._validation.scores(densities)

    def _promising(
        self, network: Candidate[Any], gain: float, networks: list[Candidate[Any]]
    ) -> bool:
        """Whether it would be chosen, were it to gain this much."""
        projection = network.scores + max(gain, _LEAST_PROJECTED_GAIN)
        projected = replace(network, scores=projection)
        rivals = [rival for rival in networks if rival is not network]
        return projected in self._validation.select([*self._mixtures, projected, *rivals])
