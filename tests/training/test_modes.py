"""Narrow modes, spikes, point masses and grids keep their mass, which the rows' own shares tell."""

from dataclasses import replace

import numpy as np
import pytest
from hosts import draws, log_prob
from scipy import stats
from truths import TwoModes, agreement, mass

from fboost.boosting.masses import ModeMasses
from fboost.boosting.options import FOR_ANY_BASE
from fboost.core.sample import Sample
from fboost.densities.boosted import BoostedDensity
from fboost.densities.gaussian import Gaussian, GaussianMixture
from fboost.training.cross_validation import Candidate, CrossValidation
from fboost.training.em import Components
from fboost.training.modes import WideFitter
from fboost.training.normality import looks_gaussian

ROWS = 3000


def assert_same_mass(host, rows, inside, tolerance=0.02, **options):
    q = host.Boosted.fit(rows, **options)
    drawn = draws(host, q, 20_000)
    np.testing.assert_allclose(inside(drawn).mean(0), inside(rows).mean(0), atol=tolerance)
    np.testing.assert_allclose(drawn.std(0), rows.std(0), rtol=0.1)
    assert "simply Gaussian" not in q.report.stopped
    return q


def spiked(shape, seed=0, width=0.01):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) * np.where(rng.random(shape) < 0.3, width, 1)


@pytest.mark.parametrize(("spikes", "plain"), [(1, 0), (1, 20), (4, 1)])
def test_spike_and_slab_columns(pyro_host, spikes, plain):
    rows = np.hstack([spiked((ROWS, spikes)), np.random.default_rng(1).normal(size=(ROWS, plain))])
    assert_same_mass(pyro_host, rows, lambda x: abs(x[:, :spikes]) < 0.03)


@pytest.mark.parametrize("centre", [0, 1, 100])
def test_a_narrow_mode_in_every_column_at_once(pyro_host, centre):
    rows = np.random.default_rng(0).normal(size=(ROWS, 2))
    narrow = np.random.default_rng(1).random(len(rows)) < 0.3
    rows[narrow] = centre + 0.02 * rows[narrow]
    assert_same_mass(pyro_host, rows, lambda x: ((x - centre) ** 2).mean(1) < 0.005)


def test_concentric_modes_in_more_columns_than_full_em_takes():
    rng = np.random.default_rng(0)
    sample = Sample.independent(
        rng.normal(size=(1000, 80)) * np.repeat([0.3, 1], [300, 700])[:, None]
    )
    counts, _, covariances = WideFitter(sample).grow(Components.of(sample), rng)
    order = np.argsort(counts)
    np.testing.assert_allclose(counts[order], [300, 700], atol=5)
    np.testing.assert_allclose(
        covariances[order], np.multiply.outer([0.09, 1], np.eye(80)), atol=0.25
    )


@pytest.mark.parametrize("seed", [0, 2])
def test_a_spike_that_no_column_shows(pyro_host, seed):
    rng = np.random.default_rng(0)
    turn = stats.ortho_group.rvs(8, random_state=rng)
    rows = np.hstack([spiked((ROWS, 1), 1), rng.normal(size=(ROWS, 7))]) @ turn
    assert_same_mass(pyro_host, rows, lambda x: abs(x @ turn[0]) < 0.03, 0.01, rounds=0, seed=seed)


def test_a_slanted_spike_in_more_columns_than_full_em_takes():
    rng = np.random.default_rng(0)
    turn = stats.ortho_group.rvs(100, random_state=rng)
    sample = Sample.independent(np.hstack([spiked((3500, 1)), rng.normal(size=(3500, 99))]) @ turn)
    assert not looks_gaussian(sample)
    counts, _, covariances = WideFitter(sample).grow(Components.of(sample), rng)
    widths = np.sqrt(covariances @ turn[0] @ turn[0])
    assert counts[widths.argmin()] / 3500 == pytest.approx(0.3, abs=0.02)
    assert widths.min() == pytest.approx(0.01, rel=0.2)


def test_held_out_rows_that_are_short_of_a_mode_do_not_dilute_it():
    rng = np.random.default_rng(0)
    train, held = (
        Sample.independent(rng.normal(size=(count, 1)) * np.repeat([0.01, 1], sizes)[:, None])
        for count, sizes in ((3500, [1050, 2450]), (500, [125, 375]))
    )
    variances = np.reshape([1e-4, 1], (2, 1, 1))
    truth = GaussianMixture.from_moments(np.array([0.3, 0.7]), np.zeros((2, 1)), variances)
    slab = Gaussian.from_moments(np.zeros(1), np.eye(1))
    validation = CrossValidation(train, held, slab, rng)
    both = [Candidate([], [one], validation.scores([one]), 0.002) for one in (truth, slab)]
    assert validation.stack(both)[0][1] > 0.1
    assert validation.select(both) == both[:1]


def test_a_point_mass_inside_an_ordered_vector_is_refused(numpyro_host):
    rows = np.sort(np.random.default_rng(0).normal(size=(500, 3))) + np.array([0, 0, 1])
    rows[:, 2] = rows[:, 2].clip(2.5)
    rows = np.sort(rows)
    with pytest.raises(ValueError, match=r"column 2 has a point mass at 2\.5"):
        numpyro_host.Boosted.fit(rows, support=numpyro_host.constraints.ordered_vector)


def test_a_splined_fit_is_normalised_and_draws_from_its_own_density(host):
    q = host.Boosted.fit(spiked(ROWS, width=0.05))
    assert mass(host, q, (-7, 7)) == pytest.approx(1, abs=0.002)
    assert agreement(host, q, draws(host, q, 40_000), (-4, 4), cells=25) > 1e-3
    x = np.array([-2.0, -0.06, 0.01, 0.3])
    with host.float64():
        numeric = (log_prob(host, q, x + 1e-7) - log_prob(host, q, x - 1e-7)) / 2e-7
        np.testing.assert_allclose(host.gradient(q.log_prob, x), numeric, rtol=1e-3)


def test_the_harm_to_a_mode_is_the_mass_that_it_loses():
    rng, rows = np.random.default_rng(0), TwoModes.draw(20_000)[:, None] / 2.5
    modes, left = ModeMasses(Sample.independent(rows), FOR_ANY_BASE, rng), rows[:, 0] < -0.5
    share, base = left.mean(), Gaussian.from_moments(np.zeros(1), np.eye(1))

    class Halving:
        def logits(self, ops, rows, features):
            return np.log(0.5) * (rows.T < -0.5)

    fit = BoostedDensity(
        base, np.ones(1), None, np.array(9.0), np.array(0.0), 1, 3, None, Halving()
    )
    assert modes.harm(fit, rows) == pytest.approx(share - share / (2 - share), abs=0.005)
    # From draws that are short of that mode, the opposite step only mends it.
    short = rows[~left | (rng.random(len(rows)) < 0.5)]
    assert modes.harm(replace(fit, alphas=-np.ones(1)), short) <= 0


class Partial:
    """Narrows the upper mode from an sd of 4 to the rows' 1, and also favours it by `bias`."""

    bound = 10.0

    def __init__(self, bias):
        self.bias = bias

    def fit(self, positives, negatives, seed):
        upper = positives[positives > -0.5]
        return [upper.mean(), upper.std()]

    def logit(self, parameters, rows):
        centre, sd = parameters
        narrowing = np.log(4) - 15 / 32 * ((rows[:, 0] - centre) / sd) ** 2
        return (narrowing + self.bias) * (rows[:, 0] > -1.2)


@pytest.mark.parametrize(("bias", "kept"), [(0, True), (1.5, False)])
def test_a_round_that_spoils_a_mode_is_dropped(pyro_host, bias, kept):
    dist, array = pyro_host.dist, pyro_host.array
    rows = np.random.default_rng(0).normal(size=2000) + np.random.default_rng(1).permutation(
        np.repeat([-50, 50], [600, 1400])
    )
    base = dist.MixtureSameFamily(
        dist.Categorical(array([0.3, 0.7])), dist.Normal(array([-50, 50]), array([1, 4]))
    )
    q = pyro_host.Boosted.fit(rows, base=base, learner=Partial(bias), rounds=1)
    assert bool(q.report.rounds) == kept
    assert ("weight of a mode" in q.report.stopped) != kept
    assert (draws(pyro_host, q, 10_000) < 0).mean() == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize("share", [0.005, 0.3, 0.9])
@pytest.mark.parametrize(("value", "bounded"), [(0, True), (0, False), (2.345678, True)])
def test_a_point_mass_of_any_size_stays_a_spike_and_leaves_the_rest_alone(
    pyro_host, share, value, bounded
):
    rng = np.random.default_rng(0)
    rows = np.where(rng.random(ROWS) < share, value, rng.gamma(4, size=ROWS))
    support = pyro_host.constraints.nonnegative if bounded else None
    tolerance = min(0.02, share / 2)
    q = assert_same_mass(
        pyro_host, rows, lambda x: abs(x - value) < 0.002, tolerance, support=support
    )
    x = np.array([1.5, 3, 4, 6])
    np.testing.assert_allclose(
        log_prob(pyro_host, q, x), np.log(1 - share) + stats.gamma(4).logpdf(x), atol=0.3
    )


def test_point_masses_on_both_bounds_of_a_correlated_column(pyro_host):
    latent, noise = np.random.default_rng(0).normal(0.5, 0.5, (2, ROWS))
    rows, constraints = np.column_stack([latent.clip(0, 1), latent + noise]), pyro_host.constraints

    def inside(x):
        return np.column_stack(
            [x[:, 0] < 0.002, x[:, 0] > 0.998, (x[:, 0] < 0.002) & (x[:, 1] < 0.2)]
        )

    assert_same_mass(pyro_host, rows, inside, support=[constraints.unit_interval, constraints.real])


def test_a_point_mass_of_whole_rows_and_one_on_a_simplex(pyro_host):
    rng = np.random.default_rng(0)
    rows = np.vstack([np.zeros((1000, 2)), rng.normal(size=(2000, 2))])
    assert_same_mass(pyro_host, rows, lambda x: abs(x).max(1) < 0.002, rounds=0)
    parts = rng.gamma(3, size=(ROWS, 3))
    parts[rng.random(ROWS) < 0.3, 1] = 0
    parts /= parts.sum(1, keepdims=True)
    assert_same_mass(
        pyro_host, parts, lambda x: x[:, 1] < 0.002, support=pyro_host.constraints.simplex
    )


def test_a_chain_that_sticks_is_no_point_mass(pyro_host):
    rows = np.random.default_rng(0).normal(size=(ROWS, 2))
    rows[100:160] = rows[100]
    truth = stats.norm.logpdf(rows[100]).sum()
    assert log_prob(pyro_host, pyro_host.Boosted.fit(rows), rows[100]) == pytest.approx(
        truth, abs=0.3
    )
    rows[100:] = rows[100]
    with pytest.raises(ValueError, match="stuck chain") as refusal:
        pyro_host.Boosted.fit(rows)
    assert "weight" not in str(refusal.value)


@pytest.mark.slow
def test_default_nuts_weighs_a_point_mass_against_the_rest(host):
    """Half the prior is at 0 and half is N(10, 1); the measurement is 6 ± 4."""
    rng = np.random.default_rng(0)
    rows = rng.normal(10, 1, ROWS) * (np.arange(ROWS) % 2)
    q = host.Boosted.fit({"x": rng.permutation(rows)}, support=host.constraints.nonnegative)

    def model():
        x = host.ppl.sample("x", host.dist.HalfNormal(10.0))
        host.ppl.sample("y", host.dist.Normal(x, 4.0), obs=host.array(6.0))

    x = host.numpy(host.mcmc(q.as_prior(model), draws=600).get_samples()["x"])
    at_zero, rest = stats.norm.pdf(6, 0, 4), stats.norm.pdf(6, 10, 17**0.5)
    assert (x < 0.01).mean() == pytest.approx(at_zero / (at_zero + rest), abs=0.1)


@pytest.mark.parametrize(
    "shares", [[1] * 8 + [32], [14] + [2] * 7 + [14], [1, 1, 1, 4, 1, 1, 4, 1, 4]]
)
def test_a_grids_step_is_the_spacing_of_its_levels(pyro_host, shares):
    rows = 960.0 + np.random.default_rng(0).choice(9, ROWS, p=np.divide(shares, sum(shares)))
    assert_same_mass(pyro_host, rows, lambda x: abs(x[:, None] - np.arange(960, 969)) < 0.5)


@pytest.mark.parametrize("levels", [np.arange(8.0), np.geomspace(1, 20, 8)])
def test_a_weighted_grid_is_a_histogram(pyro_host, levels):
    weights = np.array([1, 30, 2, 0, 9, 50, 5, 3]) / 100
    drawn = draws(pyro_host, pyro_host.Boosted.fit(levels, weights=weights, rounds=0), 20_000)
    cells = np.searchsorted((levels[1:] + levels[:-1]) / 2, drawn)
    np.testing.assert_allclose(np.bincount(cells) / len(drawn), weights, atol=0.02)


def test_a_weighted_lattice_of_two_columns(pyro_host):
    truth = stats.multivariate_normal(cov=[[1, 0.7], [0.7, 1]])
    points = np.stack(np.meshgrid(*[np.linspace(-4, 4, 17)] * 2), -1).reshape(-1, 2)
    q, fresh = pyro_host.Boosted.fit(points, weights=truth.pdf(points)), truth.rvs(5000, 0)
    assert (truth.logpdf(fresh) - log_prob(pyro_host, q, fresh)).mean() < 0.01
