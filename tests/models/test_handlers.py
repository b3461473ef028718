"""A joint prior under the hosts' handlers, against densities that are worked out by hand."""

import functools

import numpy as np
import pytest
from hosts import log_evidence
from scipy import stats

PAIR = stats.multivariate_normal(cov=[[1, 0.9], [0.9, 1]])


def pair(host):
    a, b = (host.ppl.sample(name, host.dist.Normal(0.0, 1.0)) for name in "ab")
    host.ppl.sample("y", host.dist.Normal(a + b, 2.0), obs=host.array(1))
    return a, b


@functools.cache
def correlated(host):
    return host.Boosted.fit(dict(zip("ab", PAIR.rvs(20_000, 0).T, strict=True)))


@functools.cache
def curved(host):
    a, noise = np.random.default_rng(0).normal(size=(2, 6000))
    return host.Boosted.fit({"a": a, "b": a * a + 0.3 * noise})


def replaced(host, q=None):
    return (q or correlated(host)).as_prior(functools.partial(pair, host))


def by_name(host):
    a, b = correlated(host).sample_sites().values()
    host.ppl.sample("y", host.dist.Normal(a + b, 2.0), obs=host.array(1))


def log_joint(a, b, downstream=None):
    return PAIR.logpdf([a, b]) + stats.norm.logpdf(
        1, (a if downstream is None else downstream) + b, 2
    )


@pytest.mark.parametrize(("fixed", "free"), ["ab", "ba"])
def test_evidence_and_draws_with_one_site_fixed_to_a_float(host, fixed, free):
    model = host.handlers.condition(replaced(host), {fixed: 2.0})
    assert host.log_joint(model, {free: 1.5}) == pytest.approx(log_joint(2, 1.5), abs=0.06)
    exact = stats.norm.logpdf(2) + stats.norm.logpdf(1, 3.8, np.sqrt(4.19))
    assert log_evidence(host, model) == pytest.approx(exact, abs=0.08)
    model = host.handlers.condition(replaced(host), {fixed: host.array(2)})
    drawn = host.numpy(host.predictive(model, 3000)[free])
    assert (drawn.mean(), drawn.std()) == pytest.approx((1.8, np.sqrt(0.19)), abs=0.04)


def test_a_vector_site_fixed_to_one_float(host):
    rows = np.random.default_rng(0).normal(size=(20_000, 3))
    q = host.Boosted.fit({"x": rows[:, :2], "b": rows[:, 2]})
    found = host.log_joint(host.handlers.condition(q.sample_sites, {"x": 0.5}), {"b": 1.0})
    assert found == pytest.approx(stats.norm.logpdf([0.5, 0.5, 1]).sum(), abs=0.04)


def test_each_forward_draw_follows_its_own_fixed_value(host):
    a = np.repeat([-1.0, 0.5, 3.5], 400)
    found = host.predictive(replaced(host, curved(host)), 0, posterior={"a": host.array(a)})
    left = (host.numpy(found["b"]).ravel() - a * a).reshape(3, -1)
    np.testing.assert_allclose(left.mean(1), 0, atol=0.12)
    np.testing.assert_allclose(left.std(1), 0.3, rtol=0.2)


def test_forward_draws_given_a_later_site_find_both_branches(host):
    model = host.handlers.condition(replaced(host, curved(host)), {"b": host.array(2)})
    a, grid = host.numpy(host.predictive(model, 1500)["a"]), np.linspace(0, 3, 600)
    weights = stats.norm.pdf(grid) * stats.norm.pdf(2, grid * grid, 0.3)
    assert (a > 0).mean() == pytest.approx(0.5, abs=0.06)
    assert abs(a).mean() == pytest.approx(weights @ grid / weights.sum(), abs=0.02)


@pytest.mark.parametrize("make", [replaced, lambda host: functools.partial(by_name, host)])
def test_scope_do_and_mask_outside(host, make):
    model, values = make(host), {"a": 1.0, "b": 0.5}
    scoped = host.log_joint(host.scope(model, "p"), {"p/a": 1.0, "p/b": 0.5})
    assert scoped == pytest.approx(log_joint(1, 0.5), abs=0.03)
    done = host.log_joint(host.handlers.do(model, {"a": host.array(3)}), values)
    assert done == pytest.approx(log_joint(1, 0.5, downstream=3), abs=0.03)
    assert host.log_joint(host.handlers.mask(model, mask=False), values) == 0


def test_scope_inside_and_a_scoped_prior_in_evidence(host):
    q = host.Boosted.fit({"p/a": PAIR.rvs(20_000, 0)[:, 0], "p/b": PAIR.rvs(20_000, 0)[:, 1]})
    model = q.as_prior(host.scope(functools.partial(pair, host), "p"))
    found = host.log_joint(model, {"p/a": 1.0, "p/b": 0.5})
    assert found == pytest.approx(log_joint(1, 0.5), abs=0.03)
    exact = stats.norm.logpdf(1, 0, np.sqrt(7.8))
    assert log_evidence(host, host.scope(model, "outer")) == pytest.approx(exact, abs=0.03)


def test_what_a_joint_prior_cannot_follow_is_refused(host):
    def chain():
        host.ppl.sample("b", host.dist.Normal(host.ppl.sample("a", host.dist.Normal(0.0, 1.0)), 1))

    def plated():
        with host.ppl.plate("entries", 2):
            host.ppl.sample("x", host.dist.Normal(0.0, 1.0))

    q, both, zeros = correlated(host), host.Boosted.fit({"x": PAIR.rvs(99, 0)}), {"a": 0, "b": 0}
    some, handlers = host.array([1, 0]) > 0, host.handlers
    for model, values, message in [
        (handlers.do(q.as_prior(chain), {"a": host.array(1)}), zeros, r"\['a'\] should change 'b'"),
        (q.as_prior(handlers.condition(chain, {"a": host.array(1)})), {"b": 0}, "outside as_prior"),
        (handlers.mask(both.as_prior(plated), mask=some), {"x": [0, 0]}, "some entries of 'x'"),
        (both.as_prior(handlers.mask(plated, mask=some)), {"x": [0, 0]}, "'x' is scaled, masked"),
    ]:
        with pytest.raises(ValueError, match=message):
            host.log_joint(model, values)


def vector(host):
    x = host.ppl.sample("x", host.dist.Normal(host.array([5, 5]), 0.5).to_event(1))
    host.ppl.sample("y", host.dist.Normal(x.sum(-1), 2.0), obs=host.array(1))


@pytest.mark.parametrize(
    "name", ["LocScale", "Transform", "Circular", "Split", "Haar", "Conjugate"]
)
def test_a_reparameteriser_outside_leaves_the_density_alone(host, name):
    if (kind := getattr(host.reparam, f"{name}Reparam", None)) is None:
        pytest.skip("not in this host")
    config = {"x": kind(*{"Split": ([1, 1], -1), "Conjugate": (None,)}.get(name, ()))}
    q = host.Boosted.fit({"x": PAIR.rvs(20_000, 0)})
    model = host.handlers.reparam(q.as_prior(functools.partial(vector, host)), config)
    assert log_evidence(host, model) == pytest.approx(
        stats.norm.logpdf(1, 0, np.sqrt(7.8)), abs=0.03
    )
    assert getattr(model, "msngr", model).config is config


@pytest.mark.parametrize("centred", [0.0, 0.4, "transform"])
def test_decentring_outside_keeps_the_models_own_location_and_scale(host, centred):
    def funnel():
        a, dist = host.ppl.sample("a", host.dist.Normal(0.0, 1.0)), host.dist
        shift = dist.transforms.AffineTransform(a, host.xp.exp(a))
        moved = dist.TransformedDistribution(dist.Normal(0.0, 1.0), shift)
        host.ppl.sample("b", moved if centred == "transform" else dist.Normal(a, host.xp.exp(a)))

    if centred == "transform":
        name, config, kept = "b_base", {"b": host.reparam.TransformReparam()}, 0
    else:
        name, config, kept = "b_decentered", {"b": host.reparam.LocScaleReparam(centred)}, centred
    model = host.handlers.reparam(correlated(host).as_prior(funnel), config)
    stretch = np.exp(0.5 * (1 - kept))
    exact = PAIR.logpdf([0.5, 0.5 + stretch * (0.3 - kept * 0.5)]) + np.log(stretch)
    assert host.log_joint(model, {"a": 0.5, name: 0.3}) == pytest.approx(exact, abs=0.03)
    found = host.predictive(model, 500)
    assert np.corrcoef(*(host.numpy(found[one]).ravel() for one in "ab"))[0, 1] > 0.87


def neutra(host, model):
    guide = host.autoguide.AutoDiagonalNormal(model)
    if host.name == "pyro":
        host.medians(model, guide, 1)
        return host.reparam.NeuTraReparam(guide.requires_grad_(False))
    svi = host.ppl.infer.SVI(model, guide, host.ppl.optim.Adam(0.1), host.ppl.infer.Trace_ELBO())
    return host.reparam.NeuTraReparam(guide, svi.get_params(svi.init(host.jax.random.key(0))))


def test_neutra_works_outside_and_is_refused_inside(host):
    model, plain = replaced(host), functools.partial(pair, host)
    base = host.dist.Normal(host.array([0, 0]), 15.0).to_event(1)
    found = log_evidence(host, neutra(host, model).reparam(model), base=base)
    assert found == pytest.approx(stats.norm.logpdf(1, 0, np.sqrt(7.8)), abs=0.03)
    inside = neutra(host, plain).reparam(plain)
    name = "a_shared_latent" if host.name == "pyro" else "auto_shared_latent"
    with pytest.raises(ValueError, match=rf"{name}.*sites=\['a', 'b'\].*reparam\("):
        host.log_joint(host.Boosted.fit({name: PAIR.rvs(99, 0)}).as_prior(inside), {name: [0, 0]})
    with pytest.raises(ValueError, match=r"\['a', 'b'\] are deterministic or reparameterised"):
        host.log_joint(correlated(host).as_prior(inside), {name: [0, 0]})


def test_a_structured_reparameteriser_inside_is_refused(pyro_host):
    host, plain = pyro_host, functools.partial(pair, pyro_host)
    guide = host.autoguide.AutoStructured(plain)
    guide()
    inside = host.reparam.StructuredReparam(guide).reparam(plain)
    q = host.Boosted.fit(dict(zip(["a_aux", "b_aux"], PAIR.rvs(99, 0).T[..., None], strict=True)))
    with pytest.raises(ValueError, match="mean nothing without the guide"):
        host.predictive(q.as_prior(inside), 2, parallel=False)


def test_a_reparameteriser_inside_is_fitted_by_its_own_site(host):
    model = host.handlers.reparam(
        functools.partial(vector, host), {"x": host.reparam.LocScaleReparam(0.0)}
    )
    q = host.Boosted.fit({"x_decentered": PAIR.rvs(20_000, 0)}, model=model)
    exact = PAIR.logpdf([1, 0.5]) + stats.norm.logpdf(1, 10.75, 2)
    found = host.log_joint(q.as_prior(model), {"x_decentered": [1, 0.5]})
    assert found == pytest.approx(exact, abs=0.03)


def test_split_inside_counts_the_prior_once(pyro_host):
    host, rows = pyro_host, PAIR.rvs(20_000, 0)
    config = {"x": host.reparam.SplitReparam([1, 1], -1)}
    model = host.handlers.reparam(functools.partial(vector, host), config)
    draws = {"x_split_0": rows[:, :1], "x_split_1": rows[:, 1:]}
    prior = host.Boosted.fit(draws, model=model).as_prior(model)
    found = host.log_joint(prior, {"x_split_0": [1], "x_split_1": [0.5]})
    assert found == pytest.approx(log_joint(1, 0.5), abs=0.03)
    with pytest.raises(ValueError, match=r"shares a joint prior with \['x_split_1'\]"):
        host.predictive(host.Boosted.fit(draws, sites=["x_split_0"]).as_prior(model), 2)


def test_conjugate_inside_counts_the_prior_once(pyro_host):
    host = pyro_host

    def rate():
        value = host.ppl.sample("rate", host.dist.Gamma(2.0, 1.0))
        host.ppl.sample("y", host.dist.Poisson(value), obs=host.array(3))

    config = {"rate": host.reparam.ConjugateReparam(host.dist.Gamma(4.0, 1.0))}
    model, rows = host.handlers.reparam(rate, config), stats.lognorm(0.2).rvs(20_000, 0)
    prior = host.Boosted.fit({"rate_updated": rows}, model=model).as_prior(model)
    exact = np.log(stats.lognorm(0.2).expect(lambda value: stats.poisson.pmf(3, value)))
    assert log_evidence(host, prior) == pytest.approx(exact, abs=0.03)


def test_circular_inside_counts_the_prior_once_and_one_turn(numpyro_host):
    host = numpyro_host

    def angle():
        host.ppl.sample(
            "y", host.dist.VonMises(host.ppl.sample("a", host.dist.VonMises(0, 9)), 1), obs=2.0
        )

    model = host.handlers.reparam(angle, {"a": host.reparam.CircularReparam()})
    rng, grid = np.random.default_rng(0), np.linspace(-np.pi, np.pi, 2000, endpoint=False)
    wound = rng.vonmises(3, 20, 8000) + 2 * np.pi * rng.integers(-1, 2, 8000)
    q = host.Boosted.fit({"a_unwrapped": wound}, model=model)
    exact = stats.vonmises.logpdf(-3, 20, 3) + stats.vonmises.logpdf(2, 1, -3)
    assert host.log_joint(q.as_prior(model), {"a_unwrapped": -3}) == pytest.approx(exact, abs=0.05)
    exact = np.log(
        2 * np.pi * np.mean(stats.vonmises.pdf(grid, 9) * stats.vonmises.pdf(2, 1, grid))
    )
    wide = host.Boosted.fit({"a_unwrapped": rng.normal(0, 5, 500)})
    found = host.api.importance_sample(model, wide, 100_000).log_evidence
    assert found == pytest.approx(exact, abs=0.03)


@pytest.mark.parametrize("as_observation", [False, True])
def test_a_factor_beside_an_improper_site_must_be_settled(host, as_observation):
    def model():
        a = host.ppl.sample("a", host.dist.ImproperUniform(host.constraints.real, (), ()))
        if as_observation:
            host.ppl.sample("old", host.dist.Normal(0.0, 1.0), obs=a)
        else:
            host.ppl.factor("old", host.dist.Normal(0.0, 1.0).log_prob(a))
        host.ppl.sample("b", host.dist.Normal(0.0, 1.0))

    q, values = correlated(host), {"a": 1.0, "b": 0.5}
    with pytest.raises(ValueError, match=r"\['a'\] have an improper.*\['old'\].*prior_factors"):
        host.log_joint(q.as_prior(model), values)
    dropped, kept = (
        host.log_joint(q.as_prior(model, prior_factors=names), values) for names in (["old"], [])
    )
    assert dropped == pytest.approx(PAIR.logpdf([1, 0.5]), abs=0.03)
    assert kept - dropped == pytest.approx(stats.norm.logpdf(1), abs=1e-4)
    with pytest.raises(ValueError, match=r"prior_factors names \['odd'\]"):
        host.log_joint(q.as_prior(model, prior_factors=["odd"]), values)


def test_a_fit_replaces_another_only_if_it_came_from_a_run_under_it(host, tmp_path):
    first, values = replaced(host), {"a": 0.3, "b": 0.2}
    with pytest.raises(ValueError, match=r"'a' already has a fit as its prior.*original model"):
        host.log_joint(curved(host).as_prior(first), values)
    host.Boosted.fit(host.mcmc(first, draws=60, warmup=30)).save(tmp_path / "second")
    second = host.Boosted.load(tmp_path / "second")
    assert host.log_joint(second.as_prior(first), values) == host.log_joint(
        replaced(host, second), values
    )


def groups(host, count, in_plate=True, y=None):
    mu = host.ppl.sample("mu", host.dist.Normal(0.0, 10.0))
    if not in_plate:
        prior = host.dist.LogNormal(mu[..., None] + host.array(np.zeros(count)), 0.5)
        return host.ppl.sample("theta", prior.to_event(1))
    with host.ppl.plate("groups", count):
        theta = host.ppl.sample("theta", host.dist.LogNormal(mu, 0.5))
        return host.ppl.sample("y", host.dist.LogNormal(host.xp.log(theta), 0.5), obs=y)


@functools.cache
def two_groups(host):
    rows = np.random.default_rng(0).normal([5, 4, 6], [0.3, 0.2, 0.2], (20_000, 3))
    draws = {"mu": rows[:, 0], "theta": np.exp(rows[:, 1:])}
    return host.Boosted.fit(draws, model=groups, model_args=(host, 2))


@pytest.mark.parametrize("in_plate", [True, False])
def test_new_groups_take_the_models_prior_beside_the_fitted_ones(host, in_plate):
    model = two_groups(host).as_prior(groups)
    for count in (2, 4, 3):
        found = host.predictive(functools.partial(model, host, count, in_plate), 2000)
        logs = np.log(host.numpy(found["theta"])).reshape(2000, count)
        np.testing.assert_allclose(logs.mean(0), [4, 6, 5, 5][:count], atol=0.05)
        np.testing.assert_allclose(logs.std(0), [0.2, 0.2, 0.583, 0.583][:count], rtol=0.06)
    logs = np.array([4.1, 6, 5.5])
    exact = stats.norm.logpdf([5.2, *logs], [5, 4, 6, 5.2], [0.3, 0.2, 0.2, 0.5]).sum() - logs.sum()
    found = host.log_joint(model, {"mu": 5.2, "theta": np.exp(logs)}, host, 3, False)
    assert found == pytest.approx(exact, abs=0.05)


def test_a_guide_proposes_new_groups_from_their_prior(host):
    guide = functools.partial(two_groups(host).as_guide(groups), host, 3, True, host.array([1] * 3))
    logs = np.log(host.numpy(host.predictive(guide, 1000)["theta"])).reshape(1000, 3)
    np.testing.assert_allclose(logs.std(0), [0.2, 0.2, 0.583], rtol=0.1)


@pytest.mark.slow
def test_nuts_over_old_and_new_groups_gives_the_conjugate_posterior(host):
    model = functools.partial(two_groups(host).as_prior(groups), host, 3, True)
    run = host.mcmc(model, host.array(np.exp([5, 6, 7])))
    logs = np.log(host.numpy(run.get_samples()["theta"]))
    gains = np.array([0.04, 0.04, 0.34]) / (np.array([0.04, 0.04, 0.34]) + 0.25)
    errors = (logs.mean(0) - [4, 6, 5] - gains * [1, 0, 2]) / np.sqrt(gains * 0.25)
    assert abs(errors).max() < 0.25


def test_a_hierarchical_guide_under_as_prior(pyro_host):
    host, model = pyro_host, replaced(pyro_host)
    guide = host.autoguide.AutoHierarchicalNormalMessenger(model)
    medians = host.medians(lambda: model(), guide, 200, 0.02)
    assert [float(medians[name].detach()) for name in "ab"] == pytest.approx(
        [1.9 / 7.8] * 2, abs=0.25
    )


def test_parents_are_found_through_a_discrete_site(host):
    def model():
        flag = host.ppl.sample("flag", host.dist.Bernoulli(0.01))
        host.ppl.sample("other", host.dist.Normal(0.0, 1.0))
        host.ppl.sample("a", host.dist.Normal(0.0, 1.0))
        host.ppl.sample("b", host.dist.Normal(host.xp.where(flag > 0, 1.0, 0.0), 1.0))

    with pytest.raises(ValueError, match=r"'b' depends on \['flag'\],"):
        host.predictive(correlated(host).as_prior(model), 2, parallel=False)
