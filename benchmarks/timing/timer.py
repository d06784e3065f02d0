"""Times one case at one size, in the current process."""

import contextlib
import importlib
import signal
import statistics
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any
from unittest import mock

import jax

from benchmarks.runner import Row, read_peak_megabytes
from benchmarks.timing.case import Trial
from benchmarks.timing.suite import CASES
from jaxsurr.runtime.compilation import CompiledFunction
from jaxsurr.runtime.devices import count_observations

_MAX_WARM_TRIALS, _MAX_WARM_SECONDS = 5, 3.0
_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"
_LOWERING_EVENT = "/jax/core/compile/jaxpr_to_mlir_module_duration"


def measure_trial(trial: Trial) -> Row:
    """`compile_seconds` covers lowering and XLA. It omits tracing, as nested traces overlap."""
    events: list[tuple[str, float]] = []

    def record_event(event: str, duration_secs: float, **_: Any) -> None:
        events.append((event, duration_secs))

    jax.monitoring.register_event_duration_secs_listener(record_event)
    with _profile_steps() as steps:
        start = time.perf_counter()
        result = trial.run()
        jax.block_until_ready(jax.live_arrays())  # Includes those in results that are not pytrees.
        seconds = time.perf_counter() - start
    jax.monitoring.unregister_event_duration_listener(record_event)
    return {
        "seconds": seconds,
        "compile_seconds": sum(
            duration for event, duration in events if event in (_COMPILE_EVENT, _LOWERING_EVENT)
        ),
        "compilations": sum(event == _COMPILE_EVENT for event, _ in events),
        "steps": steps,
        **trial.compute_metrics(result),
    }


@contextlib.contextmanager
def _profile_steps() -> Iterator[dict[str, tuple[int, float]]]:
    """Collect the call count and the seconds of each compiled step, by its name and GP size."""
    steps: dict[str, tuple[int, float]] = {}

    def patch_method(name: str) -> Any:
        method = getattr(CompiledFunction, name)

        def call_timed(step: Any, *args: Any, **kwargs: Any) -> Any:
            label = f"{step.__name__} {count_observations((args, kwargs))}"
            start = time.perf_counter()
            result = method(step, *args, **kwargs)
            count, total = steps.get(label, (0, 0.0))
            steps[label] = count + 1, total + time.perf_counter() - start
            return result

        return mock.patch.object(CompiledFunction, name, call_timed)

    with patch_method("__call__"), patch_method("optimized"):
        yield steps


@contextlib.contextmanager
def _hold_lock(lock: Row | None, trial: str) -> Iterator[None]:
    """Hold the file `lock["path"]`, exclusively if warm, for at most `lock[trial]` seconds."""
    if lock is None:
        yield
        return
    import fcntl

    with open(lock["path"]) as file:
        fcntl.flock(file, fcntl.LOCK_EX if trial == "warm" else fcntl.LOCK_SH)
        signal.setitimer(signal.ITIMER_REAL, lock[trial])  # SIGALRM ends the process.
        yield
        signal.setitimer(signal.ITIMER_REAL, 0)


def time_case(name: str, count: int, dim: int, lock: Row | None = None) -> Iterator[Row]:
    """Yield the cold trial, which is the first after the set-up, then the warm trials' median.

    Among processes with the same `lock`, nothing else runs during one's warm trials.
    """
    case = CASES[name]
    with _hold_lock(lock, "cold"):
        if case.preload:
            importlib.import_module(case.required_module)
        trials = case.make_trials(count, dim)
        cold_trial = next(trials)
        yield {"setup_peak_mb": read_peak_megabytes(), "jax": jax.__version__}
        yield {"cold": measure_trial(cold_trial), **_describe_device()}
    warm = []
    with _hold_lock(lock, "warm"):
        for trial in islice(trials, _MAX_WARM_TRIALS):
            warm.append(measure_trial(trial))
            seconds = [each["seconds"] for each in warm]
            compilations = max(each["compilations"] for each in warm)
            summary = {"seconds": statistics.median(seconds), "compilations": compilations}
            yield {"warm": warm[-1] | summary, **_describe_device()}
            if sum(seconds) > _MAX_WARM_SECONDS:
                break


def _describe_device() -> Row:
    device = jax.devices()[0]
    peak_bytes = (device.memory_stats() or {}).get("peak_bytes_in_use", 0)
    return {"device_kind": device.device_kind, "device_peak_mb": peak_bytes / 2**20}
