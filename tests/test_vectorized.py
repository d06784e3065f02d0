"""Batches of a cheap JAX function run under `vmap`, with the bookkeeping of single calls."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from evaluation_stubs import run_stub

from jaxsurr.evaluation.evaluator import FunctionEvaluator
from jaxsurr.evaluation.pools.vectorized import count_entries


def compute_log_likelihood(x):
    value = jnp.where(x[1] > 0.8, -jnp.inf, jnp.log(x[0] - 0.2))
    return {"log_likelihood": value, "doubled": 2 * x}


@pytest.mark.parametrize(
    ("function", "scalar", "gradient", "direct_call_count"),
    [(compute_log_likelihood, True, "auto", 3), (lambda x: jnp.log(x - 0.2), False, True, 0)],
)
def test_log_equals_that_of_single_calls(
    monkeypatch, function, scalar, gradient, direct_call_count
):
    options = {"rows": 99, "max_calls": 30, "scalar": scalar, "gradient": gradient}
    expected = run_stub(function, **options)
    tasks, call = [], FunctionEvaluator.call

    def record_and_call(evaluator, task, timeout):
        tasks.append(task)
        return call(evaluator, task, timeout)

    monkeypatch.setattr(FunctionEvaluator, "call", record_and_call)
    log = run_stub(function, batch_size=8, **options)
    assert len(tasks) == direct_call_count
    for name in "x", "values", "gradients", "num_calls":
        np.testing.assert_allclose(getattr(log, name), getattr(expected, name), rtol=1e-14)
    np.testing.assert_equal(log.derived, expected.derived)
    assert log.failure_reasons == expected.failure_reasons != {}


def test_cost_counts_iterations_and_is_unknown_for_while_loops_and_callbacks():
    def count(function):
        return count_entries(jax.make_jaxpr(jax.jit(function))(np.ones(10)))

    assert 10**7 <= count(lambda x: jax.lax.fori_loop(0, 10**6, lambda _, y: 2 * y, x)) < 2 * 10**7
    assert count(lambda x: jax.lax.while_loop(jnp.any, jnp.sin, x)) == np.inf
    assert count(lambda x: jax.pure_callback(np.sin, x, x)) == np.inf
    assert (
        count(lambda x: jax.lax.cond(x[0] > 0, lambda: jax.debug.print(""), lambda: None)) == np.inf
    )
