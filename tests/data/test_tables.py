"""Tables as samplers and spreadsheets write them give the fit of the clean draws."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hosts import log_prob

ROWS = np.random.default_rng(0).normal(np.arange(7), 1, (300, 7))
ENTRIES = list(np.ndindex(2, 3))


def model(host):
    host.ppl.sample("mu", host.dist.Normal(0.0, 10.0))
    omega = host.ppl.sample("Omega", host.dist.Normal(0.0, 10.0).expand([2, 3]).to_event(2))
    host.ppl.deterministic("first", omega[0])


def assert_same_fit(host, q, rows, **options):
    clean = host.Boosted.fit(rows, **options)
    np.testing.assert_allclose(log_prob(host, q, rows), log_prob(host, clean, rows), atol=1e-4)


@pytest.mark.parametrize(
    "write",
    [
        lambda i, j: f"Omega.{i + 1}.{j + 1}",
        lambda i, j: f"Omega.{i + 1}.{j + 1}.",
        lambda i, j: f" Omega[{i + 1},{j + 1}] ",
        lambda i, j: f"Omega[{i}, {j}]",
        lambda i, j: f"Omega__{i}_{j}",
        lambda i, j: ("posterior", f"Omega[{i},{j}]", "north", "left"),
    ],
)
def test_indexed_columns_become_one_site_in_any_order(host, write):
    columns = {write(*entry): ROWS[:, 1 + place] for place, entry in enumerate(ENTRIES)}
    table = {"mu ": ROWS[:, 0], "first.1": ROWS[:, 1]} | dict(reversed(columns.items()))
    by_model = host.Boosted.fit(table, model=model, model_args=(host,))
    del table["first.1"]
    by_support = host.Boosted.fit(table, support={"Omega": host.constraints.real})
    for q in (by_model, by_support):
        assert q.names == ["mu", "Omega"]
        assert q.unflatten(q.mean)["Omega"].shape == (2, 3)
        assert_same_fit(host, q, ROWS)


def test_ten_or_more_entries_are_in_numeric_order(pyro_host):
    rows = np.random.default_rng(0).normal(10 * np.arange(12), 1, (300, 12))
    table = pd.DataFrame(rows, columns=[f"x.{i + 1}" for i in range(12)]).sort_index(axis=1)
    assert_same_fit(pyro_host, pyro_host.Boosted.fit(table, sites=["x"]), rows)
    assert pyro_host.Boosted.fit(table).names == list(table)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("mu Omega.1.1 Omega.1.2 Omega.1.3 Omega.2.1 Omega.2.3", "one whole array 'Omega'"),
        ("mu Omega.1.1 Omega.1.2 Omega.2.1 Omega.2.2", r"'Omega' has shape \(2, 3\)"),
        ("mu omega.1.1", r"\['Omega'\] have no draws.*'omega.1.1'.*sites=\['mu'\]"),
        ("mu Omega[north]", r"\['Omega'\] have no draws"),
    ],
)
def test_a_site_is_never_left_on_its_old_prior_by_accident(host, names, message):
    table = dict(zip(names.split(), ROWS.T, strict=False))
    with pytest.raises(ValueError, match=message):
        host.Boosted.fit(table, model=model, model_args=(host,))
    assert host.Boosted.fit(table, model=model, model_args=(host,), sites=["mu"]).names == ["mu"]


def test_columns_that_the_model_explains_are_not_left_over(host):
    table = {"mu": ROWS[:, 0], "first[0]": ROWS[:, 1], "lp__": ROWS[:, 2], "draw": np.arange(300)}
    assert host.Boosted.fit(table, model=model, model_args=(host,)).names == ["mu"]


TABLE = pd.DataFrame(ROWS[:, :2], columns=["posterior", "b"])
SAVED = TABLE.to_csv(float_format="%.17g")


@pytest.mark.parametrize(
    "read",
    [
        lambda: TABLE,
        lambda: pd.read_csv(io.StringIO(SAVED)),
        lambda: pl.read_csv(io.StringIO(SAVED)),
        lambda: pd.read_csv(io.StringIO(SAVED.replace("\n", ",\n") + ",,,\n,,,\n")),
        lambda: pd.read_csv(io.StringIO(SAVED.replace(",b", ", b "))),
        lambda: TABLE.reset_index().assign(chain=np.arange(300) // 100, note=None),
        lambda: TABLE.reindex(range(-2, 302)).reset_index(),
        lambda: {"posterior": TABLE.posterior, "b": TABLE.b.sort_values()},
        lambda: xr.Dataset({name: ("draw", values) for name, values in TABLE.items()}),
    ],
)
def test_indexes_and_empty_cells_are_not_draws(pyro_host, read):
    q = pyro_host.Boosted.fit(read())
    assert q.names == ["posterior", "b"]
    assert_same_fit(pyro_host, q, ROWS[:, :2])


def test_what_only_looks_like_an_index_or_an_empty_row_is_kept(pyro_host):
    fit, counts = pyro_host.Boosted.fit, np.random.default_rng(0).poisson(9, 300)
    assert fit({"index": counts, "X": np.arange(300) % 30}).names == ["index", "X"]
    assert fit({"a": ROWS[:, 0], "ragged": [[1], [2, 3]], "note": "x"}, sites="a").names == ["a"]
    with pytest.raises(ValueError, match="a: NaN"):
        fit({"a": np.append(ROWS[:, 0], np.nan)})
    with pytest.raises(ValueError, match="c: NaN"):
        fit(TABLE.assign(c=np.nan), sites=["b", "c"])


def test_weights_are_matched_by_label(pyro_host):
    fit, weights = pyro_host.Boosted.fit, np.exp(TABLE.b / 2)
    q = fit(TABLE, weights=weights.sort_values())
    assert_same_fit(pyro_host, q, ROWS[:, :2], weights=weights.to_numpy())
    padded = TABLE.reindex(range(301))
    q = fit(padded, weights=np.exp(padded.b / 2))
    assert_same_fit(pyro_host, q, ROWS[:, :2], weights=weights.to_numpy())
    with pytest.raises(ValueError, match=r"labels of weights.*to_numpy"):
        fit(TABLE.set_index(TABLE.index + 1000), weights=weights)

    coordinates = {"draw": np.arange(100), "chain": [0, 1, 2]}
    chains = xr.Dataset({"b": (("draw", "chain"), ROWS[:, 1].reshape(3, 100).T)}, coordinates)
    q = fit(chains, weights=np.exp(chains.b / 2).isel(chain=[2, 0, 1]))
    assert_same_fit(pyro_host, q, ROWS[:, 1:2], weights=weights.to_numpy())


def test_a_deterministic_site_of_a_run(host):
    def walk():
        steps = host.ppl.sample("steps", host.dist.Normal(1.0, 1.0).expand([4]).to_event(1))
        host.ppl.deterministic("last", steps.sum(-1))

    run = host.mcmc(walk, draws=100, warmup=30)
    q = host.Boosted.fit(run, sites=["last"])
    assert q.names == ["last"]
    assert_same_fit(host, q, host.numpy(run.get_samples()["steps"]).sum(1, keepdims=True))
    with pytest.raises(ValueError, match=r"\['last'\] have no draws.*\['steps'\]"):
        host.Boosted.fit({"other": ROWS}, model=walk, sites=["last"])
