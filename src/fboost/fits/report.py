"""How a fit went."""

from html import escape

from fboost.boosting.rounds import Round
from fboost.core import Constant


class Report(Constant):
    """How a fit went, as `q.report` gives it. It prints as a table.

    Attributes:
        base: What Q0 is made of, in words.
        rounds: A `Round` for each that was kept. A mixture, such as `robustify` makes, has none.
        stopped: Why boosting ended.
        log_z: The logarithm of the normalising constant, which is 0 without rounds.
        log_z_se: Its standard error. Every `log_prob` is off by this one same amount.
        acceptance_rate: The share of its proposals that the exact sampler keeps.
        model_evaluations: The points at which a model or a log-density was evaluated.
        notes: Anything else that the user should know.
        score: The mean log-density at held-out rows. None for a fit that was made without rows.
        score_se: Its standard error.
        told_apart: How often a row's nearest neighbour shows whether it is data or a draw from
            the fit. That is 0.5 for a perfect fit, give or take 0.02 with a thousand rows.
        kl: KL(P, Q) in nats, if the fit could evaluate the target P, and else None.
        excess_mass: The estimated mass above the sampler's ceiling, by which its draws differ
            from `log_prob` in total variation. It is at most 0.0001, and 0 under a cap.
        log_evidence: After `update`, log p(data) under the prior, and else None.
        log_evidence_se: Its standard error.

    Example:
        >>> import numpy as np
        >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
        >>> report = BoostedDistribution.fit(np.random.default_rng(0).normal(size=(1000, 2))).report
        >>> report.base, report.stopped, round(report.score), round(report.told_apart, 1)
        ('Gaussian', 'the rows look simply Gaussian', -3, 0.5)
    """

    base: str
    rounds: tuple[Round, ...] = ()
    stopped: str = ""
    log_z: float = 0.0
    log_z_se: float = 0.0
    acceptance_rate: float = 1.0
    model_evaluations: int = 0
    notes: tuple[str, ...] = ()
    score: float | None = None
    score_se: float | None = None
    told_apart: float | None = None
    kl: float | None = None
    excess_mass: float = 0.0
    log_evidence: float | None = None
    log_evidence_se: float | None = None

    def __repr__(self) -> str:
        lines = [f"base: {self.base}"]
        if self.rounds:
            lines.append(
                "round  alpha    gain ±    se    mu_P    nu_Q    c*  weak  guaranteed     ESS"
            )
        lines += [
            f"{number:5} {r.alpha:6.3f} {r.gain:7.3f} ± {r.gain_se:5.3f} {r.mu_p:7.3f} "
            f"{r.nu_q:7.3f} {r.c_star:5.1f} {'yes' if r.weak_learning else 'no':>5} "
            f"{r.guaranteed_decrease:11.4f} {r.ess:7.0f}"
            for number, r in enumerate(self.rounds, 1)
        ]
        lines.append(f"stopped: {self.stopped}")
        lines.append(
            f"log Z = {self.log_z:.4f} ± {self.log_z_se:.4f}; the sampler accepts "
            f"{self.acceptance_rate:.0%} of its proposals"
        )
        if self.excess_mass:
            lines[-1] += f", and misses a mass of about {self.excess_mass:.0e}"
        if self.score is not None:
            lines.append(
                f"held-out score: {self.score:.3f} ± {self.score_se:.3f} nats a row; rows are told "
                f"from the fit's draws {self.told_apart:.0%} of the time (50% is perfect)"
            )
        if self.kl is not None:
            lines.append(f"KL from the target: {self.kl:.2g} nats")
            lines[-1] += "".join(
                f"; the base alone has {r.kl + r.gain:.2g}"
                for r in self.rounds[:1]
                if r.kl is not None
            )
        if self.log_evidence is not None:
            lines.append(f"log evidence: {self.log_evidence:.4f} ± {self.log_evidence_se:.4f}")
        if self.model_evaluations:
            lines.append(f"model evaluations: {self.model_evaluations:,}")
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
