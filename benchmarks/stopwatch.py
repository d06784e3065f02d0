"""Times one case of `benchmarks.timing` in this process, on JAX's default device."""

import argparse
import json

from benchmarks.timing.suite import CASES
from benchmarks.timing.timer import time_case


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("count", type=int, metavar="N")
    parser.add_argument("dim", type=int, metavar="D")
    args = parser.parse_args()
    for row in time_case(args.case, args.count, args.dim):
        print(json.dumps(row, default=lambda array: array.tolist()), flush=True)


if __name__ == "__main__":
    main()
