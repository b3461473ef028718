"""What a report and a diagnosis say of good fits and of poor ones."""

import numpy as np
import pytest
from scipy import stats
from truths import Ring


def test_the_report_tells_a_poor_fit_from_a_good_one(pyro_host):
    rows, fresh = np.split(Ring.draw(12_000), [4000])
    poor = pyro_host.Boosted.fit(rows, base="gaussian", rounds=0)
    good = pyro_host.Boosted.fit(rows)
    for q in poor, good:
        assert q.report.score == pytest.approx(q.logpdf(fresh).mean(), abs=3 * q.report.score_se)
    assert good.report.told_apart < 0.55 < 0.62 < poor.report.told_apart
    found = poor.diagnose(fresh[:2000])
    assert not found.agrees
    assert found.kl == pytest.approx((good.logpdf(fresh) - poor.logpdf(fresh)).mean(), abs=0.15)
    assert good.diagnose(fresh[:2000]).agrees


def test_the_score_of_few_rows_is_not_flattered(pyro_host):
    rows, fresh = np.split(np.random.default_rng(0).normal(size=(5080, 30)) @ np.tri(30), [80])
    q = pyro_host.Boosted.fit(rows)
    assert q.report.score < q.logpdf(fresh).mean() + 1 < q.logpdf(rows).mean()


def test_the_worst_column_comes_first_and_names_stay_text(host):
    old, new = np.random.default_rng(0).normal(size=(2, 2000, 3))
    q = host.Boosted.fit({"<b>": old[:, :2], "c": old[:, 2]})
    found = q.diagnose({"c": new[:, 2], "<b>": new[:, :2] * [1, 2], "other": new[:, 0]})
    name, worst = next(iter(found.columns.items()))
    assert (name, found.agrees) == ("<b>[1]", False)
    assert (worst["shift"], worst["ratio"]) == pytest.approx((0, 2), abs=0.15)
    assert found.kl == pytest.approx(1.5 - np.log(2), abs=0.2)
    assert "<b>" not in found._repr_html_()
    with pytest.raises(ValueError, match="'c'"):
        q.diagnose({"<b>": new[:, :2]})


def test_draws_past_the_fitted_rows_or_beside_their_ridge_are_counted(pyro_host):
    a, noise, later = np.random.default_rng(0).normal(size=(3, 2000))
    q = pyro_host.Boosted.fit({"a": a, "b": a + 0.01 * noise})
    along = q.diagnose({"a": later + 3, "b": later + 3 + 0.01 * noise})
    assert (
        along.beyond
        > along.columns["a"]["beyond"]
        == pytest.approx(stats.norm.sf(a.max() - 3), abs=0.03)
    )
    assert q.diagnose({"a": later, "b": later + 0.1 + 0.01 * noise}).beyond > 0.99
    assert q.diagnose({"a": later, "b": later + 0.01 * noise}).beyond < 0.01
