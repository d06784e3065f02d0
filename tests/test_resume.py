"""Snapshots of the state, rows that arrive together, and results that never arrive."""

import itertools
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import tinygp
from hypothesis import given
from hypothesis import strategies as st
from likelihoods import BOX, COV, MEAN, assert_solved, gaussian, gaussian_gradient, infer, skewed
from scipy import stats
from scipy.spatial.distance import cdist, pdist

import jaxsurr
from jaxsurr.domain import as_domain
from jaxsurr.evaluation import EvaluationLog
from jaxsurr.inference import constants, strategy
from jaxsurr.inference.design.pending import is_overdue
from jaxsurr.inference.observations import Observations
from jaxsurr.inference.working_set import select_informative_rows
from jaxsurr.io.buffer import pack_content, unpack_content


@pytest.fixture
def iterations(monkeypatch):
    """The number of rows in each iteration that has run."""
    row_counts, run_iteration = [], strategy.run_iteration

    def record_iteration(state, observations, *arguments):
        row_counts.append(len(observations.values))
        return run_iteration(state, observations, *arguments)

    monkeypatch.setattr(strategy, "run_iteration", record_iteration)
    return row_counts


def evaluate_batch(learner, function, count=1):
    x = learner.ask(count)
    learner.tell(x, [function(point) for point in x])
    return x


def bimodal_with_boundary(x):
    modes = np.logaddexp(-2 * np.sum((x - 2) ** 2), -3 * np.sum((x + 2) ** 2))
    return modes if x[1] - x[0] < 4 else -np.inf


class CauchyKernel(tinygp.kernels.Kernel):
    scale: float

    def evaluate(self, a, b):
        return 1 / (1 + ((a - b) ** 2).sum() / self.scale)


@pytest.mark.slow
def test_interrupted_run_resumes_to_the_same_draws(tmp_path):
    unbroken, call_numbers = infer(skewed), itertools.count(1)

    def interrupt(x):
        if next(call_numbers) in (5, 20):
            raise KeyboardInterrupt
        return skewed(x)

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            infer(interrupt, checkpoint=tmp_path / "run.db")
    resumed = infer(interrupt, checkpoint=tmp_path / "run.db")
    np.testing.assert_array_equal(resumed.x, unbroken.x)
    np.testing.assert_array_equal(resumed.samples, unbroken.samples)
    assert len(resumed.history) == len(unbroken.history)
    assert resumed.num_calls == unbroken.num_calls + 2


@pytest.mark.parametrize(
    ("function", "options", "step_count"),
    [
        (bimodal_with_boundary, {}, 20),
        (skewed, {"kernel": CauchyKernel(2.0), "log_prior": lambda x: -0.1 * x @ x}, 7),
    ],
    ids=["modes and classifier", "user's kernel and log_prior"],
)
@pytest.mark.slow
def test_reopening_repeats_no_iteration_and_no_compilation(
    function, options, step_count, tmp_path, iterations, caplog
):
    live = jaxsurr.Learner(BOX, **options)
    expected = [evaluate_batch(live, function, 2) for _ in range(step_count)]
    live_iterations = iterations.copy()
    iterations.clear()
    for points in expected:
        reopened = jaxsurr.Learner(BOX, checkpoint=tmp_path / "run.db", **options)
        with reopened, jax.log_compiles():
            np.testing.assert_array_equal(evaluate_batch(reopened, function, 2), points)
    assert iterations == live_iterations
    assert "Compiling" not in caplog.text


@pytest.mark.slow
def test_snapshot_is_used_only_with_the_same_options_and_source(tmp_path, iterations, monkeypatch):
    with jaxsurr.Learner(BOX, checkpoint=tmp_path / "run.db") as learner:
        for _ in range(3):
            evaluate_batch(learner, gaussian, 8)
        learner.ask()

    def count_iterations(**options):
        iterations.clear()
        copy = shutil.copy(tmp_path / "run.db", tmp_path / "copy.db")
        with jaxsurr.Learner(BOX, checkpoint=copy, **options) as learner:
            learner.ask()
        return len(iterations)

    assert count_iterations() == 0
    for options in {"seed": 1}, {"noise": 0.1}, {"start": [0, 0]}, {"log_prior": lambda x: 0.0}:
        assert 1 <= count_iterations(**options) <= constants.BACKLOG_ITERATIONS
    monkeypatch.setattr("jaxsurr.inference.snapshot.IMPORTED_INSTALLATION", "another release")
    assert 1 <= count_iterations() <= constants.BACKLOG_ITERATIONS


def test_packed_content_keeps_scalar_types_and_memory_order():
    matrix = np.arange(6.0).reshape(2, 3)
    scalars = [1.5, np.float64(np.inf), np.int64(3), np.True_, True, None, "a\nb"]
    arrays = [matrix, matrix.T, matrix[:, ::2], np.array(2), np.empty((0, 3)), matrix > 1]
    restored = unpack_content(pack_content({1: scalars, "arrays": arrays}))
    assert [(type(each), each) for each in restored[1]] == [(type(each), each) for each in scalars]
    for actual, expected in zip(restored["arrays"], arrays, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert actual.flags.fnc == expected.flags.fnc


@pytest.mark.slow
def test_reading_between_results_changes_no_later_point():
    def ask_after(should_read):
        learner = jaxsurr.Learner(BOX)
        for count in 6, 9:
            for point in learner.ask(count):
                learner.tell(point, skewed(point))
                assert not (should_read and learner.converged)
            if should_read:
                learner.posterior(10)
        return learner.ask(3)

    np.testing.assert_array_equal(ask_after(should_read=True), ask_after(should_read=False))


@pytest.mark.slow
def test_long_chain_is_fitted_in_a_few_iterations_of_a_subset(iterations, monkeypatch):
    monkeypatch.setattr(constants, "MAX_BACKLOG_ROWS", 48)  # The sizes that other tests compile.
    x = np.random.default_rng(0).multivariate_normal(MEAN, COV, 5000)
    learner = jaxsurr.Learner(BOX)
    learner.tell(x, gaussian(x))
    assert not learner.converged  # Nothing has explored the prior.
    evaluate_batch(learner, gaussian)
    assert iterations == [12, 24, 36, 48]
    while not learner.converged and learner.num_calls < 5040:
        evaluate_batch(learner, gaussian, 4)
    posterior = learner.posterior(4000)
    assert_solved(posterior)
    assert posterior.history[-1].num_calls == len(posterior.values) == learner.num_calls
    is_fitted = ~np.isnan(posterior.loo_predictions)
    assert is_fitted[:5000].sum() == 48
    np.testing.assert_allclose(
        posterior.loo_predictions[is_fitted], posterior.values[is_fitted], rtol=1e-3
    )


@given(st.integers(0, 2**32), st.integers(1, 6), st.sampled_from([0.0, 0.2, 1.0]))
def test_working_set_has_the_best_row_a_rare_mode_and_the_boundary(seed, dim, nonfinite_fraction):
    rng = np.random.default_rng(seed)
    z = rng.standard_normal((3000, dim))
    u, values = 1e-3 * z, -0.5 * (z**2).sum(1)
    is_nonfinite = z[:, 0] > stats.norm.isf(nonfinite_fraction)
    values[is_nonfinite] = -np.inf
    rare_row = rng.integers(len(u))
    u[rare_row], values[rare_row] = 0.5, -0.1 if nonfinite_fraction < 1 else -np.inf
    rows = select_informative_rows(Observations(u, values, None), 128)
    assert len(rows) == 128
    assert (np.diff(rows) > 0).all()
    assert {values.argmax(), rare_row} <= set(rows)
    assert np.isinf(values[rows]).any() == (nonfinite_fraction > 0)


@pytest.mark.parametrize("worker_count", [1, 4, 40])
def test_only_lost_points_become_overdue_however_many_there_are(worker_count):
    log, points = EvaluationLog(as_domain([(0, 1)], "prior")), np.linspace(0, 1, 600)[:, None]
    answered, lost = points[::2], points[1::2]
    log.reserve(answered[: worker_count - 1])
    for index in range(200):
        log.reserve([lost[index], answered[index + worker_count - 1]])
        log.record(answered[index], 0.0)
        overdue = log.pending[is_overdue(log.pending_ages, log.latencies)]
        assert not np.isin(overdue, answered).any()
    np.testing.assert_array_equal(overdue, lost[: 201 - max(8, 3 * (worker_count - 1))])


def run_with_lost_results(learner, function, is_lost, max_calls):
    """Ask for two points at a time, and never tell those for which `is_lost(index, point)`."""
    asked = []
    while not learner.converged and len(asked) < max_calls:
        for point in learner.ask(2):
            if not is_lost(len(asked), point):
                result = function(point)
                learner.tell(point, *(result if isinstance(result, tuple) else [result]))
            asked.append(point)
    assert pdist(asked, "chebyshev").min() > 1e-7
    return learner.posterior(4000)


@pytest.mark.slow
def test_start_design_and_acquisition_points_may_stay_pending():
    learner = jaxsurr.Learner(BOX, start=MEAN)
    posterior = run_with_lost_results(learner, gaussian, lambda index, _: index % 3 == 0, 70)
    assert_solved(posterior)
    np.testing.assert_array_equal(learner.pending[0], MEAN)


@pytest.mark.slow
def test_replicate_may_stay_pending():
    seen, lost = [], []

    def is_first_replicate(_, point):
        if not lost and seen and cdist([point], seen).min() < 0.05:
            lost.append(point)
            return True
        seen.append(point)
        return False

    learner = jaxsurr.Learner(BOX)
    posterior = run_with_lost_results(
        learner, lambda x: (gaussian(x), gaussian_gradient(x)), is_first_replicate, 40
    )
    assert_solved(posterior)
    np.testing.assert_array_equal(learner.pending, lost)


@pytest.mark.parametrize("attempt_count", [1, np.inf], ids=["once", "always"])
@pytest.mark.slow
def test_suspected_modes_may_stay_pending(attempt_count):
    law, lost = stats.logistic([3, -1], 0.1), []
    learner = jaxsurr.Learner(BOX)

    def is_suspected_mode(_, point):
        suspected = getattr(learner._strategy._committed_state.request, "search_points", [])
        is_suspected = any(np.linalg.norm(6 * each - point) < 0.1 for each in suspected)
        if is_suspected and len(lost) < attempt_count:
            lost.append(point)
        return bool(lost) and lost[-1] is point

    posterior = run_with_lost_results(
        learner, lambda x: law.logpdf(x).sum(), is_suspected_mode, 200
    )
    assert_solved(posterior, law.mean(), np.diag(law.var()))
    assert len(learner.pending) == len(lost) > 0


@pytest.mark.parametrize("name", ["inference-0.1.0.sqlite", "inference-0.3.0.sqlite"])
@pytest.mark.slow
def test_checkpoint_of_an_earlier_release_resumes_and_converges(name, tmp_path):
    """Each fixture is from `infer(gaussian, BOX)`, interrupted during its 13th call."""
    copy = shutil.copy(Path(__file__).parent / "fixtures" / name, tmp_path)
    with jaxsurr.Learner(BOX, checkpoint=copy) as learner:
        earlier = learner.posterior(10).x
    posterior = infer(gaussian, checkpoint=copy)
    assert len(earlier) == 12
    np.testing.assert_array_equal(posterior.x[:12], earlier)
    assert_solved(posterior)


@pytest.mark.slow
def test_reader_gets_the_posterior_of_a_running_job(tmp_path):
    path = tmp_path / "run.db"
    with jaxsurr.Learner(BOX, checkpoint=path) as writer:
        while not writer.converged:
            evaluate_batch(writer, gaussian, 4)
        with jaxsurr.Learner(BOX, checkpoint=path, read_only=True) as reader:
            np.testing.assert_array_equal(reader.posterior(8).samples, writer.posterior(8).samples)
            with pytest.raises(jaxsurr.CheckpointError, match="read_only"):
                reader.ask()
            evaluate_batch(writer, gaussian)
            assert writer.num_calls == reader.num_calls + 1


@pytest.mark.slow
def test_calibration_resumes_from_its_snapshot_unless_the_likelihood_changed(tmp_path, iterations):
    times = np.linspace(0, 2, 8)

    def simulate(x):
        return x[0] * np.exp(-x[1] * times)

    def open_learner(checkpoint, sigma=0.1):
        def log_likelihood(outputs):
            return -0.5 * (((outputs - simulate([2, 1])) / sigma) ** 2).sum()

        return jaxsurr.Learner([(0, 5)] * 2, log_likelihood=log_likelihood, checkpoint=checkpoint)

    live = open_learner(None)
    expected = [evaluate_batch(live, simulate, 2) for _ in range(5)]
    for points in expected:
        with open_learner(tmp_path / "run.db") as learner:
            np.testing.assert_array_equal(evaluate_batch(learner, simulate, 2), points)
    iterations.clear()
    with open_learner(tmp_path / "run.db", sigma=0.2) as learner:
        learner.ask()
    assert iterations == [6, 9, 10]
