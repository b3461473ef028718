"""The step size and the guarantees of Cranko and Nock (2019).

They hold for population edges and an uncapped density.
"""

import math


def theory_step(nu: float, c_star: float) -> float:
    """The paper's step, alpha = min(1, atanh(nu) / c*), which `step="theory"` takes.

    Args:
        nu: The classifier's edge under the fit, E_Q[-c] / c*.
        c_star: The bound c* on its logit.

    Returns:
        The step, which is zero for a classifier with no edge.

    Example:
        >>> from fboost import theory_step
        >>> round(theory_step(0.5, 2.0), 4)
        0.2747
    """
    return 1.0 if nu >= math.tanh(c_star) else max(0.0, math.atanh(max(nu, 0.0)) / c_star)


def guaranteed_decrease(mu: float, nu: float, c_star: float) -> float:
    """The least that the paper's step lowers KL(P, Q): mu min(c*, atanh nu).

    Args:
        mu: The classifier's edge under the data, E_P[c] / c*.
        nu: Its edge under the fit, E_Q[-c] / c*.
        c_star: The bound c* on its logit.

    Returns:
        The decrease in nats, which is zero unless both edges are positive.

    Example:
        >>> from fboost import guaranteed_decrease
        >>> round(guaranteed_decrease(0.2, 0.5, 2.0), 4)
        0.1099
    """
    return max(mu, 0.0) * c_star * theory_step(nu, c_star)


def rounds_needed(
    initial_kl: float, target_kl: float, gamma_p: float, gamma_q: float, c_star: float
) -> int:
    """Rounds of the paper's step that bring KL(P, Q) down to `target_kl`, under weak learning.

    Every round must have edges mu_P >= gamma_p and nu_Q >= gamma_q. Edges are relative to c*, so
    the bound also needs the scale condition c* >= gamma_q / 2: a timid classifier has good edges,
    yet moves nothing.

    Args:
        initial_kl: KL(P, Q0), in nats.
        target_kl: The divergence to reach.
        gamma_p: The least edge under the data, in (0, 1].
        gamma_q: The least edge under the fit, in (0, 1].
        c_star: The bound c* on every logit.

    Returns:
        2 (initial_kl - target_kl) / (gamma_p gamma_q), rounded up.

    Raises:
        ValueError: If an argument is out of range, or the scale condition fails.

    Example:
        >>> from fboost import rounds_needed
        >>> rounds_needed(2.0, 0.5, gamma_p=0.25, gamma_q=0.5, c_star=1.0)
        24
    """
    _check(initial_kl, gamma_p, gamma_q, c_star)
    if target_kl < 0:
        raise ValueError(f"target_kl cannot be negative, but is {target_kl}.")
    if c_star < gamma_q / 2:
        raise ValueError(
            f"The bound needs c_star >= gamma_q / 2, but {c_star} < {gamma_q / 2}. Raise the "
            f"classifier's bound, or pass gamma_q={2 * c_star}."
        )
    return max(0, math.ceil(2 * (initial_kl - target_kl) / (gamma_p * gamma_q)))


def kl_bound(
    initial_kl: float, rounds: int, gamma_p: float, gamma_q: float, c_star: float, gamma_eps: float
) -> float:
    """The most that KL(P, Q) can be after `rounds` of the paper's step.

    Beside weak learning it needs weak dominance: mu_P - KL(P, Q_{t-1}) / c* >= -gamma_eps.

    Args:
        initial_kl: KL(P, Q0), in nats.
        rounds: The number of rounds, T.
        gamma_p: The least edge under the data, in (0, 1].
        gamma_q: The least edge under the fit, in (0, 1].
        c_star: The bound c* on every logit.
        gamma_eps: The slack of weak dominance, from 0 up.

    Returns:
        initial_kl (1 - gamma_p min(2, gamma_q / c*) / (2 (1 + gamma_eps)))^T.

    Raises:
        ValueError: If an argument is out of range.

    Example:
        >>> from fboost import kl_bound
        >>> round(kl_bound(2.0, 10, gamma_p=0.25, gamma_q=0.5, c_star=1.0, gamma_eps=0.0), 3)
        1.049
    """
    _check(initial_kl, gamma_p, gamma_q, c_star)
    if gamma_eps < 0 or rounds < 0:
        raise ValueError("gamma_eps and rounds cannot be negative.")
    return initial_kl * (1 - gamma_p * min(2, gamma_q / c_star) / (2 * (1 + gamma_eps))) ** rounds


def _check(initial_kl: float, gamma_p: float, gamma_q: float, c_star: float) -> None:
    if not (0 < gamma_p <= 1 and 0 < gamma_q <= 1 and c_star > 0 and initial_kl >= 0):
        raise ValueError(
            "The edges must lie in (0, 1], c_star above 0, and initial_kl at 0 or above."
        )
