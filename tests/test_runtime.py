"""Compilation, device selection and thread limits."""

import gc
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl

import jaxsurr
from jaxsurr import gp
from jaxsurr.runtime import compilation, devices


def test_bootstrap_in_batches_agrees_and_lowers_for_cuda(monkeypatch):
    calls, step = [], compilation._map_in_batches
    jitted = step.jitted()
    monkeypatch.setattr(step, "jitted", lambda: lambda *args: calls.append(args) or jitted(*args))
    monkeypatch.setattr(devices, "is_cpu_default", lambda: True)
    gradients = np.random.default_rng(0).normal(size=(50, 3)) * [5, 2, 0.5]
    subspace = jaxsurr.ActiveSubspace.from_gradients(gradients)
    sequential = subspace.bootstrap(40)
    monkeypatch.setattr(devices, "is_cpu_default", lambda: False)
    batched = subspace.bootstrap(40)
    np.testing.assert_allclose(batched.eigenvalues, sequential.eigenvalues, rtol=1e-4)
    np.testing.assert_allclose(batched.distances, sequential.distances, atol=1e-4)
    text = (
        jax.jit(step.function, static_argnames=step.static)
        .trace(*calls[0])
        .lower(lowering_platforms=("cuda",))
        .as_text()
    )
    assert "HIGHEST" in text
    assert "callback" not in text


@pytest.mark.parametrize(
    ("row_count", "has_gradients", "platforms", "uses_cpu"),
    [
        (500, False, None, True),
        (1000, False, "cuda,cpu", False),
        (250, True, None, False),
        (10, False, "cuda", False),
    ],
)
def test_a_small_gp_stays_on_the_cpu_beside_a_gpu(
    monkeypatch, row_count, has_gradients, platforms, uses_cpu
):
    x = np.ones((row_count, 3))
    data = gp.make_padded_data(x, x[:, 0], x if has_gradients else None)
    jax.devices()  # Starts JAX, which reads the platforms only once.
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(type(jax.config), "jax_platforms", platforms)
    with devices.select_device({"data": (data,)}):
        assert devices.is_cpu_default() == uses_cpu
    assert not devices.is_cpu_default()
    with jax.default_device("cpu"):
        assert devices.is_cpu_default()


def get_blas_thread_counts():
    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas")
    return {library["num_threads"] for library in libraries.info()}


@pytest.mark.parametrize(("row_count", "threads"), [(100, 1), (3000, 2)])
def test_only_a_large_gp_gets_several_blas_threads(row_count, threads):
    data = gp.make_padded_data(np.ones((row_count, 1)), np.ones(row_count))
    with threadpoolctl.threadpool_limits(2):
        with devices.select_device(data):
            assert min(get_blas_thread_counts()) == threads
        assert get_blas_thread_counts() == {2}


@pytest.mark.slow
def test_blas_threads_are_restored_after_limits_that_overlap_across_threads():
    """In a fresh process, since an enclosing `threadpool_limits` would hide the fault."""
    script = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np, scipy.linalg, threadpoolctl
from jaxsurr.runtime import blas, devices

expected = threadpoolctl.threadpool_info()
with ThreadPoolExecutor(1) as other_thread:
    first, second = blas.limit_to_one_thread(), blas.limit_to_one_thread()
    other_thread.submit(first.__enter__).result()
    second.__enter__()
    other_thread.submit(first.__exit__, None, None, None).result()
    second.__exit__(None, None, None)
assert threadpoolctl.threadpool_info() == expected

def count_threads(rows):
    return rows * max(library["num_threads"] for library in threadpoolctl.threadpool_info())

assert devices.map_in_threads(count_threads, (), np.ones(4)).tolist() == [1] * 4
assert threadpoolctl.threadpool_info() == expected
"""
    environment = os.environ | {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_an_unknown_compiler_option_is_dropped(monkeypatch):
    monkeypatch.setitem(compilation.CPU_COMPILER_OPTIONS[False], "xla_no_such_option", 1)
    assert compilation.CompiledFunction(lambda x: 3 * x)(2.0) == 6


def test_a_compiled_function_accepts_what_jit_accepts():
    step = compilation.CompiledFunction(lambda x, power=2: {"y": x**power}, ("power",))
    assert step(np.float32(3))["y"].dtype == np.float32
    assert step(3.0, power=3) == step(jnp.array(3), 3) == {"y": 27}
    assert step(3, 2.0)["y"].dtype != step(3, 2)["y"].dtype
    assert jax.grad(lambda x: step.jitted()(x)["y"])(3.0) == 6
    assert jax.jit(lambda x: x + step(3.0)["y"])(1.0) == 10


def test_precompiled_and_concurrent_calls_share_one_executable():
    tracing_threads = []

    def double(x):
        tracing_threads.append(threading.current_thread())
        return 2 * x

    step = compilation.CompiledFunction(double)
    with compilation.precompile():
        assert step(np.ones(2)).tolist() == [0, 0]
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(step, [np.ones(2)] * 4 + [np.ones(3)] * 4))
    assert all((result == 2).all() for result in results)
    assert len(tracing_threads) == 2
    assert tracing_threads[0] is threading.current_thread()


def test_a_forked_process_does_not_reuse_its_parents_executable(monkeypatch):
    traces = []
    step = compilation.CompiledFunction(lambda x: traces.append(x) or 2 * x)
    assert step(1.0) == step(1.0) == 2
    with monkeypatch.context() as patch:
        patch.setattr(os, "getpid", lambda: -1)
        assert step(1.0) == 2
    assert len(traces) == 2


@pytest.mark.slow
def test_a_step_is_precompiled_once_for_the_chosen_device(tmp_path):
    """A second CPU device stands for the CPU beside a GPU: it is not JAX's first device."""
    script = """
import jax, numpy as np
from jaxsurr.runtime.compilation import CompiledFunction, precompile

events, (first, second) = [], jax.devices()
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
for _ in range(2):  # The second step loads the first one's executable from disk.
    step = CompiledFunction(lambda x: 2 * x)
    with jax.default_device(second):
        with precompile():
            step(np.ones(2))
        assert step.jitted()(np.ones(2)).devices() == {second}
        assert step(jax.device_put(np.ones(2), second)).tolist() == [2, 2]
assert sum("backend_compile" in event for event in events) == 1
assert step.jitted()(np.ones(2)).devices() == {first}
assert step.jitted()(jax.device_put(np.ones(2), second)).devices() == {second}
"""
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": "2",
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "JAXSURR_CACHE_DIR": str(tmp_path),
    }
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.slow
def test_executables_of_all_functions_share_one_limit_and_release_their_functions():
    def make_step():
        return compilation.CompiledFunction(lambda x: x + 1)

    step = make_step()
    assert step(1.0) == 2
    function = weakref.ref(step.function)
    del step
    for _ in range(compilation.MAX_EXECUTABLES):
        make_step()(1.0)
    gc.collect()
    assert function() is None
