"""How much of a proposal to give to a wide density, so that no weight is huge."""

import numpy as np

from fboost.core import Array, relative_weights

DEFENSIVE_WEIGHT = 0.02  # the least, which wastes few draws and yet bounds every weight


def defensive_mixture(
    log_target: Array, log_fit: Array, log_wide: Array, drawn_share: float
) -> tuple[Array, float, float]:
    """From draws of a fit mixed with `drawn_share` of a wide density: their log-weights, the share
    that would make a proposal's weights most even, and the effective share of its draws."""

    def log_mixture(share: float) -> Array:
        return np.logaddexp(np.log1p(-share) + log_fit, np.log(share) + log_wide)

    with np.errstate(invalid="ignore", over="ignore"):
        log_weights = log_target - log_mixture(drawn_share)
        log_weights[~(log_weights < np.inf)] = -np.inf
        if not np.isfinite(log_weights).any():
            return log_weights, DEFENSIVE_WEIGHT, 0.0
        weights = relative_weights(log_weights)
        shares = np.geomspace(DEFENSIVE_WEIGHT, 0.5, 12)
        ratios = np.exp([log_mixture(drawn_share) - log_mixture(share) for share in shares])
        # The third moment, which minds a few huge weights more than the effective size does.
        best = np.nansum(weights**3 * ratios**2, axis=1).argmin()
        second_moment = np.nansum(weights**2 * ratios[best])
    effective_share = weights.sum() ** 2 / second_moment / len(weights)
    return log_weights, float(shares[best]), float(effective_share)
