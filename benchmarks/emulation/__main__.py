"""Compares jaxsurr with scikit-learn and SMT on real data.

DIRECTORY holds .npz files with `x`, `y` and optionally `gradients`. Each model trains on the first
n rows and is tested on every row after the first 200. The error is the RMSE over the standard
deviation of the test outputs. Libraries that are not installed are omitted.
"""

import argparse
import sys
from pathlib import Path

from benchmarks import report, runner


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.emulation", description=__doc__)
    parser.add_argument("data_directory", type=Path, metavar="DIRECTORY")
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 100, 200])
    runner.add_arguments(parser, "emulation", cache="shared")
    args = parser.parse_args()
    paths = sorted(args.data_directory.resolve().glob("*.npz"))
    if not paths:
        parser.error(f"{args.data_directory} holds no .npz file")
    jobs = [
        runner.Job(
            {"case": path.stem, "n": size},
            "benchmarks.emulation.real_data:compare_models",
            {"path": path, "row_count": size},
        )
        for path in paths
        for size in args.sizes
    ]
    rows = runner.run_jobs(jobs, args, report.format_emulation_row)
    print(f"\n{report.format_dataset_table(rows)}")
    sys.exit(report.select_finished(rows) != rows)


if __name__ == "__main__":
    main()
