"""Summarizes the posterior after each iteration."""

import numpy as np
from scipy.special import softmax

from jaxsurr.domain import Domain
from jaxsurr.inference.models.whitening import compute_moments
from jaxsurr.inference.reports import ConvergenceReport, IterationSummary
from jaxsurr.inference.state import ModelState

_MAX_KL_CHANGE = 1e6  # A new region's is infinite.


def summarize_iteration(
    model: ModelState,
    report: ConvergenceReport,
    domain: Domain,
    call_count: int,
    rng: np.random.Generator,
) -> IterationSummary:
    pairs = list(zip(model.region_weights, model.regions, strict=True))
    points = np.concatenate([region.population.points for region in model.regions])
    weights = np.concatenate([weight * region.population.weights for weight, region in pairs])
    lifted, log_weights = model.subspace.lift(points, rng)
    weights = softmax(np.log(weights + 1e-300) + log_weights)
    mean, covariance = map(np.asarray, compute_moments(domain.denormalise(lifted), weights))
    # While the posterior is still tempered, one particle can hold all the weight.
    covariance += np.diag(1e-12 * np.maximum(np.diag(covariance), 1e-12 * domain.scale**2))
    change = sum(w * min(region.compute_kl_change(), _MAX_KL_CHANGE) for w, region in pairs)
    error = float(np.hypot(report.evidence_error, np.sqrt(weights @ weights)))
    return IterationSummary(call_count, mean, covariance, report.log_evidence, error, float(change))
