"""Calibrates an SEIR model of an epidemic to 120 daily counts with Poisson noise."""

import argparse
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from scipy.integrate import odeint

import jaxsurr

POPULATION, DAYS = 100_000, np.arange(121.0)
PRIOR = {"R0": (1.2, 5), "latent_days": (2, 8), "infectious_days": (2, 10), "exposed": (1, 100)}
TRUTH = np.array([2.4, 4.5, 5.0, 20.0])


def simulate_cases(x: np.ndarray) -> np.ndarray:
    """Return the expected number of new cases on each day, with a background of one."""
    reproduction_number, latent_days, infectious_days, exposed = x

    def compute_rates(state: np.ndarray, _: float) -> list[float]:
        infections = reproduction_number / infectious_days * state[0] * state[2] / POPULATION
        onsets = state[1] / latent_days
        return [-infections, infections - onsets, onsets - state[2] / infectious_days, onsets]

    states = odeint(compute_rates, [POPULATION - exposed, exposed, 0, 0], DAYS, rtol=1e-10)
    return 1 + np.diff(states[:, 3])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--output", type=Path, default=Path("output"), help="directory for the plots"
    )
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    counts = np.random.default_rng(args.seed).poisson(simulate_cases(TRUTH))
    posterior = jaxsurr.calibrate(
        simulate_cases,
        PRIOR,
        args.seed,
        log_likelihood=lambda cases: jnp.sum(counts * jnp.log(cases) - cases),
        observed=counts,
    )
    print(posterior.summary())
    posterior.plot_fit(DAYS[1:]).savefig(args.output / "epidemic_fit.png", dpi=150)
    posterior.plot(truths=TRUTH).savefig(args.output / "epidemic_corner.png", dpi=110)


if __name__ == "__main__":
    main()
