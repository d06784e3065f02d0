"""Finds the active subspace of exp(c·x), then compares a GP on it with a GP on all ten inputs.

This is the experiment of Scheidegger and Bilionis (2019), figure 4.
"""

import argparse
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import jaxsurr

C = np.array([0.01, 0.7, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.09, 0.1])
DOMAIN = [(-1, 1)] * len(C)


def compute_max_error(
    x: np.ndarray, test_points: np.ndarray, subspace: jaxsurr.ActiveSubspace | None
) -> float:
    model = jaxsurr.fit(x, np.exp(x @ C), domain=DOMAIN, subspace=subspace)
    return np.abs(np.asarray(model.predict(test_points)) - np.exp(test_points @ C)).max()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=300, help="gradients in C_N")
    parser.add_argument("--sizes", type=int, nargs="+", default=[4, 8, 16, 32, 64])
    parser.add_argument("--designs", type=int, default=15, help="random designs of each size")
    parser.add_argument("--tests", type=int, default=1000, help="test points")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--output", type=Path, default=Path("output"), help="directory for the plots"
    )
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    subspace = jaxsurr.active_subspace(lambda x: jnp.exp(C @ x), DOMAIN, args.samples, args.seed)
    exact = C @ C * np.prod(np.sinh(2 * C) / (2 * C))
    misalignment = np.linalg.norm(subspace.eigenvectors[:, 0] - C / np.linalg.norm(C))
    print(f"leading eigenvalue {subspace.eigenvalues[0]:.5f} (exact {exact:.5f})")
    print(f"second eigenvalue  {subspace.eigenvalues[1]:.1e}")
    print(f"active dimension   {subspace.dim}, and |w - c / |c|| = {misalignment:.1e}")
    subspace.plot().savefig(args.output / "ridge_subspace.png", dpi=150)

    rng = np.random.default_rng(args.seed)
    test_points = rng.uniform(-1, 1, (args.tests, len(C)))
    print(f"largest error, median over {args.designs} designs\n{'N':>4}{'ASGP':>10}{'full GP':>10}")
    medians = []
    for size in args.sizes:
        designs = rng.uniform(-1, 1, (args.designs, size, len(C)))
        errors = [
            [compute_max_error(x, test_points, used) for used in (subspace, None)] for x in designs
        ]
        medians.append(np.median(errors, axis=0))
        print(f"{size:4}{medians[-1][0]:10.1e}{medians[-1][1]:10.1e}")

    figure = Figure(figsize=(5, 3.6), layout="constrained")
    ax = figure.add_subplot(xlabel="training points N", ylabel="largest error")
    ax.loglog(args.sizes, medians, "o-", label=["ASGP", "full GP"])
    ax.set_xticks(args.sizes, map(str, args.sizes))
    ax.set_xticks([], minor=True)
    ax.legend(frameon=False)
    figure.savefig(args.output / "ridge_errors.png", dpi=150)


if __name__ == "__main__":
    main()
