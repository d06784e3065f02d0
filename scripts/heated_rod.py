"""Infers a heated rod's conductivity, in 100 cosine terms, from five noisy temperatures.

jaxsurr finds the few directions that the data inform and works inside them. Plain NUTS on the true
likelihood gives the reference, and the baseline for the number of calls.
"""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from numpyro.infer import MCMC, NUTS
from scipy import stats

import jaxsurr

CELL_COUNT, NOISE, WARM_UP = 240, 0.05, 200
POSITIONS = (np.arange(CELL_COUNT) + 0.5) / CELL_COUNT


def compute_log_temperatures(log_conductivity: jax.Array) -> jax.Array:
    """Solves -(k u')' = 1 with u = 0 at both ends, and reads u at five sensors."""
    resistance = jnp.exp(-log_conductivity)
    flux = resistance @ POSITIONS / resistance.sum() - POSITIONS
    return jnp.log(jnp.cumsum(flux * resistance)[39:-1:40] / CELL_COUNT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--terms", type=int, default=100, help="cosine terms")
    parser.add_argument("--draws", type=int, default=20_000, help="draws of plain NUTS")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--output", type=Path, default=Path("output"), help="directory for the plot"
    )
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    order, rng = np.arange(args.terms), np.random.default_rng(100)
    modes = np.cos(np.pi * POSITIONS[:, None] * order) / (1 + order) ** 1.5
    truth = modes @ rng.normal(size=args.terms)
    observed = compute_log_temperatures(truth) + NOISE * rng.normal(size=5)

    def log_likelihood(x: jax.Array) -> jax.Array:
        return jax.scipy.stats.norm.logpdf(
            observed, compute_log_temperatures(modes @ x), NOISE
        ).sum()

    posterior = jaxsurr.infer(log_likelihood, [stats.norm()] * args.terms, seed=args.seed)
    print(posterior, posterior.subspace, sep="\n")

    kernel = NUTS(potential_fn=lambda x: 0.5 * x @ x - log_likelihood(x))
    mcmc = MCMC(kernel, num_warmup=WARM_UP, num_samples=args.draws, progress_bar=False)
    fields, start = ("num_steps",), jnp.zeros(args.terms)
    mcmc.warmup(jax.random.key(0), init_params=start, extra_fields=fields, collect_warmup=True)
    warm_up_calls = mcmc.get_extra_fields()["num_steps"].sum()
    mcmc.run(jax.random.key(1), extra_fields=fields)
    chain = np.asarray(mcmc.get_samples())
    chain_calls = warm_up_calls + np.cumsum(mcmc.get_extra_fields()["num_steps"])

    def compute_error(mean: np.ndarray, covariance: np.ndarray) -> float:
        """In the five smoothest terms, against the whole NUTS chain."""
        reference = chain[:, :5].mean(0), np.cov(chain[:, :5].T)
        return jaxsurr.metrics.gaussian_kl(*reference, mean[:5], covariance[:5, :5])

    divergence = compute_error(posterior.samples.mean(0), np.cov(posterior.samples.T))
    print(f"KL from NUTS {divergence:.3f}")
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    band, spectrum, errors = figure.subplots(1, 3)
    low, median, high = np.quantile(posterior.samples @ modes.T, [0.025, 0.5, 0.975], axis=0)
    band.fill_between(POSITIONS, low, high, alpha=0.25, label="95% band")
    band.plot(POSITIONS, median, label="median")
    band.plot(POSITIONS, truth, "k--", label="truth")
    band.set(xlabel="position", ylabel="log-conductivity")
    band.legend(frameon=False)
    values, kept = posterior.subspace.eigenvalues[:15], posterior.subspace.dim
    spectrum.semilogy(1 + np.arange(len(values)), values, "o")
    spectrum.axvline(kept + 0.5, color="gray", linestyle=":")
    spectrum.set(xlabel=f"direction ({kept} kept)", ylabel="eigenvalue")
    iterations = [(r.num_calls, compute_error(r.mean, r.covariance)) for r in posterior.history]
    errors.loglog(*zip(*iterations, strict=True), ".-", label="jaxsurr")
    lengths = np.geomspace(10, args.draws / 10, 20).astype(int)
    plain = [compute_error(chain[:n].mean(0), np.cov(chain[:n].T)) for n in lengths]
    errors.loglog(chain_calls[lengths - 1], plain, ".-", label="plain NUTS")
    errors.set(xlabel="calls", ylabel="KL divergence from the reference", ylim=(1e-3, 1e3))
    errors.legend(frameon=False)
    figure.savefig(args.output / "heated_rod.png", dpi=130)


if __name__ == "__main__":
    main()
