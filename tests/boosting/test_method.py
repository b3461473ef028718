"""The paper's method: bases, divergences, steps, learners, guarantees and the report."""

import itertools

import numpy as np
import pytest
from hosts import Quadratic, draws, log_prob
from scipy import stats
from truths import Ring, TwoModes, agreement, grid, kl, mass

import fboost

LINE = (-14, 14)


@pytest.mark.slow
def test_the_papers_ring_from_a_far_base(host):
    base = host.dist.Normal(host.array([0, 0]), 1.0).to_event(1)
    q = host.Boosted.fit(Ring.draw(500), base=base, rounds=6)
    square = [(-9, 9), (-9, 9)]
    assert abs(np.log(mass(host, q, *square))) < 0.02
    assert kl(host, Ring.log_prob, q, *square) < 0.192
    assert q.report.acceptance_rate >= 0.02
    x = draws(host, q, 20)
    np.testing.assert_allclose(log_prob(host, q.base, x), log_prob(host, base, x), atol=1e-4)


@pytest.mark.parametrize("divergence", ["gan", "kl", "reverse_kl", "hellinger", "pearson"])
def test_each_divergence_recovers_a_known_ratio(host, divergence):
    rows = np.random.default_rng(0).normal(0.6, 1, 10_000)
    learner = fboost.Network(widths=(16,), waves=0, hints=False)
    q = host.Boosted.fit(
        rows,
        base=host.dist.Normal(0.0, 1.0),
        divergence=divergence,
        rounds=1,
        step=1,
        learner=learner,
    )
    x = np.linspace(-1, 1.6, 30)
    truth = stats.norm.logpdf(x, 0.6, 1) - stats.norm.logpdf(x)
    np.testing.assert_allclose(host.numpy(q.log_factors(host.array(x)))[:, 0], truth, atol=0.15)


@pytest.mark.parametrize("divergence", ["kl", "reverse_kl", "hellinger", "pearson"])
def test_each_divergence_is_stable_when_the_classes_barely_overlap(pyro_host, divergence):
    host, rows = pyro_host, np.random.default_rng(0).normal(4, 0.3, 600)
    learner = fboost.Network(widths=(8,), bound=20, waves=0)
    q = host.Boosted.fit(
        rows, base=host.dist.Normal(0.0, 1.0), divergence=divergence, rounds=2, learner=learner
    )
    assert mass(host, q, LINE) == pytest.approx(1, abs=0.01)
    assert log_prob(host, q, rows).mean() > log_prob(host, q.base, rows).mean() + 3


def test_the_papers_step_keeps_its_guarantees(host):
    bound = 1.5
    learner = fboost.Network(widths=(16, 16), bound=bound, waves=4, hints=False)
    q = host.Boosted.fit(
        TwoModes.draw(4000),
        base=host.dist.Normal(0.0, 3.0),
        step="theory",
        rounds=4,
        learner=learner,
    )
    x, width = grid(LINE)
    log_p, log_q = TwoModes.log_prob(x), log_prob(host, q.base, x)
    p, logits = np.exp(log_p) * width, host.numpy(q.log_factors(host.array(x))).T
    kls, mus, nus, dominances = [p @ (log_p - log_q)], [], [], []
    assert len(q.report.rounds) == 4
    for logit, record in zip(logits, q.report.rounds, strict=False):
        mu, nu = p @ logit / bound, -np.exp(log_q) * width @ logit / bound
        assert abs(logit).max() <= bound
        assert (record.mu_p, record.nu_q) == pytest.approx((mu, nu), abs=0.05)
        assert record.alpha == pytest.approx(fboost.theory_step(nu, bound), abs=0.02)
        log_q = log_q + record.alpha * logit
        log_q -= np.log(np.exp(log_q).sum() * width)
        dominances.append(kls[-1] / bound - mu)
        kls.append(p @ (log_p - log_q))
        assert kls[-2] - kls[-1] >= fboost.guaranteed_decrease(mu, nu, bound) > 0
        mus.append(mu)
        nus.append(nu)
    edges = min(mus), min(nus), bound
    for rounds in range(1, 5):
        assert kls[rounds] <= fboost.kl_bound(kls[0], rounds, *edges, max(0, *dominances))
        # Whatever KL the run had not reached by then, the bound must not have promised it.
        assert fboost.rounds_needed(kls[0], kls[rounds] - 1e-9, *edges) > rounds


@pytest.mark.parametrize(
    ("gamma_q", "c_star"), [(0.05, 0.025), (0.3, 1.0), (0.9, 0.45), (0.9, 8.0)]
)
def test_the_rounds_needed_suffice_on_the_worst_fit_that_the_edges_allow(gamma_q, c_star):
    """That is a fit with all its mass where the logit is at one of its two bounds."""
    logits, q = np.array([c_star, -c_star]), np.array([1 - gamma_q, 1 + gamma_q]) / 2
    p = np.array([0.6, 0.4])  # an edge of 0.2
    stepped = q * np.exp(fboost.theory_step(gamma_q, c_star) * logits)
    gain = stats.entropy(p, q) - stats.entropy(p, stepped)
    assert gain * fboost.rounds_needed(4.0, 1.0, 0.2, gamma_q, c_star) >= 3


def test_the_bound_on_rounds_needs_its_scale_condition():
    with pytest.raises(ValueError, match="c_star >= gamma_q / 2"):
        fboost.rounds_needed(0.55, 0.35, gamma_p=0.5, gamma_q=0.4, c_star=0.01)
    assert fboost.theory_step(0.5, 2) == pytest.approx(np.log(3) / 4)
    assert (fboost.theory_step(-0.1, 2), fboost.theory_step(1.0, 2)) == (0, 1)


@pytest.mark.slow
def test_negatives_by_nuts(host):
    q = host.Boosted.fit(TwoModes.draw(2000), base="gaussian", sampler="nuts", rounds=2, step=0.6)
    assert len(q.report.rounds) == 2
    assert mass(host, q, LINE) == pytest.approx(1, abs=0.01)
    assert kl(host, TwoModes.log_prob, q, LINE) < 0.06


@pytest.mark.slow
def test_boosting_continues_from_an_earlier_fit(host):
    rows = TwoModes.draw(3000)
    first = host.Boosted.fit(rows, base="gaussian", rounds=1, step=0.3)
    second = host.Boosted.fit(rows, base=first, rounds=1)
    np.testing.assert_allclose(
        log_prob(host, second.base, rows), log_prob(host, first, rows), atol=1e-4
    )
    assert kl(host, TwoModes.log_prob, second, LINE) < kl(host, TwoModes.log_prob, first, LINE) / 3
    assert mass(host, second, LINE) == pytest.approx(1, abs=0.015)
    assert agreement(host, second, draws(host, second, 8000), LINE) > 1e-3


def _flow(host):
    if host.name == "pyro":
        import zuko

        host.xp.manual_seed(0)
        return zuko.flows.MAF(2, transforms=1, hidden_features=(8,))()
    pytest.importorskip("numpyro", "0.20", reason="flowjax's bridge needs it")
    from flowjax.distributions import Normal
    from flowjax.experimental.numpyro import distribution_to_numpyro
    from flowjax.flows import masked_autoregressive_flow

    flow = masked_autoregressive_flow(
        host.jax.random.key(0), base_dist=Normal(host.xp.zeros(2)), flow_layers=1
    )
    return distribution_to_numpyro(flow)


def _mixture(host):
    parts = host.dist.Normal(host.array([[-1, 0], [1, 0]]), 2.0).to_event(1)
    return host.dist.MixtureSameFamily(host.dist.Categorical(host.array([0.5, 0.5])), parts)


def _autoguide(host):
    def model():
        host.ppl.sample("x", host.dist.Normal(host.array([0, 0]), 1.0).to_event(1))

    guide = host.autoguide.AutoMultivariateNormal(model, init_scale=1.5)
    host.medians(model, guide, 1)
    if host.name == "pyro":
        return guide.get_posterior()
    return guide.get_posterior(
        {"auto_loc": host.xp.zeros(2), "auto_scale_tril": 1.5 * host.xp.eye(2)}
    )


@pytest.mark.parametrize("make", [_flow, _mixture, _autoguide])
@pytest.mark.slow
def test_any_base(host, make):
    base, rows = make(host), Ring.draw(1000) / 3
    q = host.Boosted.fit(rows, base=base, rounds=1)
    assert mass(host, q, (-8, 8), (-8, 8)) == pytest.approx(1, abs=0.012)
    assert log_prob(host, q, rows).mean() > log_prob(host, base, rows).mean() + 0.3
    assert np.hypot(*draws(host, q, 1000).T).mean() == pytest.approx(1.35, abs=0.1)


def test_a_base_lends_its_support_or_is_cut_to_the_declared_one(host):
    rows = np.random.default_rng(0).gamma(3, 0.5, 1000)
    lent = host.Boosted.fit(rows, base=host.dist.Exponential(1.0), rounds=1)
    cut = host.Boosted.fit(
        rows, base=host.dist.Normal(0.0, 2.0), support=host.constraints.positive, rounds=1
    )
    for q in (lent, cut, cut.base):
        assert mass(host, q, (0, 20)) == pytest.approx(1, abs=0.012)
        assert log_prob(host, q, [-1.0]) == -np.inf
    assert agreement(host, cut, draws(host, cut, 8000), (0, 10)) > 1e-3
    with pytest.raises(ValueError, match="no density at some rows"):
        host.Boosted.fit(rows, base=host.dist.Uniform(0.0, 1.0), support=host.constraints.positive)


def test_a_base_out_of_reach_still_gives_a_normalised_density(pyro_host):
    host, rows = pyro_host, np.random.default_rng(0).normal(30, 0.5, 500)
    q = host.Boosted.fit(rows, base=host.dist.Normal(0.0, 1.0), rounds=3)
    assert mass(host, q, (-20, 40)) == pytest.approx(1, abs=0.012)
    assert q.report.acceptance_rate >= 0.02


def test_a_users_own_learner(host, tmp_path):
    rows = np.random.default_rng(0).normal(1, 0.6, 2000)
    q = host.Boosted.fit(rows, base=host.dist.Normal(0.0, 1.5), learner=Quadratic(), rounds=2)
    assert kl(host, lambda x: stats.norm.logpdf(x, 1, 0.6), q, LINE) < 0.04
    assert mass(host, q, LINE) == pytest.approx(1, abs=0.01)
    q.save(tmp_path / "q")
    with pytest.raises(ValueError, match="learner="):
        host.Boosted.load(tmp_path / "q", base=host.dist.Normal(0.0, 1.5))
    loaded = host.Boosted.load(tmp_path / "q", base=host.dist.Normal(0.0, 1.5), learner=Quadratic())
    np.testing.assert_array_equal(log_prob(host, loaded, rows), log_prob(host, q, rows))


def test_rounds_come_one_at_a_time_and_end_at_the_fit(host, fitted):
    steps = list(host.Boosted.fit_rounds(TwoModes.draw(4000), base="gaussian", rounds=3, step=0.5))
    assert [len(q.report.rounds) for q in steps] == [0, 1, 2, 3]
    kls = [kl(host, TwoModes.log_prob, q, LINE) for q in steps]
    assert all(later < earlier for earlier, later in itertools.pairwise(kls))
    assert [mass(host, q, LINE) for q in steps] == pytest.approx([1] * 4, abs=0.01)
    assert steps[-1].report == fitted("modes").report


def test_boosting_stops_where_nothing_is_left_to_gain(pyro_host):
    rows = np.random.default_rng(0).normal(size=(3000, 3))
    assert "Gaussian" in pyro_host.Boosted.fit(rows).report.stopped
    q = pyro_host.Boosted.fit(rows, base="gaussian")
    assert q.alphas.shape == (0,)
    assert "nothing significant" in q.report.stopped


def test_the_report_reads_as_a_table(fitted):
    report = fitted("ring").report
    lines = str(report).splitlines()
    assert lines[0] == "base: Independent"
    assert lines[1].split()[:3] == ["round", "alpha", "gain"]
    assert len(lines) == len(report.rounds) + 5
    assert report.rounds[0].weak_learning
    assert "&lt;b&gt;" in fboost.Report("<b>")._repr_html_()


def test_plot_keeps_names_as_text(pyro_host, fitted_in):
    from matplotlib import pyplot

    rows = Ring.draw(300)
    q = pyro_host.Boosted.fit({r"$\bad{$": rows[:, 0], "b": rows[:, 1]})
    figure = q.plot()
    figure.canvas.draw()
    assert r"$\bad{$" in [axis.get_xlabel() for axis in figure.axes]
    assert len(fitted_in(pyro_host, "modes").plot().axes[-1].patches) == 3
    pyplot.close("all")


@pytest.mark.parametrize(
    "option",
    [
        {"divergence": "js"},
        {"step": -1},
        {"step": "big"},
        {"rounds": -1},
        {"sampler": "hmc"},
        {"base": "flow"},
    ],
)
def test_a_wrong_option_is_named(pyro_host, option):
    with pytest.raises(ValueError, match=next(iter(option))):
        pyro_host.Boosted.fit(TwoModes.draw(100), **option)


def test_a_round_that_leaves_the_sampler_too_slow_is_dropped(pyro_host, monkeypatch):
    monkeypatch.setattr("fboost.fits.fitter.PROMISED_ACCEPTANCE", 0.9)
    q = pyro_host.Boosted.fit(TwoModes.draw(1000), base="gaussian", rounds=1)
    assert "was dropped" in q.report.stopped
    assert len(q.alphas) == 0
    assert mass(pyro_host, q, (-15, 15)) == pytest.approx(1, abs=0.001)
