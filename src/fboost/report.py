"""How a fit went."""

from html import escape

from fboost.records import Constant
from fboost.theory import guaranteed_decrease


class Round(Constant):
    """One round that was kept. Gains and edges are measured on held-out rows and fresh draws."""

    alpha: float
    gain: float
    gain_se: float
    mu_p: float
    nu_q: float
    c_star: float
    ess: float

    @property
    def weak_learning(self) -> bool:
        return self.mu_p > 0 and self.nu_q > 0

    @property
    def guaranteed_decrease(self) -> float:
        """What the paper's step would gain at the least, given these edges."""
        return guaranteed_decrease(self.mu_p, self.nu_q, self.c_star)


class Report(Constant):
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
