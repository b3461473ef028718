"""Importance sampling, guides and fits to a target, against evidence in closed form."""

import functools

import numpy as np
import pytest
from hosts import draws, log_evidence, log_prob
from scipy import integrate, special, stats

Y = np.array([1.5, 2.5, 0.5])
LOG_EVIDENCE = stats.multivariate_normal(np.zeros(3), 4 + 2 * np.eye(3)).logpdf(Y)


def hierarchy(host, y):
    mu = host.ppl.sample("mu", host.dist.Normal(0.0, 2.0))
    with host.ppl.plate("groups", 3):
        theta = host.ppl.sample("theta", host.dist.Normal(mu, 1.0))
        host.ppl.sample("y", host.dist.Normal(theta, 1.0), obs=y)


@functools.cache
def solved(host):
    model, args = functools.partial(hierarchy, host), (host.array(Y),)
    return model, args, host.Boosted.fit_target(model, args)


def exact_guide(host):
    """Fitted to exact posterior draws, so that its ELBO is the evidence."""
    rng = np.random.default_rng(0)
    mu = rng.normal(Y.sum() / 3.5, 1.75**-0.5, 4000)
    theta = rng.normal((mu[:, None] + Y) / 2, 0.5**0.5)
    return host.Boosted.fit({"mu": mu, "theta": theta}).as_guide(solved(host)[0])


def test_evidence_and_posterior(host):
    model, args, q = solved(host)
    result = host.api.importance_sample(model, q, 20_000, args)
    assert result.reliable
    assert result.log_evidence == pytest.approx(LOG_EVIDENCE, abs=0.01)
    assert result.ess > 18_000
    assert result.pareto_k < 0.7
    posterior = result.resample(10_000)
    assert posterior["theta"].shape == (10_000, 3)
    assert host.numpy(posterior["mu"]).mean() == pytest.approx(Y.sum() / 2 / 1.75, abs=0.03)
    assert 0 < q.report.model_evaluations < 500_000


@pytest.mark.slow
def test_the_standard_error_covers_the_truth_as_often_as_it_claims(pyro_host):
    host, rng = pyro_host, np.random.default_rng(0)
    model, args, _ = solved(host)
    rough = host.Boosted.fit({"mu": rng.normal(1, 1, 500), "theta": rng.normal(1.4, 1.1, (500, 3))})
    results = [
        host.api.importance_sample(model, rough, 2000, args, seed=seed) for seed in range(400)
    ]
    errors = np.array(
        [(result.log_evidence - LOG_EVIDENCE) / result.log_evidence_se for result in results]
    )
    assert (abs(errors) < 1).mean() == pytest.approx(0.68, abs=0.07)
    assert (abs(errors) < 2).mean() > 0.9


def test_the_standard_error_includes_that_of_z(host, fitted):
    q = fitted("modes")
    result = host.api.importance_sample(q.log_prob, q, 2000)
    assert result.reliable
    assert result.log_evidence_se == pytest.approx(q.report.log_z_se, rel=0.01)


def test_a_draw_outside_the_models_support_has_no_weight(host):
    def model():
        rate = host.ppl.sample("rate", host.dist.Exponential(1.0))
        host.ppl.sample("y", host.dist.Poisson(rate), obs=host.array(0.0))

    wide = host.Boosted.fit(np.random.default_rng(0).normal(0.3, 1.2, 500))
    result = host.api.importance_sample(model, wide, 20_000)
    assert result.log_evidence == pytest.approx(np.log(0.5), abs=3 * result.log_evidence_se)
    assert host.numpy(result.resample(1000)["rate"]).min() > 0


def test_a_poor_proposal_is_flagged(host):
    far = host.Boosted.fit(np.random.default_rng(0).normal(4, 0.3, 500))
    with pytest.warns(RuntimeWarning, match="fit_target"):
        result = host.api.importance_sample(lambda x: -0.5 * x**2, far, 5000)
    assert not result.reliable
    assert "UNRELIABLE" in repr(result)


def test_a_student_t_target(host):
    truth = host.dist.StudentT(3.0, 5.0, 2.0)
    q = host.Boosted.fit_target(
        lambda x: truth.log_prob(x) + 7, base=host.dist.Normal(0.0, 10.0), rounds=0
    )
    result = host.api.importance_sample(lambda x: truth.log_prob(x) + 7, q, 20_000)
    assert result.reliable
    assert result.log_evidence == pytest.approx(7, abs=0.01)
    far = np.array([-1e5, 1e3, 1e5])
    assert (log_prob(host, truth, far) - log_prob(host, q, far)).max() < 3


def test_robustify_finds_a_mode_that_the_draws_missed(host):
    def two_modes(x):
        return host.xp.logaddexp(-0.5 * x**2, -0.5 * (x - 12) ** 2)

    q = host.Boosted.fit(np.random.default_rng(0).normal(size=2000))
    one_mode = 0.5 * np.log(2 * np.pi)
    assert host.api.importance_sample(two_modes, q, 20_000).log_evidence == pytest.approx(
        one_mode, abs=0.01
    )
    result = host.api.importance_sample(two_modes, q.robustify(0.3), 50_000)
    assert result.log_evidence == pytest.approx(one_mode + np.log(2), abs=0.05)
    assert (host.numpy(result.resample(4000)) > 6).mean() == pytest.approx(0.5, abs=0.04)


def test_the_models_prior_defends_a_proposal_by_default(host):
    def model():
        x = host.ppl.sample("x", host.dist.Normal(0.0, 3.0))
        host.ppl.sample("y", host.dist.Normal(x**2, 4.0), obs=host.array(16.0))

    x = np.linspace(-9, 9, 2001)
    truth = np.log(integrate.trapezoid(stats.norm.pdf(x, 0, 3) * stats.norm.pdf(16, x**2, 4), x))
    one_side = host.Boosted.fit({"x": np.random.default_rng(0).normal(3.8, 0.6, 500)})
    result = host.api.importance_sample(model, one_side, 50_000)
    assert result.reliable
    assert result.log_evidence == pytest.approx(truth, abs=0.04)


def test_fit_target_weighs_separate_modes(host):
    centres, weights = np.array([[-6, -6], [6, 0], [0, 7]]), np.array([0.1, 0.3, 0.6])
    placed, log_weights = host.array(centres), host.array(np.log(weights))

    def log_density(x):
        terms = log_weights - 4 * ((x - placed) ** 2).sum(-1)
        return host.xp.logaddexp(host.xp.logaddexp(terms[0], terms[1]), terms[2])

    q = host.Boosted.fit_target(
        log_density, base=host.dist.Normal(host.array([0, 0]), 6.0), rounds=0
    )
    near = ((draws(host, q, 8000)[:, None] - centres) ** 2).sum(-1) < 4
    np.testing.assert_allclose(near.mean(0), weights, atol=0.03)


@pytest.mark.slow
def test_fit_target_covers_the_neck_of_a_funnel(host):
    from proposals import models

    model = models(host.ppl, host.array)["eight_schools"]
    result = host.api.importance_sample(model, host.Boosted.fit_target(model), 20_000)
    assert result.log_evidence == pytest.approx(-31.311, abs=0.02)
    assert result.ess > 12_000
    assert result.pareto_k < 0.7


def test_a_target_that_few_of_the_priors_draws_reach(host):
    def model():
        x = host.ppl.sample("x", host.dist.Normal(0.0, 1.0))
        host.ppl.factor("far", host.xp.where(x > 3.2, 0.0, -np.inf))

    result = host.api.importance_sample(model, host.Boosted.fit_target(model), 20_000)
    assert result.log_evidence == pytest.approx(stats.norm.logsf(3.2), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(("size", "resolved"), [(0.1, False), (0.5, True)])
def test_mass_too_near_a_bound_for_the_float_type_is_flagged(host, recwarn, size, resolved):
    def model():
        chance = host.ppl.sample("chance", host.dist.Beta(size, size))
        host.ppl.sample("y", host.dist.Bernoulli(chance), obs=host.array(1.0))

    result = host.api.importance_sample(model, host.Boosted.fit_target(model), 20_000)
    assert result.reliable == resolved == (abs(result.log_evidence - np.log(0.5)) < 0.01)
    assert ("nearer to a bound" in result.warning) != resolved


@pytest.mark.slow
def test_an_lkj_prior_defends_without_bias(host):
    def model():
        host.ppl.sample("factor", host.dist.LKJCholesky(4, 2.0))

    q = host.Boosted.fit_target(model)
    result = host.api.importance_sample(model, q, 20_000, defensive=0.5)
    assert result.log_evidence == pytest.approx(0, abs=0.01)


def test_the_budget_is_kept(pyro_host):
    host, seen = pyro_host, []

    def log_density(x):
        seen.append(float(x[0].detach()))  # which also rules out vmap
        return -0.5 * ((x - 2) ** 2).sum()

    q = host.Boosted.fit_target(
        log_density, base=host.dist.Normal(host.array([0, 0]), 3.0), max_evaluations=6000
    )
    assert len(seen) == pytest.approx(q.report.model_evaluations, rel=0.05)
    assert q.report.model_evaluations <= 6000
    np.testing.assert_allclose(np.median(draws(host, q, 4000), axis=0), 2, atol=0.15)


@pytest.mark.slow
def test_a_pyro_model_that_does_not_broadcast(pyro_host):
    host = pyro_host

    def model():
        pair = host.ppl.sample("pair", host.dist.Normal(host.array([0, 0]), 1.0).to_event(1))
        total = host.ppl.sample("total", host.dist.Normal(pair.sum(), 1.0))
        host.ppl.sample("y", host.dist.Normal(total, 1.0), obs=host.array(1.0))

    result = host.api.importance_sample(
        model, host.Boosted.fit_target(model), 10_000, defensive=0.3
    )
    assert result.log_evidence == pytest.approx(stats.norm.logpdf(1, 0, 2), abs=0.02)


def test_what_fit_target_and_importance_sample_refuse(host):
    def flat():
        host.ppl.sample("x", host.dist.Normal(0.0, 1.0).mask(False))

    model, args, q = solved(host)
    with pytest.raises(ValueError, match="no proper prior"):
        host.Boosted.fit_target(flat)
    with pytest.raises(TypeError, match="model_args"):
        host.Boosted.fit_target(model)
    with pytest.raises(ValueError, match=r"lacks the latent sites \['theta'\]"):
        host.api.importance_sample(model, q.marginal("mu"), 1000, args)


def test_the_guide_in_pyros_machinery(pyro_host):
    host, infer = pyro_host, pyro_host.ppl.infer
    model, args, q = solved(host)
    guide = q.as_guide(model)
    host.ppl.set_rng_seed(0)
    weighted = infer.Importance(model, guide, num_samples=200).run(*args)
    assert float(weighted.get_log_normalizer()) == pytest.approx(LOG_EVIDENCE, abs=0.05)
    assert (
        infer.importance.psis_diagnostic(
            model, guide, *args, num_particles=2000, max_plate_nesting=1
        )
        < 0.7
    )
    log_weights = infer.importance.vectorized_importance_weights(
        model, guide, *args, num_samples=4000, max_plate_nesting=1
    )[0]
    assert special.logsumexp(host.numpy(log_weights)) - np.log(4000) == pytest.approx(
        LOG_EVIDENCE, abs=0.02
    )
    assert infer.Predictive(model, guide=guide, num_samples=5)(None)["y"].shape == (5, 3)
    guide = exact_guide(host)
    for kind in (infer.Trace_ELBO, infer.TraceGraph_ELBO, infer.RenyiELBO):
        loss = kind(num_particles=300, vectorize_particles=True, max_plate_nesting=1).loss(
            model, guide, *args
        )
        assert -loss == pytest.approx(LOG_EVIDENCE, abs=0.03)


def test_the_guide_in_numpyros_machinery(numpyro_host):
    host, infer, key = numpyro_host, numpyro_host.ppl.infer, numpyro_host.jax.random.key(0)
    model, args, q = solved(host)
    guide = q.as_guide(model)
    loss = infer.RenyiELBO(num_particles=2000).loss(key, {}, model, guide, *args)
    assert -float(loss) == pytest.approx(LOG_EVIDENCE, abs=0.03)
    loss = infer.Trace_ELBO(2000).loss(key, {}, model, exact_guide(host), *args)
    assert -float(loss) == pytest.approx(LOG_EVIDENCE, abs=0.03)
    assert infer.Predictive(model, guide=guide, params={}, num_samples=5)(key, None)["y"].shape == (
        5,
        3,
    )


def test_an_impossible_observation_gives_no_weight(host):
    def model():
        start = host.ppl.sample("start", host.dist.Uniform(0.0, 10.0))
        host.ppl.sample("y", host.dist.Pareto(start, 1.0), obs=host.array(2.0))

    q = host.Boosted.fit({"start": np.random.default_rng(0).uniform(0, 4, 200)}, model=model)
    assert host.api.importance_sample(model, q, 20_000).log_evidence == pytest.approx(
        np.log(0.05), abs=0.04
    )


def test_a_subsampled_model_is_refused(host):
    def model():
        mean = host.ppl.sample("mean", host.dist.Normal(0.0, 1.0))
        with host.ppl.plate("rows", 3, subsample_size=2) as index:
            host.ppl.sample("y", host.dist.Normal(mean, 1.0), obs=host.array(Y)[index])

    with pytest.raises(ValueError, match="subsample_size"):
        host.Boosted.fit_target(model)


def test_a_vague_prior_whose_draws_underflow(host):
    y, vague = np.linspace(-1, 1, 20), 0.001

    def model():
        precision = host.ppl.sample("precision", host.dist.Gamma(vague, vague))
        with host.ppl.plate("rows", 20):
            host.ppl.sample("y", host.dist.Normal(0.0, precision**-0.5), obs=host.array(y))

    result = host.api.importance_sample(model, host.Boosted.fit_target(model), 10_000)
    truth = stats.multivariate_t(np.zeros(20), df=2 * vague).logpdf(y)
    assert result.log_evidence == pytest.approx(truth, abs=0.02)


def test_a_prior_past_even_float64_is_flagged_and_not_blamed_on_the_data(pyro_host):
    host = pyro_host

    def model():
        host.ppl.sample("precision", host.dist.Gamma(0.001, 0.001))

    with host.float64(), pytest.warns(RuntimeWarning, match="fboost:") as caught:
        log_evidence(host, model, max_evaluations=10_000)
    assert "nearer to a bound than float64" in str(caught[-1].message)
