"""Yesterday's posterior as today's prior, in the user's own model."""

import functools
import pickle

import numpy as np
import pytest
from hosts import log_prob
from scipy import stats


def schools(host, y=None, size=4):
    mu = host.ppl.sample("mu", host.dist.Normal(0.0, 5.0))
    tau = host.ppl.sample("tau", host.dist.HalfNormal(2.0))
    host.ppl.deterministic("twice", 2 * mu)
    with host.ppl.plate("schools", size):
        theta = host.ppl.sample("theta", host.dist.Normal(mu, tau))
        host.ppl.sample("y", host.dist.Normal(theta, 1.0), obs=y)


@functools.cache
def carried(host, sites):
    """A fit whose sites are strongly tied to each other."""
    rng = np.random.default_rng(0)
    mu = rng.normal(3, 0.5, 2000)
    data = {
        "mu": mu,
        "twice": 2 * mu,
        "tau": np.exp(mu - 3 + rng.normal(0, 0.2, 2000)),
        "theta": mu[:, None] + np.arange(4) + rng.normal(0, 0.3, (2000, 4)),
    }
    return host.Boosted.fit(data, model=functools.partial(schools, host), sites=sites)


ALL = ("mu", "tau", "theta")


def test_the_joint_replaces_the_priors_once_and_leaves_the_rest(host):
    values, y = {"mu": 3.0, "tau": 0.9, "theta": np.arange(4) + 3.1}, np.arange(4.0)
    likelihood = stats.norm.logpdf(y, values["theta"]).sum()
    for sites, rest in [
        (ALL, 0),
        (("tau", "mu"), stats.norm.logpdf(values["theta"], 3, 0.9).sum()),
    ]:
        q = carried(host, sites)
        expected = float(q.log_prob(q.flatten(values))) + rest + likelihood
        assert host.log_joint(q.as_prior(schools), values, host, host.array(y)) == pytest.approx(
            expected, abs=1e-3
        )


@pytest.mark.parametrize("parallel", [False, True])
def test_the_prior_predictive_draws_jointly_under_the_original_names(host, parallel):
    found = host.predictive(
        carried(host, ALL).as_prior(functools.partial(schools, host)), 400, parallel=parallel
    )
    assert set(found) == {*ALL, "twice", "y"}
    mu, tau, theta = (host.numpy(found[name]).reshape(400, -1) for name in ALL)
    assert np.corrcoef(mu[:, 0], np.log(tau[:, 0]))[0, 1] == pytest.approx(0.93, abs=0.03)
    np.testing.assert_allclose((theta - mu).mean(0), np.arange(4), atol=0.07)
    # One draw from the fit's thin floor would decide a standard deviation.
    np.testing.assert_allclose(stats.iqr(theta - mu, axis=0, scale="normal"), 0.3, atol=0.05)


@pytest.mark.slow
def test_a_run_is_fitted_used_and_fitted_again(host):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(30), rng.normal(1, 1, 30)])
    y = x @ [1, -2] + rng.standard_normal(30)

    def model(x, y):
        intercept = host.ppl.sample("intercept", host.dist.Normal(0.0, 3.0))
        slope = host.ppl.sample("slope", host.dist.Normal(0.0, 3.0))
        line = host.ppl.deterministic("line", intercept + slope * x)
        with host.ppl.plate("rows", len(x)):
            host.ppl.sample("y", host.dist.Normal(line, 1.0), obs=y)

    first = host.Boosted.fit(host.mcmc(model, host.array(x[:15, 1]), host.array(y[:15]), draws=800))
    run = host.mcmc(first.as_prior(model), host.array(x[15:, 1]), host.array(y[15:]), draws=800)
    assert set(run.get_samples()) - {"line"} == {"intercept", "slope"}
    covariance = np.linalg.inv(x.T @ x + np.eye(2) / 9)
    for second in (host.Boosted.fit(run, model=model), host.Boosted.fit(run)):
        assert second.names == ["intercept", "slope"]
        assert (
            abs(host.numpy(second.mean) - covariance @ x.T @ y) < 0.25 * np.diag(covariance) ** 0.5
        ).all()
        np.testing.assert_allclose(host.numpy(second.variance), np.diag(covariance), rtol=0.3)


@pytest.mark.slow
def test_positive_simplex_and_plated_sites_under_nuts(host):
    def model():
        host.ppl.sample("scale", host.dist.LogNormal(0.0, 1.0))
        with host.ppl.plate("groups", 2):
            host.ppl.sample("shares", host.dist.Dirichlet(host.array([1, 1, 1])))

    rng = np.random.default_rng(0)
    data = {
        "scale": rng.lognormal(4, 0.1, 600),
        "shares": np.stack([rng.dirichlet(a, 600) for a in ([20, 20, 60], [50, 30, 20])], 1),
    }
    q = host.Boosted.fit(data, model=model)

    def by_name():
        return q.sample_sites()

    for used in (q.as_prior(model), by_name):
        found = host.mcmc(used).get_samples()
        for name, values in data.items():
            assert (
                abs(host.numpy(found[name]).mean(0) - values.mean(0)) < 0.25 * values.std(0)
            ).all()
            np.testing.assert_allclose(host.numpy(found[name]).std(0), values.std(0), rtol=0.25)


def test_an_autoguide_under_the_replaced_prior(host):
    model = carried(host, ALL).as_prior(
        functools.partial(schools, host, host.array(np.arange(4) + 3.0))
    )
    medians = host.medians(
        model, host.autoguide.AutoNormal(model, init_loc_fn=host.inits.init_to_median), 300, 0.01
    )
    np.testing.assert_allclose(host.numpy(medians["theta"]), np.arange(4) + 3, atol=0.25)


def test_some_sites_carry_to_a_model_of_another_size(host):
    model = carried(host, ("tau", "mu")).as_prior(schools)
    assert host.predictive(functools.partial(model, host, None, 7), 400)["theta"].shape == (400, 7)
    twin = pickle.loads(pickle.dumps(model))
    values = {"mu": 3.0, "tau": 1.0, "theta": np.zeros(4)}
    assert host.log_joint(twin, values, host, host.array([0] * 4)) == host.log_joint(
        model, values, host, host.array([0] * 4)
    )


def test_bounds_are_the_models_and_never_guessed_from_the_draws(host):
    def model():
        host.ppl.sample("p", host.dist.Uniform(0.0, 10.0))

    data = {"p": np.random.default_rng(0).uniform(4, 5, 500)}
    assert np.isfinite(log_prob(host, host.Boosted.fit(data), [[-50], [50]])).all()
    inside, outside = log_prob(host, host.Boosted.fit(data, model=model), [[9.5], [10.5]])
    assert np.isfinite(inside)
    assert outside == -np.inf


def test_a_fit_wider_than_the_models_support_is_cut_to_it(host):
    def model():
        host.ppl.sample("scale", host.dist.HalfNormal(1.0))

    q = host.Boosted.fit({"scale": np.random.default_rng(0).normal(0, 1, 2000)})
    prior = q.as_prior(model)
    assert host.numpy(host.predictive(prior, 400)["scale"]).min() > 0
    assert host.log_joint(prior, {"scale": 1.0}) == pytest.approx(
        stats.halfnorm.logpdf(1), abs=0.06
    )


def test_long_tails_are_kept(pyro_host):
    rows, fresh = np.random.default_rng(0).standard_t(3, (2, 6000))
    assert (
        stats.t.logpdf(fresh, 3) - log_prob(pyro_host, pyro_host.Boosted.fit(rows), fresh)
    ).mean() < 0.01


def test_a_model_that_does_not_match_is_a_clear_error(host):
    def other():
        host.ppl.sample("mu", host.dist.Normal(0.0, 1.0))

    def plated():
        host.ppl.sample("tau", host.dist.HalfNormal(1.0))
        with host.ppl.plate("many", 3):
            host.ppl.sample("mu", host.dist.Normal(0.0, 1.0))

    original = functools.partial(schools, host)
    for sites, model, message in [
        (ALL, other, r"no latent site \['tau', 'theta'\]"),
        (
            ALL,
            functools.partial(original, size=3),
            r"'theta' has shape \(3,\) in the model, but \(4,\)",
        ),
        (("tau", "mu"), plated, r"'mu' has shape \(3,\)"),
        (("mu", "theta"), original, r"'theta' depends on \['tau'\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            host.predictive(carried(host, sites).as_prior(model), 2, parallel=False)
    with pytest.raises(ValueError, match="needs a fit with names"):
        host.Boosted.fit(np.random.default_rng(0).normal(size=50)).as_prior(other)


def test_discrete_sites_and_moving_supports_are_refused(host):
    def model():
        top = host.ppl.sample("top", host.dist.LogNormal(0.0, 1.0))
        host.ppl.sample("x", host.dist.Uniform(0.0, top))
        host.ppl.sample("k", host.dist.Poisson(top))

    rng = np.random.default_rng(0)
    top = rng.lognormal(size=200)
    data = {"top": top, "x": top * rng.random(200), "k": rng.poisson(top)}
    with pytest.raises(ValueError, match="'x' depends on another latent site"):
        host.Boosted.fit(data, model=model, sites=["top", "x"])
    with pytest.raises(ValueError, match=r"'k' is discrete.*sites="):
        host.Boosted.fit(data, model=model, sites=["top", "k"])
    declared = host.Boosted.fit(
        data, model=model, sites=["top", "x"], support={"x": host.constraints.positive}
    )
    assert declared.names == ["top", "x"]


def test_a_prior_cannot_split_the_sites_of_an_earlier_one(host):
    inner = carried(host, ("tau", "mu")).as_prior(functools.partial(schools, host))
    with pytest.raises(ValueError, match=r"'mu' shares a joint prior with \['tau'\]"):
        host.predictive(carried(host, ("mu",)).as_prior(inner), 2, parallel=False)


def test_a_fit_never_leaks_past_the_models_support(host):
    rng = np.random.default_rng(0)
    q = host.Boosted.fit({"x": rng.normal(2, 1, (300, 2))})

    def ordered():
        host.ppl.sample("x", host.dist.ImproperUniform(host.constraints.ordered_vector, (), (2,)))

    def bounded(low):
        host.ppl.sample("x", host.dist.Uniform(host.array([low, low]), 10.0).to_event(1))

    def moving():
        host.ppl.sample(
            "x",
            host.dist.Uniform(
                host.array([0, 0]), host.ppl.sample("top", host.dist.LogNormal(0.0, 1.0))
            ).to_event(1),
        )

    assert (np.diff(host.numpy(host.predictive(q.as_prior(ordered), 200)["x"])) > 0).all()
    prior = q.as_prior(bounded)
    assert np.isfinite(host.log_joint(prior, {"x": [3, 3]}, 1.0))
    with pytest.raises(ValueError, match="bounds of 'x' have changed"):
        host.log_joint(prior, {"x": [3, 3]}, 2.0)
    both = host.Boosted.fit({"top": rng.lognormal(size=99), "x": rng.normal(2, 1, (99, 2))})
    with pytest.raises(ValueError, match="'x' is not fixed"):
        host.predictive(both.as_prior(moving), 2, parallel=False)


@pytest.mark.slow
def test_a_predictives_padded_draws_can_be_fitted(pyro_host):
    model = functools.partial(schools, pyro_host)
    assert pyro_host.Boosted.fit(
        pyro_host.predictive(model, 200), model=model, sites=ALL
    ).event_shape == (6,)


def test_sites_inside_scan_are_fitted_whole_but_not_replaced(numpyro_host):
    from numpyro.contrib.control_flow import scan

    host = numpyro_host

    def walk():
        scan(
            lambda x, _: (host.ppl.sample("x", host.dist.Normal(x, 1.0)), None), 0.0, None, length=3
        )

    q = host.Boosted.fit(
        {"x": np.random.default_rng(0).normal(size=(500, 3)).cumsum(1)}, model=walk
    )
    assert q.event_shape == (3,)
    assert host.api.importance_sample(walk, q, 2000).log_evidence == pytest.approx(0, abs=0.02)
    with pytest.raises(ValueError, match="inside scan"):
        host.predictive(q.as_prior(walk), 2)
