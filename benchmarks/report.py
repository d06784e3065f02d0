"""Markdown tables of the rows that `runner` produces."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from benchmarks.runner import Row

TRIALS = ("cold", "warm")


def group_rows(rows: Iterable[Row], *keys: str) -> dict[tuple[Any, ...], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return dict(groups)


def select_finished(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row["status"] == "finished"]


def format_table(records: Sequence[Row]) -> str:
    """Return a table with the keys of `records` as headings, or "" if there are no records."""
    if not records:
        return ""
    headings = list(dict.fromkeys(key for record in records for key in record))
    cells = [headings, *([format_cell(record.get(key)) for key in headings] for record in records)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def format_cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "-" if value is None else str(value)


def format_method(row: Row) -> str:
    return f"{row['method']} ({row['variant']})" if row["variant"] else row["method"]


def format_inference_row(row: Row) -> str:
    parts = [f"{row['calls']} calls", f"{row['process_seconds']:.1f} s"]
    if row["status"] == "finished":
        parts += [f"{name} {row[name]:.3g}" for name in ("gskl", "mmtv", "dlogz")]
        parts += [f"converged {row['converged']}", "solved" if row["solved"] else "NOT SOLVED"]
    else:
        parts.append(row["status"])
    return f"{row['problem']}, {format_method(row)}, seed {row['seed']}: {', '.join(parts)}"


def format_inference_table(rows: list[Row]) -> str:
    """A line for each problem and method, then each method's totals. Times are medians."""
    records = [
        {"problem": problem, **_summarize_runs(runs)}
        for (problem, *_), runs in group_rows(rows, "problem", "method", "variant").items()
    ]
    records += [
        {"problem": "all", **_summarize_runs(runs)}
        for runs in group_rows(rows, "method", "variant").values()
    ]
    text = format_table(records)
    if any(row["compilation_cache"] for row in rows):
        text += "\n\nSome runs had a compilation cache, so their times are not cold."
    return text


def format_inference_speedups(rows: list[Row]) -> str:
    """Each method's time as a multiple of jaxsurr's, where it solves and where it finishes."""
    groups = group_rows(rows, "problem", "method", "variant")
    ratios: dict[str, dict[str, float]] = defaultdict(dict)
    for (problem, method, variant), runs in groups.items():
        ours = select_finished(groups.get((problem, "jaxsurr", variant), []))
        solved = [run for run in runs if run["solved"]]
        for outcome, theirs in {"solves": solved, "finishes": select_finished(runs)}.items():
            if method != "jaxsurr" and theirs and ours:
                seconds = [_compute_median(each, "process_seconds") for each in (theirs, ours)]
                label = f"Where it {outcome}, {format_method(runs[0])}"
                ratios[label][problem] = seconds[0] / seconds[1]
    return "".join(
        f"{label} takes {np.exp(np.log(list(ratio.values())).mean()):.2f} times as long as jaxsurr "
        f"(geometric mean over {', '.join(ratio)}; minimum {min(ratio.values()):.2f}).\n"
        for label, ratio in ratios.items()
    )


def _summarize_runs(runs: list[Row]) -> Row:
    finished = [
        run | {"seconds_per_call": run["outside_seconds"] / run["calls"]}
        for run in select_finished(runs)
    ]
    with_error = [run for run in finished if run["log_evidence_error"] is not None]
    covered = sum(run["dlogz"] <= 2 * run["log_evidence_error"] for run in with_error)
    return {
        "method": format_method(runs[0]),
        "runs": len(runs),
        "median calls": f"{_compute_median(finished, 'calls'):g}" if finished else None,
        "solved": sum(run["solved"] for run in runs),
        "converged": sum(bool(run["converged"]) for run in runs),
        "converged but wrong": sum(bool(run["converged"]) and not run["solved"] for run in runs),
        "unfinished": len(runs) - len(finished),
        "log Z within 2 errors": f"{covered / len(with_error):.0%}" if with_error else None,
        "s outside likelihood": _compute_median(finished, "outside_seconds"),
        "per call": _compute_median(finished, "seconds_per_call"),
        "s whole process": _compute_median(finished, "process_seconds"),
    }


def _compute_median(rows: list[Row], key: str) -> float | None:
    return float(np.median([row[key] for row in rows])) if rows else None


def format_emulation_row(row: Row) -> str:
    label = ", ".join(f"{key} {row[key]}" for key in ("case", "n", "seed") if key in row)
    return f"{label}: {row['status']} after {row['process_seconds']:.1f} s"


def format_metrics_table(rows: list[Row]) -> str:
    """The median and the maximum, over the seeds, of each entry of the rows' `metrics`."""
    values = defaultdict(list)
    for row in rows:
        for label, value in row.get("metrics", {}).items():
            values[label].append(float(value))
    return format_table(
        [
            {"metric": label, "runs": len(each), "median": np.median(each), "maximum": max(each)}
            for label, each in values.items()
        ]
    )


def format_dataset_table(rows: list[Row]) -> str:
    """Each library's test error on each data set, and jaxsurr's over scikit-learn's."""
    rows = select_finished(rows)
    if not rows:
        return ""
    records = [
        {"data": row["case"], "n": row["n"], "coverage": f"{row['coverage']:.0%}", **row["errors"]}
        for row in rows
    ]
    ratios = [row["errors"]["jaxsurr"] / row["errors"].get("scikit-learn", np.nan) for row in rows]
    coverages = [row["coverage"] for row in rows]
    return (
        f"{format_table(records)}\n\nerror over scikit-learn's best: geometric mean "
        f"{np.exp(np.mean(np.log(ratios))):.2f}, maximum {max(ratios):.2f}\n"
        f"coverage: mean {np.mean(coverages):.1%}, minimum {min(coverages):.1%}"
    )


def format_timing_row(row: Row) -> str:
    seconds = [f"{trial} {row[trial]['seconds']:.3g} s" for trial in TRIALS if trial in row]
    label = f"{row['case']}, N = {row['n']}, D = {row['d']}, {row['device']}"
    return f"{label}: {', '.join([row['status'], *seconds])}"


def format_timing_table(rows: list[Row]) -> str:
    records = []
    for row in rows:
        cold, warm = row.get("cold", {}), row.get("warm", {})
        records.append(
            {
                **_get_case_and_size(row),
                "cold s": cold.get("seconds"),
                "compiling s": cold.get("compile_seconds"),
                "compilations": cold.get("compilations"),
                "warm s": warm.get("seconds"),
                "warm compilations": warm.get("compilations"),
                "peak MB": row.get("peak_mb"),
                "peak MB in set-up": row.get("setup_peak_mb"),
                "calls": cold.get("calls"),
                "error": cold.get("error"),
                "status": row["status"],
            }
        )
    return format_table(records)


def format_step_table(rows: list[Row]) -> str:
    """The calls of each compiled step in the last warm trial, by the size of the step's GP."""
    return format_table(
        [
            _get_case_and_size(row)
            | {"step": step, "calls": count, "ms a call": 1e3 * total / count}
            for row in rows
            for step, (count, total) in sorted(row.get("warm", {}).get("steps", {}).items())
        ]
    )


def format_baseline_table(rows: list[Row]) -> str:
    """jaxsurr's speedup over each baseline on the same device; for samplers, by effective draws."""
    return format_table(
        [
            {
                **_get_case_and_size(ours),
                "baseline": baseline["case"],
                **{
                    f"speedup, {trial}": _compute_speedup(ours, baseline, trial) for trial in TRIALS
                },
                "error": ours.get("cold", {}).get("error"),
                "baseline's error": baseline.get("cold", {}).get("error"),
            }
            for baseline in rows
            for ours in _find_rows(rows, baseline, case=baseline["baseline_for"])
        ]
    )


def compare_devices(rows: list[Row]) -> tuple[str, bool]:
    """Return a table of the GPU's speedups and differences, and whether all are in tolerance."""
    records = []
    for gpu in (row for row in rows if row["device"] != "cpu"):
        for cpu in _find_rows(rows, gpu, device="cpu"):
            actual, expected = (row.get("cold", {}).get("values") for row in (gpu, cpu))
            difference = agrees = None
            if actual is not None and expected is not None:
                difference = np.abs(np.subtract(actual, expected)).max() / np.abs(expected).max()
                agrees = "yes" if difference <= gpu["tolerance"] else "NO"
            speedups = {f"speedup, {trial}": _compute_speedup(gpu, cpu, trial) for trial in TRIALS}
            records.append(
                {**_get_case_and_size(gpu), **speedups, "difference": difference, "agrees": agrees}
            )
    return format_table(records), all(record["agrees"] != "NO" for record in records)


def _get_case_and_size(row: Row) -> Row:
    return {"case": row["case"], "device": row["device"], "N": row["n"], "D": row["d"]}


def _find_rows(rows: list[Row], template: Row, **changes: str | None) -> list[Row]:
    expected = {key: template[key] for key in ("case", "device", "n", "d")} | changes
    return [row for row in rows if expected.items() <= row.items()]


def _compute_speedup(row: Row, reference: Row, trial: str) -> float | None:
    if trial not in row or trial not in reference:
        return None
    rates = [
        each[trial].get("effective_draws", 1) / each[trial]["seconds"] for each in (row, reference)
    ]
    return rates[0] / rates[1]
