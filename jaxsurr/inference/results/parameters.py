"""Expresses a posterior over free coordinates in the user's parameters, with derived values."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jaxsurr.domain import Parameterisation
from jaxsurr.inference.reports import IterationSummary
from jaxsurr.inference.results.derived import DerivedEmulator
from jaxsurr.inference.results.posterior import Posterior
from jaxsurr.inference.sampling.draws import split_chains


def convert_posterior(
    posterior: Posterior,
    parameterisation: Parameterisation,
    emulators: Mapping[str, DerivedEmulator],
) -> Posterior:
    """Return `posterior`, whose points are coordinates z, with points x and derived values."""
    z = posterior.samples
    log_likelihoods = posterior.surrogate.predict(z) if emulators else np.empty(0)
    nuisance_count = posterior.calibration.nuisance_count if posterior.calibration else 0
    inputs = z[:, : z.shape[1] - nuisance_count]
    posterior = replace(
        posterior,
        surrogate=replace(posterior.surrogate, parameterisation=parameterisation),
        derived={name: each.predict(inputs, log_likelihoods) for name, each in emulators.items()},
        derived_errors={name: emulator.error for name, emulator in emulators.items()},
    )
    if parameterisation.is_identity:
        return posterior
    to_parameters = parameterisation.to_parameters
    samples = to_parameters(z)
    r_hat, ess = _convert_diagnostics(posterior, samples, parameterisation.source_indices)
    return replace(
        posterior,
        samples=samples,
        r_hat=r_hat,
        ess=ess,
        x=to_parameters(posterior.x),
        failures=tuple(each._replace(x=to_parameters(each.x)) for each in posterior.failures),
        history=tuple(_convert_summary(each, parameterisation) for each in posterior.history),
    )


def _convert_diagnostics(
    posterior: Posterior, samples: np.ndarray, source_indices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return R-hat and the ESS of each parameter. For a constant they are 1 and the draw count."""
    from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

    is_free, chains = source_indices >= 0, split_chains(samples)
    r_hat = np.where(is_free, posterior.r_hat[source_indices], 1.0)
    ess = np.where(is_free, posterior.ess[source_indices], len(samples))
    is_constrained = ~is_free & (np.ptp(samples, axis=0) > 1e-12 * np.abs(samples[0]))
    if is_constrained.any() and chains.shape[1] >= 4:
        r_hat[is_constrained] = split_gelman_rubin(chains[..., is_constrained])
        ess[is_constrained] = effective_sample_size(chains[..., is_constrained])
    return r_hat, ess


def _convert_summary(
    summary: IterationSummary, parameterisation: Parameterisation
) -> IterationSummary:
    """Map the moments by the unscented transform, which is exact for fixed parameters."""
    variances, axes = np.linalg.eigh(np.nan_to_num(summary.covariance))
    offsets = (axes * np.sqrt(len(variances) * np.maximum(variances, 0))).T
    points = parameterisation.to_parameters(summary.mean + np.concatenate([offsets, -offsets]))
    return summary._replace(mean=points.mean(axis=0), covariance=np.cov(points.T, bias=True))
