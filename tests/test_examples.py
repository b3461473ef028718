"""The README's code, the examples and the benchmark runner."""

import re
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]


def _run_page(name):
    scope = {}
    page = (ROOT / name).read_text(encoding="utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), scope)
    return scope


@pytest.mark.slow
def test_the_tutorials_two_steps_agree_with_one():
    scope = _run_page("docs/tutorial.md")
    runs = (scope[name].get_samples() for name in ("second", "at_once"))
    found, exact = (one["a"] + one["b"] ** 2 for one in runs)
    assert abs(found.mean() - exact.mean()) < 0.1 * exact.std()


def test_the_readme_runs():
    scope = _run_page("README.md")
    draws = scope["today"].get_samples()
    assert float((draws["a"] + draws["b"] ** 2).mean()) == pytest.approx(scope["y"].mean(), abs=0.1)
    assert scope["result"].reliable
    assert scope["theta"].shape == (2,)


def _anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings}


def test_links_in_the_docs_lead_somewhere():
    links = [
        (page.parent / path if path else page, anchor)
        for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
        for path, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        )
    ]
    assert links
    assert [path for path, _ in links if not path.exists()] == []
    assert [(path, at) for path, at in links if at and at not in _anchors(path)] == []


@pytest.mark.slow
def test_eight_schools_carried_to_new_ones():
    import eight_schools

    carried, at_once = eight_schools.main().values()
    for name in ("mu", "tau"):
        assert abs(carried[name].mean() - at_once[name].mean()) < 0.15 * at_once[name].std()


def test_evidence():
    import evidence

    results, exact = evidence.main()
    assert {name: result.log_evidence for name, result in results.items()} == pytest.approx(
        exact, abs=0.02
    )


def test_the_particle_filter_agrees_with_the_kalman_filter():
    import particle_filter

    error, gap = particle_filter.linear()
    assert abs(error) < 0.05
    assert gap < 0.05


@pytest.mark.slow
def test_a_learned_proposal_has_a_tenth_of_the_bootstrap_filters_variance():
    import particle_filter

    assert particle_filter.nonlinear(repeats=20) < 0.1


@pytest.mark.slow
def test_tempered_smc():
    import tempered_smc

    estimate, truth = tempered_smc.main()
    assert estimate == pytest.approx(truth, abs=0.05)


def test_the_benchmark_reads_a_folder(tmp_path, capsys):
    import compare

    train, test = np.random.default_rng(0).lognormal(size=(2, 300, 2))
    np.savez(
        tmp_path / "tiny.npz", train=train, test=test, low=np.zeros(2), high=np.full(2, np.inf)
    )
    ours, gaussian, _ = compare.main(
        [str(tmp_path), "--methods", "fboost_pyro", "gaussian", "zuko_maf"]
    )
    assert ours["loglik"] == pytest.approx(gaussian["loglik"], abs=0.01)
    assert "fboost_pyro against zuko_maf: fit" in capsys.readouterr().out


def test_the_benchmark_of_priors_knows_the_conjugate_answer():
    import posteriors

    gaussian = next(posteriors.built_in(0))
    exact = gaussian.updated(0, 4.0, 1.0)
    np.testing.assert_allclose(exact.mean, 2 * 0.7 ** np.arange(6), atol=0.02)
    np.testing.assert_allclose(exact.sd, np.sqrt(1 - 0.49 ** np.arange(6) / 2), atol=0.02)


@pytest.mark.slow
def test_a_bayes_factor_at_a_bound_and_a_nested_sampler():
    import savage_dickey

    factor, exact_factor, log_evidence, error, exact = savage_dickey.main()
    assert factor == pytest.approx(exact_factor, rel=0.1)
    # The sampler's error leaves out that of the draws behind the prior.
    assert abs(log_evidence - exact) < 3 * error < 0.2


@pytest.mark.slow
def test_the_cut_and_population_models_of_the_manual_give_the_exact_answers():
    names = _run_page("docs/families.md")
    theta, mean = names["cut"]["theta"], names["mcmc"].get_samples()["mean"]
    np.testing.assert_allclose([theta.mean(), theta.std()], [1.2, 0.508], atol=0.02)
    precision = 1 / 9 + 20 / 1.25
    exact = names["estimates"].sum() / 1.25 / precision, precision**-0.5
    np.testing.assert_allclose([mean.mean(), mean.std()], exact, atol=0.1 * exact[1])


@pytest.mark.slow
def test_borrowing_from_earlier_trials_agrees_with_quadrature():
    import earlier_trials

    for found, exact in earlier_trials.main().values():
        np.testing.assert_allclose(found, exact, atol=0.015)


@pytest.mark.slow
def test_two_experiments_in_tension_agree_with_quadrature():
    import two_experiments

    found, exact = two_experiments.main()
    assert (abs(found - exact) < 0.05 * exact[:, 1:]).all()
