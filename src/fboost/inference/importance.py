"""Importance sampling: the evidence, its error, and whether to believe either."""

import math
import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fboost.core import (
    NUMPY,
    TINY,
    Array,
    Host,
    Layout,
    Model,
    Stream,
    effective_size,
    relative_weights,
    resample,
)
from fboost.densities.density import log_prob, sample_in_chunks
from fboost.densities.external import ExternalDensity
from fboost.densities.mixture import blend
from fboost.fits.fit import Fit
from fboost.inference.defensive import defensive_mixture
from fboost.inference.resolution import unresolved_share
from fboost.models.requirements import require_measure, require_shapes
from fboost.models.structure import Structure, read_structure
from fboost.models.targets import (
    ModelPrior,
    function_target,
    in_batches,
    is_extreme,
    is_log_density,
    model_target,
    without_sentinels,
)

_MIN_SAMPLES = 100  # below which the tail has too few weights for a Pareto k
_BATCH = 32_768  # draws in memory at once
_PILOT, _PILOT_SHARE = 4096, 0.4  # draws, and the prior's share: enough of both to compare them
_KEPT_CELLS = 20_000_000  # of the draws, for resampling: 160 MB
_MAX_PARETO_K = 0.7  # past which no practical number of draws converges (Vehtari et al. 2024)
_MIN_ESS = 100  # below which the standard error is itself unreliable
_MAX_UNRESOLVED = 0.005  # of the mass, which is a usual standard error of the log evidence
_EVEN = 5  # times the mean weight, which the largest of even weights stays under
_REMEDY = (
    "Widen the proposal with robustify(0.1), or fit it with fit_target(model) and a larger "
    "max_evaluations."
)


@dataclass(frozen=True)
class ImportanceResult:
    """What `importance_sample` found, from weights w = p(data, x) / q(x) at draws x from q.

    Attributes:
        log_evidence: log mean(w), the estimate of log p(data).
        log_evidence_se: Its standard error, that of the proposal's own log Z included.
        ess: The effective sample size, sum(w)^2 / sum(w^2).
        pareto_k: The shape of the weights' upper tail, which should be under 0.7.
        num_samples: The number of draws.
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


def run_importance(
    model: Model, fit: Fit, count: int, defensive: float | None, seed: int
) -> ImportanceResult:
    if count < _MIN_SAMPLES:
        raise ValueError(f"num_samples must be at least {_MIN_SAMPLES}, not {count}.")
    if defensive is not None and not 0 <= defensive < 1:
        raise ValueError(f"defensive must be at least 0 and below 1, not {defensive}.")
    layout, rng = fit.layout, Stream.IMPORTANCE.of(seed)
    prior = None
    if is_log_density(model):
        target = function_target(model, layout)
    else:
        layout, found = _match(model, fit)
        model = model.suited_to(facts.distribution for facts in found.latents.values())
        target = model_target(model, layout, found)
        if defensive != 0 and all(facts.proper for facts in found.latents.values()):
            prior = ExternalDensity.of(ModelPrior(model, layout, found))
    host = model.host
    compiled, batch = host.compile(target.log_density), min(target.batch, count)

    def log_target(rows: Array) -> Array:
        values = in_batches(lambda part: host.on_numpy(compiled, part), rows, batch)
        return without_sentinels(values)

    proposal = fit.density
    if prior is not None:
        if defensive is None:
            # The pilot's draws are not used again, so the estimate stays unbiased.
            pilot = blend([proposal, prior], [1 - _PILOT_SHARE, _PILOT_SHARE])
            rows = sample_in_chunks(NUMPY, pilot, rng, min(count, _PILOT))
            logs = log_target(rows), log_prob(proposal, rows), log_prob(prior, rows)
            defensive = defensive_mixture(*logs, _PILOT_SHARE)[1]
        proposal = blend([proposal, prior], [1 - defensive, defensive])
    kept, parts = [], []
    for start in range(0, count, _BATCH):
        rows = sample_in_chunks(NUMPY, proposal, rng, min(_BATCH, count - start))
        with np.errstate(all="ignore"):
            log_weights = log_target(rows) - log_prob(proposal, rows)
        parts.append(np.where(is_extreme(rows) & ~(log_weights < np.inf), -np.inf, log_weights))
        if start * layout.size < _KEPT_CELLS:
            kept.append(rows)
    rows, log_weights = np.concatenate(kept), np.concatenate(parts)
    result = _summarise(host, layout, rows, log_weights, fit.report.log_z_se)
    if result.warning:
        warnings.warn(f"fboost: {result.warning}", RuntimeWarning, stacklevel=3)
    return result


def _match(model: Model, fit: Fit) -> tuple[Layout, Structure]:
    """The fit's layout with the model's names, once it is known to cover every latent site."""
    layout = fit.layout
    found = read_structure(model, runs=1)
    if not layout.named:
        if len(found.latents) != 1:
            layout.require_names(f"A model with the latent sites {list(found.latents)}")
        layout = Layout((replace(layout.sites[0], name=next(iter(found.latents))),))
    require_shapes(layout, found)
    if missing := [name for name in found.latents if name not in layout.names]:
        raise ValueError(
            f"The proposal lacks the latent sites {missing}. Fit every latent site, and sum "
            "any discrete ones out of the model."
        )
    for site in layout.sites:
        require_measure(model, site, found)
    return layout, found


def _summarise(
    host: Host, layout: Layout, rows: Array, log_weights: Array, log_z_se: float
) -> ImportanceResult:
    count, undefined = len(log_weights), int((~(log_weights < np.inf)).sum())
    log_weights = np.where(log_weights < np.inf, log_weights, -np.inf)
    log_evidence, se, ess, pareto_k, unresolved = -math.inf, math.inf, 0.0, math.inf, 0.0
    dtype = host.numpy_dtype
    if np.isfinite(log_weights).any():
        weights = relative_weights(log_weights)
        log_evidence = float(log_weights.max() + np.log(weights.mean()))
        se = math.hypot(weights.std(ddof=1) / weights.mean() / math.sqrt(count), log_z_se)
        ess, pareto_k = effective_size(weights), _pareto_k(weights)
        kept = weights[: len(rows)]
        unresolved = unresolved_share(layout, rows, kept / (kept.sum() + TINY), dtype)
    faults = []
    # Under a nearly exact proposal k is meaningless: any ripple looks like a heavy tail.
    if not pareto_k < _MAX_PARETO_K and log_weights.max() >= log_evidence + math.log(_EVEN):
        faults.append(f"Pareto k is {pareto_k:.2f}, so the weights' tail is too heavy to trust")
    if ess < min(_MIN_ESS, count / 2) or ess < 0.01 * count:
        faults.append(f"the {count:,} draws are worth only {ess:.0f}")
    warning = ""
    if faults:
        warning = f"{' and '.join(faults)}. {_REMEDY} "
    if unresolved > _MAX_UNRESOLVED:
        warning += (
            f"Much of the posterior lies nearer to a bound than {dtype} can tell, so the evidence "
            "is too low. Sample that site's logarithm or logit, or use a less extreme prior. "
        )
    if undefined > 0.001 * count:
        warning += f"The target was NaN or infinite at {undefined:,} draws; check the model."
    draws = host, layout, rows, log_weights[: len(rows)]
    return ImportanceResult(log_evidence, se, ess, pareto_k, count, warning.strip(), *draws)


def _pareto_k(weights: Array) -> float:
    from arviz_stats.base import array_stats  # noqa: PLC0415 - a second of imports that few programs need

    # A tail with many ties, as exact or zero weights give, has no shape to estimate.
    tail = np.sort(weights)[-int(min(len(weights) / 5, 3 * len(weights) ** 0.5)) - 1 :]
    if tail[len(tail) // 4 + 1] == tail[0]:
        return -math.inf if tail[0] > 0.5 else math.inf
    return float(array_stats.pareto_khat(weights[None], r_eff=1.0, tail="right"))
