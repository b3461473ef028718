"""Numbers that only keep arithmetic finite, and the least difference of densities that counts."""

TINY = 1e-300  # keeps a divisor, or a logarithm's argument, from zero in float64
NEGLIGIBLE = 1e-12  # a share, or a length in standard units, that is as good as none
JITTER = 1e-13  # on a covariance's diagonal: a few hundred roundings of float64
FAR = 1e9  # standard units, past which a density is held constant, so that no square overflows
HUGE = 1e30  # stands in for infinity where sums must stay finite in float32
# exp() of this is finite in float32, and its reciprocal is not denormal, which would be slow.
EXP_LIMIT = 60.0
NEGLIGIBLE_KL = 0.002  # nats a row: that of a Gaussian whose mean is off by a sixteenth of its sd
