"""The disk cache of executables. A new `CompiledFunction` has an empty cache in memory."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import tinygp
from jax.experimental.compilation_cache import compilation_cache

from jaxsurr import gp
from jaxsurr.runtime import cache_keys, devices, disk_cache
from jaxsurr.runtime.compilation import CompiledFunction

POINTS = np.linspace(0, 1, 6).reshape(3, 2)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXSURR_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def disable_jax_cache():
    """A developer may have configured JAX's own cache, whose executables are not stored."""
    was_enabled = jax.config.jax_enable_compilation_cache
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()
    yield
    jax.config.update("jax_enable_compilation_cache", was_enabled)
    compilation_cache.reset_cache()


def evaluate_kernel(kernel, x):
    return kernel, kernel(x, x)


evaluate_kernel.__module__ = "jaxsurr.example"  # As a function of the package.


def run_step(function, *args):
    """Return the result, and which of lowering and compiling it took."""
    stages = set()

    def record_stage(event, duration, fun_name="", **_):
        if function.__name__ in fun_name and "trace" not in event:
            stages.add("compile" if "backend_compile" in event else "lower")

    jax.monitoring.register_event_duration_secs_listener(record_stage)
    try:
        return CompiledFunction(function)(*args), stages
    finally:
        jax.monitoring.unregister_event_duration_listener(record_stage)


def run_kernel(kernel="matern32", x=POINTS):
    return run_step(evaluate_kernel, gp.as_kernel(kernel), x)


@pytest.mark.parametrize("kernel", ["matern32", 2.0 * tinygp.kernels.Matern52()])
def test_a_hit_skips_tracing_and_gives_the_same_pytree(kernel):
    (expected, first_stages), (actual, second_stages) = run_kernel(kernel), run_kernel(kernel)
    assert (first_stages, second_stages) == ({"lower", "compile"}, set())
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    jax.tree.map(np.testing.assert_array_equal, actual, expected)


def test_static_fields_dtypes_and_options_are_part_of_the_key(monkeypatch):
    run_kernel()
    assert "compile" in run_kernel("matern52")[1]
    assert "compile" in run_kernel(x=POINTS.astype(np.float32))[1]
    with jax.default_matmul_precision("highest"):
        assert "compile" in run_kernel()[1]
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=false")
    assert "compile" in run_kernel()[1]


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (cache_keys, "IMPORTED_INSTALLATION", "another release"),
        (devices, "GPU_BATCH_FACTOR", 3),
    ],
)
def test_the_environment_is_part_of_the_key(monkeypatch, module, name, value):
    run_kernel()
    monkeypatch.setattr(module, name, value)
    assert "compile" in run_kernel()[1]


def test_the_installation_covers_the_source_the_versions_and_the_processor(monkeypatch, tmp_path):
    (tmp_path / "runtime").mkdir()
    monkeypatch.setattr(cache_keys, "__file__", str(tmp_path / "runtime" / "cache_keys.py"))
    assert cache_keys.hash_installation() is None  # There is no source.
    changes = [
        lambda: (tmp_path / "__init__.py").write_text("a = 1"),
        lambda: (tmp_path / "runtime" / "step.py").write_text("a = 1"),
        lambda: (tmp_path / "runtime" / "step.py").write_text("a = 2"),
        lambda: monkeypatch.setattr("importlib.metadata.version", lambda name: "99"),
        lambda: monkeypatch.setattr(cache_keys, "describe_processor", lambda: "another CPU"),
    ]
    digests = set()
    for change in changes:
        change()
        digests.add(cache_keys.hash_installation())
    assert len(digests - {None}) == len(changes)


def test_nothing_is_stored_after_the_source_changed_on_disk(monkeypatch, cache_directory):
    monkeypatch.setattr(cache_keys, "hash_installation", lambda: "edited")
    run_kernel()
    assert not cache_directory.exists()


class UserKernel(tinygp.kernels.Kernel):
    def evaluate(self, a, b):
        return a @ b


def test_an_edit_of_a_users_kernel_takes_effect(monkeypatch):
    run_kernel(UserKernel())
    assert run_kernel(UserKernel())[1] == {"lower"}
    monkeypatch.setattr(UserKernel, "evaluate", lambda self, a, b: 1 + a @ b)
    np.testing.assert_allclose(run_kernel(UserKernel())[0][1], 1 + POINTS @ POINTS.T)


def test_a_users_function_is_keyed_by_its_constants_arguments_and_callbacks():
    for table in np.zeros(5000), np.eye(1, 5000, 2500)[0]:
        assert run_step(lambda x, table=table: x @ table, np.ones(5000))[0] == table.sum()
    assert run_step(lambda x, y: 2 * x, 1.0, 5.0)[0] == 2
    assert run_step(lambda x, y: 2 * y, 1.0, 5.0)[0] == 10
    for function in np.sin, np.cos:
        result, _ = run_step(lambda x, f=function: jax.pure_callback(f, x, x), np.ones(1))
        assert result == function(1.0)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(path.read_bytes()[:-99] + bytes(99)),
        lambda path: disk_cache.write_entry(path.stem, b"not an executable"),
    ],
)
def test_a_damaged_entry_is_replaced(cache_directory, corrupt):
    (_, expected), _ = run_kernel()
    corrupt(*cache_directory.iterdir())
    (_, actual), stages = run_kernel()
    np.testing.assert_array_equal(actual, expected)
    assert ("compile" in stages, run_kernel()[1]) == (True, set())


@pytest.mark.parametrize("directory", ["", "file/cache"])
def test_a_disabled_or_unwritable_cache_stores_nothing(tmp_path, monkeypatch, directory):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    monkeypatch.setenv("JAXSURR_CACHE_DIR", directory)
    assert run_kernel()[1] == run_kernel()[1] == {"lower", "compile"}
    assert os.listdir(tmp_path) == ["file"]


def test_the_least_recently_used_entries_are_evicted(monkeypatch, cache_directory):
    monkeypatch.setattr(disk_cache, "MAX_BYTES", 2500)
    for time, key in enumerate("ab"):
        disk_cache.write_entry(key, bytes(1000))
        os.utime(*cache_directory.glob(f"{key}.*"), (time, time))
    (cache_directory / "unrelated").write_bytes(bytes(9000))
    assert disk_cache.read_entry("a") == bytes(1000)
    disk_cache.write_entry("c", bytes(1000))
    assert sorted(path.stem for path in cache_directory.iterdir()) == ["a", "c", "unrelated"]


def test_concurrent_writers_leave_a_whole_entry(cache_directory):
    payloads = [bytes([value]) * 100_000 for value in range(16)]

    def write_and_read(payload):
        disk_cache.write_entry("key", payload)
        return disk_cache.read_entry("key")

    with ThreadPoolExecutor(8) as executor:
        assert set(executor.map(write_and_read, payloads)) <= set(payloads)
    assert len(os.listdir(cache_directory)) == 1


@pytest.mark.slow
def test_another_process_runs_a_cached_lapack_call_beside_jaxs_own_cache(tmp_path):
    script = """
import os, sys, jax, numpy as np
from jaxsurr.runtime.compilation import CompiledFunction

def factorize(x):
    assert sys.argv[1] == "may_trace"
    return jax.numpy.linalg.cholesky(x + 3 * jax.numpy.eye(2))

factorize.__module__ = "jaxsurr.example"
for directory in sys.argv[2:]:  # In the second directory, JAX's cache supplies the executable.
    os.environ["JAXSURR_CACHE_DIR"] = directory
    assert CompiledFunction(factorize)(np.eye(2)).tolist() == [[2, 0], [0, 2]]
assert jax.config.jax_compilation_cache_dir == "jax"
"""
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": "jax",
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    for arguments in ["may_trace", "first", "second"], ["no_tracing", "first"]:
        command = [sys.executable, "-c", script, *arguments]
        subprocess.run(command, env=environment, cwd=tmp_path, check=True)
    assert not (tmp_path / "second").exists()
