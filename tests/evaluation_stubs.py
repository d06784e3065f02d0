"""A stub strategy and small functions for the tests of the evaluation layer.

As a script, it makes the runs that need a process of their own.
"""

import os
import signal
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr.domain import as_domain
from jaxsurr.evaluation import EvaluationLog, EvaluationOptions, run_evaluations

SQUARE = as_domain([(0, 1), (0, 1)], "prior")


class StubStrategy:
    """Asks for `rows` points. With `adaptive`, each depends on every bit of the values so far."""

    status = "sampling"

    def __init__(self, log, rows, adaptive=False, ask_seconds=0.0):
        self.log, self.rows, self.adaptive, self.ask_seconds = log, rows, adaptive, ask_seconds

    @property
    def finished(self):
        return len(self.log) >= self.rows

    def ask(self, count):
        time.sleep(self.ask_seconds)
        asked = len(self.log) + len(self.log.pending)
        history = self.log.values.tobytes() if self.adaptive else b""
        x = np.random.default_rng([1, *history]).random((self.rows, 2))[asked : asked + count]
        self.log.reserve(x)
        return x


def run_stub(
    function,
    rows=6,
    *,
    scalar=True,
    adaptive=False,
    ask_seconds=0.0,
    noise_scale=None,
    **evaluation_options,
):
    with EvaluationLog(SQUARE, evaluation_options.get("checkpoint"), scalar=scalar) as log:
        strategy = StubStrategy(log, rows, adaptive, ask_seconds)
        run_evaluations(
            function,
            strategy,
            EvaluationOptions(**evaluation_options),
            scalar=scalar,
            noise_scale=noise_scale,
        )
    return log


class CallCounter:
    """Counts the real calls of a function, compiled ones included, and its traces."""

    def __init__(self, function):
        self.function, self.calls, self.traces = function, 0, 0

    def __call__(self, x):
        if isinstance(x, jax.core.Tracer):
            self.traces += 1
            jax.debug.callback(self.count)
        else:
            self.count()
        return self.function(x)

    def count(self):
        self.calls += 1


def compute_quadratic(x):
    return -np.sum((x - 0.3) ** 2, axis=-1)


def compute_jax_quadratic(x):
    return -jnp.sum((x - 0.3) ** 2)


def assert_quadratic_with_gradients(log):
    """The tolerance is out of reach in 32 bits."""
    np.testing.assert_allclose(log.values, compute_quadratic(log.x), rtol=1e-13)
    known = np.isfinite(log.gradients[:, 0])
    assert known.sum() >= len(log) - 2  # a slow first call lets the next start as a plain one
    np.testing.assert_allclose(log.gradients[known], -2 * (log.x[known] - 0.3), rtol=1e-13)


def crash_on_the_right(x):
    if x[0] > 0.8:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.05)
    return compute_quadratic(x)


def fail_on_the_right(x):
    if x[0] > 0.5:
        raise ArithmeticError("the mesh is tangled")
    return compute_quadratic(x)


def run_with_call_file(checkpoint, call_file, rows):
    def function(x):
        with open(call_file, "a") as file:
            file.write(".")
        return compute_quadratic(x)

    return run_stub(function, 10**4, adaptive=True, checkpoint=checkpoint, max_calls=rows)


def kill_runs(checkpoint, call_file, rows, kills):
    """Fork a run, which skips the imports, and kill it a random time after a random call."""
    rng = np.random.default_rng(0)
    for _ in range(kills):
        expected_size = os.path.getsize(call_file) + rng.integers(1, 6)
        if (child := os.fork()) == 0:
            run_with_call_file(checkpoint, call_file, rows)
            os._exit(0)
        while os.path.getsize(call_file) < expected_size:
            assert os.waitpid(child, os.WNOHANG) == (0, 0)
            time.sleep(0.0005)
        time.sleep(rng.uniform(0, 0.004))
        os.kill(child, signal.SIGKILL)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL


def run_under_mpi():
    from mpi4py.futures import MPIPoolExecutor

    with MPIPoolExecutor() as executor:
        assert_quadratic_with_gradients(run_stub(compute_jax_quadratic, executor=executor))
        assert len(run_stub(fail_on_the_right, executor=executor).failures) == 4
    print("finished under MPI")


if __name__ == "__main__":
    if sys.argv[1] == "mpi":
        run_under_mpi()
    else:
        kill_runs(*sys.argv[2:4], *map(int, sys.argv[4:]))
