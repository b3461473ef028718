"""What is recorded of a round."""

from fboost.boosting.theory import guaranteed_decrease
from fboost.core import Constant


class Round(Constant):
    """One round that was kept, as `q.report.rounds` lists them.

    Gains and edges are measured on held-out rows and on fresh draws.

    Attributes:
        alpha: The step, by which the classifier's logit c is multiplied.
        gain: The rise in mean log-density, in nats a row.
        gain_se: Its standard error.
        mu_p: The classifier's edge on the data, E_P[c] / c*.
        nu_q: Its edge on the fit before this round, E_Q[-c] / c*.
        c_star: The bound c* on its logit.
        ess: The effective number of the draws that it was trained against.
        kl: KL(P, Q) after this round, if the fit could evaluate the target P, and else None.

    Example:
        >>> import numpy as np
        >>> from numpyro_fboost import BoostedDistribution  # or pyro_fboost
        >>> draws = np.random.default_rng(0).exponential(size=1000)
        >>> first = BoostedDistribution.fit(draws, base="gaussian", rounds=1).report.rounds[0]
        >>> first.weak_learning, first.gain > 2 * first.gain_se
        (True, True)
    """

    alpha: float
    gain: float
    gain_se: float
    mu_p: float
    nu_q: float
    c_star: float
    ess: float
    kl: float | None = None

    @property
    def weak_learning(self) -> bool:
        """Whether both edges are positive, as the paper's guarantees assume."""
        return self.mu_p > 0 and self.nu_q > 0

    @property
    def guaranteed_decrease(self) -> float:
        """What the paper's step would gain at the least, given these edges, in nats."""
        return guaranteed_decrease(self.mu_p, self.nu_q, self.c_star)
