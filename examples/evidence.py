"""The evidence for a line and for a parabola, and their Bayes factor, from the models alone."""

import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats

from numpyro_fboost import evidence

NOISE = 0.5


def polynomial(powers, y):
    weights = numpyro.sample("weights", dist.Normal(0, 1).expand(powers.shape[1:]).to_event(1))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(powers @ weights, NOISE), obs=y)


def main():
    x = np.linspace(-2, 2, 40)
    y = np.random.default_rng(0).normal(0.5 + x + 0.3 * x**2, NOISE)
    results, exact = {}, {}
    for name, size in (("line", 2), ("parabola", 3)):
        powers = np.vander(x, size)
        results[name] = evidence(polynomial, model_args=(powers, y))
        exact[name] = stats.multivariate_normal(
            cov=powers @ powers.T + NOISE**2 * np.eye(40)
        ).logpdf(y)
        print(f"{name:9} {results[name]} (exact: {exact[name]:.4f})")
    line, parabola = results.values()
    error = np.hypot(line.log_evidence_se, parabola.log_evidence_se)
    print(
        f"log Bayes factor for the parabola: {parabola.log_evidence - line.log_evidence:.3f} ± "
        f"{error:.3f}"
    )
    return results, exact


if __name__ == "__main__":
    main()
