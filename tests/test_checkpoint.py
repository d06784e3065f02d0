import errno
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import evaluation_stubs
import numpy as np
import pytest
from evaluation_stubs import (
    SQUARE,
    CallCounter,
    StubStrategy,
    compute_jax_quadratic,
    compute_quadratic,
    fail_on_the_right,
    run_stub,
)

from jaxsurr.domain import as_domain
from jaxsurr.evaluation import CheckpointError, EvaluationLog, EvaluationOptions, run_evaluations


@pytest.fixture
def path(tmp_path):
    run_stub(compute_quadratic, checkpoint=tmp_path / "a run?.db")
    return tmp_path / "a run?.db"


def assert_refused_and_untouched(path, cause, attempt):
    before = path.read_bytes()
    with pytest.raises(CheckpointError, match=cause):
        attempt()
    assert path.read_bytes() == before


@pytest.mark.slow
def test_twenty_kills_repeat_only_the_call_in_flight_and_the_check(tmp_path):
    path, call_file, rows, kills = tmp_path / "run", tmp_path / "log", 5000, 20
    call_file.touch()
    arguments = map(str, [evaluation_stubs.__file__, "kill", path, call_file, rows, kills])
    subprocess.run([sys.executable, *arguments], check=True, timeout=120)
    with EvaluationLog(SQUARE, path) as log:
        reached = len(log)
    assert reached > 0
    assert len(call_file.read_text()) <= reached + 2 * kills
    uninterrupted = run_stub(compute_quadratic, 10**4, adaptive=True, max_calls=reached)
    np.testing.assert_array_equal(log.x, uninterrupted.x)


@pytest.mark.parametrize("function", [fail_on_the_right, compute_jax_quadratic])
@pytest.mark.parametrize("stop", [1, 2, 6])
def test_an_interrupted_run_ends_like_an_uninterrupted_one(tmp_path, function, stop, monkeypatch):
    keywords = {"rows": 50, "adaptive": True, "max_calls": 10, "batch_size": 3}
    uninterrupted = run_stub(function, **keywords)
    save = EvaluationLog.save

    def save_and_stop(log):
        save(log)
        if len(log) >= stop:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(EvaluationLog, "save", save_and_stop)
        run_stub(function, checkpoint=tmp_path / "run", **keywords)
    resumed = run_stub(function, checkpoint=tmp_path / "run", **keywords)
    for name in "x", "values", "gradients", "spent":
        np.testing.assert_array_equal(getattr(resumed, name), getattr(uninterrupted, name))
    assert resumed.num_calls == 10 + np.isfinite(uninterrupted.values[:stop]).any()


def test_a_larger_budget_continues_a_spent_run(tmp_path):
    counted = CallCounter(compute_quadratic)
    for max_calls in 4, 9:
        log = run_stub(counted, 50, checkpoint=tmp_path / "run", max_calls=max_calls)
        assert counted.calls == log.num_calls == max_calls
    assert len(log) == 8


def test_another_prior_or_purpose_is_refused(path):
    wider = as_domain([(0, 1), (0, 2)], "prior")
    assert_refused_and_untouched(path, "different prior", lambda: EvaluationLog(wider, path))
    assert_refused_and_untouched(
        path, "belongs to infer", lambda: EvaluationLog(SQUARE, path, "emulate")
    )


def test_backup_of_the_directory_keeps_the_lock(path, tmp_path_factory):
    script = f"import filelock; filelock.FileLock({f'{path}.lock'!r}).acquire(timeout=0)"
    with EvaluationLog(SQUARE, path):
        shutil.copytree(path.parent, tmp_path_factory.mktemp("backup"), dirs_exist_ok=True)
        assert (
            b"Timeout"
            in subprocess.run([sys.executable, "-c", script], stderr=subprocess.PIPE).stderr
        )
    assert list(path.parent.iterdir()) == [path]


def test_collision_with_another_writer_raises(path):
    first = EvaluationLog(SQUARE, path)
    Path(f"{path}.lock").unlink()
    with EvaluationLog(SQUARE, path) as second:
        second.record([0.1, 0.1], 1)
    with pytest.raises(CheckpointError, match="changed by another writer") as raised:
        first.record([0.2, 0.2], 2)
    assert raised.value.paid_calls.values[-1] == 2
    assert EvaluationLog(SQUARE, path, read_only=True).values[-1] == 1


def test_reader_does_not_disturb_the_writer(path):
    with EvaluationLog(SQUARE, path) as writer:
        writer.save_snapshot("key", b"6 rows")
        reader = EvaluationLog(SQUARE, path, read_only=True)
        reader.save_snapshot("key", b"ignored")
        assert (len(reader), reader.load_snapshot("key")) == (6, b"6 rows")
        with pytest.raises(CheckpointError, match="read_only=True"):
            reader.record([0.1, 0.1], 1)
        writer.record([0.2, 0.2], 2)
        writer.save_snapshot("key", b"7 rows")
        assert (len(reader), reader.load_snapshot("key")) == (6, None)
        reader.close()
        with pytest.raises(CheckpointError, match="another writer"):
            EvaluationLog(SQUARE, path)
    with pytest.raises(CheckpointError, match="does not exist"):
        EvaluationLog(SQUARE, path.with_name("missing"), read_only=True)
    with pytest.raises(ValueError, match="needs the path"):
        EvaluationLog(SQUARE, read_only=True)


@pytest.mark.parametrize("error_number", [errno.ENOLCK, errno.ENOSYS])
def test_file_system_without_locks_is_named(path, monkeypatch, error_number):
    def refuse_lock(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr("fcntl.flock", refuse_lock)
    assert_refused_and_untouched(path, "without working locks", lambda: EvaluationLog(SQUARE, path))


def test_full_disk_error_carries_the_evaluations(tmp_path):
    counter = CallCounter(compute_quadratic)
    with (
        pytest.raises(CheckpointError, match="cannot be written") as raised,
        EvaluationLog(SQUARE, tmp_path / "run") as log,
    ):
        log._checkpoint._connection.execute("PRAGMA max_page_count = 5")
        run_evaluations(counter, StubStrategy(log, 500), EvaluationOptions(), scalar=True)
    assert len(raised.value.paid_calls.x) == counter.calls > 0
    assert ["paid_calls" in note for note in raised.value.__notes__] == [True]


def test_one_writer_at_a_time(path):
    first = EvaluationLog(SQUARE, path)
    with pytest.raises(CheckpointError, match="another writer"):
        EvaluationLog(SQUARE, path)
    first.close()
    with pytest.raises(CheckpointError, match="closed"):
        first.record([0, 0], 1)
    second = EvaluationLog(SQUARE, path)
    second.cycle = second
    second.reserve([0.25, 0.5])
    del second
    with EvaluationLog(SQUARE, path) as third:
        np.testing.assert_array_equal(third.pending, [[0.25, 0.5]])


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"x",
        lambda data: b"my notes\n" * 100,
        lambda data: data[: len(data) // 2],
        lambda data: data[: -4096 - 100],  # the last page is the snapshot's
        lambda data: data.replace(b'"value": -0', b'"value": -1', 1),
    ],
)
def test_a_damaged_file_is_refused(path, damage):
    path.write_bytes(damage(path.read_bytes()))
    assert_refused_and_untouched(path, "damaged|not a jaxsurr", lambda: EvaluationLog(SQUARE, path))


@pytest.mark.parametrize(
    ("pragma", "cause"), [("user_version = 3", "newer"), ("application_id = 0", "not a jaxsurr")]
)
def test_a_newer_or_foreign_database_is_refused(path, pragma, cause):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA {pragma}")
    assert_refused_and_untouched(path, cause, lambda: EvaluationLog(SQUARE, path))


def test_format_1_still_loads(tmp_path):
    path = shutil.copy(Path(__file__).parent / "fixtures" / "checkpoint-1.sqlite", tmp_path)
    with EvaluationLog(SQUARE, path) as log:
        np.testing.assert_array_equal(log.x, [[0.25, 0.5], [0.75, 0.5], [1, 1]])
        np.testing.assert_array_equal(log.values, [-1.5, np.nan, -np.inf])
        np.testing.assert_array_equal(log.gradients[0], [1, 2])
        np.testing.assert_array_equal(log.pending, [[0.125, 0.875]])
        assert (log.num_calls, log.spent, log.failures[0].reason) == (4, 3, "told as NaN")
        assert log.load_snapshot("key") is None
        log.record([0.125, 0.875], {"log_likelihood": -2.0, "radius": 3.0})
        log.save_snapshot("key", b"state")
    with EvaluationLog(SQUARE, path) as log:
        np.testing.assert_array_equal(log.values, [-1.5, np.nan, -np.inf, -2])
        assert (log.derived["radius"][3], log.load_snapshot("key")) == (3, b"state")


def test_format_2_still_loads(tmp_path):
    """The file holds every kind of event."""
    path = shutil.copy(Path(__file__).parent / "fixtures" / "checkpoint-2.sqlite", tmp_path)
    with EvaluationLog(SQUARE, path, "calibrate", scalar=False, run_identity="seed 0") as log:
        np.testing.assert_array_equal(log.x, [[0.25, 0.5], [0.75, 0.5], [1, 1]])
        np.testing.assert_array_equal(log.values, [[1, 2], [3, 4], [np.nan, np.nan]])
        np.testing.assert_array_equal(log.gradients[0], [[1, 2], [3, 4]])
        np.testing.assert_array_equal(log.derived["radius"], [5, np.nan, np.nan])
        np.testing.assert_array_equal(log.pending, [[0.125, 0.875]])
        assert (log.num_calls, log.spent, log.failure_reasons) == (5, 4, {2: "told as NaN"})
        assert (log.metadata, log.load_snapshot("key")) == ({"scatter": 0.5}, b"state")


def test_snapshot_is_a_cache_that_never_raises(path):
    with EvaluationLog(SQUARE, path) as log:
        log.save_snapshot("old", b"old state")
        log.save_snapshot("new", b"new state")
    with EvaluationLog(SQUARE, path) as log:
        assert (log.load_snapshot("old"), log.load_snapshot("new")) == (None, b"new state")
    path.write_bytes(path.read_bytes().replace(b"new state", b"bad state"))
    with EvaluationLog(SQUARE, path) as log:
        assert (len(log), log.load_snapshot("new")) == (6, None)
        log.save_snapshot("new", b"new state")
        log.abandon()
    with EvaluationLog(SQUARE, path) as log:
        assert (log.has_checkpoint, log.load_snapshot("new")) == (True, None)
    log = EvaluationLog(SQUARE)
    log.save_snapshot("new", b"new state")
    assert (log.has_checkpoint, log.load_snapshot("new")) == (False, None)


def test_run_identity_must_match(tmp_path):
    path = tmp_path / "run"
    for _ in range(2):
        EvaluationLog(SQUARE, path, run_identity="seed 0").close()
    assert_refused_and_untouched(
        path, "seed 0, not seed 1", lambda: EvaluationLog(SQUARE, path, run_identity="seed 1")
    )


def test_large_outputs_and_jacobians_are_stored_in_binary(tmp_path):
    rng = np.random.default_rng(0)
    x, outputs, jacobians = rng.random((3, 2)), rng.random((3, 10**5)), rng.random((3, 10**5, 2))
    with EvaluationLog(SQUARE, tmp_path / "run", "calibrate", scalar=False) as log:
        log.record(x, outputs, jacobians)
    assert (tmp_path / "run").stat().st_size < 1.02 * (outputs.nbytes + jacobians.nbytes)
    with EvaluationLog(SQUARE, tmp_path / "run", "calibrate", scalar=False) as log:
        np.testing.assert_array_equal(log.values, outputs)
        np.testing.assert_array_equal(log.gradients, jacobians)
