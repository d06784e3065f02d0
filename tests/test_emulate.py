"""`emulate`, the growth script, and the CUDA lowering of every jitted step of emulation."""

import importlib
import itertools
import pkgutil
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsurr
from jaxsurr import emulate, gp
from jaxsurr.emulation import predictor
from jaxsurr.emulation.model_selection import (
    compute_augmented_inputs,
    predict_low_fidelity_term,
    predict_noisy_std,
)
from jaxsurr.emulation.outliers import predict_band
from jaxsurr.emulation.subspace_summary import compute_gradients
from jaxsurr.runtime.compilation import CompiledFunction

pytestmark = pytest.mark.slow

BOX = [(-1, 1)] * 5
TESTS = np.random.default_rng(0).uniform(-1, 1, (500, 5))


def f(x):
    return np.sin(2 * x[..., 0]) + x[..., 1] ** 2 / 2


def compute_error(predicted, truth):
    return np.sqrt(np.mean((np.asarray(predicted) - truth) ** 2, axis=0)) / truth.std(axis=0)


def test_two_outputs_are_learned_from_the_same_differentiated_calls():
    def both(x):
        return jnp.stack([jnp.sin(x[0] + x[1]) + x[2] ** 2, 1e3 * jnp.exp(x[3]) * jnp.cos(x[4])])

    model = emulate(both, BOX, max_calls=30)
    assert (model.num_calls, len(model.x)) == (30, 29)  # one call checks the compiled function
    assert (
        compute_error(model.predict(TESTS), np.asarray(jax.jit(jax.vmap(both))(TESTS))) < 1e-3
    ).all()
    assert model.subspace.dim == 4


def test_it_stops_at_a_tolerance_that_holds():
    model = emulate(f, BOX, max_calls=500, tolerance=0.01)
    assert model.num_calls <= 60
    assert compute_error(model.predict(TESTS), f(TESTS)) < 0.01
    with pytest.warns(UserWarning, match="ran out before tolerance"):
        emulate(f, BOX, max_calls=22, tolerance=1e-9)


def test_a_failing_region_is_learned_and_avoided():
    def failing(x):
        if x[0] > 0.2:
            raise RuntimeError("no convergence")
        return f(x)

    model = emulate(failing, BOX, max_calls=64)
    assert len(model.failures) + len(model.x) == model.num_calls == 64
    assert "no convergence" in model.failures[0].reason
    assert len(model.failures) < 18  # a out_of_fold design loses 26
    working = TESTS[TESTS[:, 0] < 0.1]
    assert compute_error(model.predict(working), f(working)) < 0.01


def test_a_resumed_run_calls_the_same_points(tmp_path):
    emulate(f, BOX, max_calls=25, checkpoint=tmp_path / "calls")
    resumed = emulate(f, BOX, max_calls=36, checkpoint=tmp_path / "calls")
    np.testing.assert_array_equal(resumed.x, emulate(f, BOX, max_calls=35).x)


def test_calls_in_flight_are_not_proposed_again():
    with ThreadPoolExecutor(2) as pool:
        model = emulate(f, BOX, max_calls=45, executor=pool, batch_size=25)
    assert len(np.unique(model.x, axis=0)) == 45
    assert compute_error(model.predict(TESTS), f(TESTS)) < 0.02


@pytest.mark.parametrize(
    "arguments", [{"max_calls": 0}, {"max_calls": 10**6}, {"tolerance": 0}, {"gradient": "yes"}]
)
def test_bad_input_is_named_before_any_call(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        emulate(lambda x: pytest.fail("called"), BOX, **arguments)


def test_value_iteration_converges_and_compiles_only_at_first():
    growth = runpy.run_path(str(Path(__file__).parents[1] / "scripts" / "growth.py"))
    rng, compilations = np.random.default_rng(0), []
    economy = growth["Economy"](5, rng)
    iterations = growth["iterate_value_function"](economy, economy.sample_states(40, rng))
    next(iterations)

    def count(event, *_, **__):
        compilations.extend([event] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(count)
    try:
        *_, (model, _) = itertools.islice(iterations, 12)
        assert not compilations
        jax.jit(lambda x: x + 1)(0)
        assert compilations  # so the listener does hear them
    finally:
        jax.monitoring.unregister_event_duration_listener(count)
    states = economy.sample_states(100, rng)
    np.testing.assert_allclose(
        model.predict(states), economy.compute_exact_value(states), rtol=1e-3
    )


def list_steps():
    packages = jaxsurr.emulation, jaxsurr.subspace
    names = (m.name for p in packages for m in pkgutil.iter_modules(p.__path__, f"{p.__name__}."))
    members = (item for name in names for item in vars(importlib.import_module(name)).values())
    return {item for item in members if isinstance(item, CompiledFunction)}


def test_every_step_lowers_for_cuda_without_a_host_callback(monkeypatch):
    calls, jitted = {}, CompiledFunction.jitted

    def spy(step, *options):
        def call(*args, **kwargs):
            calls[step] = args, kwargs
            return jitted(step, *options)(*args, **kwargs)

        return call

    monkeypatch.setattr(CompiledFunction, "jitted", spy)
    model = emulate(lambda x: np.nan if x[0] > 0.5 else f(x), BOX, max_calls=21)
    jaxsurr.fit(model.x, model.y, subspace="deep")
    component, u = model.components[0].strip_data(), model.rows.u
    for step in compute_augmented_inputs, predict_noisy_std, compute_gradients, predict_band:
        calls[step] = (component, u), {}
    members = tuple(
        each._replace(projection=each.projection._replace(basis=np.eye(6, 5)))
        for each in component.members
    )
    joint = component._replace(members=members, low_fidelity=component)
    calls[predict_low_fidelity_term] = (joint, u), {}
    for step, args in (
        (predictor.predict_median, ()),
        (predictor.predict_std, ()),
        (predictor.predict_interval, (1.0,)),
        (predictor.predict_covariance, ()),
        (predictor.draw_samples, (0, 4)),
    ):
        calls[step] = (model._predictor, u, *args), {}
    assert calls.keys() >= list_steps() | {gp.fit_hyperparameters, gp.condition_gp}

    for step, (args, kwargs) in calls.items():
        program = jax.jit(step.function, static_argnames=step.static)
        text = program.trace(*args, **kwargs).lower(lowering_platforms=("cuda",)).as_text()
        assert "callback" not in text
        assert "lapack" not in text
