"""The optimiser, on least squares, whose answer is known."""

import numpy as np
from scipy import stats

from fboost.training.soap import SOAP, Schedule, StepRule

TURN = stats.ortho_group.rvs(12, random_state=0)
CURVATURE = (TURN * np.geomspace(1e-3, 1, 12)) @ TURN.T
ANSWER = 0.2 * np.random.default_rng(0).normal(size=(30, 12))


def loss(parameters):
    error = parameters["matrix"] - ANSWER
    return 0.5 * np.sum(error @ CURVATURE * error)


def gradient(parameters, step):
    return {"matrix": ((parameters["matrix"] - ANSWER) @ CURVATURE).astype(np.float32)}


def optimiser(rule, gradient=gradient, score=lambda found: -loss(found), patience=99):
    schedule = Schedule(300, rate=0.03, check_every=10, patience=patience)
    return SOAP({"matrix": np.zeros((30, 12))}, {"matrix": rule}, gradient, score, schedule)


def test_rotation_solves_correlated_inputs_far_better_than_adam_alone():
    rotated, plain = (loss(optimiser(StepRule(is_weight=flag)).run()) for flag in (True, False))
    assert rotated < plain / 10
    assert plain < 0.01 * loss({"matrix": 0 * ANSWER})


def test_masked_entries_never_move():
    mask = np.tri(30, 12)
    found = optimiser(StepRule(mask, is_weight=True)).run()["matrix"]
    np.testing.assert_array_equal(found != 0, mask > 0)


def test_a_pause_changes_nothing():
    paused = optimiser(StepRule(is_weight=True))
    paused.run(0.3)
    assert paused.step == 90
    whole = optimiser(StepRule(is_weight=True)).run()
    np.testing.assert_array_equal(paused.run()["matrix"], whole["matrix"])


def test_it_stops_early_and_keeps_the_best():
    run = optimiser(StepRule(), score=lambda found: -abs(found["matrix"]).sum(), patience=3)
    assert not run.run()["matrix"].any()
    assert run.step == 30


def test_one_huge_or_undefined_gradient_undoes_nothing():
    def spoilt(parameters, step):
        return {
            "matrix": gradient(parameters, step)["matrix"] * {40: 1e12, 50: np.nan}.get(step, 1)
        }

    assert loss(optimiser(StepRule(), spoilt).run()) < 2 * loss(optimiser(StepRule()).run())
