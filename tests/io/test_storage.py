"""Saved fits."""

import inspect
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
from hosts import Quadratic, draws, log_prob

from fboost.core.records import Record
from fboost.io import files
from fboost.io.schema import SCHEMA

DATA = Path(__file__).parents[1] / "data"
# jax compiles each file's density anew.
SLOW_IN_NUMPYRO = pytest.mark.parametrize(
    "host", ["pyro", pytest.param("numpyro", marks=pytest.mark.slow)], indirect=True
)
FAR_TAILS = json.loads((DATA / "far_tails.json").read_text())


@pytest.mark.parametrize("name", ["modes", "funnel", "bounded"])
def test_a_fit_crosses_hosts_and_comes_back(pyro_host, numpyro_host, fitted_in, tmp_path, name):
    q, path = fitted_in(pyro_host, name), tmp_path / "q.fboost"
    x = draws(pyro_host, q, 200)
    q.save(path)
    there = numpyro_host.Boosted.load(path)
    np.testing.assert_allclose(
        log_prob(numpyro_host, there, x), log_prob(pyro_host, q, x), atol=1e-4
    )
    there.save(str(path))
    back = pyro_host.Boosted.load(path)
    np.testing.assert_array_equal(log_prob(pyro_host, back, x), log_prob(pyro_host, q, x))
    assert back.report == q.report
    assert list(tmp_path.iterdir()) == [path]


def _open(host, path):
    base = host.dist.Normal(host.array([0.0] * 3), 3.0).to_event(1)
    return host.Boosted.load(path, base=base, learner=Quadratic())


@pytest.mark.parametrize("version", range(1, files.FORMAT_VERSION + 1))
@SLOW_IN_NUMPYRO
def test_every_format_keeps_opening(host, version):
    """These files must never be written again."""
    expected = json.loads((DATA / f"format{version}.json").read_text())
    for name, (rows, log_probs) in expected.items():
        q = _open(host, DATA / f"format{version}_{name}.fboost")
        q = q.given({"x": 0.5}) if name == "family" else q
        np.testing.assert_allclose(log_prob(host, q, rows), log_probs, atol=2e-3)
        assert np.isfinite(host.numpy(q.log_prob(host.draw(q, (20,))))).all()


@pytest.mark.parametrize("name", FAR_TAILS)
def test_a_migrated_file_keeps_its_far_tails_and_its_report(pyro_host, tmp_path, name):
    """The values are those of the release that wrote the file, up to 3,000 standard units out."""
    host, expected = pyro_host, FAR_TAILS[name]
    _open(host, DATA / name).save(tmp_path / "again")
    for path in (DATA / name, tmp_path / "again"):
        q = _open(host, path)
        found = log_prob(host, q, expected["rows"])
        np.testing.assert_allclose(found, expected["log_probs"], rtol=1e-4, atol=2e-3)
        assert (str(q.report), q.alphas.tolist()) == (expected["report"], expected["alphas"])


def test_the_committed_files_hold_every_kind_of_record():
    text = "".join(np.load(path)["manifest"].item().decode() for path in DATA.glob("format3_*"))
    assert set(re.findall(r'"kind": "(\w+)"', text)) == set(SCHEMA)


def test_every_record_that_a_fit_can_hold_has_a_tag():
    concrete = {kind for kind in Record.kinds if not inspect.isabstract(kind)}
    untagged = {kind.__name__ for kind in concrete - {one.record for one in SCHEMA.values()}}
    # Bases of constraints, and what is made from a fit when it is needed.
    assert untagged - {"Conditional", "DistributionFunction", "Stack", "StackedPreconditioner"} == {
        "Constant",
        "Constraint",
        "Vector",
        "Matrix",
    }


def test_the_manual_lists_the_schema():
    page = (DATA.parents[1] / "docs" / "format.md").read_text(encoding="utf-8")
    listed = {
        tag: set(re.findall(r"`(\w+)`", parameters))
        for tags, parameters in re.findall(r"^\| (`.*?) \| (.*?) \|", page, re.MULTILINE)
        for tag in re.findall(r"`(\w+)`", tags)
    }
    assert listed == {tag: set(kind.attributes) for tag, kind in SCHEMA.items()}


@SLOW_IN_NUMPYRO
def test_a_users_base_must_be_the_same_one(host, fitted, tmp_path):
    q, path = fitted("ring"), tmp_path / "q.fboost"
    q.save(path)
    with pytest.raises(ValueError, match="base="):
        host.Boosted.load(path)
    for wrong in (host.dist.Normal(host.array([0, 0]), 1.1), host.dist.Normal(0.0, 1.0)):
        with pytest.raises(ValueError, match="not the one"):
            host.Boosted.load(path, base=wrong)
    loaded = host.Boosted.load(path, base=host.dist.Normal(host.array([0, 0]), 1.0))
    np.testing.assert_allclose(log_prob(host, loaded, [4, 0]), log_prob(host, q, [4, 0]), atol=1e-5)


def _archive(**arrays):
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda whole: b"",
        lambda whole: whole[: len(whole) // 2],
        lambda whole: whole[:-1],
        lambda whole: whole[:90] + bytes(40) + whole[130:],
        lambda whole: b"a,b\n1,2\n",
        lambda whole: _archive(x=np.zeros(3)),
        lambda whole: _archive(manifest=np.array({"version": 1}, dtype=object)),
        lambda whole: _archive(
            manifest=np.array(b'{"version": 1, "fit": {"record": "Fit", "fields": {}}}')
        ),
    ],
)
def test_a_damaged_or_foreign_file_is_a_clear_error(pyro_host, fitted_in, tmp_path, spoil):
    path = tmp_path / "q.fboost"
    fitted_in(pyro_host, "narrow").save(path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match="not a whole fboost file"):
        pyro_host.Boosted.load(path)


def test_a_newer_file_asks_for_an_upgrade(pyro_host, fitted_in, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(files, "FORMAT_VERSION", files.FORMAT_VERSION + 1)
        fitted_in(pyro_host, "narrow").save(tmp_path / "q")
    with pytest.raises(ValueError, match="Upgrade"):
        pyro_host.Boosted.load(tmp_path / "q")


def test_a_failed_save_leaves_the_old_file(pyro_host, fitted_in, tmp_path, monkeypatch):
    def fill_the_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    path = tmp_path / "q"
    path.write_bytes(b"old")
    monkeypatch.setattr(np, "savez_compressed", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        fitted_in(pyro_host, "narrow").save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_float64_fit_is_not_loaded_as_float32(pyro_host, numpyro_host, tmp_path):
    pyro_host.Boosted.fit(1e9 + np.random.default_rng(0).normal(size=50)).save(tmp_path / "q")
    assert pyro_host.Boosted.load(tmp_path / "q").sample().dtype == pyro_host.xp.float64
    with pytest.raises(ValueError, match="enable_x64"):
        numpyro_host.Boosted.load(tmp_path / "q")
