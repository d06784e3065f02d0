"""An outage ends the run and is forgotten. A region that fails is kept."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from evaluation_stubs import SQUARE, CallCounter, compute_quadratic, run_stub

from jaxsurr.evaluation import EvaluationError, EvaluationLog


def create_function(outage_file, first_failure, function=compute_quadratic, seconds=0.0):
    """Fails from call `first_failure` on, for as long as `outage_file` exists."""
    outage_file.touch()
    counter = itertools.count()

    def compute(x):
        if x[1] > 0.7:
            return -np.inf
        if next(counter) >= first_failure and outage_file.exists():
            raise OSError(28, "No space left on device")
        time.sleep(seconds * x[0])
        return function(x)

    return compute


def test_serial_run_resumes_to_the_points_of_an_uninterrupted_one(tmp_path):
    counter = CallCounter(lambda x: None if counter.calls > 6 else compute_quadratic(x))
    options = {"rows": 99, "adaptive": True, "max_calls": 30}
    with pytest.raises(EvaluationError, match="5 calls failed, and then 4 repeats") as raised:
        run_stub(counter, checkpoint=tmp_path / "run", **options)
    assert np.isfinite(raised.value.paid_calls.values).tolist() == [True] * 6
    log = run_stub(compute_quadratic, checkpoint=tmp_path / "run", **options)
    # The four probes are charged to the budget, and the five failures are not.
    np.testing.assert_array_equal(log.x, run_stub(compute_quadratic, **options).x[:26])


@pytest.mark.parametrize(("worker_count", "batch_size"), [(0, None), (0, 16), (4, None)])
def test_outage_raises_and_resuming_fills_every_point(tmp_path, worker_count, batch_size):
    function = create_function(tmp_path / "outage", 10, seconds=0.01)
    with ThreadPoolExecutor(4) as executor:
        options = {"checkpoint": tmp_path / "run", "batch_size": batch_size}
        options |= {"rows": 80, "executor": executor if worker_count else None}
        with pytest.raises(EvaluationError, match="stopped working.*No space left") as raised:
            run_stub(function, **options)
        assert isinstance(raised.value.__cause__, OSError)
        with EvaluationLog(SQUARE, tmp_path / "run") as log:
            assert log.num_calls < 45 and log.failures == []
        before = (tmp_path / "run").read_bytes()
        with pytest.raises(EvaluationError, match="stopped working"):
            run_stub(function, **options)
        assert (tmp_path / "run").read_bytes() == before
        (tmp_path / "outage").unlink()
        log = run_stub(function, **options)
    assert log.failures == []
    assert sorted(log.x.tolist()) == sorted(run_stub(compute_quadratic, 80).x.tolist())


def test_outage_that_ends_with_the_budget_is_repaired_on_resuming(tmp_path):
    function = create_function(tmp_path / "outage", 10)
    options = {"rows": 30, "checkpoint": tmp_path / "run", "batch_size": 30, "max_calls": 30}
    assert len(run_stub(function, **options).failures) > 5
    (tmp_path / "outage").unlink()
    assert run_stub(function, **options).failures == []


def test_real_failures_before_an_outage_are_kept(tmp_path):
    function = create_function(tmp_path / "outage", 20, lambda x: np.nan if x[0] > 0.8 else x[0])
    with pytest.raises(EvaluationError) as raised:
        run_stub(function, 99)
    x, values, _ = raised.value.paid_calls
    np.testing.assert_array_equal(np.isnan(values), (x[:, 0] > 0.8) & (x[:, 1] <= 0.7))
    assert np.isnan(values).any()


@pytest.mark.parametrize("failing_fraction", [0.3, 0.6, 0.9])
def test_failing_region_is_recorded_with_few_probes(failing_fraction):
    log = run_stub(lambda x: np.nan if x[0] < failing_fraction else x[0], 400)
    np.testing.assert_array_equal(np.isnan(log.values), log.x[:, 0] < failing_fraction)
    assert log.num_calls <= 404


def test_consecutive_points_in_a_failing_region_cost_a_probe():
    points = run_stub(compute_quadratic, 60).x
    log = run_stub(lambda x: np.nan if x[0] in points[20:50, 0] else x[0], 60)
    assert len(log.failures) == 30 and 60 < log.num_calls <= 65


def test_random_failures_are_not_an_outage():
    rng = np.random.default_rng(0)
    assert len(run_stub(lambda x: np.nan if rng.random() < 0.5 else x[0], 500)) == 500
