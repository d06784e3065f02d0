"""Resuming with a function that has or has not changed."""

import functools
import shutil

import jax
import numpy as np
import pytest
from evaluation_stubs import CallCounter, compute_quadratic, fail_on_the_right, run_stub
from scipy import stats

from jaxsurr.evaluation import CheckpointError
from jaxsurr.evaluation.fingerprint import compute_fingerprint, fingerprints_differ
from jaxsurr.evaluation.resume_check import compute_p_value

ROW_COUNT = 30


@pytest.fixture
def resume(tmp_path):
    options = {"checkpoint": tmp_path / "run", "batch_size": ROW_COUNT}
    return lambda function, **keywords: run_stub(function, ROW_COUNT, **options, **keywords)


def assert_refused(resume, function, tmp_path, **keywords):
    before = (tmp_path / "run").read_bytes()
    with pytest.raises(CheckpointError, match="has changed"):
        resume(function, **keywords)
    assert (tmp_path / "run").read_bytes() == before


@pytest.mark.parametrize(
    "changed", [lambda x: compute_quadratic(x) * (1 + 1e-7), lambda x: 1 / 0, lambda x: -np.inf]
)
def test_changed_function_is_refused(resume, tmp_path, changed):
    resume(compute_quadratic)
    assert_refused(resume, changed, tmp_path)


@pytest.mark.parametrize("noise", [0, 1e-13, 1e-8, 0.01])
@pytest.mark.parametrize("output_count", [1, 50])
def test_changed_data_file_is_refused_despite_noise(resume, tmp_path, noise, output_count):
    rng, data_file = np.random.default_rng(0), tmp_path / "data"

    def simulate(x):
        outputs = compute_quadratic(x) + noise * rng.normal(size=output_count)
        return outputs + float(data_file.read_text())

    data_file.write_text("0")
    resume(simulate, scalar=False)
    resume(simulate, scalar=False)
    data_file.write_text("0.5")
    assert_refused(resume, simulate, tmp_path, scalar=False)


@pytest.mark.parametrize("excluded_value", [-np.inf, -1e300])
@pytest.mark.parametrize("is_added", [True, False])
@pytest.mark.parametrize(
    "is_excluded", [lambda x: x[0] < 0.1, lambda x: x[1] > 0.9, lambda x: x[0] > x[1] + 0.3]
)
def test_added_or_removed_constraint_is_refused(
    resume, tmp_path, is_excluded, is_added, excluded_value
):
    def create_function(is_constrained):
        return lambda x: (
            excluded_value if is_constrained and is_excluded(x) else compute_quadratic(x)
        )

    resume(create_function(not is_added))
    assert_refused(resume, create_function(is_added), tmp_path)


def test_changed_derived_value_is_refused(resume, tmp_path):
    resume(lambda x: {"log_likelihood": x[0], "radius": x[1]})
    assert_refused(resume, lambda x: {"log_likelihood": x[0], "radius": 2 * x[1]}, tmp_path)


def test_unchanged_function_with_state_costs_one_call(resume):
    points, counter = [], CallCounter(fail_on_the_right)

    def compute(x):
        points.append(x)
        return counter(x) + 1e-15 * np.random.default_rng().random()

    assert [resume(compute).num_calls - ROW_COUNT for _ in range(3)] == [0, 1, 2]


def test_equivalent_code_is_checked_more_only_once(resume):
    resume(compute_quadratic)
    first, second = (resume(lambda x: -(x - 0.3) @ (x - 0.3)).num_calls for _ in range(2))
    assert ROW_COUNT + 4 < first <= ROW_COUNT + 11 and second == first + 1


def test_known_noise_costs_one_call(resume):
    noise = iter([0.0] * ROW_COUNT + [0.2, 0.1, -0.1, 0.15])

    def compute(x):
        return compute_quadratic(x) + next(noise)

    counts = [resume(compute, noise_scale=scale).num_calls for scale in (None, 0.1, None, None)]
    assert np.diff(counts).tolist() == [1, 2, 1]


@pytest.mark.parametrize("distribution", [stats.norm(), stats.expon(), stats.poisson(20)])
def test_noise_is_not_taken_for_a_change(resume, tmp_path, distribution):
    rng = np.random.default_rng(0)
    resume(lambda x: distribution.rvs(200, random_state=rng), scalar=False)
    assert len(resume(lambda x: 0 + distribution.rvs(200, random_state=rng), scalar=False))


@pytest.mark.parametrize(("repeat_count", "output_count"), [(2, 1), (3, 1), (8, 1), (3, 20)])
def test_p_value_is_valid_under_noise(repeat_count, output_count):
    draws = np.random.default_rng(0).normal(size=(500, repeat_count + 1, output_count))
    p_values = [compute_p_value(d[0], d[1:], np.zeros(output_count))[0] for d in draws]
    # The standard error of this fraction is 0.013.
    assert np.mean(np.less(p_values, 0.1)) == pytest.approx(0.1, abs=0.05)


def test_one_random_failure_is_not_taken_for_a_change(resume):
    counter = CallCounter(lambda x: None if counter.calls == ROW_COUNT + 1 else x[0])
    resume(counter)
    log = resume(counter)
    assert (log.num_calls, len(log), log.failures) == (ROW_COUNT + 2, ROW_COUNT, [])


def test_failures_of_a_fixed_bug_get_values(resume, tmp_path):
    failure_count = len(resume(fail_on_the_right).failures)
    shutil.copy(tmp_path / "run", tmp_path / "backup")
    assert len(resume(lambda x: fail_on_the_right(x)).failures) == failure_count > 6
    shutil.copy(tmp_path / "backup", tmp_path / "run")
    for _ in range(2):
        log = resume(counter := CallCounter(compute_quadratic))
        np.testing.assert_array_equal(log.values, compute_quadratic(log.x))
    assert (counter.calls, log.failures, log.spent) == (1, [], ROW_COUNT)


class Model:
    def __init__(self, limit):
        self.settings = {"limits": np.array([0, limit])}

    def compute(self, x):
        return x + self.settings["limits"]


@pytest.mark.parametrize(
    "create_function",
    [
        lambda limit: lambda x: x + limit,
        lambda limit: lambda x, default=limit: x + default,
        lambda limit: functools.partial(np.add, limit),
        lambda limit: Model(limit).compute,
        lambda limit: jax.jit(lambda x: x + limit),
        lambda limit: eval(f"lambda x: [entry + {limit} for entry in x]"),
        lambda limit: eval("lambda x: helper(x)", {"helper": lambda x: x + limit}),
    ],
)
def test_fingerprint_follows_code_and_data(create_function):
    first, same, other = (compute_fingerprint(create_function(limit)) for limit in (1, 1, 2))
    assert first == same and fingerprints_differ(first, other)
