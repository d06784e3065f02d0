"""Serial runs: failures, mistakes, interruptions and the rules of `gradient=`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from evaluation_stubs import (
    SQUARE,
    CallCounter,
    compute_jax_quadratic,
    compute_quadratic,
    fail_on_the_right,
    run_stub,
)

from jaxsurr.evaluation import EvaluationError, EvaluationLog, EvaluationOptions, driver


def test_a_black_box_gets_fresh_arrays_and_no_extra_call():
    def overwrite_argument(x):
        assert type(x) is np.ndarray and x.dtype == np.float64 and x.shape == (2,)
        value, x[:] = compute_quadratic(x), np.nan
        return [value]

    log = run_stub(counted := CallCounter(overwrite_argument))
    np.testing.assert_array_equal(log.values, compute_quadratic(log.x))
    assert (counted.calls, counted.traces, log.num_calls, log.gradients) == (6, 0, 6, None)


@pytest.mark.parametrize("batch_size", [None, 4])
@pytest.mark.parametrize("max_calls", [1, 2, 7])
def test_max_calls_includes_the_gradient_check(batch_size, max_calls):
    log = run_stub(
        counted := CallCounter(compute_jax_quadratic),
        50,
        max_calls=max_calls,
        batch_size=batch_size,
    )
    assert counted.calls == log.num_calls == max_calls
    assert len(log.pending) == 0


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (fail_on_the_right, "ArithmeticError: the mesh is tangled"),
        (lambda x: np.nan if x[0] > 0.5 else -np.inf, "returned NaN"),
        (lambda x: None if x[0] > 0.5 else 1, "returned None"),
    ],
)
def test_failures_are_recorded_and_the_run_goes_on(function, reason):
    log = run_stub(function)
    failed = log.x[:, 0] > 0.5
    np.testing.assert_array_equal(np.isnan(log.values), failed)
    np.testing.assert_array_equal([failure.x for failure in log.failures], log.x[failed])
    assert {failure.reason for failure in log.failures} == {reason}


@pytest.mark.parametrize(("max_calls", "calls"), [(None, 20), (5, 5)])
def test_a_function_that_always_fails_raises_and_leaves_no_trace(tmp_path, max_calls, calls):
    counted = CallCounter(lambda x: {}["key"])
    with pytest.raises(EvaluationError, match=f"first {calls} calls.*KeyError") as raised:
        run_stub(counted, 50, max_calls=max_calls, checkpoint=tmp_path / "run")
    assert isinstance(raised.value.__cause__, KeyError) and counted.calls == calls
    np.testing.assert_array_equal(
        run_stub(compute_quadratic, checkpoint=tmp_path / "run").values,
        run_stub(compute_quadratic).values,
    )


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (np.inf, r"returned \+inf"),
        (np.ones(3), r"one number.*shape \(3,\)"),
        ((1.0, np.ones(2)), 'gradient="returned"'),
        ("1.5", "real numbers"),
    ],
)
def test_an_invalid_value_ends_the_run_and_carries_the_evaluations(result, cause):
    counted = CallCounter(lambda x: result if counted.calls == 4 else compute_quadratic(x))
    with pytest.raises(ValueError, match=cause) as raised:
        run_stub(counted)
    log = EvaluationLog(SQUARE)
    log.record(*raised.value.paid_calls)
    np.testing.assert_array_equal(log.values, run_stub(compute_quadratic, 3).values)


def test_ctrl_c_keeps_the_finished_calls_of_a_batch():
    def interrupted(x):
        if counted.calls == 4:
            raise KeyboardInterrupt
        return compute_quadratic(x)

    with pytest.raises(KeyboardInterrupt) as raised:
        run_stub(counted := CallCounter(interrupted), batch_size=5)
    assert len(raised.value.paid_calls.x) == 3


def compute_quadratic_in_loop(x):
    def step(state):
        return state[0] + 1, state[1] - (x[state[0]] - 0.3) ** 2

    x = jnp.asarray(x)
    return jax.lax.while_loop(lambda state: state[0] < 2, step, (0, 0.0))[1]


def compute_quadratic_in_callback(x):
    """An adjoint solver behind a callback, defined anew at each call."""

    def forward(x):
        return jax.pure_callback(lambda x: compute_quadratic(np.asarray(x)), jnp.zeros(()), x), x

    solver = jax.custom_vjp(lambda x: forward(x)[0])
    solver.defvjp(forward, lambda x, weight: (-2 * weight * (x - 0.3),))
    jax.debug.callback(lambda: None)
    return -jax.nn.relu(-solver(x))


@pytest.mark.parametrize(
    ("function", "gradient", "extra"),
    [
        (compute_jax_quadratic, "auto", 1),
        (compute_quadratic_in_loop, "auto", 1),
        (compute_quadratic_in_callback, "auto", 1),
        (lambda x: compute_jax_quadratic(x)[None], "auto", 1),
        (
            lambda x: compute_jax_quadratic(x) + 0 * jax.random.key_data(jax.random.key(0))[0],
            "auto",
            1,
        ),
        (compute_jax_quadratic, True, 0),
        (compute_quadratic, True, 0),
        (lambda x: compute_jax_quadratic(x) if x[0] > 0 else 0.0, True, 0),
        (lambda x: (compute_quadratic(x), (-2 * (x - 0.3))[:, None]), "returned", 0),
    ],
)
def test_every_row_has_its_gradient(function, gradient, extra):
    log = run_stub(function, gradient=gradient)
    np.testing.assert_allclose(log.values, compute_quadratic(log.x))
    np.testing.assert_allclose(log.gradients, -2 * (log.x - 0.3))
    assert log.num_calls == 6 + extra


def test_a_function_that_needs_a_jax_array_gets_one():
    log = run_stub(lambda x: x.at[0].set(0).sum())
    np.testing.assert_array_equal(log.gradients, [[0, 1]] * 6)


def test_false_never_traces():
    log = run_stub(counted := CallCounter(compute_jax_quadratic), gradient=False)
    assert (counted.traces, log.gradients, log.num_calls) == (0, None, 6)


def test_true_refuses_a_black_box():
    with pytest.raises(TypeError, match="gradient=True needs"):
        run_stub(lambda x: compute_quadratic(np.asarray(x)), gradient=True)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: jnp.asarray(compute_quadratic(np.asarray(x))), "cannot be traced"),
        (
            lambda x: compute_jax_quadratic(x) + 1e-9 * np.random.default_rng().random(),
            "random numbers",
        ),
        (
            lambda x: compute_jax_quadratic(x + 1e-9 * np.random.default_rng().random(2)),
            "random numbers",
        ),
        (lambda x: compute_jax_quadratic(x) + isinstance(x, jax.core.Tracer), "does not reproduce"),
    ],
)
def test_auto_falls_back_on_plain_calls_and_says_so_once(function, cause):
    with pytest.warns(UserWarning, match=cause) as caught:
        log = run_stub(function)
    np.testing.assert_allclose(log.values, compute_quadratic(log.x), atol=1e-8)
    assert len(caught) == 1 and log.gradients is None


def test_a_trace_that_read_a_stale_output_is_dropped():
    output = []

    def wrapper(x):
        if isinstance(x, np.ndarray):
            output.append(compute_quadratic(x))
        return jnp.asarray(output[-1])

    with pytest.warns(UserWarning, match="does not reproduce"):
        log = run_stub(wrapper)
    np.testing.assert_array_equal(log.values, compute_quadratic(log.x))


def test_the_check_waits_for_a_finite_value():
    log = run_stub(lambda x: jnp.where(x[0] > 0.5, -jnp.inf, compute_jax_quadratic(x)))
    assert log.values[0] == -np.inf and log.num_calls == 7
    np.testing.assert_array_equal(np.isnan(log.gradients[:, 0]), log.x[:, 0] > 0.5)


@pytest.mark.parametrize("outputs", [2, 3])
def test_several_outputs_give_jacobians(outputs):
    matrix = np.arange(2.0 * outputs).reshape(outputs, 2)
    log = run_stub(lambda x: list(jnp.dot(matrix, x)), scalar=False)
    np.testing.assert_allclose(log.values, log.x @ matrix.T)
    np.testing.assert_array_equal(log.gradients, [matrix] * 6)
    with pytest.raises(ValueError, match=r"shape \(3,\) .* but shape \(2,\) before"):
        run_stub(lambda x: np.ones(2 + (x[0] > 0.8)), scalar=False)


def test_only_a_long_run_shows_a_bar(capsys, monkeypatch):
    run_stub(compute_quadratic)
    monkeypatch.setattr(driver, "_BAR_DELAY_SECONDS", 0)
    run_stub(compute_quadratic, progress=False)
    assert capsys.readouterr().err == ""
    run_stub(compute_quadratic)
    assert "6 calls" in (bar := capsys.readouterr().err) and "sampling" in bar


@pytest.mark.parametrize(
    "keywords",
    [
        {"gradient": "yes"},
        {"max_calls": 0},
        {"workers": -1},
        {"batch_size": 1.5},
        {"executor": 4},
        {"executor": 4, "workers": 2},
        {"checkpoint": True},
        {"progress": "no"},
        {"timeout": 0},
        {"timeout": "1h"},
    ],
)
def test_invalid_options_are_named(keywords):
    with pytest.raises((TypeError, ValueError), match=next(iter(keywords))):
        EvaluationOptions(**keywords)
