"""The recovery checkpoint of a long run that was given no checkpoint."""

import itertools
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from evaluation_stubs import SQUARE, CallCounter, StubStrategy, compute_quadratic, run_stub

import jaxsurr
from jaxsurr.evaluation import (
    CheckpointError,
    EvaluationLog,
    EvaluationOptions,
    recovery,
    run_evaluations,
    termination,
)


@pytest.fixture(autouse=True)
def state_directory(tmp_path, monkeypatch):
    """Calls last 10 ms, so the file is due after at most three."""
    monkeypatch.setattr("platformdirs.user_state_path", lambda name, **_: tmp_path / "state" / name)
    monkeypatch.setattr(recovery, "MIN_COST_SECONDS", 0.025)
    monkeypatch.setattr(recovery, "MIN_UNSAVED_SECONDS", 0.005)
    return tmp_path / "state" / "jaxsurr"


def compute_slowly(x):
    time.sleep(0.01)
    return {"log_likelihood": compute_quadratic(x), "doubled": 2 * x} if x[0] < 0.9 else None


def create_ending_function(end_run):
    counter = CallCounter(lambda x: end_run() if counter.calls == 9 else compute_slowly(x))
    return counter


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_killed_run_resumes_from_its_recovery_checkpoint(state_directory, signal_number):
    function = create_ending_function(lambda: os.kill(os.getpid(), signal_number))
    process = multiprocessing.get_context("fork").Process(
        target=lambda: run_stub(function, 12, adaptive=True)
    )
    process.start()
    process.join()
    assert process.exitcode == -signal_number
    (path,) = state_directory.glob("infer-*.sqlite")
    expected = run_stub(counter := CallCounter(compute_slowly), 12, adaptive=True)
    assert counter.calls == 12  # A later run does not resume it by itself.
    with pytest.raises(CheckpointError, match="has changed"):
        run_stub(np.sum, 12, checkpoint=path)
    log = run_stub(compute_slowly, 12, adaptive=True, checkpoint=path, max_calls=None)
    np.testing.assert_array_equal(log.values, expected.values)
    np.testing.assert_array_equal(log.derived["doubled"], expected.derived["doubled"])
    assert log.spent == 12 and list(state_directory.iterdir()) == [path]


def test_path_is_printed_once_and_the_file_is_deleted_on_return(state_directory, capsys):
    file_counts = []

    def compute(x):
        file_counts.append(len(list(state_directory.glob("*.sqlite"))))
        return compute_slowly(x)

    run_stub(compute, 8, progress=False)
    assert (file_counts[0], file_counts[-1]) == (0, 1)
    assert capsys.readouterr().err.count(str(state_directory)) == 1
    assert list(state_directory.iterdir()) == []


def test_exception_keeps_the_file_and_names_it(state_directory):
    with pytest.raises(SystemExit) as raised:
        run_stub(create_ending_function(sys.exit), 12)
    (path,) = state_directory.iterdir()
    assert str(path) in raised.value.__notes__[0]


@pytest.mark.filterwarnings("ignore:.*calls")
@pytest.mark.parametrize("entry_point", ["infer", "emulate", "active_subspace"])
def test_every_entry_point_keeps_its_calls(state_directory, entry_point):
    counter = CallCounter(lambda x: sys.exit() if counter.calls == 6 else time.sleep(0.01) or x[0])
    with pytest.raises(SystemExit):
        getattr(jaxsurr, entry_point)(counter, [(0, 1), (0, 1)])
    (path,) = state_directory.iterdir()
    assert len(EvaluationLog(SQUARE, path, entry_point, read_only=True)) == 5


def test_no_file_is_written_if_disabled_or_another_is_given(state_directory, tmp_path):
    for checkpoint in False, tmp_path / "run":
        run_stub(compute_slowly, checkpoint=checkpoint)
    assert not state_directory.exists()


def test_unwritable_directory_does_not_end_the_run(state_directory, capsys):
    state_directory.parent.write_text("a file, not a directory")
    assert len(run_stub(compute_slowly, 8)) == 8
    assert capsys.readouterr().err.count("not kept in a recovery checkpoint") == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_sigterm_during_ask_keeps_the_call_that_finished_meanwhile(tmp_path):
    path, is_asking, sequence = tmp_path / "calls.sqlite", threading.Event(), itertools.count()

    def evaluate(x):
        if next(sequence) == 1:
            is_asking.wait()
        return compute_quadratic(x)

    class TerminatedStrategy(StubStrategy):
        def ask(self, count):
            if len(self.log) and len(self.log.pending):
                is_asking.set()
                time.sleep(1)
                os.kill(os.getpid(), signal.SIGTERM)
            return super().ask(count)

    def run():
        options = EvaluationOptions(False, executor=ThreadPoolExecutor(2), batch_size=2)
        with EvaluationLog(SQUARE, path) as log:
            run_evaluations(evaluate, TerminatedStrategy(log, 5), options, scalar=True)

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGTERM
    with EvaluationLog(SQUARE, path) as log:
        assert (len(log), len(log.pending)) == (2, 0)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_worker_ends_by_sigterm_only_after_the_delay(monkeypatch):
    monkeypatch.setattr(termination, "_WORKER_DELAY_SECONDS", 0.5)

    def run():
        with termination.delay_sigterm():
            signal.raise_signal(signal.SIGTERM)

    process, start_time = multiprocessing.get_context("fork").Process(target=run), time.monotonic()
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGTERM
    assert time.monotonic() - start_time >= 0.5
