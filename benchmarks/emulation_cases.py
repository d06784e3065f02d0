"""Runs the emulation cases on functions with known answers."""

import argparse
import sys

from benchmarks import report, runner
from benchmarks.emulation import synthetic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ", ".join(synthetic.CASES)
    parser.add_argument("cases", nargs="*", help=f"any of {names}; by default all but large")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    runner.add_arguments(parser, "emulation_cases", cache="shared")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(synthetic.CASES):
        parser.error(f"unknown cases {sorted(unknown)}; the cases are {names}")
    keys = [
        {"case": name, "seed": seed}
        for name in args.cases or [name for name in synthetic.CASES if name != "large"]
        for seed in args.seeds
    ]
    jobs = [runner.Job(key, f"{synthetic.__name__}:run_case", key) for key in keys]
    rows = runner.run_jobs(jobs, args, report.format_emulation_row)
    print(f"\n{report.format_metrics_table(rows)}")
    sys.exit(report.select_finished(rows) != rows)


if __name__ == "__main__":
    main()
