"""Plots of the rows that `runner` produces."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks.inference.scoring import ERROR_LIMITS
from benchmarks.report import format_method, group_rows, select_finished
from benchmarks.runner import Row
from jaxsurr.plots.style import BLUE, GREEN, GREY, ORANGE, create_panels

_DEVICE_COLORS = {"cpu": BLUE, "gpu": ORANGE, "gpu-only": GREEN}
_TRIAL_STYLES = {"cold": "--", "warm": "-"}
_ERROR_LABELS = {"gskl": "Gaussian KL", "dlogz": "log-evidence error"}


def plot_errors(rows: list[Row]) -> Figure:
    """Two panels a problem: a line through each run's iterations, and a dot for its result."""
    by_problem = group_rows(rows, "problem")
    colors = {name: f"C{k}" for k, name in enumerate(sorted(set(map(format_method, rows))))}
    figure, axes = create_panels(2 * len(by_problem), columns=6, size=(3.2, 2.8))
    unused_axes = iter(axes)
    for (problem,), runs in by_problem.items():
        for error, label in _ERROR_LABELS.items():
            ax = next(unused_axes)
            ax.axhline(ERROR_LIMITS[error], color=GREY, ls="--", lw=0.8)
            ax.set(title=problem, xlabel="calls", ylabel=label, yscale="log", ylim=(5e-5, 2e3))
            for run in select_finished(runs):
                _draw_run(ax, run, error, colors[format_method(run)])
            ax.set_xlim(left=0)
    handles = [Line2D([], [], color=c, marker="o", label=name) for name, c in colors.items()]
    handles.append(Line2D([], [], color=GREY, ls="--", label="limit for solved"))
    figure.legend(handles=handles, loc="outside upper center", ncols=len(axes) + 1, frameon=False)
    return figure


def _draw_run(ax: Axes, run: Row, error: str, color: str) -> None:
    calls = [step["calls"] for step in [*run["history"], run]]
    errors = np.clip([step[error] for step in [*run["history"], run]], 1e-4, 1e3)
    ax.plot(calls, errors, "o-", markevery=[-1], color=color, alpha=0.7, lw=1, ms=5)


def plot_scaling(rows: list[Row]) -> Figure | None:
    """Time against N and against D, for each case where one was varied from the first size."""
    sweeps = []
    for runs in group_rows([row for row in rows if "warm" in row], "case").values():
        for varied, fixed in ("nd", "dn"):
            sweep = [run for run in runs if run[fixed] == runs[0][fixed]]
            if len({run[varied] for run in sweep}) > 1:
                sweeps.append((sorted(sweep, key=lambda run: run[varied]), varied, fixed))
    if not sweeps:
        return None
    figure, axes = create_panels(len(sweeps), columns=6, size=(3.2, 2.8))
    for ax, sweep_and_keys in zip(axes, sweeps, strict=True):
        _draw_sweep(ax, *sweep_and_keys)
    handles = [
        Line2D([], [], color=_DEVICE_COLORS[device], ls=style, label=f"{device}, {trial}")
        for (device,) in group_rows(rows, "device")
        for trial, style in _TRIAL_STYLES.items()
    ]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(axes) + 1, frameon=False)
    return figure


def _draw_sweep(ax: Axes, sweep: list[Row], varied: str, fixed: str) -> None:
    for (device,), runs in group_rows(sweep, "device").items():
        for trial, style in _TRIAL_STYLES.items():
            sizes, seconds = zip(
                *((run[varied], run[trial]["seconds"]) for run in runs), strict=True
            )
            ax.loglog(sizes, seconds, marker="o", ls=style, color=_DEVICE_COLORS[device])
    first, sizes = sweep[0], tuple({run[varied] for run in sweep})
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.set_xticks([], minor=True)
    ax.set_title(f"{first['case']}, {fixed.upper()} = {first[fixed]:,}", fontsize="medium")
    ax.set(xlabel=f"N ({first['unit']})" if varied == "n" else "D", ylabel="seconds")
