"""Evidence for models as users write them, against closed forms and quadrature."""

import contextlib

import numpy as np
import pytest
from hosts import log_evidence, log_prob
from scipy import integrate, stats


def log_integral(function, low, high):
    return np.log(integrate.quad(function, low, high)[0])


@pytest.mark.parametrize("validation", [False, True])
def test_an_impossible_observation_has_no_weight(host, validation):
    def model():
        top = host.ppl.sample("top", host.dist.LogNormal(0.0, 1.0))
        with host.ppl.plate("rows", 3):
            host.ppl.sample("y", host.dist.Uniform(0.0, top), obs=host.array([0.5, 1, 2]))

    exact = log_integral(lambda top: stats.lognorm.pdf(top, 1) / top**3, 2, np.inf)
    with host.ppl.validation_enabled(validation):
        assert log_evidence(host, model) == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize("mixed", [False, True])
def test_a_shifted_distribution_keeps_its_bound_alone_or_in_a_mixture(host, mixed):
    offsets = np.array([0, 1]) if mixed else np.zeros(())

    def model():
        start = host.ppl.sample("start", host.dist.Normal(0.0, 1.0)) + host.array(offsets)
        shift = host.dist.transforms.AffineTransform(start, 1.0)
        law = host.dist.TransformedDistribution(
            host.dist.Exponential(host.array(1 + 0 * offsets)), shift
        )
        if mixed:
            law = host.dist.MixtureSameFamily(host.dist.Categorical(host.array([0.5, 0.5])), law)
        host.ppl.sample("y", law, obs=host.array(0.5))

    exact = log_integral(
        lambda a: stats.norm.pdf(a) * stats.expon.pdf(0.5 - a - offsets).mean(), -9, 0.5
    )
    assert log_evidence(host, model) == pytest.approx(exact, abs=0.03)


def test_a_count_past_its_total_is_impossible_unless_it_is_masked(host):
    def model():
        total = host.ppl.sample("total", host.dist.Uniform(0.0, 8.0))
        with host.ppl.plate("rows", 2), host.handlers.mask(mask=host.array([1, 0]) > 0):
            host.ppl.sample(
                "k", host.dist.Binomial(host.xp.ceil(total), 0.5), obs=host.array([4, 99])
            )

    exact = np.log(stats.binom.pmf(4, np.arange(1, 9), 0.5).mean())
    assert log_evidence(host, model) == pytest.approx(exact, abs=0.03)


def test_a_fit_is_cut_to_the_bound_of_a_shifted_prior(host):
    def model():
        shift = host.dist.transforms.AffineTransform(1.0, 1.0)
        host.ppl.sample("x", host.dist.TransformedDistribution(host.dist.Exponential(1.0), shift))

    q = host.Boosted.fit({"x": np.random.default_rng(0).normal(1, 1, 500)})
    assert host.numpy(host.predictive(q.as_prior(model), 300)["x"]).min() > 1


def test_an_angle_is_periodic(host):
    def model():
        angle = host.ppl.sample("angle", host.dist.VonMises(host.array(2), host.array(1)))
        host.ppl.sample("y", host.dist.VonMises(angle, host.array(2)), obs=host.array(3.5))

    def joint(angle):
        return stats.vonmises.pdf(angle, 1, 2) * stats.vonmises.pdf(3.5, 2, angle)

    assert log_evidence(host, model) == pytest.approx(log_integral(joint, -np.pi, np.pi), abs=0.02)
    wound = 3 + np.random.default_rng(0).vonmises(0, 9, 4000)
    found = log_prob(host, host.Boosted.fit({"angle": wound}, model=model), [[-3.0], [2.8]])
    np.testing.assert_allclose(found, stats.vonmises.logpdf([-3, 2.8], 9, 3), atol=0.07)


@pytest.mark.parametrize("sentinel", [-1e10, -1e30])
def test_a_huge_negative_number_means_outside(host, sentinel):
    """About one in 2,000 of the prior's draws is inside."""

    def model():
        x = host.ppl.sample("x", host.dist.Normal(host.array([0, 0]), 3.0).to_event(1))
        host.ppl.factor("disc", host.xp.where((x * x).sum(-1) < 0.01, 0.0, sentinel))

    q = host.Boosted.fit_target(model, max_evaluations=700_000, rounds=0)
    result = host.api.importance_sample(model, q, 10_000)
    assert result.log_evidence == pytest.approx(stats.chi2.logcdf(0.01 / 9, 2), abs=0.02)
    assert result.ess > 6000


def test_a_real_log_density_that_is_huge_and_negative_is_still_climbed(pyro_host):
    host = pyro_host

    def model():
        x = host.ppl.sample("x", host.dist.Normal(0.0, 1e3))
        host.ppl.sample("y", host.dist.Normal(x, 1e-3), obs=host.array(0))

    found = log_evidence(host, model, max_evaluations=200_000)
    assert found == pytest.approx(stats.norm.logpdf(0, 0, 1e3), abs=0.02)


def test_a_proposal_on_another_measure_is_refused(host):
    def model():
        host.ppl.sample("p", host.dist.Dirichlet(host.array([2, 2])))

    q = host.Boosted.fit({"p": np.random.default_rng(0).normal(0.5, 0.1, (200, 2))})
    with pytest.raises(ValueError, match="'p' lies on simplex in the model"):
        host.api.importance_sample(model, q, 1000)


def test_a_traced_weight_in_mix_is_refused(host, fitted):
    parts = [fitted("narrow"), fitted("narrow")]

    def log_density(weight):
        return host.api.mix(parts, [weight, 1 - weight]).log_prob(host.array([1000, 0]))

    with pytest.raises(ValueError, match="mix needs fixed weights"):
        host.gradient(log_density, 0.3)


X = np.random.default_rng(0).normal(size=(20, 2))
REGRESSION = stats.multivariate_normal.logpdf(X.sum(1), cov=X @ X.T + np.eye(20))


def regression(host, x):
    weights = host.ppl.sample("w", host.dist.Normal(x.new_zeros(2), 1.0).to_event(1))
    host.ppl.sample("y", host.dist.Normal(weights @ x.T, 1.0).to_event(1), obs=x.sum(1))


def test_a_float64_pyro_model_under_a_float32_default(pyro_host):
    host, x = pyro_host, pyro_host.xp.tensor(X)
    assert log_evidence(host, regression, host, x) == pytest.approx(REGRESSION, abs=0.02)
    rows = np.random.default_rng(0).normal(size=(20_000, 2))
    q = host.Boosted.fit({"w": rows}, model=regression, model_args=(host, x))
    assert log_evidence(host, q.as_prior(regression), host, x) == pytest.approx(
        REGRESSION, abs=0.05
    )
    found = host.mcmc(q.as_prior(regression), host, x, draws=60, warmup=40)
    exact = np.linalg.solve(X.T @ X + np.eye(2), X.T @ X.sum(1))
    np.testing.assert_allclose(host.numpy(found.get_samples()["w"]).mean(0), exact, atol=0.15)


@pytest.mark.parametrize("mode", ["inference_mode", "no_grad"])
def test_torch_modes_without_autograd(pyro_host, mode):
    host, torch = pyro_host, pyro_host.xp
    with getattr(torch, mode)():
        x = host.array(30 * X)  # so that particles must climb the gradient
        found = log_evidence(host, regression, host, x)
        q = host.Boosted.fit(X)
        assert q.sample_nuts(20).shape == (20, 2)
    exact = stats.multivariate_normal.logpdf(30 * X.sum(1), cov=900 * X @ X.T + np.eye(20))
    assert found == pytest.approx(exact, abs=0.03)
    assert np.isfinite(host.gradient(q.log_prob, np.zeros((40, 2)))).all()


def test_missing_observations_and_a_masked_factor(pyro_host):
    host = pyro_host

    def model():
        a = host.ppl.sample("a", host.dist.Normal(0.0, 1.0))
        with host.ppl.plate("rows", 3):
            host.ppl.sample("y", host.dist.NanMaskedNormal(a, 1.0), obs=host.array([1, np.nan, 2]))
            with host.handlers.mask(mask=host.array([1, 1, 0]) > 0):
                host.ppl.factor("some", host.array([1, 0, -np.inf]))

    q = host.Boosted.fit({"a": np.random.default_rng(0).normal(1, 0.6, 2000)})
    exact = 1 + stats.multivariate_normal.logpdf([1, 2], cov=1 + np.eye(2))
    assert host.api.importance_sample(model, q, 1000).log_evidence == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize("double", [False, True])
def test_a_torch_module_as_a_log_density(pyro_host, double):
    host, torch = pyro_host, pyro_host.xp

    class Bowl(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.whitener = torch.nn.Parameter(2 * torch.eye(2))

        def forward(self, x):
            return -(self.whitener @ x).square().sum() / 2

    with host.float64() if double else contextlib.nullcontext():
        module, base = Bowl(), host.dist.Normal(torch.zeros(2), 2.0).to_event(1)
    assert log_evidence(host, module, base=base) == pytest.approx(np.log(np.pi / 2), abs=0.02)
