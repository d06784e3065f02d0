"""Runs the tests and the large timing cases on a GPU, within a deadline. It needs Linux.

The tests, and each GPU case's set-up and first call, run concurrently, so those first calls are not
timed alone. The second calls then run one at a time. Meanwhile the same cases run on the CPU, each
on two cores of its own. The exit status is 1 if a test fails, a case does not finish, or the
devices disagree.
"""

import argparse
import fcntl
import os
import subprocess
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import ROOT, report, runner
from benchmarks.timing import suite

# The slowest come first.
SIZES = [
    ("infer-gaussian", (1_000, 20)),
    ("calibrate", (10_000, 4)),
    ("sample", (1_000_000, 4)),
    ("fit-full", (8_000, 12)),
    ("std", (1_000_000, 12)),
    ("predict", (1_000_000, 12)),
    ("fit-full", (2_000, 12)),
    ("active_subspace", (1_000_000, 100)),
]
GPU_BASELINES = {
    "fit-full": "fit-botorch",
    "predict": "predict-botorch",
    "std": "std-botorch",
    "active_subspace": "bare-gradients",
}
_CORES_PER_CPU_JOB = 2
# Of the timeout: for the tests and all first calls, and for one case's second calls.
_COLD_FRACTION, _WARM_FRACTION = 0.6, 0.15


def run_queue(
    queue: deque[runner.Job], cores: list[int], args: argparse.Namespace, deadline: float
) -> list[runner.Row]:
    """Run jobs from the shared `queue` one at a time on `cores`, until `deadline`."""
    os.sched_setaffinity(0, cores)  # It applies to this thread, and to those that it starts.
    rows = []
    while True:
        try:
            job = queue.popleft()
        except IndexError:
            return rows
        limits = {"jobs": 1, "timeout": max(deadline - time.monotonic(), 0.0)}
        rows += runner.run_jobs([job], argparse.Namespace(**vars(args) | limits), suite.format_row)


def run_tests(cores: list[int], args: argparse.Namespace, lock_path: Path) -> bool:
    """Run pytest, and print the end of its output."""
    os.sched_setaffinity(0, cores)
    command = ["timeout", "--signal=INT", "--kill-after=10", str(_COLD_FRACTION * args.timeout)]
    command += [sys.executable, "-m", "pytest", "-n", str(len(cores)), "--tb=short", *args.tests]
    environment = runner.make_environment(JAX_PLATFORMS=suite.PLATFORMS["gpu"])
    log_path = args.results.with_suffix(".tests.txt")
    with lock_path.open() as lock, log_path.open("w") as log:
        fcntl.flock(lock, fcntl.LOCK_SH)
        process = subprocess.run(command, cwd=ROOT, env=environment, stdout=log, stderr=log)
    print(*log_path.read_text().splitlines()[-15:], sep="\n", flush=True)
    return process.returncode == 0


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    names = list(dict(SIZES))
    parser.add_argument("--cases", nargs="*", choices=names, default=names)
    parser.add_argument("--tests", nargs="*", default=["tests"], help="paths; none runs no test")
    parser.add_argument(
        "--gpu-only",
        nargs="*",
        choices=names,
        default=[],
        help="also time these without the CPU backend",
    )
    runner.add_arguments(parser, "gpu")
    parser.set_defaults(timeout=540, jobs=3)
    parser.epilog = "Here --timeout is for the whole command, and --jobs counts the CPU's jobs."
    return parser


def main() -> None:
    args = make_parser().parse_args()
    deadline = time.monotonic() + args.timeout
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The processes share the GPU.
    suite.require_gpu()
    lock_path = args.results.resolve().with_suffix(".lock")
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    lock_path.touch()
    lock = {
        "path": lock_path,
        "cold": _COLD_FRACTION * args.timeout,
        "warm": _WARM_FRACTION * args.timeout,
    }

    sizes = [(name, size) for name, size in SIZES if name in args.cases]
    cpu_jobs = deque(suite.make_job(name, size, "cpu") for name, size in sizes)
    gpu_jobs = [
        suite.make_job(each, size, "gpu", lock)
        for name, size in sizes
        for each in suite.select_installed(filter(None, [name, GPU_BASELINES.get(name)]))
    ]
    gpu_jobs += [
        suite.make_job(name, size, "gpu-only", lock)
        for name, size in sizes
        if name in args.gpu_only
    ]
    cores = sorted(os.sched_getaffinity(0))
    cpu_core_count = _CORES_PER_CPU_JOB * max(min(args.jobs, len(cores) // 4), 1)
    host_cores = cores[cpu_core_count:] or cores
    queues = [(deque([job]), host_cores) for job in gpu_jobs] + [
        (cpu_jobs, cores[start : start + _CORES_PER_CPU_JOB])
        for start in range(0, cpu_core_count, _CORES_PER_CPU_JOB)
    ]
    with ThreadPoolExecutor(len(queues) + 1) as executor:
        tests = executor.submit(run_tests, host_cores, args, lock_path) if args.tests else None
        futures = [executor.submit(run_queue, *queue, args, deadline) for queue in queues]
    rows = [row for future in futures for row in future.result()]
    rows.sort(key=lambda row: (row["case"], row["n"], row["device"]))
    print(f"\n{report.format_step_table(rows)}")
    cases_passed = suite.report_rows(rows, args.results)
    sys.exit(not cases_passed or (tests is not None and not tests.result()))


if __name__ == "__main__":
    main()
