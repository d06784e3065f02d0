"""Runs jaxsurr and other libraries on inference problems; prints a table and plots the errors.

Runs that already have a row in the results file are skipped, so the command can be resumed.
"""

import argparse
import sys
from pathlib import Path

from benchmarks import report, runner
from benchmarks.inference import case, problems, references
from benchmarks.inference.methods import METHODS, OWN_METHODS
from benchmarks.inference.simulator import Variant


def make_missing_jobs(args: argparse.Namespace, variant: Variant) -> list[runner.Job]:
    installed = case.find_methods(args.peer_python)
    if missing := set(args.methods or []) - set(installed):
        sys.exit(f"Not installed: {', '.join(sorted(missing))}. See --peer-python.")
    excludes_baselines = variant.gradients or variant.workers
    baselines = [] if excludes_baselines else [m for m in installed if m not in OWN_METHODS]
    methods = args.methods or ["jaxsurr", *baselines]
    if excludes_baselines and set(methods) - set(OWN_METHODS):
        sys.exit(f"--gradients and --workers need --methods among {', '.join(OWN_METHODS)}.")

    selected = problems.select_problems(args)
    completed = runner.read_rows(args.results)
    keys = [
        case.make_key(method, name, seed, variant)
        for seed in args.seeds
        for name, problem in selected.items()
        for method in methods
        if method != "calibrate" or problem.calibration is not None
    ]
    keys = [key for key in keys if not any(key.items() <= row.items() for row in completed)]
    by_problem = {
        name: references.find_reference(name, selected[name], args.references)
        for name in {key["problem"] for key in keys}
    }
    return [
        case.make_job(key, variant, by_problem[key["problem"]], args.data, installed[key["method"]])
        for key in keys
    ]


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks.inference", description=__doc__)
    add = parser.add_argument
    problems.add_arguments(parser, default=["suite", "held-out"])
    references.add_argument(parser)
    runner.add_arguments(parser, "inference")
    add("--methods", nargs="+", choices=METHODS, help="default: jaxsurr and installed libraries")
    add("--seeds", nargs="+", type=int, default=range(5))
    add(
        "--peer-python",
        nargs="+",
        type=lambda text: str(Path(text).absolute()),
        default=[sys.executable],
        help="paths of interpreters that have the other libraries installed",
    )
    add("--budget", type=int, help="max_calls for jaxsurr; all calls for alabi (default 200)")
    add("--table-only", action="store_true", help="run nothing")
    add("--gradients", action="store_true", help="give jaxsurr the function in JAX")
    add("--noise", type=float, default=0.0, help="standard deviation added to each value")
    add("--failures", type=float, default=0.0, help="fraction of calls that raise at random")
    add("--sleep", nargs=2, type=float, metavar=("MIN", "MAX"), help="seconds that a call takes")
    add("--workers", type=int, help="processes that make jaxsurr's calls")
    add(
        "--declare-prior",
        action="store_true",
        help="give jaxsurr the periodic inputs and the constraint, as periodic= and log_prior=",
    )
    return parser


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    if args.gradients and (args.noise or args.failures or args.sleep):
        parser.error("--noise, --failures and --sleep cannot be combined with --gradients")
    if not args.table_only:
        variant = Variant(
            args.gradients,
            args.noise,
            args.failures,
            args.sleep,
            args.workers,
            args.budget,
            args.declare_prior,
        )
        runner.run_jobs(make_missing_jobs(args, variant), args, report.format_inference_row)
    rows = runner.read_rows(args.results)
    if not rows:
        sys.exit(f"There are no results in {args.results}.")
    rows.sort(key=lambda row: (problems.NAMES.index(row["problem"]), report.format_method(row)))
    print(f"\n{report.format_inference_table(rows)}\n\n{report.format_inference_speedups(rows)}")

    from benchmarks.plots import plot_errors

    plot_path = args.results.with_suffix(".png")
    plot_errors(rows).savefig(plot_path)
    print(f"Plot: {plot_path}")


if __name__ == "__main__":
    main()
