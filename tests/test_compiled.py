"""What makes inference quick on a CPU and ready for a GPU."""

import functools
import threading
from collections import Counter

import jax
import numpy as np
import pytest
import tinygp
from likelihoods import BOX, gaussian, gaussian_gradient, infer

import jaxsurr
from jaxsurr.inference import constants
from jaxsurr.runtime import compilation, devices


@pytest.fixture
def step_calls(monkeypatch):
    calls, run = [], compilation.CompiledFunction.__call__

    def record_call(step, *args, **kwargs):
        calls.append((step, args))
        return run(step, *args, **kwargs)

    monkeypatch.setattr(compilation.CompiledFunction, "__call__", record_call)
    return calls


@pytest.mark.slow
def test_every_step_lowers_for_cuda_without_a_host_callback(step_calls, monkeypatch):
    def bounded(x):
        return gaussian(x) if x[0] < 1 else -np.inf, gaussian_gradient(x)

    posterior = infer(bounded, gradient="returned")
    data = {"observed": [1.0, 0.5, 2.0], "sigma": 0.1, "progress": False}
    calibration = jaxsurr.calibrate(lambda x: np.exp(np.eye(3, 2) @ x / 6), BOX, **data)
    # A step's string arguments choose between its variants.
    latest = {
        (step, jax.tree.structure(args[0]), *(arg for arg in args if isinstance(arg, str))): args
        for step, args in step_calls
    }
    names = {step.__name__ for step, *_ in latest}
    assert names >= {
        *("fit_hyperparameters", "condition_gp", "condition_scalar_gp", "run_ep"),
        *("predict_scalar", "predict_feasibility", "_draw_particles", "compute_average_std"),
        *("select_by_acquisition", "select_on_boundary", "run_chains"),
        *("fit_shared_hyperparameters", "condition_columns", "predict_likelihood"),
    }
    monkeypatch.setattr(devices, "is_cpu_default", lambda: False)
    programs = []
    for (step, *_), args in latest.items():
        # A new function, so that it is traced again with the GPU's batching.
        program = jax.jit(functools.partial(step.function), static_argnames=step.static)
        programs.append(program.trace(*args))
    for method in posterior.surrogate.predict, posterior.surrogate.std, calibration.log_prob:
        programs.append(jax.jit(method).trace(posterior.samples[:3]))
    for program in programs:
        text = program.lower(lowering_platforms=("cuda",)).as_text()
        assert "stablehlo" in text
        assert "callback" not in text


@pytest.mark.parametrize(("min_refinement_inputs", "selection_count"), [(4, 1), (2, 3)])
def test_an_iteration_fits_once_and_selects_a_batch_at_once(
    step_calls, monkeypatch, min_refinement_inputs, selection_count
):
    monkeypatch.setattr(constants, "MIN_REFINEMENT_INPUTS", min_refinement_inputs)
    learner = jaxsurr.Learner(BOX)
    x = learner.ask(8)
    learner.tell(x, -30 * np.abs(x - 1).sum(1))
    x = learner.ask(1)
    step_calls.clear()
    learner.tell(x, -30 * np.abs(x - 1).sum(1))
    learner.ask(6)
    counts = Counter(step.__name__ for step, _ in step_calls)
    assert counts["fit_hyperparameters"] == counts["condition_scalar_gp"] == 1
    assert counts["select_by_acquisition"] == selection_count
    assert 1 <= counts["_draw_particles"] <= constants.TEMPERED_PMC_ITERATIONS + 1


@pytest.mark.slow
def test_second_run_of_the_same_size_compiles_nothing(caplog):
    infer(gaussian)
    with jax.log_compiles():
        infer(lambda x: gaussian(2 * x - 1), [(-3, 4), (-5, 2)], seed=5)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1.0)
        assert "Compiling" in caplog.text


@pytest.mark.slow
def test_a_first_run_compiles_each_step_once_and_off_the_main_thread():
    compiled = []

    def listen(event, duration, fun_name="", **_):
        if event.endswith("backend_compile_duration"):
            compiled.append((fun_name, threading.current_thread() is threading.main_thread()))

    unused_elsewhere = 1.0 * tinygp.kernels.Matern52() * 1.0
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        posterior = infer(gaussian, kernel=unused_elsewhere)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    for name in (
        "fit_hyperparameters",
        "condition_scalar_gp",
        "predict_scalar",
        "compute_average_std",
        "select_by_acquisition",
        "run_chains",
    ):
        assert len([each for each in compiled if each[0] == f"jit({name})"]) == 1
    assert ("jit(fit_hyperparameters)", False) in compiled
    # The second run precompiles nothing.
    np.testing.assert_array_equal(
        infer(gaussian, kernel=unused_elsewhere).samples, posterior.samples
    )
