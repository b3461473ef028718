"""Draws as users hold them: the same fit as clean ones, or an error that names the remedy."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hosts import draws, log_prob
from scipy import signal, stats
from truths import TwoModes, kl

from fboost.data.chains import count_walkers
from fboost.data.derived import smooth_functions

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 200))


@pytest.fixture
def host(pyro_host):
    """Reading and fitting happen in the core, so one host serves."""
    return pyro_host


def standard_kl(host, q):
    return kl(host, stats.norm.logpdf, q, (-6, 6))


def _arviz():
    import arviz

    return arviz.from_dict({"posterior": {"a": A.reshape(4, 50), "b": B.reshape(4, 50)}})


@pytest.mark.parametrize(
    "make",
    [
        lambda: pd.DataFrame({"lp__": A + B, "a": A, "b": B}, index=np.arange(200)[::-1]),
        lambda: pd.DataFrame({"a": A, "b": B}).astype({"a": "Float64", "b": object}),
        lambda: pl.DataFrame({"a": A, "divergent__": A > 0, "b": B}),
        lambda: np.rec.fromarrays([A, B], names="a,b"),
        lambda: {"a": A.tolist(), "b": pd.Series(B)},
        _arviz,
        lambda: _arviz().posterior.dataset.transpose("draw", "chain"),
    ],
)
def test_every_container_gives_the_same_fit(host, make):
    q, rows = host.Boosted.fit(make()), np.column_stack([A, B])
    assert q.names == ["a", "b"]
    np.testing.assert_array_equal(
        log_prob(host, q, rows), log_prob(host, host.Boosted.fit(rows), rows)
    )


@pytest.mark.parametrize("scale", [1e-250, 1, 1e250])
def test_weights_at_any_scale(host, scale):
    rows = np.random.default_rng(0).normal(0, 4, 8000)
    weights = np.exp(TwoModes.log_prob(rows) - stats.norm.logpdf(rows, 0, 4)) * scale
    rows[0], weights[0] = np.nan, 0
    assert kl(host, TwoModes.log_prob, host.Boosted.fit(rows, weights=weights), (-8, 8)) < 0.01


def test_repeated_rows_keep_their_weight_and_make_no_spikes(host):
    rows = TwoModes.draw(600)
    repeated = np.random.default_rng(0).permutation(np.repeat(rows, np.where(rows < -1, 35, 15)))
    q = host.Boosted.fit(repeated)
    assert (draws(host, q, 20_000) < -1).mean() == pytest.approx((repeated < -1).mean(), abs=0.02)
    assert kl(host, TwoModes.log_prob, q, (-8, 8)) < 0.12  # the reweighting alone gives 0.08


def test_an_autocorrelated_chain_is_not_memorised(host):
    noise = np.random.default_rng(0).standard_normal((12_000, 5))
    chain = signal.lfilter([np.sqrt(1 - 0.99**2)], [1, -0.99], noise, axis=0)[1000:]
    fresh = noise[:4000]
    gaussian = stats.multivariate_normal(chain.mean(0), np.cov(chain.T)).logpdf(fresh).mean()
    assert log_prob(host, host.Boosted.fit(chain), fresh).mean() > gaussian - 0.03


@pytest.mark.parametrize(("steps", "walkers"), [(1500, 2), (300, 32), (15, 400)])
def test_interleaved_walkers_give_the_fit_of_consecutive_ones(host, steps, walkers):
    noise = np.random.default_rng(0).standard_normal((steps + 200, walkers, 4))
    chains = signal.lfilter([np.sqrt(1 - 0.97**2)], [1, -0.97], noise, axis=0)[200:]
    with pytest.raises(ValueError, match=r"reshape\(-1, 4\)"):
        host.Boosted.fit(chains)
    fresh = noise[:200].reshape(-1, 4)
    interleaved, consecutive = (
        log_prob(host, host.Boosted.fit(rows.reshape(-1, 4)), fresh)
        for rows in (chains, chains.swapaxes(0, 1))
    )
    np.testing.assert_allclose(interleaved, consecutive, atol=1e-4)
    assert (stats.norm.logpdf(fresh).sum(1) - interleaved).mean() < 0.25


def test_a_table_that_cycles_through_groups_has_no_walkers():
    noise = np.random.default_rng(0).normal(size=(400, 10, 2))
    assert count_walkers((noise + 3 * np.arange(10)[:, None]).reshape(-1, 2)) == 1
    assert count_walkers(noise.cumsum(0).reshape(-1, 2)) == 10


DERIVED = {
    "tilt": lambda a, b, c: 1 - 2 / (52 + 2 * a),
    "product": lambda a, b, c: a * b,
    "angle": lambda a, b, c: np.arctan2(a, b),
    "larger": lambda a, b, c: np.maximum(a, b),
    "radius": lambda a, b, c: np.sqrt(a * a + b * b + c * c),
    "centred": lambda a, b, c: a + np.exp(b) * c,
}


@pytest.mark.parametrize("name", DERIVED)
@pytest.mark.parametrize("write", [float, np.float32, lambda value: float(f"{value:.6g}")])
def test_a_derived_column_is_refused_with_the_sites_that_work(host, name, write):
    data = dict(zip("abcd", np.random.default_rng(0).normal(size=(4, 3000)), strict=True))
    data[name] = DERIVED[name](data["a"], data["b"], data["c"])
    data = {key: np.array([write(value) for value in values]) for key, values in data.items()}
    with pytest.raises(ValueError, match=rf"{name}: a function of a.*sites=\['a', 'b', 'c', 'd'\]"):
        host.Boosted.fit(data)


def test_a_length_is_found_among_many_columns():
    rows = np.random.default_rng(1).normal(size=(4000, 20))
    found = smooth_functions(np.column_stack([rows, np.linalg.norm(rows[:, :3], axis=1)]))
    assert {column: list(sources) for column, sources in found.items()} == {20: [0, 1, 2]}


@pytest.mark.parametrize("width", [1e-2, 1e-4])
def test_a_thin_ridge_with_real_width_is_fitted(host, width):
    first, noise = np.random.default_rng(0).normal(size=(2, 6000))
    rows = np.column_stack([first, first + 0.1 * first**2 + width * noise])
    log_density = stats.norm.logpdf([first, noise]).sum(0) - np.log(width)
    q = host.Boosted.fit(rows[:3000])
    assert (log_density - log_prob(host, q, rows))[3000:].mean() < 0.02


@pytest.mark.parametrize(
    "arrange", [np.sort, lambda rows: rows[np.argsort(rows > -1, kind="stable")]]
)
def test_sorted_rows(host, arrange):
    assert (
        kl(host, TwoModes.log_prob, host.Boosted.fit(arrange(TwoModes.draw(4000))), (-8, 8)) < 0.005
    )


@pytest.mark.parametrize("step", [0.01, 0.1, 0.5])
def test_rounded_values_are_spread_over_their_grid(host, step):
    rows = np.round(np.random.default_rng(0).normal(size=6000) / step) * step
    assert standard_kl(host, host.Boosted.fit(rows)) < 0.005


def test_counts_give_no_spikes(host):
    counts = np.random.default_rng(0).poisson(3, 6000)
    q = host.Boosted.fit(counts, support=host.constraints.nonnegative)
    values = np.arange(1, 7)
    offsets = (np.arange(50) + 0.5) / 50 - 0.5
    cells = np.exp(log_prob(host, q, values[:, None] + offsets))
    np.testing.assert_allclose(cells.mean(1), stats.poisson.pmf(values, 3), rtol=0.1)
    # A count's own value is no denser than the rest of its cell.
    np.testing.assert_allclose(log_prob(host, q, values), np.log(cells.mean(1)), atol=0.1)


def test_rows_exactly_on_a_bound(host):
    rows = np.random.default_rng(0).uniform(-0.02, 1.02, 3000).clip(0, 1)
    q = host.Boosted.fit(rows, support=host.constraints.unit_interval)
    assert np.isfinite(log_prob(host, q, rows)).all()
    assert abs(log_prob(host, q, np.linspace(0.05, 0.95, 50))).max() < 0.25


def test_thirty_rows(host):
    kls = [
        standard_kl(host, host.Boosted.fit(np.random.default_rng(seed).normal(size=30)))
        for seed in range(20)
    ]
    assert np.mean(kls) < 0.07


@pytest.mark.parametrize("outlier", [30, 1e4, 1e12])
def test_a_single_outlier(host, outlier):
    rows, fresh = np.random.default_rng(0).normal(size=(2, 1000, 2))
    rows[17] = outlier
    q = host.Boosted.fit(rows, rounds=0)
    assert (stats.norm.logpdf(fresh).sum(1) - log_prob(host, q, fresh)).mean() < 0.03


def test_a_small_far_mode_is_no_outlier(host):
    rng = np.random.default_rng(0)
    q = host.Boosted.fit(rng.normal(size=4000) + 500 * (rng.random(4000) < 0.01))
    assert (abs(draws(host, q, 50_000) - 500) < 4).mean() == pytest.approx(0.01, abs=0.004)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
@pytest.mark.parametrize("positive", [False, True])
def test_any_scale(host, scale, positive):
    rows, support = TwoModes.draw(1000) + 10, host.constraints.positive if positive else None
    plain, scaled = (
        host.Boosted.fit(rows * factor, support=support, rounds=0) for factor in (1, scale)
    )
    np.testing.assert_allclose(
        log_prob(host, scaled, rows * scale) + np.log(scale), log_prob(host, plain, rows), atol=0.02
    )


def test_a_column_beyond_float32(pyro_host, numpyro_host):
    data = {"tc": 1126259462.4 + 0.01 * A, "mass": 30 + B}
    with pytest.raises(ValueError, match=r"tc .*enable_x64"):
        numpyro_host.Boosted.fit(data)
    assert draws(pyro_host, pyro_host.Boosted.fit(data), 4000)[:, 0].std() == pytest.approx(
        0.01, rel=0.1
    )
    with numpyro_host.float64():
        assert draws(numpyro_host, numpyro_host.Boosted.fit(data), 4000)[
            :, 0
        ].std() == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.empty((0, 2)), {}, "empty"),
        ({}, {}, "nothing to fit"),
        ({"a": A, "b": np.where(B > 2, np.nan, B)}, {}, "b: NaN.*Drop"),
        (np.column_stack([A, np.where(B > 2, np.inf, B)]), {}, "column 1: NaN or infinite"),
        (pd.DataFrame({"a": pd.array([*A[1:], None], dtype="Float64")}), {}, "a: NaN"),
        (
            {"a": A, "b": np.ones(200), "c": 3 * A + 1},
            {},
            r"b: constant.*c: an exact linear function of a.*Drop \['b', 'c'\]",
        ),
        ({"p": RNG.dirichlet([2, 3, 4], 200).astype(np.float32)}, {}, r"p\[2\].*simplex"),
        ({"a": A, "b": A, "c": -A}, {}, r"Drop \['b', 'c'\]"),
        ({"a": A, "k": RNG.integers(4, size=200)}, {}, "k: fewer than 5"),
        ({"a": A, "flag": B > 0}, {}, "flag.*Drop"),
        (pd.DataFrame({"a": A, "note": ["x"] * 200}), {}, "note.*text"),
        (
            pd.DataFrame({"a": A, "level": pd.Categorical(np.arange(200) % 9)}),
            {},
            "level.*categories",
        ),
        (
            pl.DataFrame({"a": A, "kind": pl.Series(["u", "v"] * 100, dtype=pl.Categorical)}),
            {},
            "kind",
        ),
        (pd.DataFrame(np.column_stack([A, B]), columns=["a", "a"]), {}, "Several columns"),
        ({"a": A, "b": B[:50]}, {}, "different numbers of draws"),
        ({"a": [[1.0, 2.0], [3.0]]}, {}, "differ in length"),
        (RNG.normal(size=(8, 12)), {}, "8 rows are too few for 12 columns"),
        (RNG.normal(size=(4, 50, 2)), {}, "Reshape chains"),
        ({"a": RNG.normal(size=(4, 500))}, {}, "chains and draws.*reshape"),
        (np.zeros((2, 1001)), {}, "limit of 1,000"),
        (A, {"weights": B}, "not negative"),
        (A, {"weights": np.zeros(200)}, "zero"),
        (A, {"weights": np.exp(40 * B)}, "degenerate"),
        (A, {"weights": np.ones(3)}, "one for each"),
        ({"a": A}, {"sites": ["z"]}, "'z'"),
        ({"a": A}, {"support": {"z": None}}, "'z'"),
        (np.column_stack([A, B]), {"support": [None]}, "one for each"),
    ],
)
def test_what_has_no_density_is_refused(host, data, options, message):
    with pytest.raises(ValueError, match=message):
        host.Boosted.fit(data, **options)


def test_rows_outside_the_support_are_refused(host):
    with pytest.raises(ValueError, match=r"b: \d+ rows lie outside the support \[0, inf\].*Widen"):
        host.Boosted.fit({"a": A, "b": B}, support={"b": host.constraints.positive})


def test_a_product_of_positive_columns_is_refused(host):
    with pytest.raises(ValueError, match=r"Drop \['c'\]"):
        host.Boosted.fit(
            {"a": np.exp(A), "b": np.exp(B), "c": np.exp(A + B)}, support=host.constraints.positive
        )


def test_a_path_is_refused(host):
    with pytest.raises(TypeError, match="pandas or ArviZ"):
        host.Boosted.fit("draws.csv")
