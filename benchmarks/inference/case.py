"""One run of one method on one problem: the job's process, and its scoring in the parent."""

import json
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.inference import problems
from benchmarks.inference.methods import METHODS, OWN_METHODS
from benchmarks.inference.scoring import Reference, is_solved
from benchmarks.inference.simulator import Simulator, Variant, read_call_log
from benchmarks.runner import Job, Row

_CALL_LOG_FILE, _DRAWS_FILE = "calls.bin", "draws.npz"
_PRINT_VERSIONS = (
    "import importlib.metadata as m, json;"
    "print(json.dumps({d.name.lower(): d.version for d in m.distributions()}))"
)


def find_methods(interpreters: list[str]) -> dict[str, tuple[str, str]]:
    """Return the first interpreter that has each method, and the method's version there."""
    found = dict.fromkeys(OWN_METHODS, (sys.executable, "checkout"))
    for python in interpreters:
        versions = json.loads(subprocess.check_output([python, "-c", _PRINT_VERSIONS]))
        for method in METHODS:
            if method in versions:
                found.setdefault(method, (python, versions[method]))
    return found


def make_key(method: str, problem_name: str, seed: int, variant: Variant) -> Row:
    return {"method": method, "problem": problem_name, "variant": variant.label, "seed": seed}


def make_job(
    key: Row,
    variant: Variant,
    reference: Reference,
    data_directory: Path | None,
    installation: tuple[str, str],
) -> Job:
    """`key` is from `make_key`, and `installation` is the method's entry of `find_methods`."""
    python, version = installation
    arguments = key | {"variant": asdict(variant), "data_directory": data_directory}
    problem = problems.load_problem(key["problem"], data_directory)
    finalize = partial(score_run, problem=problem, reference=reference, version=version)
    return Job(key, f"{__name__}:run_method", arguments, python, finalize=finalize)


def run_method(
    method: str, problem: str, variant: dict[str, Any], seed: int, data_directory: str | None
) -> Iterator[Row]:
    """Save the method's draws in the working directory, and yield the rest of its result."""
    loaded = problems.load_problem(problem, Path(data_directory) if data_directory else None)
    np.random.seed(seed)  # noqa: NPY002  Some baselines draw from NumPy's global generator.
    call_log = Path(_CALL_LOG_FILE).resolve()
    call_log.touch()
    result = asdict(METHODS[method](Simulator(loaded, Variant(**variant), seed, call_log)))
    draws = np.asarray(result.pop("draws"), dtype=float).reshape(-1, loaded.dim)
    weights = result.pop("weights")
    weights = np.ones(len(draws)) if weights is None else weights
    np.savez(call_log.with_name(_DRAWS_FILE), draws=draws, weights=weights)
    yield result


def score_run(
    row: Row, working_directory: Path, problem: problems.Problem, reference: Reference, version: str
) -> Row:
    """Add the calls and the errors to `row`. After a crash or a timeout, add the calls so far."""
    call_log = working_directory / _CALL_LOG_FILE
    call_count, busy_seconds = read_call_log(call_log) if call_log.exists() else (0, 0.0)
    row = row | {
        "version": version,
        "calls": row.get("calls") or call_count,
        "outside_seconds": row["process_seconds"] - busy_seconds,
    }
    if row["status"] != "finished":
        return row | {"converged": None, "solved": False}
    log_evidence = np.nan if row["log_evidence"] is None else row["log_evidence"]
    with np.load(working_directory / _DRAWS_FILE) as arrays:
        draws, weights = problem.summarize(arrays["draws"]), arrays["weights"]
    errors = reference.compute_errors(draws, log_evidence, weights)
    has_summary = problem.summary is not None  # The inputs' moments do not give its moments.
    history = [
        {
            "calls": calls,
            "gskl": np.nan if has_summary else reference.compute_gskl(*map(np.array, moments)),
            "dlogz": abs(log_z - reference.log_evidence),
        }
        for calls, *moments, log_z in row["history"]
    ]
    return row | errors | {"solved": is_solved(errors), "history": history}
