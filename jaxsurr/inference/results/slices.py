"""One-dimensional slices of a surrogate, for `Posterior.plot_slices`."""

import numpy as np

from jaxsurr.inference.results.surrogate import LikelihoodSurrogate
from jaxsurr.inference.sampling.acquisition import compute_acquisition, compute_exploitation_weight

_GRID_SIZE = 101


def compute_slices(
    surrogate: LikelihoodSurrogate, samples: np.ndarray, centre: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return coordinates (d, g) through `centre` that span `samples`, the mean, std and BAPE."""
    dim = len(centre)
    grids = np.linspace(samples.min(0), samples.max(0), _GRID_SIZE, axis=1)
    points = np.where(np.eye(dim, dtype=bool)[:, None], grids[:, :, None], centre).reshape(-1, dim)
    x = surrogate.parameterisation.to_parameters(points)
    mean, std = surrogate.predict(x), surrogate.std(x)
    log_density = mean + surrogate.domain.log_density(points)
    weight = compute_exploitation_weight(dim, should_exploit=False)
    score = np.exp(compute_acquisition("bape", log_density - log_density.max(), std, weight))
    return grids, mean.reshape(grids.shape), std.reshape(grids.shape), score.reshape(grids.shape)
