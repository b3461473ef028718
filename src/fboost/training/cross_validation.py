"""Scoring candidates on rows that they did not see, and finding the best blend of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from fboost.core import NEGLIGIBLE, Array, Estimate, Rng, Sample
from fboost.densities.density import Density, log_prob

_CROSS_VALIDATE_BELOW = 1500  # independent rows, of which a held-out eighth is too noisy a test
_FOLDS = 4  # each costs a whole fit, and three quarters of the rows choose much as all would
_MAX_FLOOR = 0.05  # its share: any more, and where it happens to fit, no candidate would matter
_DOUBLING = 0.04  # the total penalty at which a further part costs half its own
# Held-out rows that happen to be few in a mode favour a part that lacks it, and so dilute it.
# Such a part trails by the second figure in nats a row, and must gain the first over all of them.
_SELECTION_BIAS, _TRAILING = 5.0, 0.3
# Of a part with the best one, at the rows. Below it the part is a plateau, on which a sampler would
# seldom find the rest.
_MIN_OVERLAP = 0.04


@dataclass(eq=False)
class Candidate[Member]:
    """One model, fitted on each fold."""

    members: list[Member]
    densities: list[Density]
    scores: Array  # its log-density at the rows that each member did not see
    penalty: float  # in nats a row: what it must gain to be worth evaluating for ever after
    is_network: bool = False


class CrossValidation:
    """`floor` is a wide density that takes the outliers, so that they decide no comparison."""

    def __init__(self, train: Sample, held: Sample, floor: Density, rng: Rng) -> None:
        self.train, self.held, self.floor = train, held, floor
        self.folds = [(train, held)]
        if (train + held).effective_size < _CROSS_VALIDATE_BELOW or not len(held):
            fold = train.folds(_FOLDS, rng)
            self.folds = [(train[fold != index], train[fold == index]) for index in np.unique(fold)]
        self.unseen = sum((unseen for _, unseen in self.folds[1:]), self.folds[0][1])
        self._floor_scores = log_prob(floor, self.unseen.rows)
        self._floor_weight = float(np.clip(0.5 / self.folds[0][0].effective_size, 1e-5, 3e-3))
        self.fewest_rows = min(len(train) for train, _ in self.folds)

    def scores(self, densities: Sequence[Density]) -> Array:
        """Of one density for each fold."""
        pairs = zip(densities, self.folds, strict=True)
        return np.concatenate([log_prob(density, unseen.rows) for density, (_, unseen) in pairs])

    def score(self, candidate: Candidate[Any]) -> float:
        return float(self.unseen.shares @ self._floored(candidate))

    def lead(self, candidate: Candidate[Any], rival: Candidate[Any]) -> Estimate:
        return self.unseen.mean(self._floored(candidate) - self._floored(rival))

    def select(self, candidates: Sequence[Candidate[Any]]) -> list[Candidate[Any]]:
        """Add or drop one candidate at a time, while that raises the score less the penalties."""
        leader = self._floored(max(candidates, key=self.score))
        overlaps = [
            self.unseen.shares @ np.exp((one.scores - leader).clip(None, 0)) for one in candidates
        ]
        candidates = list(compress(candidates, np.greater(overlaps, _MIN_OVERLAP))) or candidates
        chosen = [max(candidates, key=lambda candidate: self._net_gain([candidate]))]
        while True:
            more = [[*chosen, other] for other in candidates if other not in chosen]
            fewer = [[one for one in chosen if one is not dropped] for dropped in chosen]
            best = max([chosen, *more, *filter(None, fewer)], key=self._net_gain)
            if best is chosen:
                return chosen
            chosen = best

    def stack(self, candidates: Sequence[Candidate[Any]]) -> tuple[Array, float]:
        """The best weights for these candidates, by EM, and their score beside the floor."""
        scores = np.stack([*(candidate.scores for candidate in candidates), self._floor_scores])
        peak = scores.max(0)
        densities, shares = np.exp(scores - peak), self.unseen.shares
        weights = np.append(np.ones(len(candidates)), self._floor_weight)
        for _ in range(20):
            weights = weights * (densities @ (shares / (weights @ densities)))
            weights[-1] = min(max(weights[-1], self._floor_weight), _MAX_FLOOR * weights[:-1].sum())
        weights = (weights + NEGLIGIBLE) / weights.sum()
        score = float(shares @ (np.log(weights @ densities) + peak))
        return weights[:-1] / weights[:-1].sum(), score

    def optimism(self, density: Density, candidates: Sequence[Candidate[Any]]) -> float:
        """Of a density that has seen every fold, over the blend of the candidates that made it."""
        seen: Candidate[Any] = Candidate([], [], log_prob(density, self.unseen.rows), 0.0)
        return max(self.score(seen) - self.stack(candidates)[1], 0.0)

    def _net_gain(self, candidates: Sequence[Candidate[Any]]) -> float:
        """Penalties fall as they add up: what a user feels is the ratio of times, not the sum."""
        penalty = sum(candidate.penalty for candidate in candidates)
        bias = self._selection_bias(candidates)
        return self.stack(candidates)[1] - bias - _DOUBLING * np.log1p(penalty / _DOUBLING)

    def _selection_bias(self, candidates: Sequence[Candidate[Any]]) -> float:
        """None with folds, or beside a network, whose holes such a part does fill."""
        if len(self.folds) > 1 or any(candidate.is_network for candidate in candidates):
            return 0.0
        scores = np.array([self.score(candidate) for candidate in candidates])
        trailing = np.minimum((scores.max() - scores) / _TRAILING, 1).sum()
        return _SELECTION_BIAS * trailing / self.unseen.effective_size

    def _floored(self, candidate: Candidate[Any]) -> Array:
        return np.logaddexp(candidate.scores, self._floor_scores + np.log(self._floor_weight))
