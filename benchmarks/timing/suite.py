"""The timing cases by name, their jobs, and the report of their rows."""

import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from benchmarks import plots, report, runner
from benchmarks.libraries import is_installed
from benchmarks.timing import adapters, posteriors, processes, surrogates
from benchmarks.timing.case import Size

CASES = processes.CASES | surrogates.CASES | posteriors.CASES | adapters.CASES
# With "gpu", jaxsurr chooses the device of each step. With "gpu-only", it has no choice.
PLATFORMS = {"cpu": "cpu", "gpu": "cuda,cpu", "gpu-only": "cuda"}

format_row = report.format_timing_row


def require_gpu() -> None:
    """Exit unless JAX finds a GPU. A subprocess checks, so this one holds no GPU memory."""
    command = [sys.executable, "-c", "import jax; jax.devices('cuda')"]
    environment = runner.make_environment(JAX_PLATFORMS=PLATFORMS["gpu"])
    if subprocess.run(command, env=environment, capture_output=True).returncode:
        sys.exit("JAX finds no GPU. This command needs one, and `pip install '.[cuda]'`.")


def select_installed(names: Iterable[str]) -> list[str]:
    """Return the cases whose required module is installed, and print the others."""
    selected = []
    for name in names:
        if is_installed(CASES[name].required_module.partition(".")[0]):
            selected.append(name)
        else:
            print(f"{name}: skipped, as {CASES[name].required_module} is not installed")
    return selected


def make_job(name: str, size: Size, device: str, lock: runner.Row | None = None) -> runner.Job:
    case, (count, dim) = CASES[name], size
    attributes = {"unit": case.unit, "tolerance": case.tolerance, "baseline_for": case.baseline_for}
    return runner.Job(
        {"case": name, "device": device, "n": count, "d": dim},
        "benchmarks.timing.timer:time_case",
        {"name": name, "count": count, "dim": dim, "lock": lock},
        environment={"JAX_PLATFORMS": PLATFORMS[device]},
        finalize=lambda row, _: row | attributes,
    )


def report_rows(rows: list[runner.Row], results_path: Path) -> bool:
    """Print the tables and save the plot. Return whether jaxsurr's cases finished and agree."""
    device_table, devices_agree = report.compare_devices(rows)
    tables = [report.format_timing_table(rows), report.format_baseline_table(rows), device_table]
    print("", runner.describe_hardware(), *filter(None, tables), sep="\n\n")
    if figure := plots.plot_scaling(rows):
        figure.savefig(results_path.with_suffix(".png"))
    own_rows = [row for row in rows if not row["baseline_for"]]
    return devices_agree and report.select_finished(own_rows) == own_rows
