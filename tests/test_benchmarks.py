import copy
from argparse import Namespace

import jax
import numpy as np
import pytest
from scipy import stats

from benchmarks import report, runner
from benchmarks.inference import problems, references
from benchmarks.inference.problems.problem import Calibration, make_calibration_problem
from benchmarks.inference.problems.synthetic import EllipticalDensity
from benchmarks.inference.scoring import Reference, is_solved
from benchmarks.inference.simulator import Simulator, Variant, read_call_log
from benchmarks.timing.case import Trial
from benchmarks.timing.timer import measure_trial


@pytest.mark.parametrize("name", ["mixture4", "correlations3", "diffusion100"])
def test_a_problem_is_the_same_in_numpy_and_jax(name):
    problem = problems.load_problem(name)
    points = np.random.default_rng(0).uniform(-0.9, 0.9, (8, problem.dim))
    traced = jax.jit(jax.vmap(problem.evaluate_jax))(points)
    np.testing.assert_allclose([problem.evaluate_numpy(x) for x in points], traced, rtol=1e-10)


def test_student_density_matches_scipy():
    centre, shape, x = np.array([1.0, 2.0]), np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([0.3, 4])
    expected = stats.multivariate_t(centre, shape, df=5).logpdf(x)
    assert EllipticalDensity(centre, shape, 5).logpdf(x, np) == pytest.approx(expected)


def test_reference_of_a_truncated_normal_matches_the_closed_form():
    reference = references.compute_reference(
        EllipticalDensity(np.ones(1), np.eye(1)).make_problem(2.0)
    )
    distribution = stats.truncnorm(-3, 1, loc=1)
    mass = stats.norm.cdf(1) - stats.norm.cdf(-3)
    assert reference.log_evidence == pytest.approx(np.log(mass / 4), abs=0.005)
    np.testing.assert_allclose(
        reference.bin_edges[0], distribution.ppf(np.arange(1, 20) / 20), atol=0.01
    )


def test_scores_match_closed_forms_and_each_limit_can_fail():
    rng = np.random.default_rng(0)
    reference = Reference.from_draws(rng.normal(size=(100_000, 1)), np.ones(100_000), -1.0)
    draws = rng.normal(size=(50_000, 1))
    shifted = reference.compute_errors(draws + 0.5, -1.5)
    expected = {"gskl": 0.125, "mmtv": 2 * stats.norm.cdf(0.25) - 1, "dlogz": 0.5}
    assert shifted == pytest.approx(expected, abs=0.01)
    assert reference.compute_errors(2 * draws, -1.0)["gskl"] == pytest.approx(2.25 / 4, abs=0.02)
    right = reference.compute_errors(draws, -1.0)
    assert is_solved(right)
    assert not any(is_solved(right | {name: error}) for name, error in shifted.items())
    assert not is_solved(reference.compute_errors(draws, np.nan))
    assert not is_solved(reference.compute_errors(0 * draws, -1.0))


def test_simulator_counts_failed_calls_and_those_of_its_copies(tmp_path):
    log = tmp_path / "calls"
    log.touch()
    problem = problems.load_problem("rosenbrock2")
    noisy = copy.deepcopy(Simulator(problem, Variant(noise=2.0), 0, log))
    assert np.std([noisy(np.ones(2)) for _ in range(300)]) == pytest.approx(2.0, rel=0.15)
    with pytest.raises(RuntimeError, match="random"):
        Simulator(problem, Variant(failures=1.0), 0, log)(np.ones(2))
    assert read_call_log(log)[0] == 301


def test_overlapping_calls_are_timed_once(tmp_path):
    np.array([[10.0, 11.0], [1.0, 2.0], [0.0, 4.0], [3.0, 5.0]]).tofile(tmp_path / "calls")
    assert read_call_log(tmp_path / "calls") == (4, 6.0)


def test_table_counts_wrong_and_unfinished_runs():
    run = {"problem": "gauss4", "method": "jaxsurr", "variant": "", "compilation_cache": False}
    run |= {"status": "finished", "outside_seconds": 1, "process_seconds": 2}
    run |= {"converged": True, "log_evidence_error": 0.1}
    rows = [
        run | {"calls": 20, "solved": True, "dlogz": 0.1},
        run | {"calls": 30, "solved": False, "dlogz": 0.3},
        run | {"calls": 99, "solved": False, "converged": None, "status": "timed out"},
    ]
    cells = report.format_inference_table(rows).splitlines()[2].replace("|", " ").split()
    assert " ".join(cells) == "gauss4 jaxsurr 3 25 1 2 1 1 50% 1 0.0417 2"


def test_timer_counts_compilations_only_when_there_are_some():
    double = jax.jit(lambda x: 2 * x)
    trial = Trial(lambda: double(np.ones(3)), lambda result: {"values": result})
    cold, warm = measure_trial(trial), measure_trial(trial)
    assert (cold["compilations"], warm["compilations"]) == (1, 0)
    assert 0 < cold["compile_seconds"] < cold["seconds"]
    np.testing.assert_array_equal(warm["values"], 2)


@pytest.mark.parametrize(("value", "agrees"), [(1.001, True), (1.5, False), (np.nan, False)])
def test_gpu_results_are_checked_against_the_cpus(value, agrees):
    rows = [
        {"case": "predict", "device": device, "n": 9, "d": 2, "cold": {"seconds": 1, "values": [v]}}
        for device, v in [("cpu", 1.0), ("gpu", value)]
    ]
    assert report.compare_devices([row | {"tolerance": 0.02} for row in rows])[1] is agrees


@pytest.mark.parametrize(
    ("ending", "timeout", "status"),
    [
        ("pass", 60, "finished"),
        ("raise ValueError('bad case')", 60, "crashed: ValueError: bad case"),
        ("time.sleep(60)", 3, "timed out"),
    ],
)
def test_runner_keeps_the_measurements_made_before_a_job_ends(
    ending, timeout, status, tmp_path, monkeypatch
):
    source = f"import time\ndef run(value):\n    yield {{'double': 2 * value}}\n    {ending}\n"
    (tmp_path / "stub_case.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    job = runner.Job({"case": "stub"}, "stub_case:run", {"value": 4})
    options = Namespace(results=tmp_path / "rows.jsonl", timeout=timeout, jobs=1, cache="empty")
    (row,) = runner.run_jobs([job], options, str)
    assert (row["case"], row["status"], row["double"]) == ("stub", status, 8)
    assert runner.read_rows(options.results) == [row | {"jobs": 1}]


@pytest.mark.parametrize("noise_model", ["scalar", "vector", "covariance", "nuisance"])
def test_calibration_likelihood_matches_scipy(noise_model):
    observed, x = np.array([0.5, -1.0, 2.0]), np.array([0.3, 0.7, 1.5])
    dense = np.diag([1.0, 2.0, 3.0]) + 0.4
    noise, covariance = {
        "scalar": ({"sigma": 2.0}, 4.0),
        "vector": ({"sigma": np.array([1.0, 2.0, 3.0])}, [1.0, 4.0, 9.0]),
        "covariance": ({"sigma": dense}, dense),
        "nuisance": ({"sigma_index": np.array([0, 1, 0])}, x[[1, 2, 1]] ** 2),
    }[noise_model]
    calibration = Calibration(
        lambda parameters, xp: parameters[0] * xp.arange(3), observed, **noise
    )
    problem = make_calibration_problem(calibration, [(0, 2)] * 3, lambda x: x[..., 0] < 1)
    expected = stats.multivariate_normal(0.3 * np.arange(3), covariance).logpdf(observed)
    assert problem.evaluate_numpy(x) == pytest.approx(expected)
    assert problem.evaluate_numpy(x[::-1]) == -np.inf
