"""What weighted draws say of the evidence, and whether to believe them."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from warnings import warn

import numpy as np
from scipy import special
lazy from arviz_stats.base import array_stats  # a second of imports that few programs need

from fboost.boosting.ceiling import log_mean_exp
from fboost.core import (
    NUMPY,
    Array,
    Host,
    Layout,
    Rng,
    Stream,
    effective_size,
    relative_weights,
    resample,
)
from fboost.data.cleaning import as_sample
from fboost.densities.density import Density, log_prob, sample_in_chunks
from fboost.inference.chains import Visits, run_chains
from fboost.inference.resolution import unresolved_share
from fboost.models.evaluator import Evaluator
from fboost.models.targets import is_extreme

_BATCH = 32_768  # draws in memory at once
_KEPT_CELLS = 20_000_000  # of the draws, for resampling: 160 MB
_MAX_PARETO_K = 0.7  # past which no practical number of draws converges (Vehtari et al. 2024)
_MIN_ESS = 100  # below which the standard error is itself unreliable
_MAX_UNRESOLVED = 0.005  # of the mass, which is a usual standard error of the log evidence
_STARTS = 8192  # of the draws, from which chains start
_EVEN = 5  # times the mean weight, which the largest of even weights stays under
_REACH = 0.01  # the share of all the weight, past which a point is too rare for the draws to weigh
MAX_MISSED = 0.02  # of the mass, which a second opinion may find past their reach


@dataclass(frozen=True)
class ImportanceResult:
    """What `evidence` or `importance_sample` found, from weights w = p(data, x) / q(x).

    Attributes:
        log_evidence: log mean(w), the estimate of log p(data).
        log_evidence_se: Its standard error. It allows for the proposal's own log Z, and for any
            heavy weights that chains on the target met.
        ess: The effective sample size, sum(w)^2 / sum(w^2).
        pareto_k: The shape of the weights' upper tail, which should be under 0.7.
        num_samples: The number of draws.
        evaluations: Of the model or the log-density, for every purpose.
        warning: What makes the result unreliable and what to do about it, or "".

    Example:
        >>> import numpy as np
        >>> from numpyro_fboost import BoostedDistribution, importance_sample  # or pyro_fboost
        >>> q = BoostedDistribution.fit(np.random.default_rng(0).normal(0, 1.2, 1000))
        >>> result = importance_sample(lambda x: -0.5 * x**2, q, 10_000)
        >>> result.reliable, round(result.log_evidence, 1)  # log sqrt(2 pi)
        (True, 0.9)
        >>> tuple(result.resample(500).shape)
        (500,)
    """

    log_evidence: float
    log_evidence_se: float
    ess: float
    pareto_k: float
    num_samples: int
    evaluations: int
    warning: str

    _host: Host = field(repr=False)
    _layout: Layout = field(repr=False)
    _rows: Array = field(repr=False)
    _log_weights: Array = field(repr=False)

    @property
    def reliable(self) -> bool:
        """Whether there is no `warning`."""
        return not self.warning

    def resample(self, num_samples: int, *, seed: int = 0) -> Any:
        """Draw from the posterior, by picking the weighted draws with replacement.

        Args:
            num_samples: How many. They are worth no more than `ess` independent ones.
            seed: The same seed gives the same draws.

        Returns:
            The host's arrays, with draws along the first axis: a dict by site name, or
            (num_samples, *event_shape) for a log-density.

        Raises:
            ValueError: If every weight is zero.
        """
        if not np.isfinite(self._log_weights).any():
            raise ValueError(
                f"Every weight is zero, so there is nothing to resample. {self.warning}"
            )
        rng = Stream.RESAMPLING.of(seed)
        chosen = rng.permutation(resample(relative_weights(self._log_weights), num_samples, rng))
        rows = self._host.to_host(self._rows[chosen])
        if self._layout.named:
            return self._layout.unflatten(rows)
        return rows.reshape(num_samples, *self._layout.event_shape)

    def __repr__(self) -> str:
        summary = (
            f"log evidence {self.log_evidence:.4f} ± {self.log_evidence_se:.4f}; ESS "
            f"{self.ess:,.0f} of {self.num_samples:,}; Pareto k {self.pareto_k:.2f}"
        )
        return summary + f"\nUNRELIABLE: {self.warning}" * bool(self.warning)


class Weights(NamedTuple):
    """Their mean, and how well it is known."""

    log_mean: float = -math.inf
    se: float = math.inf
    ess: float = 0.0
    missed: float = 0.0  # the share of the mass that chains found past the draws' reach
    largest: float = math.inf  # over the mean


class Weighing:
    """Draws from one proposal, to which more can be added."""

    def __init__(
        self, evaluator: Evaluator, layout: Layout, proposal: Density, log_z_se: float, rng: Rng
    ) -> None:
        self.evaluator, self.layout, self.proposal = evaluator, layout, proposal
        self._log_z_se, self._rng = log_z_se, rng
        self.rows, self.log_weights, self._undefined = np.empty((0, layout.size)), np.empty(0), 0
        self._at_chains = np.empty(0)  # the log-weights at draws of the target itself

    def extend(self, count: int) -> None:
        for start in range(0, count, _BATCH):
            rows = sample_in_chunks(NUMPY, self.proposal, self._rng, min(_BATCH, count - start))
            with np.errstate(all="ignore"):
                log_weights = self.evaluator.values(rows) - log_prob(self.proposal, rows)
            self._undefined += int((~(log_weights < np.inf) & ~is_extreme(rows)).sum())
            self.log_weights = np.append(
                self.log_weights, np.where(log_weights < np.inf, log_weights, -np.inf)
            )
            if self.rows.size < _KEPT_CELLS:
                self.rows = np.vstack([self.rows, rows])

    def resampled(self, count: int) -> tuple[Array, Array]:
        """Draws of the target, and its log-density at them."""
        chosen = resample(relative_weights(self.log_weights[: len(self.rows)]), count, self._rng)
        return self.rows[chosen], self.log_weights[chosen] + log_prob(
            self.proposal, self.rows[chosen]
        )

    def consult_chains(self, budget: int) -> Visits | None:
        """For their weights. Those show what the draws have missed."""
        if not np.isfinite(kept := self.log_weights[: len(self.rows)]).any():
            return None
        sample = as_sample(self.layout, self.rows, self._rng, relative_weights(kept))
        if visits := run_chains(
            self.evaluator, self.layout, sample.at_most(_STARTS, self._rng), budget, self._rng
        ):
            with np.errstate(all="ignore"):
                log_weights = visits.log_target - log_prob(self.proposal, visits.draws.rows)
            # A row that has rounded onto a bound is the concern of `unresolved_share`.
            self._at_chains = log_weights[np.isfinite(log_weights)]
        return visits

    def weights(self) -> Weights:
        """The weights' mean square is their mean under the target. So chains on that show a heavy
        tail long before the draws do."""
        if not np.isfinite(self.log_weights).any():
            return Weights()
        count, log_mean = len(self.log_weights), log_mean_exp(self.log_weights)
        weights, missed = np.exp(self.log_weights - log_mean), 0.0
        variance = float(weights.var(ddof=1))
        if len(self._at_chains):
            most = reach(count)
            at_chains = np.exp(np.minimum(self._at_chains - log_mean, math.log(2 * most)))
            missed = float(np.mean(at_chains > most))
            held = np.minimum(at_chains, most)
            # Less their own noise, which would swamp the variance of weights that are nearly even.
            variance = max(variance, held.mean() - 1 - 2 * held.std() / math.sqrt(len(held)))
        se = math.hypot(math.sqrt(variance / count), missed, self._log_z_se)
        return Weights(log_mean, se, effective_size(weights), missed, float(weights.max()))

    def faults(self, even: float = _EVEN) -> list[str]:
        """Those that a wider proposal would mend. Weights under `even` times the mean pass."""
        found, count, faults = self.weights(), len(self.log_weights), []
        # Under a nearly exact proposal k is meaningless: any ripple looks like a heavy tail.
        if (
            found.largest >= max(even, _EVEN)
            and not (pareto_k := _pareto_k(self.log_weights)) < _MAX_PARETO_K
        ):
            faults.append(f"Pareto k is {pareto_k:.2f}, so the weights' tail is too heavy to trust")
        if found.ess < min(_MIN_ESS, count / 2) or found.ess < 0.01 * count:
            faults.append(f"the {count:,} draws are worth only {found.ess:.0f}")
        if found.missed > MAX_MISSED:
            faults.append(
                f"chains found {found.missed:.0%} of the mass where the proposal has next to none"
            )
        return faults

    def result(self, faults: list[str], remedy: str) -> ImportanceResult:
        found, count, host = self.weights(), len(self.log_weights), self.evaluator.host
        warnings = [f"{' and '.join(faults)}. {remedy}"] * bool(faults)
        kept = self.log_weights[: len(self.rows)]
        if np.isfinite(kept).any():
            shares, dtype = special.softmax(kept), host.numpy_dtype
            if unresolved_share(self.layout, self.rows, shares, dtype) > _MAX_UNRESOLVED:
                warnings.append(
                    f"Much of the posterior lies nearer to a bound than {dtype} can tell, so the "
                    "evidence is too low. Sample that site's logarithm or logit, or use a less "
                    "extreme prior."
                )
        if self._undefined > 0.001 * count:
            warnings.append(
                f"The target was NaN or infinite at {self._undefined:,} draws; check the model."
            )
        figures = (
            found.log_mean,
            found.se,
            found.ess,
            _pareto_k(self.log_weights),
            count,
            self.evaluator.count,
        )
        return ImportanceResult(*figures, " ".join(warnings), host, self.layout, self.rows, kept)


def _pareto_k(log_weights: Array) -> float:
    if not np.isfinite(log_weights).any():
        return math.inf
    weights = relative_weights(log_weights)
    # A tail with many ties, as exact or zero weights give, has no shape to estimate.
    tail = np.sort(weights)[-int(min(len(weights) / 5, 3 * len(weights) ** 0.5)) - 1 :]
    if tail[len(tail) // 4 + 1] == tail[0]:
        return -math.inf if tail[0] > 0.5 else math.inf
    return float(array_stats.pareto_khat(weights[None], r_eff=1.0, tail="right"))


def reach(count: int) -> float:
    """The weight, over the mean, past which a region is too rare for this many draws to weigh."""
    return max(_REACH * count, 4 * _EVEN)


def warned(result: ImportanceResult) -> ImportanceResult:
    if result.warning:
        warn(f"fboost: {result.warning}", RuntimeWarning, stacklevel=4)
    return result
