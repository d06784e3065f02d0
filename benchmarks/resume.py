"""Kills a serial, checkpointed `infer` at random moments, and compares it with a full run.

Each kill is a SIGKILL, after a random call and a random part of the time that passed until the next
one in the uninterrupted run. So kills occur in calls, writes, fits and sampling.
The exit status is 1 unless the points and draws are the same, and each resumption repeats at most
the call that was in flight and one check.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.inference import problems
from benchmarks.runner import make_environment

_CALLS_FILE, _DRAWS_FILE = "calls.txt", "draws.npy"
_CALL_SECONDS = 0.05  # Long enough for some kills to occur during a call.
_MAX_REPEATS = 2


def run_inference(run_directory: Path, problem: problems.Problem, seed: int) -> None:
    import jaxsurr

    def log_likelihood(x: np.ndarray) -> float:
        with (run_directory / _CALLS_FILE).open("a") as file:
            file.write(f"{time.time()} {x.tobytes().hex()}\n")
        time.sleep(_CALL_SECONDS)
        return problem.evaluate_numpy(x)

    posterior = jaxsurr.infer(
        log_likelihood,
        problem.make_prior(),
        seed=seed,
        checkpoint=run_directory / "run.db",
        progress=False,
    )
    np.save(run_directory / _DRAWS_FILE, posterior.samples)


class ResumableRun:
    """A checkpointed run in its own directory, which successive processes resume."""

    def __init__(self, run_directory: Path) -> None:
        self.run_directory = run_directory
        run_directory.mkdir()
        (run_directory / _CALLS_FILE).touch()

    def read_calls(self) -> list[list[str]]:
        """The start time and the point of each call that was begun."""
        return [
            line.split() for line in (self.run_directory / _CALLS_FILE).read_text().split("\n")[:-1]
        ]

    def read_points(self) -> list[str]:
        """The distinct points, in order."""
        return list(dict.fromkeys(point for _, point in self.read_calls()))

    def count_repeats(self) -> int:
        return len(self.read_calls()) - len(self.read_points())

    def load_draws(self) -> np.ndarray:
        return np.load(self.run_directory / _DRAWS_FILE)

    def run_until(self, point_count: float = np.inf, delay: float = 0.0) -> bool:
        """Run until `delay` after `point_count` points. Return whether the process was killed."""
        # A shared cache spares each resumption most of its compiling.
        cache = os.environ.get(
            "JAX_COMPILATION_CACHE_DIR", str(self.run_directory.parent / "cache")
        )
        environment = make_environment(
            JAX_COMPILATION_CACHE_DIR=cache, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0.1"
        )
        command = [
            sys.executable,
            "-m",
            "benchmarks.resume",
            *sys.argv[1:],
            "--in",
            str(self.run_directory),
        ]
        with subprocess.Popen(command, env=environment) as process:
            while process.poll() is None and len(self.read_points()) < point_count:
                time.sleep(_CALL_SECONDS / 5)
            time.sleep(delay)
            if process.poll() is None:
                process.kill()
                return True
        if process.returncode:
            sys.exit(f"The run failed by itself, with status {process.returncode}.")
        return False


def compare_runs(run_directory: Path, kills: int, seed: int) -> bool:
    uninterrupted, interrupted = (
        ResumableRun(run_directory / "uninterrupted"),
        ResumableRun(run_directory / "interrupted"),
    )
    uninterrupted.run_until()
    first_called = {point: float(start) for start, point in reversed(uninterrupted.read_calls())}
    gaps = np.diff([*sorted(first_called.values()), time.time()])

    rng = np.random.default_rng(seed)
    kill_count, repeats = 0, [0]
    for k in np.sort(rng.integers(len(gaps), size=kills)):
        kill_count += interrupted.run_until(k + 1, rng.uniform(0, gaps[k]))
        repeats.append(interrupted.count_repeats())
    interrupted.run_until()
    repeats.append(interrupted.count_repeats())

    call_count, repeat_count = len(uninterrupted.read_calls()), uninterrupted.count_repeats()
    print(f"Uninterrupted: {call_count} calls, of which {repeat_count} repeat a point.")
    print(f"Killed {kill_count} times: {len(interrupted.read_calls())} calls.")
    print(f"Calls repeated by each process: {np.diff(repeats).tolist()}")
    checks = {
        "every kill hit a running process": kill_count == kills,
        "only the call in flight and one check were repeated": (
            np.maximum(np.diff(repeats) - _MAX_REPEATS, 0).sum() <= repeat_count
        ),
        "the same points": interrupted.read_points() == uninterrupted.read_points(),
        "the same draws": np.array_equal(interrupted.load_draws(), uninterrupted.load_draws()),
    }
    for description, passed in checks.items():
        print(f"{description}: {'yes' if passed else 'NO'}")
    return all(checks.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problem", choices=problems.BUILDERS, default="student6")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0, help="of the run and of the kills")
    parser.add_argument("--in", dest="run_directory", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.run_directory:
        run_inference(args.run_directory, problems.load_problem(args.problem), args.seed)
    else:
        with tempfile.TemporaryDirectory() as run_directory:
            sys.exit(not compare_runs(Path(run_directory), args.kills, args.seed))


if __name__ == "__main__":
    main()
