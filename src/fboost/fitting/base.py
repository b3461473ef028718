"""Choosing the base: a Gaussian, or a blend of Gaussian mixtures and autoregressive networks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fboost.backend import Array
from fboost.densities.density import Density
from fboost.densities.gaussian import Gaussian
from fboost.densities.mixture import blend
from fboost.densities.tails import Tails
from fboost.fitting.mixtures import MAX_DIM, Components, MixtureFitter, join
from fboost.fitting.network import NetworkFitter
from fboost.fitting.normality import looks_gaussian
from fboost.fitting.sample import Sample, log_prob, single
from fboost.space.chart import Chart

_CROSS_VALIDATE_BELOW = 1500  # independent rows
_FOLDS = 4
_MAX_COMPONENTS = 256
_MIXTURE_CELLS = 20_000_000  # rows times products of two columns, which EM holds in memory
_MAX_ROWS = 60_000  # for EM and the test of normality
_MIN_NETWORK_ROWS = 300
_WORTHWHILE = 0.003  # nats a row that a part must add, to be worth evaluating for ever after


class Base(NamedTuple):
    density: Density  # has not seen the held-out rows
    name: str
    complete: Callable[[np.random.Generator], Density]  # the same, refitted on every row
    is_enough: bool = False


@dataclass(eq=False)
class _Candidate:
    """One model, fitted on each fold."""

    members: list[Components] | list[NetworkFitter]
    scores: Array  # its log-density at the rows that each member did not see

    @property
    def price(self) -> float:
        first = self.members[0]
        return 0.002 + 1e-5 * (first.means.size if isinstance(first, Components) else 400)


def gaussian_base(train: Sample, held: Sample) -> Base:
    return Base(
        _gaussian(train.without_outliers()),
        "Gaussian",
        lambda _: _gaussian((train + held).without_outliers()),
    )


def _gaussian(sample: Sample) -> Density:
    return single(Gaussian.from_moments(*sample.moments()))


def choose_base(
    train: Sample,
    held: Sample,
    chart: Chart,
    rng: np.random.Generator,
    tell: Callable[[float, str], None],
    networks: bool,
) -> Base:
    everything = train + held
    floor = single(Tails.floor(chart.heavy, chart.scale))
    contest = _Contest(train, held, floor, rng, tell)

    plain = looks_gaussian(everything.at_most(_MAX_ROWS, rng))
    if contest.too_few_rows or (plain and not contest.mixtures_gain_early()):
        gaussian = _gaussian(everything if plain else everything.without_outliers())
        density = single(blend([gaussian, floor], [1, 0 if plain else contest.floor_weight]))
        return Base(density, "Gaussian", lambda _: density, is_enough=True)
    contest.grow_mixtures()
    if networks and train.dim > 1 and train.effective_size > max(_MIN_NETWORK_ROWS, 5 * train.dim):
        contest.train_networks()
    return contest.winner(held)


def best_mixture(train: Sample, held: Sample, rng: np.random.Generator) -> Base:
    """The Gaussian mixture alone, with heavy tails in every column."""
    floor = single(Tails.floor(np.ones(train.dim, bool), np.ones(train.dim)))
    contest = _Contest(train, held, floor, rng, lambda *_: None)
    contest.grow_mixtures()
    return contest.winner(held)


class _Contest:
    """Candidates, their scores on rows that they did not see, and the best blend of them."""

    def __init__(
        self,
        train: Sample,
        held: Sample,
        floor: Density,
        rng: np.random.Generator,
        tell: Callable[[float, str], None],
    ) -> None:
        folds = [(train, held)]
        if (train + held).effective_size < _CROSS_VALIDATE_BELOW or not len(held):
            fold = train.folds(_FOLDS, rng)
            folds = [(train[fold != index], train[fold == index]) for index in np.unique(fold)]
        self._folds, self._floor, self._rng, self._tell = folds, floor, rng, tell
        self._judges = sum((judges for _, judges in folds[1:]), folds[0][1])
        self._floor_scores = log_prob(floor, self._judges.rows)
        self._dim = floor.dim
        self._mixtures: list[_Candidate] = []
        self._networks: list[_Candidate] = []
        self._fitters: list[MixtureFitter] = []
        size = folds[0][0].effective_size
        self.floor_weight = float(np.clip(0.5 / size, 1e-5, 3e-3))
        self.too_few_rows = min(len(train) for train, _ in folds) < self._dim + 5

    def mixtures_gain_early(self) -> bool:
        """A second look for what moments miss, such as a ring of modes."""
        self.grow_mixtures(levels=3)
        gains = (
            self._floored(rival) - self._floored(self._mixtures[0]) for rival in self._mixtures[1:]
        )
        return any(self._judges.mean(gain).exceeds(_WORTHWHILE, 1.5) for gain in gains)

    def grow_mixtures(self, levels: int = 14) -> None:
        if not self._mixtures:
            gaussians = [Components.of(train.without_outliers()) for train, _ in self._folds]
            self._mixtures = [self._mixture_candidate(gaussians)]
        if self._dim > MAX_DIM:
            return
        self._fitters = self._fitters or [
            self._mixture_fitter(train, self._rng) for train, _ in self._folds
        ]
        while len(self._mixtures) < levels:
            scores = np.array([self._score(candidate) for candidate in self._mixtures])
            latest = self._mixtures[-1].members
            stalled = len(scores) > 3 and scores[-2:].max() < scores[:-2].max() + 0.01
            if stalled or len(latest[0].counts) > _MAX_COMPONENTS:
                return
            self._tell(len(self._mixtures), "Gaussian mixtures")
            grown = [
                fitter.grow(member, self._rng)
                for fitter, member in zip(self._fitters, latest, strict=True)
            ]
            self._mixtures.append(self._mixture_candidate(grown))

    def train_networks(self) -> None:
        """Try both orders of the columns briefly, and go on with those that show promise."""
        forward = np.arange(self._dim)
        if len(self._folds) > 1:
            orders = [[forward[:: (-1) ** index] for index in range(len(self._folds))]]
        else:
            orders = [[forward], [forward[::-1]]]
        teams = [
            [
                NetworkFitter(*fold, self._floor, order, self._rng)
                for fold, order in zip(self._folds, team, strict=True)
            ]
            for team in orders
        ]
        networks = [
            _Candidate(team, self._scores([fitter.run(0.08) for fitter in team])) for team in teams
        ]
        for fraction in (0.2, 0.45):
            before = [self._score(network) for network in networks]
            for network in networks:
                self._train(network, fraction)
            networks = [
                network
                for network, score in zip(networks, before, strict=True)
                if self._promising(network, score, networks)
            ]
        for network in networks:
            self._train(network, 1.0)
        self._networks = networks

    def _promising(
        self, network: _Candidate, earlier_score: float, networks: list[_Candidate]
    ) -> bool:
        """Whether it would be chosen, were it to gain as much again as it has just gained."""
        hope = _Candidate(
            network.members, network.scores + max(self._score(network) - earlier_score, 0.02)
        )
        return hope in self._select(
            [*self._mixtures, hope, *(rival for rival in networks if rival is not network)]
        )

    def _train(self, network: _Candidate, fraction: float) -> None:
        self._tell(15 + 30 * fraction, "networks")
        network.scores = self._scores([fitter.run(fraction) for fitter in network.members])

    def winner(self, held: Sample) -> Base:
        chosen = self._select(self._mixtures + self._networks)
        weights = self._stack(chosen)[0]
        shares = dict(zip(chosen, weights[:-1] / len(self._folds), strict=True))
        mixtures = [
            (member, shares[team], train)
            for team in self._mixtures
            if team in shares
            for member, (train, _) in zip(team.members, self._folds, strict=True)
        ]
        networks = [
            (member, shares[team], train)
            for team in self._networks
            if team in shares
            for member, (train, _) in zip(team.members, self._folds, strict=True)
        ]

        def assemble(components: list[Components], densities: list[Density]) -> Density:
            parts = [*densities, self._floor]
            part_weights = [*(share for _, share, _ in networks), weights[-1]]
            if components:
                scaled = (
                    found.weighing(share)
                    for found, (_, share, _) in zip(components, mixtures, strict=True)
                )
                parts.append(join(*scaled).density())
                part_weights.append(sum(share for _, share, _ in mixtures))
            return single(blend(parts, part_weights))

        def complete(rng: np.random.Generator) -> Density:
            return assemble(
                [self._refit(member, train + held, rng) for member, _, train in mixtures],
                [member.finish(train + held, rng) for member, _, train in networks],
            )

        size = sum(len(member.counts) for member, _, _ in mixtures)
        names = [
            f"{count} {kind}{'s' * (count > 1)}"
            for count, kind in ((size, "Gaussian"), (len(networks), "autoregressive network"))
            if count
        ]
        density = assemble(
            [member for member, _, _ in mixtures], [member.run() for member, _, _ in networks]
        )
        return Base(density, "mixture of " + " and ".join(names), complete)

    def _refit(
        self, components: Components, sample: Sample, rng: np.random.Generator
    ) -> Components:
        if len(components.counts) == 1:
            return Components.of(sample.without_outliers())
        return self._mixture_fitter(sample, rng).refine(components, 8)

    def _mixture_fitter(self, sample: Sample, rng: np.random.Generator) -> MixtureFitter:
        rows = min(_MAX_ROWS, 2 * _MIXTURE_CELLS // (self._dim + 1) ** 2)
        return MixtureFitter(sample.without_outliers().at_most(rows, rng))

    def _mixture_candidate(self, members: list[Components]) -> _Candidate:
        return _Candidate(members, self._scores([single(member.density()) for member in members]))

    def _scores(self, densities: list[Density]) -> Array:
        pairs = zip(densities, self._folds, strict=True)
        return np.concatenate([log_prob(density, judges.rows) for density, (_, judges) in pairs])

    def _floored(self, candidate: _Candidate) -> Array:
        return np.logaddexp(candidate.scores, self._floor_scores + np.log(self.floor_weight))

    def _score(self, candidate: _Candidate) -> float:
        return float(self._judges.shares @ self._floored(candidate))

    def _select(self, candidates: list[_Candidate]) -> list[_Candidate]:
        """Add candidates one at a time, while the blend gains enough."""
        chosen = [max(candidates, key=lambda candidate: self._score(candidate) - candidate.price)]
        score = self._stack(chosen)[1]
        while rest := [candidate for candidate in candidates if candidate not in chosen]:
            scores = [self._stack([*chosen, candidate])[1] - candidate.price for candidate in rest]
            if max(scores) < score:
                break
            chosen.append(rest[int(np.argmax(scores))])
            score = max(scores) + chosen[-1].price
        return chosen

    def _stack(self, candidates: list[_Candidate]) -> tuple[Array, float]:
        """The best weights for these candidates and the floor, by EM, and their score."""
        scores = np.stack([*(candidate.scores for candidate in candidates), self._floor_scores])
        peak = scores.max(0)
        densities, shares = np.exp(scores - peak), self._judges.shares
        weights = np.append(np.ones(len(candidates)), self.floor_weight)
        for _ in range(20):
            weights = weights * (densities @ (shares / (weights @ densities)))
            weights[-1] = max(weights[-1], self.floor_weight)
        weights /= weights.sum()
        return weights, float(shares @ (np.log(weights @ densities) + peak))
