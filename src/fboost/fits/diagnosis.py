"""How far a fit can be trusted where some draws lie."""

import math
from dataclasses import dataclass, replace
from html import escape

import numpy as np

from fboost.boosting.options import read_options
from fboost.core import FAR, TINY, Array, Estimate, Host, Sample, Stream, fixed_stream
from fboost.data.chains import in_blocks
from fboost.data.dequantisation import off_bounds
from fboost.data.validation import check_values
from fboost.densities.density import draw, log_prob
from fboost.fits.bases import QUICK, read_base
from fboost.fits.fit import Fit
from fboost.fits.fitter import Fitter

_DRAWS, _MAX_CELLS = 32_768, 4_000_000  # of the fit, whose error is small beside the rows'
_WORST = 5  # columns that are printed
_ALARM = 4.0  # standard errors, which chance seldom gives among a few hundred columns
_SLIGHT_KL, _SLIGHT_GAP, _FEW_BEYOND = 0.05, 0.05, 0.02  # under which no user would act


@dataclass(frozen=True)
class Diagnosis:
    """What `q.diagnose(draws)` found. It prints as a table.

    For draws of the same distribution, read `kl` and `columns`. For those of a later run, which
    should differ, read `beyond`.

    Attributes:
        kl: A lower bound on KL(draws, q) in nats: what a correction of q gains on held-out draws.
        kl_se: Its standard error.
        beyond: The share of the draws that lie past what q was fitted on, where it only continues
            its shape. Fresh draws of the same distribution have under 0.01, or 2 d / n.
        columns: By name, with the worst first: the `shift` of the draws' mean in q's sd, the
            `ratio` of their sd to q's, the greatest `gap` between the two cdfs, and the share
            `beyond` the fitted range.
        agrees: Whether neither `kl` nor any `gap` is both significant and over 0.05.

    Example:
        >>> import numpy as np
        >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
        >>> a, b, new_a, new_b = np.random.default_rng(0).normal(size=(4, 2000))
        >>> found = BoostedDistribution.fit({"a": a, "b": b}).diagnose({"a": new_a, "b": new_b + 1})
        >>> found.agrees, list(found.columns), round(found.columns["b"]["shift"])
        (False, ['b', 'a'], 1)
    """

    kl: float
    kl_se: float
    beyond: float
    columns: dict[str, dict[str, float]]
    agrees: bool

    def __repr__(self) -> str:
        worst = list(self.columns.items())[:_WORST]
        width = max(len(name) for name, _ in worst)
        verdict = "agree with" if self.agrees else "differ from"
        lines = [
            f"the draws {verdict} the fit: KL is at least {self.kl:.3f} ± {self.kl_se:.3f} nats",
            f"{self.beyond:.1%} of them lie past what it was fitted on"
            + ", so results there rest on its extrapolation" * (self.beyond > _FEW_BEYOND),
            f"{'':{width}}   shift   ratio     gap  beyond",
        ]
        lines += [
            f"{name:{width}} {one['shift']:z7.2f} {one['ratio']:7.2f} "
            f"{one['gap']:7.3f} {one['beyond']:7.1%}"
            for name, one in worst
        ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"


def diagnose_fit(host: Host, fit: Fit, rows: Array, weights: Array | None, seed: int) -> Diagnosis:
    rng, weights = fixed_stream(), np.ones(len(rows)) if weights is None else weights
    rows, weights = check_values(fit.layout, rows[weights > 0]), weights[weights > 0]
    sample = in_blocks(off_bounds(fit.layout, rows, rng), weights)
    own = draw(fit.density, min(_DRAWS, _MAX_CELLS // rows.shape[1]), rng, float)
    mean, spread = sample.shares @ rows, own.std(0) + TINY
    fit = replace(fit, extent=(extent := fit.extent_or_own()))
    low, high = extent.ranges
    gaps = np.array([_gap(sample.shares, *pair) for pair in zip(rows.T, own.T, strict=True)])
    table = {
        "shift": (mean - own.mean(0)) / spread,
        "ratio": (np.sqrt(sample.shares @ (rows - mean) ** 2) + TINY) / spread,
        "gap": gaps,
        "beyond": sample.shares @ ((rows < low) | (rows > high)),
    }
    columns = {
        fit.layout.labels[at]: {key: float(values[at]) for key, values in table.items()}
        for at in np.argsort(-gaps, kind="stable")
    }
    kl = _gain(host, fit, sample, seed)
    # A cdf's standard error is at most a half over the root of the rows' worth.
    chance = _ALARM / 2 * math.sqrt(1 / sample.effective_size + 1 / len(own))
    differs = kl.exceeds(_SLIGHT_KL, _ALARM - 1) or gaps.max() > max(_SLIGHT_GAP, chance)
    return Diagnosis(*kl, float(sample.shares @ fit.beyond(rows)), columns, not differs)


def _gap(shares: Array, values: Array, own: Array) -> float:
    """Kolmogorov's."""
    order = np.argsort(values)
    levels, own = shares[order].cumsum(), np.sort(own)
    below, up_to = (own.searchsorted(values[order], side) / len(own) for side in ("left", "right"))
    return float(max((levels - up_to).max(), (below - levels + shares[order]).max()))


def _gain(host: Host, fit: Fit, sample: Sample, seed: int) -> Estimate:
    """Of a blend with a new fit to half of the draws, or of rounds of boosting, on the others."""
    rng = Stream.TRAINING.of(seed)
    if len(np.unique(sample.groups)) < 4 or len(np.unique(sample.rows, axis=0)) < 4 * (
        fit.support.dim + 5
    ):
        return Estimate(0.0, math.inf)
    train, held = sample.at_most(_DRAWS, rng).split(2, rng)
    own, options = np.fmax(log_prob(fit.density, held.rows), -FAR), read_options(host, rounds=3)
    rivals = [Fitter(host, fit.layout, train, QUICK, options._replace(rounds=0), seed)]
    if (
        np.isfinite(log_prob(fit.density, train.rows)).all()
        and not fit.beyond(train.rows).mean() > 0.5
    ):
        rivals.append(Fitter(host, fit.layout, train, read_base(fit), options, seed))
    gains = [Estimate(0.0, 0.0)]
    for rival in rivals:
        leads = np.fmax(log_prob(rival.trained().outcome()[0], held.rows), -FAR) - own
        gains += [held.mean(leads), held.mean(np.logaddexp(leads, 0) - math.log(2))]
    return max(gains)
