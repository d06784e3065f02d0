"""Calls that hang, with and without `timeout`."""

import multiprocessing
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from evaluation_stubs import compute_jax_quadratic, compute_quadratic, run_stub

from jaxsurr.evaluation import driver
from jaxsurr.evaluation.pools import executor as executor_module

TIMEOUT = 0.3


def create_hanging_function(hang):
    """Exactly one of the stub's first six points hangs."""

    def compute(x):
        if x[0] > 0.8:
            hang()
        return compute_quadratic(x)

    return compute


def assert_one_timeout(log):
    assert [failure.reason for failure in log.failures] == ["timeout after 0.3 s"]
    expected = np.where(log.x[:, 0] > 0.8, np.nan, compute_quadratic(log.x))
    np.testing.assert_array_equal(log.values, expected)


def sleep_and_catch_everything():
    with suppress(BaseException):
        time.sleep(60)


@pytest.mark.parametrize(
    "hang", [sleep_and_catch_everything, lambda: subprocess.run(["sleep", "60"])]
)
def test_serial_call_is_interrupted(hang):
    handler = signal.getsignal(signal.SIGALRM)
    assert_one_timeout(run_stub(create_hanging_function(hang), timeout=TIMEOUT))
    assert signal.getsignal(signal.SIGALRM) is handler
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_compiling_does_not_count_against_the_timeout():
    def compute(x):
        time.sleep(TIMEOUT)  # only while tracing
        return compute_jax_quadratic(x)

    assert run_stub(compute, gradient=True, timeout=TIMEOUT).failures == []


def test_thread_is_freed_and_queued_calls_do_not_time_out():
    release = threading.Event()
    function = create_hanging_function(lambda: release.wait(60))
    with ThreadPoolExecutor(1) as executor:
        log = run_stub(function, executor=executor, batch_size=6, timeout=TIMEOUT, gradient=False)
    release.set()
    assert_one_timeout(log)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("blocks_signals", [False, True])
def test_process_pool_records_the_timeout(monkeypatch, blocks_signals):
    def hang():
        if blocks_signals:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
        time.sleep(60)

    monkeypatch.setattr(executor_module, "_WAIT_MARGIN_SECONDS", 1.0)
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as executor:
        log = run_stub(create_hanging_function(hang), executor=executor, timeout=TIMEOUT)
        for process in executor._processes.values():
            process.kill()
    assert_one_timeout(log)


@pytest.mark.slow
def test_local_worker_is_killed_with_its_program(tmp_path):
    """The script must neither finish nor continue with its next command."""
    command = f"sleep 2; touch {tmp_path / 'survived'}"
    log = run_stub(create_hanging_function(lambda: os.system(command)), workers=1, timeout=TIMEOUT)
    assert_one_timeout(log)
    time.sleep(2)
    assert not (tmp_path / "survived").exists() and not multiprocessing.active_children()


@pytest.mark.parametrize("limit", [{"rows": 30}, {"rows": 99, "max_calls": 30}])
def test_finished_run_does_not_wait_for_a_hung_call(monkeypatch, tmp_path, limit):
    release, call_indices = threading.Event(), iter(range(99))

    def compute(x):
        if next(call_indices) == 3:
            release.wait(60)
        return compute_quadratic(x)

    monkeypatch.setattr(driver, "_MIN_DRAIN_SECONDS", 0.2)
    monkeypatch.setattr(
        "evaluation_stubs.StubStrategy.finished",
        property(lambda strategy: len(strategy.log) >= strategy.rows - 1),
    )
    with ThreadPoolExecutor(2) as executor:
        with pytest.warns(UserWarning, match="ends without 1 calls"):
            log = run_stub(compute, executor=executor, checkpoint=tmp_path / "run", **limit)
        release.set()
    assert (len(log), log.num_calls, len(log.pending), log.failures) == (29, 30, 0, [])


def test_slow_calls_are_awaited_when_the_budget_is_spent(monkeypatch):
    monkeypatch.setattr(driver, "_MIN_DRAIN_SECONDS", 0.01)
    function = create_hanging_function(lambda: time.sleep(0.3))
    with ThreadPoolExecutor(6) as executor:
        assert len(run_stub(function, 99, executor=executor, max_calls=6, gradient=False)) == 6
