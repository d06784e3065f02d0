"""Functions that return a dict, and vector runs."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from evaluation_stubs import SQUARE, compute_jax_quadratic, compute_quadratic, run_stub

from jaxsurr.evaluation import EvaluationLog

POINTS = np.random.default_rng(0).random((3, 2))


def make_result(value, x):
    return {"total": x.sum(), "log_likelihood": value, "doubled": 2 * x}


@pytest.mark.parametrize(
    ("function", "gradient"),
    [
        (lambda x: make_result(compute_quadratic(x), x), False),
        (lambda x: make_result(compute_jax_quadratic(x), x), "auto"),
        (lambda x: make_result(compute_jax_quadratic(x), x), True),
        (lambda x: make_result(compute_jax_quadratic(x) if x[0] > 0 else 0.0, x), True),
        (lambda x: (make_result(compute_quadratic(x), x), -2 * (x - 0.3)), "returned"),
    ],
)
def test_derived_values_reach_the_checkpoint(tmp_path, function, gradient):
    run_stub(function, gradient=gradient, checkpoint=tmp_path / "run")
    with EvaluationLog(SQUARE, tmp_path / "run") as log:
        np.testing.assert_allclose(log.values, compute_quadratic(log.x))
        np.testing.assert_allclose(log.derived["total"], log.x.sum(axis=1))
        np.testing.assert_array_equal(log.derived["doubled"], 2 * log.x)
        if gradient:
            np.testing.assert_allclose(log.gradients, -2 * (log.x - 0.3))


def test_missing_derived_values_are_nan_and_paid_calls_keep_the_rest():
    results = iter(
        [
            {"log_likelihood": -np.inf, "pair": None},
            {"log_likelihood": 1, "pair": [1, 2]},
            {"log_likelihood": np.nan, "pair": [3, 4]},
            -np.inf,
            {"log_likelihood": 1, "pair": [1, 2, 3]},
        ]
    )
    with pytest.raises(
        ValueError, match=r"'pair' has shape \(3,\), but had shape \(2,\)"
    ) as raised:
        run_stub(lambda x: next(results))
    log = EvaluationLog(SQUARE)
    log.record(*raised.value.paid_calls)
    np.testing.assert_array_equal(log.values, [-np.inf, 1, np.nan, -np.inf])
    missing = [np.nan, np.nan]
    np.testing.assert_array_equal(log.derived["pair"], [missing, [1, 2], missing, missing])


@pytest.mark.parametrize(
    ("result", "message"),
    [({"value": 1}, "include 'log_likelihood'"), ({"log_likelihood": 1, "a": "text"}, "'a' must")],
)
def test_invalid_dict_is_rejected(result, message):
    with pytest.raises(ValueError, match=message):
        run_stub(lambda x: result)
    with pytest.raises(ValueError, match=message):
        EvaluationLog(SQUARE).record(POINTS[0], result)


@pytest.mark.parametrize(
    "results",
    [
        {"log_likelihood": [1, None, 3], "a": [4, 5, 6]},
        pd.DataFrame({"log_likelihood": [1, np.nan, 3], "a": [4, 5, 6]}),
        [{"log_likelihood": 1, "a": 4}, None, {"a": 6, "log_likelihood": 3}],
    ],
)
def test_record_accepts_columns_and_rows(results):
    log = EvaluationLog(SQUARE)
    log.record(POINTS, results)
    log.record([0, 0], {"log_likelihood": 7, "a": 8})
    np.testing.assert_array_equal(log.values, [1, np.nan, 3, 7])
    np.testing.assert_array_equal(log.derived["a"], [4, np.nan, 6, 8])


def test_infinite_outputs_are_failures_in_a_vector_run():
    def simulate(x):
        return {"outputs": jnp.where(x[0] > 0.5, jnp.inf, 3 * x), "total": x.sum()}

    log = run_stub(simulate, scalar=False)
    failed = log.x[:, 0] > 0.5
    assert [failure.reason for failure in log.failures] == ["returned an infinite output"] * 4
    np.testing.assert_allclose(log.derived["total"], np.where(failed, np.nan, log.x.sum(axis=1)))
    np.testing.assert_array_equal(log.gradients[~failed], [3 * np.eye(2)] * 2)
    log.record(POINTS, [{"outputs": [1, 2]}, np.nan, [-np.inf, 0]])
    np.testing.assert_array_equal(log.values[6:], [[1, 2], [np.nan] * 2, [np.nan] * 2])
