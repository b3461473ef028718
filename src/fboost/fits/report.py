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
        model_evaluations: The points at which `fit_target` evaluated the target.
        notes: Anything else that the user should know.

    Example:
        >>> import numpy as np
        >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
        >>> BoostedDistribution.fit(np.random.default_rng(0).normal(size=(1000, 2))).report
        base: Gaussian
        stopped: the rows look simply Gaussian
        log Z = 0.0000 ± 0.0000; the sampler accepts 100% of its proposals
    """

    base: str
    rounds: tuple[Round, ...] = ()
    stopped: str = ""
    log_z: float = 0.0
    log_z_se: float = 0.0
    acceptance_rate: float = 1.0
    model_evaluations: int = 0
    notes: tuple[str, ...] = ()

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
        if self.model_evaluations:
            lines.append(f"model evaluations: {self.model_evaluations:,}")
        return "\n".join([*lines, *(f"note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
