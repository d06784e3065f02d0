"""Times each public call, cold and warm, at several sizes, beside the libraries that are installed.

With `--device gpu`, jaxsurr's cases run on both devices and their results must agree. The exit
status is 1 if they do not, or if one of them does not finish.
"""

import argparse
import sys

from benchmarks import report, runner
from benchmarks.timing import suite


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.timing", description=__doc__)
    add, cases = parser.add_argument, suite.CASES
    add("--device", choices=suite.PLATFORMS, default="cpu")
    add("--cases", nargs="+", choices=cases, default=cases, metavar="CASE", help=", ".join(cases))
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--small", action="store_true", help="only each case's first size")
    sizes.add_argument("--size", nargs=2, type=int, metavar=("N", "D"), help="only this size")
    add("--steps", action="store_true", help="also print the time of each compiled step")
    runner.add_arguments(parser, "timing")
    args = parser.parse_args()
    if args.device != "cpu":
        suite.require_gpu()
    jobs = [
        suite.make_job(name, size, device)
        for name in suite.select_installed(args.cases)
        for size in ([args.size] if args.size else cases[name].sizes[: 1 if args.small else None])
        for device in sorted({"cpu", args.device if cases[name].supports_gpu else "cpu"})
    ]
    rows = runner.run_jobs(jobs, args, suite.format_row)
    if args.steps:
        print(f"\n{report.format_step_table(rows)}")
    sys.exit(not suite.report_rows(rows, args.results))


if __name__ == "__main__":
    main()
