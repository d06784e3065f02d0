"""Ask and tell, checkpoints and workers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tinygp
from likelihoods import BOX, assert_solved, gaussian, infer
from scipy import stats
from scipy.spatial.distance import pdist

import jaxsurr
from jaxsurr.inference.reports import Criterion
from jaxsurr.inference.results import build
from jaxsurr.inference.sampling.acquisition import compute_acquisition


def run_batches(learner, batch_size=4, max_batches=15):
    for _ in range(max_batches):
        if not learner.converged:
            x = learner.ask(batch_size)
            learner.tell(x, gaussian(x))
    return learner


@pytest.mark.parametrize(
    "options",
    [
        {"acquisition": "max_variance", "design": "lhs"},
        {"acquisition": "agp", "design": "halton", "num_initial": 5},
        {"acquisition": "expected_improvement", "design": "uniform"},
        {"kernel": tinygp.kernels.Matern52() + tinygp.kernels.Constant(0.5)},
    ],
    ids=["max_variance", "agp", "expected_improvement", "tinygp kernel"],
)
@pytest.mark.slow
def test_options_solve_a_gaussian(options):
    assert_solved(run_batches(jaxsurr.Learner(BOX, **options)).posterior(4000))


@pytest.mark.parametrize(("mean", "std"), [(0.0, 0.1), (-0.5, 1.0), (-3.0, 0.7)])
def test_acquisition_functions_match_their_definitions(mean, std):
    def evaluate(name):
        return np.exp(compute_acquisition(name, np.array([mean]), np.array([std]), 1.0)[0])

    prediction = stats.norm(mean, std)
    improvement = prediction.expect(lambda value: value, lb=0, ub=12 * std, epsabs=0)
    assert evaluate("expected_improvement") == pytest.approx(improvement, rel=1e-4)
    assert evaluate("bape") == pytest.approx(stats.lognorm(std, scale=np.exp(mean)).std())
    assert evaluate("agp") == pytest.approx(np.exp(mean) * std)
    assert evaluate("max_variance") == pytest.approx(std * min(np.exp(mean + 2), 1))


def test_batches_are_distinct_and_avoid_pending_points_even_after_convergence():
    learner = run_batches(jaxsurr.Learner(BOX))
    assert learner.converged
    x = np.vstack([learner.ask(5), learner.ask(200)])
    assert x.shape == (205, 2)
    assert pdist(x).min() > 1e-4
    assert len(learner.pending) == 205
    assert np.median(gaussian(x)) > -10


@pytest.mark.parametrize("extra", [1, 36])
@pytest.mark.slow
def test_converged_is_withdrawn_by_a_contradicting_value(extra):
    learner = run_batches(jaxsurr.Learner(BOX))
    x = learner.ask(extra)
    learner.tell(x, gaussian(x))
    assert learner.converged
    learner.tell([-4, 4], 5.0)
    assert not learner.converged


@pytest.mark.slow
def test_run_starts_from_existing_data():
    learner = jaxsurr.Learner(BOX)
    x = np.random.default_rng(0).uniform(-4, 4, (20, 2)).astype(np.float32)
    learner.tell(x.tolist(), gaussian(x)[:, None])
    assert_solved(run_batches(learner, batch_size=1).posterior(4000))
    assert learner.num_calls <= 35


def test_posterior_needs_a_value():
    with pytest.raises(ValueError, match="before the first value"):
        jaxsurr.Learner(BOX).posterior()


@pytest.mark.slow
def test_shell_queue_restarts_between_steps_and_max_batches_its_points(tmp_path):
    path = tmp_path / "run.db"
    for _ in range(8):
        with jaxsurr.Learner(BOX, checkpoint=path) as learner:
            x = learner.pending.round(5)[::-1]
            learner.tell(x, np.reshape(gaussian(x), -1) if len(x) else [])
            assert len(learner.pending) == 0
            if learner.converged:
                break
            learner.ask(6)
    assert_solved(learner.posterior(4000))


def test_coarsely_rounded_points_are_not_asked_for_again():
    learner = jaxsurr.Learner([(0, 1), (0, 1)], start=[0.123, 0.456])
    first = learner.ask(4)
    learner.tell(first.round(2), np.arange(4))
    assert pdist(np.vstack([first, learner.ask(3)])).min() > 0.01


@pytest.mark.slow
def test_larger_budget_continues_a_run(tmp_path):
    with pytest.warns(jaxsurr.ConvergenceWarning):
        short = infer(gaussian, checkpoint=tmp_path / "run.db", max_calls=6)
    longer = infer(gaussian, checkpoint=tmp_path / "run.db")
    np.testing.assert_array_equal(longer.x[:6], short.x)
    assert_solved(longer)


@pytest.mark.slow
def test_every_call_runs_in_the_executor():
    thread_names = []

    def log_likelihood(x):
        thread_names.append(threading.current_thread().name)
        return gaussian(x)

    with ThreadPoolExecutor(4, thread_name_prefix="given") as executor:
        posterior = infer(log_likelihood, executor=executor)
    assert_solved(posterior)
    assert len(thread_names) == posterior.num_calls
    assert all(name.startswith("given") for name in thread_names)


@pytest.mark.slow
def test_call_beyond_the_timeout_is_a_failure():
    is_first, may_return = iter([True]), threading.Event()

    def log_likelihood(x):
        if next(is_first, False):
            may_return.wait(30)
        return gaussian(x)

    with ThreadPoolExecutor(2) as executor:
        posterior = infer(log_likelihood, executor=executor, timeout=0.2, checkpoint=False)
        may_return.set()
    assert_solved(posterior)
    assert "timeout" in posterior.failures[0].reason


@pytest.mark.slow
def test_chains_that_fail_a_check_get_calls_at_their_draws(monkeypatch):
    check_draws, failures = build._check_draws, [[Criterion("largest r_hat", 2.0, 1.05)]]
    expected = infer(gaussian)
    monkeypatch.setattr(
        build, "_check_draws", lambda *arguments: (failures or [check_draws(*arguments)]).pop()
    )
    posterior = infer(gaussian)
    added = posterior.x[len(expected.x) :]
    assert posterior.converged and len(added) == 6
    assert np.abs(added[:, None] - expected.samples).max(-1).min(-1).max() < 1e-9
