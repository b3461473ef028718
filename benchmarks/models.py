"""Models whose posteriors a fit is to learn, each written once for either host."""

import importlib
from types import SimpleNamespace

import numpy as np
from scipy.special import expit


def host_named(name):
    xp = importlib.import_module({"pyro": "torch", "numpyro": "jax.numpy"}[name])
    return SimpleNamespace(
        name=name,
        xp=xp,
        ppl=importlib.import_module(name),
        dist=importlib.import_module(f"{name}.distributions"),
        api=importlib.import_module(f"{name}_fboost"),
        array=lambda values: xp.asarray(np.asarray(values, np.float32)),
    )


def _normal(host, name, scale, size=None):
    law = host.dist.Normal(host.array(0.0), scale)
    return host.ppl.sample(name, law.expand([size]).to_event(1) if size else law)


def _observe(host, law, values):
    host.ppl.sample("y", law.to_event(np.ndim(values)), obs=host.array(values))


def _design(rng, rows, columns):
    """With an intercept, and correlated columns."""
    x = rng.normal(size=(rows, columns)) + 0.5 * rng.normal(size=(rows, 1))
    x[:, 0] = 1
    return x


def poisson(host, rng):
    x = _design(rng, 20, 4)
    y = rng.poisson(np.exp(x @ rng.normal(0, 0.4, 4)))

    def model():
        rate = host.xp.exp(host.array(x) @ _normal(host, "beta", 2.0, 4))
        _observe(host, host.dist.Poisson(rate), y)

    return model


def logistic_model(host, x, y):
    def model():
        logits = host.array(x) @ _normal(host, "beta", 2.0, x.shape[1])
        _observe(host, host.dist.Bernoulli(logits=logits), y)

    return model


def logistic_data(rng, rows, columns):
    x = _design(rng, rows, columns)
    return x, rng.random(rows) < expit(x @ rng.normal(0, 1.5 / columns**0.5, columns))


def logistic10(host, rng):
    return logistic_model(host, *logistic_data(rng, 60, 10))


def logistic25(host, rng):
    return logistic_model(host, *logistic_data(rng, 200, 25))


def groups(host, rng):
    """Thirty centred groups of four."""
    y = rng.normal(rng.normal(1, 1.5, 30), 1, (4, 30))

    def model():
        mu, tau = _normal(host, "mu", 5.0), host.ppl.sample("tau", host.dist.HalfNormal(3.0))
        sigma = host.ppl.sample("sigma", host.dist.HalfNormal(3.0))
        theta = host.ppl.sample("theta", host.dist.Normal(mu, tau).expand([30]).to_event(1))
        _observe(host, host.dist.Normal(theta, sigma).expand([4, 30]), y)

    return model


def regression(host, rng):
    """A hundred coefficients, and unknown noise."""
    x = _design(rng, 300, 100)
    y = rng.normal(x @ rng.normal(0, 0.5, 100))

    def model():
        beta = _normal(host, "beta", 1.0, 100)
        sigma = host.ppl.sample("sigma", host.dist.HalfNormal(2.0))
        _observe(host, host.dist.Normal(host.array(x) @ beta, sigma), y)

    return model


def eight_schools(host, rng):
    """Centred, so that it is a funnel."""
    y, sigma = [28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]

    def model():
        mu, tau = _normal(host, "mu", 5.0), host.ppl.sample("tau", host.dist.HalfCauchy(5.0))
        theta = host.ppl.sample("theta", host.dist.Normal(mu, tau).expand([8]).to_event(1))
        _observe(host, host.dist.Normal(theta, host.array(sigma)), y)

    return model


def banana(host, rng):
    y = rng.normal(1, 1, 100)

    def model():
        a, b = _normal(host, "a", 1.0), _normal(host, "b", 1.0)
        _observe(host, host.dist.Normal(a + b**2, 1.0).expand([100]), y)

    return model


def bounded(host, rng):
    """A rate, a background that may be zero, and an efficiency, which the counts confound."""

    def model():
        signal = host.ppl.sample("signal", host.dist.Exponential(0.2))
        background = host.ppl.sample("background", host.dist.HalfNormal(2.0))
        efficiency = host.ppl.sample("efficiency", host.dist.Beta(3.0, 1.0))
        rates = host.xp.stack([efficiency * signal + background, 0.5 * background])
        _observe(host, host.dist.Poisson(rates), [7, 0])

    return model


def horseshoe_model(host, x, y):
    size = x.shape[1]

    def model():
        tau = host.ppl.sample("tau", host.dist.HalfCauchy(0.1))
        local = host.ppl.sample("local", host.dist.HalfCauchy(1.0).expand([size]).to_event(1))
        beta = tau * local * _normal(host, "z", 1.0, size)
        _observe(host, host.dist.Normal(host.array(x) @ beta, 1.0), y)

    return model


def horseshoe_data(rng):
    x = rng.normal(size=(200, 50))
    return x, rng.normal(x[:, :5] @ [2, -1.5, 1, 0.5, -0.3])


def hyperbola(host, y):
    """Two curved modes, which grow thinner and further apart."""
    a, b = _normal(host, "a", 1.0), _normal(host, "b", 1.0)
    host.ppl.sample("y", host.dist.Normal(a * b, 1.5).expand([len(y)]).to_event(1), obs=y)


def parabola(host, y):
    a, b = _normal(host, "a", 1.0), _normal(host, "b", 1.0)
    host.ppl.sample("y", host.dist.Normal(a + b**2, 2.0).expand([len(y)]).to_event(1), obs=y)


def counts(host, y):
    rate = host.ppl.sample("rate", host.dist.Exponential(host.array(0.1)))
    host.ppl.sample("y", host.dist.Poisson(rate), obs=y)
