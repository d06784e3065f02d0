"""Real threads, processes, Dask and MPI, all on this host."""

import functools
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import evaluation_stubs
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from evaluation_stubs import (
    CallCounter,
    assert_quadratic_with_gradients,
    compute_jax_quadratic,
    compute_quadratic,
    crash_on_the_right,
    run_stub,
)
from scipy import stats

from jaxsurr.evaluation import EvaluationError
from jaxsurr.evaluation.evaluator import FunctionEvaluator
from jaxsurr.evaluation.pools import payload, worker
from jaxsurr.evaluation.task import EvaluationTask, GradientMode

forks = pytest.mark.filterwarnings("ignore:.*fork")


def create_forked_pool():
    return ProcessPoolExecutor(2, multiprocessing.get_context("fork"))


def assert_only_crashing_calls_failed(log):
    crashing = log.x[:, 0] > 0.8
    assert crashing.sum() == 1
    np.testing.assert_array_equal(log.values, np.where(crashing, np.nan, compute_quadratic(log.x)))


def test_threads_share_one_gradient_check():
    with ThreadPoolExecutor(3) as executor:
        log = run_stub(
            counted := CallCounter(compute_jax_quadratic), 50, executor=executor, max_calls=12
        )
    assert_quadratic_with_gradients(log)
    assert counted.calls == log.num_calls == len(log) + 1 == 12


@pytest.mark.parametrize(("batch_size", "in_flight"), [(None, 4), (2, 2)])
def test_batch_size_is_the_calls_in_flight(batch_size, in_flight):
    barrier, running, running_counts = threading.Barrier(in_flight, timeout=20), set(), []

    def function(x):
        running.add(x[0])
        running_counts.append(len(running))
        barrier.wait()
        running.remove(x[0])
        return 0.0

    with ThreadPoolExecutor(4) as executor:
        log = run_stub(function, 8, executor=executor, batch_size=batch_size, gradient=False)
    assert (max(running_counts), log.failures) == (in_flight, [])


def test_one_slow_call_holds_up_no_other():
    others_done, calls = threading.Event(), iter(range(99))

    def function(x):
        if (number := next(calls)) == 9:
            others_done.set()
        return float(number != 1 or others_done.wait(20))

    with ThreadPoolExecutor(2) as executor:
        assert run_stub(function, 10, executor=executor).values.all()


def test_a_spare_point_waits_for_a_worker_while_the_strategy_chooses_points(monkeypatch):
    in_flight_counts, ask = [], evaluation_stubs.StubStrategy.ask

    def count_and_ask(strategy, count):
        in_flight_counts.append(len(strategy.log.pending) + count)
        return ask(strategy, count)

    monkeypatch.setattr(evaluation_stubs.StubStrategy, "ask", count_and_ask)
    with ThreadPoolExecutor(4) as executor:
        run_stub(
            lambda x: time.sleep(0.2 + 0.1 * x[0]) or 0.0, 16, ask_seconds=0.05, executor=executor
        )
    assert 4 < max(in_flight_counts) <= 6


def test_an_error_returns_at_once_and_keeps_the_finished_calls():
    release, calls = threading.Event(), iter(range(99))

    def function(x):
        if (number := next(calls)) == 1:
            release.wait(20)
        if number == 4:
            raise KeyboardInterrupt
        return compute_quadratic(x)

    with ThreadPoolExecutor(2) as executor:
        with pytest.raises(KeyboardInterrupt) as raised:
            run_stub(function, 5, executor=executor)
        release.set()
    assert len(raised.value.paid_calls.x) == 3


@pytest.mark.slow
def test_local_workers_take_a_lambda_in_64_bits_and_share_the_gpu():
    centre = jnp.full(2, 0.3)

    def function(x):
        assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
        return -jnp.sum((x - centre) ** 2)

    assert_quadratic_with_gradients(run_stub(lambda x: function(x), workers=1))
    assert not multiprocessing.active_children()


@pytest.mark.slow
def test_a_local_worker_that_dies_costs_only_its_own_call():
    log = run_stub(crash_on_the_right, workers=2)
    assert_only_crashing_calls_failed(log)
    assert log.failures[0].reason == "the worker died"


@forks
def test_a_process_pool_brings_back_the_exception():
    with create_forked_pool() as executor:
        assert len(run_stub(evaluation_stubs.fail_on_the_right, executor=executor).failures) == 4
        with pytest.raises(EvaluationError) as raised:
            run_stub(np.linalg.inv, 30, executor=executor)
        assert isinstance(raised.value.__cause__, np.linalg.LinAlgError)
        assert run_stub(lambda x: 1.0, executor=executor).values.all()
        lock = threading.Lock()
        with pytest.raises(TypeError, match="could not be sent"):
            run_stub(lambda x: lock.locked(), executor=executor)


@forks
@pytest.mark.slow
def test_local_workers_replace_a_broken_process_pool():
    with create_forked_pool() as executor, pytest.warns(UserWarning, match="falling back to"):
        assert_only_crashing_calls_failed(run_stub(crash_on_the_right, executor=executor))


@forks
@pytest.mark.slow
def test_jax_does_not_hang_a_forked_pool():
    jitted = jax.jit(compute_jax_quadratic)
    jitted(np.ones(2))
    with create_forked_pool() as executor, pytest.warns(UserWarning, match="JAX hangs in a forked"):
        assert_quadratic_with_gradients(run_stub(jitted, executor=executor, batch_size=1))


GLOBAL_GENERATOR = np.random.default_rng(0)


def draw_noise(generator, x):
    return generator.random()


def draw_global_noise(x):
    return GLOBAL_GENERATOR.random()


class NoisyModel:
    __slots__ = ("state",)

    def __init__(self):
        self.state = {"distribution": stats.norm()}
        self.state["distribution"].random_state = np.random.RandomState(0)

    def compute(self, x):
        return self.state["distribution"].rvs()


@forks
def test_each_worker_has_its_own_random_stream():
    generator, model, python_generator = np.random.default_rng(0), NoisyModel(), random.Random(0)
    sources = [
        lambda x: generator.random(),
        lambda x: generator.spawn(1)[0].random(),
        lambda x: python_generator.random(),
        lambda x: np.random.rand(),  # noqa: NPY002
        functools.partial(draw_noise, np.random.default_rng(1)),
        draw_global_noise,
        model.compute,
    ]

    def compute_outputs(x):
        time.sleep(0.05)
        return [os.getpid(), *(source(x) for source in sources)]

    with create_forked_pool() as executor:
        log = run_stub(compute_outputs, 8, scalar=False, executor=executor, gradient=False)
    assert [len(set(column)) for column in log.values.T] == [2] + [8] * len(sources)


class LargeModel:
    """Returns how often this process has unpickled it."""

    load_count = 0

    def __init__(self):
        self.table = np.zeros(10**5)

    def __setstate__(self, state):
        LargeModel.load_count += 1

    def __call__(self, x):
        time.sleep(0.01)
        return LargeModel.load_count


@forks
def test_each_worker_unpickles_the_function_once():
    with create_forked_pool() as executor:
        assert (run_stub(LargeModel(), 20, executor=executor).values == 1).all()


@forks
def test_function_that_the_workers_main_module_lacks_is_sent_by_value(monkeypatch):
    main_module = sys.modules["__main__"]
    with create_forked_pool() as executor:
        executor.submit(int).result()
        monkeypatch.setattr(main_module, "compute_late", None, raising=False)
        exec("def compute_late(x): return x[0]", vars(main_module))
        log = run_stub(main_module.compute_late, executor=executor)
    np.testing.assert_array_equal(log.values, log.x[:, 0])


def test_worker_with_the_same_process_id_on_another_host_is_set_up(monkeypatch):
    class RemoteExecutor(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            data = pickle.dumps(arguments)
            monkeypatch.setattr(payload, "_IMPORT_TOKEN", "another host")
            return super().submit(function, *pickle.loads(data))

    with RemoteExecutor(1) as executor, pytest.raises(EvaluationError) as raised:
        run_stub(np.linalg.inv, 2, executor=executor)
    assert "In the worker" in raised.value.__cause__.__notes__[0]


@pytest.mark.filterwarnings("error:executor is broken")
@pytest.mark.slow
def test_forkserver_that_has_preloaded_jaxsurr_can_use_jax():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["jaxsurr"])
    with ProcessPoolExecutor(1, context) as executor:
        log = run_stub(compute_jax_quadratic, executor=executor, gradient=True)
    assert_quadratic_with_gradients(log)


@forks
@pytest.mark.parametrize("uses_jax", [False, True])
def test_forked_worker_neither_frees_nor_uses_an_inherited_gpu(monkeypatch, uses_jax):
    def compute(x):
        return jax.device_put(x[0]) if uses_jax else 1.0

    jnp.zeros(1).block_until_ready()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "clear_caches", os.abort)
    sent = payload.WorkerPayload(FunctionEvaluator(compute, True), by_reference=False)
    task = EvaluationTask(np.ones(2), GradientMode.VALUE_ONLY)
    with create_forked_pool() as executor:
        future = executor.submit(worker.run_task, sent, task, None, "")
        if uses_jax:
            assert "forked after JAX had started" in str(future.exception())
        else:
            assert future.result().value == 1


@pytest.mark.slow
def test_dask():
    distributed = pytest.importorskip("distributed")
    dask = pytest.importorskip("dask")
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_quadratic_with_gradients(
            run_stub(compute_jax_quadratic, executor=client.get_executor())
        )
        log = run_stub(crash_on_the_right, executor=client.get_executor())
    assert_only_crashing_calls_failed(log)


@pytest.mark.slow
def test_mpi():
    pytest.importorskip("mpi4py")
    mpiexec = Path(sys.executable).with_name("mpiexec")
    command = [mpiexec, "-launcher", "fork", "-hosts", "127.0.0.1", "-n", "3", sys.executable]
    command += ["-m", "mpi4py.futures", evaluation_stubs.__file__, "mpi"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert "finished under MPI" in result.stdout, result.stderr
