"""Learns a correlated Gaussian posterior in four dimensions, with `infer` and with ask and tell.

This is the experiment of alabi's KL-divergence example.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

import jaxsurr

COVARIANCE = [
    [0.8414129, -0.33304198, 0.10790599, 0.16416321],
    [-0.33304198, 1.03456341, -0.16338963, 0.47298839],
    [0.10790599, -0.16338963, 0.802922, -0.16358507],
    [0.16416321, 0.47298839, -0.16358507, 0.39199966],
]
DISTRIBUTION = stats.multivariate_normal(np.zeros(4), COVARIANCE)
PRIOR = [(-3, 3)] * 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--initial", type=int, default=10, help="initial points for ask and tell")
    parser.add_argument("--rounds", type=int, default=5, help="batches after those")
    parser.add_argument("--batch", type=int, default=10, help="points in each batch")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--output", type=Path, default=Path("output"), help="directory for the plots"
    )
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    default = jaxsurr.infer(DISTRIBUTION.logpdf, PRIOR, seed=args.seed)
    print(default.summary(), end="\n\n")

    learner = jaxsurr.Learner(PRIOR, seed=args.seed, num_initial=args.initial)
    for count in [args.initial] + [args.batch] * args.rounds:
        x = learner.ask(count)
        learner.tell(x, DISTRIBUTION.logpdf(x))
    manual = learner.posterior()

    # The true posterior is the Gaussian truncated to the box.
    draws = DISTRIBUTION.rvs(1_000_000, random_state=args.seed)
    inside = draws[(np.abs(draws) < 3).all(1)]
    truth = inside.mean(0), np.cov(inside.T)
    print(f"true log-evidence {np.log(len(inside) / len(draws) / 6**4):.3f}")

    figure = Figure(figsize=(5, 3.6), layout="constrained")
    ax = figure.add_subplot(xlabel="likelihood calls", ylabel="KL divergence from the truth")
    for label, posterior in ("defaults", default), ("ask and tell", manual):
        samples, history = posterior.samples, posterior.history
        final = jaxsurr.metrics.gaussian_kl(*truth, samples.mean(0), np.cov(samples.T))
        print(f"{label}: {posterior}, KL {final:.4f}")
        divergences = [jaxsurr.metrics.gaussian_kl(*truth, r.mean, r.covariance) for r in history]
        ax.semilogy([r.num_calls for r in history], divergences, ".-", label=label)
    ax.set_ylim(top=1e3)
    ax.legend(frameon=False)
    figure.savefig(args.output / "gaussian_kl.png", dpi=150)
    default.plot(truths=DISTRIBUTION.mean).savefig(args.output / "gaussian_corner.png", dpi=110)


if __name__ == "__main__":
    main()
