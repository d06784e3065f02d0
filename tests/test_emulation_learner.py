"""`EmulationLearner`, discrete inputs in `emulate`, and the acquisition function."""

import numpy as np
import pytest
from emulator_cases import TEST_POINTS, UNIT_SQUARE, make_sobol_design, measure_model, wave
from scipy.spatial.distance import cdist

import jaxsurr
from jaxsurr import Categorical, EmulationLearner, Integer, emulate
from jaxsurr.emulation.acquisition import minimise_integrated_variance

pytestmark = pytest.mark.slow


def test_ask_and_tell_give_the_points_of_emulate(tmp_path):
    for count in 20, 4, 6:
        with EmulationLearner(UNIT_SQUARE, checkpoint=tmp_path / "runs") as learner:
            x = learner.ask(count)
            assert len(learner.pending) == count
            learner.tell(x, wave(x))
    np.testing.assert_array_equal(learner.surrogate().x, emulate(wave, UNIT_SQUARE, 30).x)


def test_a_run_starts_from_existing_rows_and_fills_their_gap():
    x, calls = make_sobol_design(25) * [0.5, 1], []
    learner = EmulationLearner(UNIT_SQUARE)
    learner.tell(x, wave(x))
    model = learner.run(lambda point: calls.append(point) or wave(point), max_calls=37)
    assert (len(calls), len(model.x)) == (12, 36)  # One call checks a row that was told.
    assert np.mean(np.array(calls)[:, 0] > 0.5) > 0.75
    assert measure_model(model, TEST_POINTS, wave(TEST_POINTS))[0] < 0.1


def test_the_function_receives_labels_and_a_finite_domain_runs_out(tmp_path):
    def function(x):
        material, plies = x
        return {"steel": 2.0, "alloy": 1.0}[material] * len(range(plies))

    domain = {"material": Categorical(["steel", "alloy"]), "plies": Integer(1, 4)}
    model = emulate(function, domain, max_calls=20, checkpoint=tmp_path / "runs")
    assert sorted(map(tuple, model.x)) == [(m, p) for m in ("alloy", "steel") for p in (1, 2, 3, 4)]
    np.testing.assert_array_equal(model.y, [function(x) for x in model.x])
    with pytest.raises(jaxsurr.CheckpointError, match="alloy"):
        renamed = {**domain, "material": Categorical(["alloy", "steel"])}
        emulate(function, renamed, checkpoint=tmp_path / "runs")
    with pytest.raises(ValueError, match="gradient=True"):
        emulate(function, domain, gradient=True)


def test_a_learner_without_rows_says_so():
    with pytest.raises(jaxsurr.EvaluationError, match="tell some first"):
        EmulationLearner(UNIT_SQUARE).surrogate()


def test_selection_equals_a_search_that_conditions_on_each_candidate():
    points = TEST_POINTS[:40]
    quadrature = np.where(np.arange(40) < 30, 1.0, 0.1)
    covariance, noise = np.exp(-4 * cdist(points, points) ** 2), 0.01
    selected = minimise_integrated_variance(
        covariance[None], np.full((1, 40), noise), quadrature, 1, 4
    )

    def condition(matrix, index):
        return matrix - np.outer(matrix[index], matrix[index]) / (matrix[index, index] + noise)

    current = condition(covariance, 0)
    for index in selected:
        gains = [
            np.delete(quadrature * np.diag(current - condition(current, k)), k).sum()
            for k in range(40)
        ]
        assert index == np.argmax(gains)
        current = condition(current, index)
