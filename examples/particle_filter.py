"""A fit as the proposal of Pyro's particle filter, checked against the Kalman filter.

A fit is unconditional, so it proposes the innovation, not the state.
"""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SMCFilter

from pyro_fboost import BoostedDistribution

MEMORY, STEP, NOISE = 0.9, 1.0, 0.7
PARTICLES = 20_000


class Model:
    def init(self, state):
        self.time = 0
        state["level"] = torch.zeros(PARTICLES)

    def step(self, state, y):
        self.time += 1
        innovation = pyro.sample(f"innovation_{self.time}", dist.Normal(0.0, STEP))
        state["level"] = MEMORY * state["level"] + innovation
        pyro.sample(f"y_{self.time}", dist.Normal(state["level"], NOISE), obs=y)


class Guide:
    def __init__(self, q):
        self.q = q

    def init(self, state):
        self.time = 0

    def step(self, state, y):
        self.time += 1
        pyro.sample(f"innovation_{self.time}", self.q)


def kalman(observations):
    mean, variance = 0.0, 0.0
    for y in observations:
        mean, variance = MEMORY * mean, MEMORY**2 * variance + STEP**2
        gain = variance / (variance + NOISE**2)
        mean, variance = mean + gain * (y - mean), (1 - gain) * variance
        yield mean, variance**0.5


def main():
    rng, level, observations = np.random.default_rng(0), 0.0, []
    for _ in range(30):
        level = MEMORY * level + rng.normal(0, STEP)
        observations.append(rng.normal(level, NOISE))

    # Innovations as a pilot study might give them: skewed, and not quite the model's.
    q = BoostedDistribution.fit(rng.gumbel(-0.5, 1, 3000)).robustify(0.2)
    pyro.set_rng_seed(0)
    smc = SMCFilter(Model(), Guide(q), num_particles=PARTICLES, max_plate_nesting=0)
    smc.init()
    errors = []
    for y, (mean, deviation) in zip(observations, kalman(observations), strict=True):
        smc.step(torch.tensor(y, dtype=torch.float32))
        errors.append(abs(float(smc.get_empirical()["level"].mean) - mean) / deviation)
    print(f"Largest gap to the Kalman mean over 30 steps: {max(errors):.3f} standard deviations")
    return max(errors)


if __name__ == "__main__":
    main()
