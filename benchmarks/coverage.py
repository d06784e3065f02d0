"""Measures how often `calibrate`'s 95% regions hold the truth, and the cost of a second data set.

Each data set is an SEIR curve of 120 Poisson counts, from parameters drawn from the prior.
"""

import argparse
import tempfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import jaxsurr
from scripts.epidemic import PRIOR, simulate_cases


def calibrate_counts(truth: np.ndarray, seed: int, checkpoint: Path) -> jaxsurr.Posterior:
    counts = np.random.default_rng([seed, 1]).poisson(simulate_cases(truth))
    return jaxsurr.calibrate(
        simulate_cases,
        PRIOR,
        seed,
        log_likelihood=lambda cases: jnp.sum(counts * jnp.log(cases) - cases),
        num_samples=4000,
        checkpoint=checkpoint,
        progress=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=100, help="data sets")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--second", action="store_true", help="also fit a second data set of each")
    args = parser.parse_args()
    covered_count = 0
    for seed in range(args.first_seed, args.first_seed + args.count):
        truth = np.random.default_rng(seed).uniform(*np.transpose(list(PRIOR.values())))
        with tempfile.TemporaryDirectory() as directory:
            checkpoint = Path(directory) / "calls.sqlite"
            posterior = calibrate_counts(truth, seed, checkpoint)
            threshold = np.quantile(posterior.log_prob(posterior.samples), 0.05)
            is_covered = bool(posterior.log_prob(truth) >= threshold)
            covered_count += is_covered
            line = f"seed {seed}: covered {is_covered}, {posterior}"
            if args.second:
                second = calibrate_counts(posterior.samples[0], seed + 10_000, checkpoint)
                line += f"; {second.num_calls - posterior.num_calls} more calls, {second.message}"
        print(line, flush=True)
    print(f"the 95% highest-density region holds the truth in {covered_count} of {args.count}")


if __name__ == "__main__":
    main()
