"""Runs benchmark jobs, each in a fresh process, and appends their rows to a JSON Lines file.

That process is `python -m benchmarks.runner MODULE:FUNCTION JSON_ARGUMENTS`. This module imports
only the standard library, since the interpreter of a baseline library may lack JAX.
"""

import argparse
import json
import os
import pkgutil
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks import OUTPUT_DIRECTORY, ROOT

Row = dict[str, Any]

_ROW_FILE = "row.json"


@dataclass(frozen=True)
class Job:
    """One measurement in its own process and temporary working directory.

    Attributes:
        key: the entries that identify the job's row.
        function: "module:name" of a generator function. Each dict that it yields is merged into
            the row at once, so a timeout keeps what was measured until then.
        arguments: its keyword arguments, which must be JSON values or paths.
        python: the interpreter.
        environment: additional environment variables.
        finalize: `(row, working_directory) -> row`, called in the parent process and not timed.
    """

    key: Row
    function: str
    arguments: Mapping[str, Any]
    python: str = sys.executable
    environment: Mapping[str, str] = field(default_factory=dict)
    finalize: Callable[[Row, Path], Row] = lambda row, _: row


def add_arguments(parser: argparse.ArgumentParser, name: str, cache: str = "empty") -> None:
    """Add the options of `run_jobs`. `name` is the stem of the default results file."""
    add = parser.add_argument
    add("--timeout", type=float, default=900, help="seconds for each job")
    add("--jobs", type=int, default=1, help="concurrent jobs; above 1 they slow each other")
    add(
        "--results",
        type=Path,
        default=OUTPUT_DIRECTORY / f"{name}.jsonl",
        help="the JSON Lines file; logs and plots are written beside it",
    )
    add(
        "--cache",
        choices=["empty", "shared"],
        default=cache,
        help="whether each job starts with an empty compilation cache, or uses the user's",
    )


def run_jobs(
    jobs: Iterable[Job], options: argparse.Namespace, format_row: Callable[[Row], str]
) -> list[Row]:
    """Run `jobs` under the options of `add_arguments`, and return their rows in the same order.

    Each row is printed with `format_row` and appended to `options.results` when its job ends.
    """
    log_directory = options.results.with_suffix(".logs")
    shares_cache = options.cache == "shared"
    executor = ThreadPoolExecutor(options.jobs)
    try:
        futures = [
            executor.submit(run_job, job, log_directory, options.timeout, shares_cache)
            for job in jobs
        ]
        for future in as_completed(futures):
            row = future.result()
            with options.results.open("a") as file:
                file.write(json.dumps(row | {"jobs": options.jobs}) + "\n")
            print(format_row(row), flush=True)
    finally:
        executor.shutdown(cancel_futures=True)
    return [future.result() for future in futures]


def run_job(job: Job, log_directory: Path, timeout: float, shares_cache: bool = False) -> Row:
    """Return the job's row. Its `status` is "finished", "timed out", or "crashed: <last line>"."""
    log_directory.mkdir(parents=True, exist_ok=True)
    log_path = log_directory / (re.sub(r"\W+", "-", " ".join(map(str, job.key.values()))) + ".txt")
    arguments = json.dumps(job.arguments, default=str)
    with tempfile.TemporaryDirectory() as name, log_path.open("w") as log:
        working_directory = Path(name)
        environment = make_environment(**job.environment)
        if not shares_cache:
            environment["JAXSURR_CACHE_DIR"] = str(working_directory / "cache")
        start = time.perf_counter()
        try:
            subprocess.run(
                [job.python, "-m", "benchmarks.runner", job.function, arguments],
                cwd=working_directory,
                env=environment,
                stdout=log,
                stderr=subprocess.STDOUT,
                timeout=timeout,
                check=True,
            )
            status = "finished"
        except subprocess.TimeoutExpired:
            status = "timed out"
        except subprocess.CalledProcessError as error:
            lines = log_path.read_text(errors="replace").strip().splitlines() or [str(error)]
            status = f"crashed: {(str(error) if error.returncode < 0 else lines[-1])[-200:]}"
        row = job.key | {
            "status": status,
            "process_seconds": time.perf_counter() - start,
            "compilation_cache": shares_cache or bool(environment.get("JAX_COMPILATION_CACHE_DIR")),
            **describe_hardware(),
        }
        for measurements in read_rows(working_directory / _ROW_FILE):
            row |= measurements
        return job.finalize(row, working_directory)


def read_rows(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def make_environment(**variables: str) -> dict[str, str]:
    """Return an environment in which any interpreter imports this checkout."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, **variables}


def describe_hardware() -> Row:
    """Return the processor, and the number of cores that this process may use."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count(),
        "system": platform.system(),
        "python": platform.python_version(),
    }


def read_peak_megabytes() -> float | None:
    """Return this process's peak resident memory, on Linux. `resource` inherits the parent's."""
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(peak[1]) / 1024 if peak else None


def main() -> None:
    function, arguments = sys.argv[1:]
    row_path = Path(_ROW_FILE).resolve()
    for measurements in pkgutil.resolve_name(function)(**json.loads(arguments)):
        row = measurements | {"peak_mb": read_peak_megabytes()}
        with row_path.open("a") as file:
            file.write(json.dumps(row, default=lambda array: array.tolist()) + "\n")


if __name__ == "__main__":
    main()
