"""Mixtures and networks, each trained for as long as it shows promise, and the best blend."""

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np

from fboost.backend import Array
from fboost.densities.density import Density
from fboost.densities.mixture import blend
from fboost.fitting.jury import Candidate, Jury
from fboost.fitting.ladder import Ladder
from fboost.fitting.network import NetworkFitter, View
from fboost.fitting.sample import Sample, single
from fboost.fitting.tails import Tailing, tail_share
from fboost.space.chart import Chart

Progress = Callable[[float, str], None]
"""Takes the percentage of a whole fit that is done, and what is being done now."""

_NETWORK_PRICE = 0.027  # nats a row
_LEAST_HOPE = 0.01  # what any network may yet gain
_ENCORE = 0.05  # the gain from averaging networks, past which one more is trained
_OUTCLASSED = 0.5  # the lead of a network, past which mixtures only fill its holes
_GRACE = 4  # rungs, before which no ladder is given up


class Base(NamedTuple):
    density: Density  # has not seen the held-out rows
    name: str
    complete: Callable[[np.random.Generator], Density]  # the same, refitted on every row
    enough: str = ""  # why boosting would add nothing, if it would not


class Contest:
    def __init__(
        self,
        jury: Jury,
        ladders: list[Ladder],
        chart: Chart,
        rng: np.random.Generator,
        tell: Progress,
    ) -> None:
        self._chart = chart
        self._jury, self._ladders, self._rng, self._tell = jury, ladders, rng, tell
        self._networks: list[Candidate[NetworkFitter]] = []

    @property
    def _mixtures(self) -> list[Candidate[Any]]:
        return [rung for ladder in self._ladders for rung in ladder.rungs]

    def grow_mixtures(self) -> None:
        growing = self._ladders
        while growing:
            self._tell(len(growing[0].rungs), "Gaussian mixtures")
            growing = [ladder for ladder in growing if ladder.grow()]
            growing = list(filter(self._may_win, growing))

    def train_networks(self, views: list[View]) -> None:
        """Try each view briefly, and go on with those that show promise."""
        folds = self._jury.folds
        # Under cross-validation the folds share the views out, and stand or fall together.
        teams = [[view] for view in views] if len(folds) == 1 else [views]
        started = {self._start(team, 0.08): team for team in teams}
        networks = list(started)
        for fraction in (0.2, 0.45):
            earlier = {network: self._jury.score(network) for network in networks}
            for network in networks:
                network.densities, network.scores = self._train(network.members, fraction)
            networks = [one for one in networks if self._promising(one, earlier[one], networks)]
        for network in networks:
            network.densities, network.scores = self._train(network.members, 1.0)
        if len(networks) > 1:
            best = max(networks, key=self._jury.score)
            alone, together = (
                self._jury.stack([*self._mixtures, *some])[1] for some in ([best], networks)
            )
            # Networks that err in different ways gain from averaging, and so will one more.
            if together > alone + _ENCORE:
                networks.append(self._start(started[best], 1.0))
        self._networks = networks

    def winner(self) -> Base:
        score, mixtures = self._jury.score, self._mixtures
        if (
            max(map(score, self._networks), default=-np.inf)
            > max(map(score, mixtures)) + _OUTCLASSED
        ):
            # The largest mixtures know their own rows by heart, which would mislead a classifier.
            mixtures = [
                rung
                for ladder in self._ladders
                for rung in ladder.rungs[: max(1, int(np.argmax(ladder.scores)))]
            ]
        return self.blend(self._jury.select([*mixtures, *self._networks]))

    def blend(self, chosen: list[Candidate[Any]]) -> Base:
        jury = self._jury
        weights = jury.stack(chosen)[0]
        shares = dict(zip(chosen, weights, strict=True))
        ladders = [
            (ladder, own)
            for ladder in self._ladders
            if (own := {rung: shares[rung] for rung in ladder.rungs if rung in shares})
        ]
        networks = [
            (member, shares[team] / len(team.members))
            for team in self._networks
            if team in shares
            for member in team.members
        ]

        def assemble(more: Sample, rng: np.random.Generator) -> Density:
            parts = [(member.finish(more, rng), share) for member, share in networks]
            parts += [(ladder.blend(own, more), sum(own.values())) for ladder, own in ladders]
            return single(blend(*zip(*parts, strict=True)))

        counts = [
            (ladder.size(own), "warped " * ladder.is_warped + "Gaussian") for ladder, own in ladders
        ]
        counts.append((len(networks), "autoregressive network"))
        name = " and ".join(f"{count} {kind}{'s' * (count > 1)}" for count, kind in counts if count)
        name = "Gaussian" if name == "1 Gaussian" else name
        body = assemble(jury.held[:0], self._rng)
        share = tail_share(jury, chosen, weights, body)
        tails = Tailing(self._chart, jury.train + jury.held, share)
        return Base(
            tails.added(body),
            name + ", with heavy tails" * (share > 0),
            lambda rng: tails.finished(assemble(jury.held, rng) if len(jury.held) else body, rng),
        )

    def _may_win(self, ladder: Ladder) -> bool:
        """A warp must help at every size. Plain mixtures may trail for a while, and catch up."""
        scores = ladder.scores
        if len(scores) < _GRACE:
            return True
        if ladder.is_warped:
            return max(scores) >= max(max(rival.scores[: len(scores)]) for rival in self._ladders)
        if len(scores) > _GRACE and max(scores) < max(rival.scores[0] for rival in self._ladders):
            return False
        hoped = max(scores) + 3 * (max(scores) - max(scores[:-2])) + 0.05
        return hoped > max(map(self._jury.score, self._mixtures))

    def _start(self, views: list[View], fraction: float) -> Candidate[NetworkFitter]:
        team = [
            NetworkFitter(train, held, self._jury.floor, view, self._rng)
            for (train, held), view in zip(self._jury.folds, cycle(views))
        ]
        return Candidate(
            team, *self._train(team, fraction), _NETWORK_PRICE * len(team), is_network=True
        )

    def _train(self, team: list[NetworkFitter], fraction: float) -> tuple[list[Density], Array]:
        self._tell(15 + 30 * fraction, "networks")
        densities = [fitter.run(fraction) for fitter in team]
        return densities, self._jury.scores(densities)

    def _promising(
        self, network: Candidate[Any], earlier_score: float, networks: list[Candidate[Any]]
    ) -> bool:
        """Whether it would be chosen, were it to gain as much again as it has just gained."""
        hoped = network.scores + max(self._jury.score(network) - earlier_score, _LEAST_HOPE)
        hope = replace(network, scores=hoped)
        rivals = [rival for rival in networks if rival is not network]
        return hope in self._jury.select([*self._mixtures, hope, *rivals])
