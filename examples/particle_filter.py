"""A proposal for Pyro's particle filter, learned from simulations of the model.

The family sees the last state and the new observation. Where observations are sharp, it is far
better than the bootstrap filter's proposal, which sees only the first.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SMCFilter

from pyro_fboost import BoostedDistribution

STEPS, PARTICLES = 30, 200


@dataclass
class Model:
    """The state is a vector of one entry, as a fit of named sites is."""

    drift: Callable
    signal: Callable
    noise: float

    def transition(self, last):
        return dist.Normal(self.drift(last), 1.0).to_event(1)

    def observation(self, x):
        return dist.Normal(self.signal(x), self.noise).to_event(1)

    def simulate(self, runs):
        x, rows = torch.zeros(runs, 1), []
        for _ in range(STEPS):
            last, x = x, self.transition(x).sample()
            rows.append(torch.stack([last, x, self.observation(x).sample()]))
        return dict(zip(("last", "x", "y"), torch.cat(rows, dim=1), strict=True))

    def init(self, state):
        self.time = 0
        state["x"] = pyro.sample("x_0", dist.Delta(torch.zeros(1), event_dim=1))

    def step(self, state, y):
        self.time += 1
        state["x"] = pyro.sample(f"x_{self.time}", self.transition(state["x"]))
        pyro.sample(f"y_{self.time}", self.observation(state["x"]), obs=y)


@dataclass
class Guide:
    proposal: Callable

    def init(self, state):
        self.time = 0
        pyro.sample("x_0", dist.Delta(torch.zeros(1), event_dim=1))

    def step(self, state, y):
        self.time += 1
        pyro.sample(f"x_{self.time}", self.proposal(state["x"], y))


def learned(model):
    family = BoostedDistribution.fit(model.simulate(300), given=["last", "y"]).robustify(0.02)
    return Guide(lambda last, y: family.given({"last": last, "y": y}))


class Filter(SMCFilter):
    """Pyro's own rescales its weights as it goes, and so forgets the evidence."""

    log_evidence = 0.0

    def _update_weights(self, model_trace, guide_trace):
        shares = self.state._log_weights.log_softmax(0)
        model_trace.compute_log_prob()
        guide_trace.compute_log_prob()
        gain = _total(model_trace) - _total(guide_trace)
        self.log_evidence += float((shares + gain).logsumexp(0))
        super()._update_weights(model_trace, guide_trace)


def _total(trace):
    sites = pyro.poutine.util.prune_subsample_sites(trace).nodes.values()
    return sum(site["log_prob"] for site in sites if site["type"] == "sample")


def run(model, guide, observations, particles=PARTICLES):
    """The log evidence, and the state's mean at each step."""
    smc, means = Filter(model, guide, num_particles=particles, max_plate_nesting=0), []
    smc.init()
    for y in observations:
        smc.step(y)
        means.append(float(smc.get_empirical()["x"].mean))
    return smc.log_evidence, np.array(means)


def kalman(observations, memory, noise):
    """The exact log evidence, means and standard deviations."""
    mean, variance, log_evidence, found = 0.0, 0.0, 0.0, []
    for y in observations:
        mean, variance = memory * mean, memory**2 * variance + 1
        log_evidence += float(dist.Normal(mean, (variance + noise**2) ** 0.5).log_prob(y))
        gain = variance / (variance + noise**2)
        mean, variance = mean + gain * (float(y) - mean), (1 - gain) * variance
        found.append((mean, variance**0.5))
    return log_evidence, *np.transpose(found)


def nonlinear(repeats=50):
    """The observation hides the state's sign, so the ideal proposal often has two modes."""
    model = Model(lambda x: 0.6 * x + 2 * torch.sin(x), lambda x: x**2 / 4, noise=0.05)
    pyro.set_rng_seed(0)
    observations = model.simulate(1)["y"]
    guides = {"bootstrap": Guide(lambda last, y: model.transition(last)), "learned": learned(model)}
    variances = {}
    for name, guide in guides.items():
        estimates = [run(model, guide, observations)[0] for _ in range(repeats)]
        variances[name] = np.var(estimates, ddof=1)
        print(f"{name}: log evidence {np.mean(estimates):.2f}, with variance {variances[name]:.4f}")
    return variances["learned"] / variances["bootstrap"]


def linear():
    model = Model(lambda x: 0.9 * x, lambda x: x, noise=0.3)
    pyro.set_rng_seed(0)
    observations = model.simulate(1)["y"]
    log_evidence, means = run(model, learned(model), observations, particles=10_000)
    exact, exact_means, deviations = kalman(observations, 0.9, model.noise)
    gap = np.abs((means - exact_means) / deviations).max()
    print(f"linear: log evidence {log_evidence:.3f}, and the Kalman filter's {exact:.3f}")
    print(f"the means differ by at most {gap:.3f} standard deviations")
    return log_evidence - exact, gap


if __name__ == "__main__":
    nonlinear()
    linear()
