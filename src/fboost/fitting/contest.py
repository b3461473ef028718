"""Mixtures and networks, scored on rows that they did not see, and the best blend of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fboost.backend import Array
from fboost.densities.density import Density
from fboost.densities.mixture import blend
from fboost.fitting.mixtures import MAX_DIM, Components, MixtureFitter, join
from fboost.fitting.network import NetworkFitter
from fboost.fitting.sample import Sample, log_prob, single

Member = TypeVar("Member")
Progress = Callable[[float, str], None]
"""Takes the percentage of a whole fit that is done, and what is being done now."""

MAX_ROWS = 60_000  # for EM and the test of normality
_MIXTURE_CELLS = 20_000_000  # rows times products of two columns, which EM holds in memory
_CROSS_VALIDATE_BELOW = 1500  # independent rows
_FOLDS = 4
_MAX_COMPONENTS = 256
# In nats a row: what two doublings of a mixture must gain for it to grow on; what any part must
# gain to be worth evaluating for ever after; and what each column of each Gaussian adds to that.
_GROWTH, _PRICE, _PRICE_OF_A_COLUMN = 0.01, 0.002, 1e-5
_NETWORK_PRICE = _PRICE + 400 * _PRICE_OF_A_COLUMN


class Base(NamedTuple):
    density: Density  # has not seen the held-out rows
    name: str
    complete: Callable[[np.random.Generator], Density]  # the same, refitted on every row
    is_enough: bool = False


@dataclass(eq=False)
class _Candidate(Generic[Member]):
    """One model, fitted on each fold."""

    members: list[Member]
    scores: Array  # its log-density at the rows that each member did not see
    price: float


class Contest:
    """`floor` is a wide density that is part of every blend, and takes the outliers."""

    def __init__(
        self, train: Sample, held: Sample, floor: Density, rng: np.random.Generator, tell: Progress
    ) -> None:
        folds = [(train, held)]
        if (train + held).effective_size < _CROSS_VALIDATE_BELOW or not len(held):
            fold = train.folds(_FOLDS, rng)
            folds = [(train[fold != index], train[fold == index]) for index in np.unique(fold)]
        self._folds, self._held, self._dim = folds, held, train.dim
        self._floor, self._rng, self._tell = floor, rng, tell
        self._judges = sum((judges for _, judges in folds[1:]), folds[0][1])
        self._floor_scores = log_prob(floor, self._judges.rows)
        self._mixtures: list[_Candidate[Components]] = []
        self._networks: list[_Candidate[NetworkFitter]] = []
        self._fitters: list[MixtureFitter] = []
        self.floor_weight = float(np.clip(0.5 / folds[0][0].effective_size, 1e-5, 3e-3))
        self.too_few_rows = min(len(train) for train, _ in folds) < self._dim + 5

    def mixtures_gain_early(self) -> bool:
        """A second look for what moments miss, such as a ring of modes."""
        self.grow_mixtures(levels=3)
        gaussian, *rivals = map(self._floored, self._mixtures)
        return any(self._judges.mean(rival - gaussian).exceeds(0.003, 1.5) for rival in rivals)

    def grow_mixtures(self, levels: int = 14) -> None:
        if not self._mixtures:
            self._add_mixture([Components.of(train.without_outliers()) for train, _ in self._folds])
        if self._dim > MAX_DIM:
            return
        self._fitters = self._fitters or [
            _mixture_fitter(train, self._rng) for train, _ in self._folds
        ]
        while len(self._mixtures) < levels:
            scores = [self._score(candidate) for candidate in self._mixtures]
            latest = self._mixtures[-1].members
            stalled = len(scores) > 3 and max(scores[-2:]) < max(scores[:-2]) + _GROWTH
            if stalled or len(latest[0].counts) > _MAX_COMPONENTS:
                return
            self._tell(len(self._mixtures), "Gaussian mixtures")
            pairs = zip(self._fitters, latest, strict=True)
            self._add_mixture([fitter.grow(member, self._rng) for fitter, member in pairs])

    def train_networks(self) -> None:
        """Try both orders of the columns briefly, and go on with those that show promise."""
        orders = np.arange(self._dim), np.arange(self._dim)[::-1]
        fitters = [
            NetworkFitter(
                *self._folds[index % len(self._folds)], self._floor, orders[index % 2], self._rng
            )
            for index in range(max(2, len(self._folds)))
        ]
        teams = [fitters] if len(self._folds) > 1 else [[fitter] for fitter in fitters]
        networks = [_Candidate(team, self._train(team, 0.08), _NETWORK_PRICE) for team in teams]
        for fraction in (0.2, 0.45, 1.0):
            earlier = [self._score(network) for network in networks]
            for network in networks:
                network.scores = self._train(network.members, fraction)
            pairs = zip(networks, earlier, strict=True)
            networks = [
                one
                for one, score in pairs
                if fraction == 1 or self._promising(one, score, networks)
            ]
        self._networks = networks

    def winner(self) -> Base:
        chosen = self._select([*self._mixtures, *self._networks])
        weights = self._stack(chosen)[0]
        shares = dict(zip(chosen, weights[:-1] / len(self._folds), strict=True))
        mixtures, networks = (
            self._members(self._mixtures, shares),
            self._members(self._networks, shares),
        )

        def assemble(components: list[Components], densities: Sequence[Density]) -> Density:
            parts = [*densities, self._floor]
            part_weights = [*(share for _, share, _ in networks), weights[-1]]
            if components:
                mixture_shares = [share for _, share, _ in mixtures]
                parts.append(join(*map(Components.weighing, components, mixture_shares)).density())
                part_weights.append(sum(mixture_shares))
            return single(blend(parts, part_weights))

        def complete(rng: np.random.Generator) -> Density:
            return assemble(
                [_refit(member, train + self._held, rng) for member, _, train in mixtures],
                [member.finish(train + self._held, rng) for member, _, train in networks],
            )

        counts = {
            "Gaussian": sum(len(member.counts) for member, _, _ in mixtures),
            "autoregressive network": len(networks),
        }
        name = " and ".join(
            f"{count} {kind}{'s' * (count > 1)}" for kind, count in counts.items() if count
        )
        density = assemble(
            [member for member, _, _ in mixtures], [member.run() for member, _, _ in networks]
        )
        return Base(density, name, complete)

    def _members(
        self, candidates: list[_Candidate[Member]], shares: dict[_Candidate[Any], float]
    ) -> list[tuple[Member, float, Sample]]:
        """Of the chosen candidates, each with its weight and the rows that it has seen."""
        return [
            (member, shares[candidate], train)
            for candidate in candidates
            if candidate in shares
            for member, (train, _) in zip(candidate.members, self._folds, strict=True)
        ]

    def _add_mixture(self, members: list[Components]) -> None:
        scores = self._scores([single(member.density()) for member in members])
        self._mixtures.append(
            _Candidate(members, scores, _PRICE + _PRICE_OF_A_COLUMN * members[0].means.size)
        )

    def _train(self, team: list[NetworkFitter], fraction: float) -> Array:
        self._tell(15 + 30 * fraction, "networks")
        return self._scores([fitter.run(fraction) for fitter in team])

    def _promising(
        self, network: _Candidate[Any], earlier_score: float, networks: list[_Candidate[Any]]
    ) -> bool:
        """Whether it would be chosen, were it to gain as much again as it has just gained."""
        hoped = network.scores + max(self._score(network) - earlier_score, 0.02)
        hope = _Candidate(network.members, hoped, network.price)
        rivals = [rival for rival in networks if rival is not network]
        return hope in self._select([*self._mixtures, hope, *rivals])

    def _scores(self, densities: Sequence[Density]) -> Array:
        pairs = zip(densities, self._folds, strict=True)
        return np.concatenate([log_prob(density, judges.rows) for density, (_, judges) in pairs])

    def _floored(self, candidate: _Candidate[Any]) -> Array:
        return np.logaddexp(candidate.scores, self._floor_scores + np.log(self.floor_weight))

    def _score(self, candidate: _Candidate[Any]) -> float:
        return float(self._judges.shares @ self._floored(candidate))

    def _select(self, candidates: list[_Candidate[Any]]) -> list[_Candidate[Any]]:
        """Add candidates one at a time, while the blend gains more than their price."""
        chosen = [max(candidates, key=lambda candidate: self._score(candidate) - candidate.price)]
        score = self._stack(chosen)[1]
        while rest := [candidate for candidate in candidates if candidate not in chosen]:
            scores = [self._stack([*chosen, candidate])[1] - candidate.price for candidate in rest]
            if max(scores) < score:
                break
            chosen.append(rest[int(np.argmax(scores))])
            score = max(scores) + chosen[-1].price
        return chosen

    def _stack(self, candidates: list[_Candidate[Any]]) -> tuple[Array, float]:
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


def _mixture_fitter(sample: Sample, rng: np.random.Generator) -> MixtureFitter:
    rows = min(MAX_ROWS, 2 * _MIXTURE_CELLS // (sample.dim + 1) ** 2)
    return MixtureFitter(sample.without_outliers().at_most(rows, rng))


def _refit(components: Components, sample: Sample, rng: np.random.Generator) -> Components:
    if len(components.counts) == 1:
        return Components.of(sample.without_outliers())
    return _mixture_fitter(sample, rng).refine(components, 8)
