"""The neighborhood of the user's start points, in which the initial design lies."""

import numpy as np
from scipy.special import ndtri

from jaxsurr.inference import constants
from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.models.subspace import InformedSubspace
from jaxsurr.inference.models.whitening import Whitening, make_whitening

_MAX_NORMAL_COORDINATE = 5.0  # Beyond it, the Jacobian of a bounded prior's map vanishes.
_MOMENT_POINTS = 512


def draw_near_start(config: InferenceConfig, start_index: int, count: int) -> np.ndarray:
    """Return quasi-random normal points (count, D) around one start, in normalized inputs.

    The covariance is `start_scale`'s, and at most the prior's. Points are reflected at its bounds.
    """
    from scipy.stats import qmc  # Slow to import.

    domain, centre = config.domain, config.normalize_points(config.start[start_index])
    prior_stds = np.where(domain.is_uniform, 3**-0.5, 1.0)
    is_input = np.arange(domain.dim) < domain.dim - (config.nuisance_count or 0)
    axes = np.diag(np.where(is_input, constants.DEFAULT_START_SCALE, 1.0))
    if config.start_covariance is not None:
        x = domain.denormalise(centre.clip(-_MAX_NORMAL_COORDINATE, _MAX_NORMAL_COORDINATE)[None])
        jacobian = domain.normalise_gradients(x, np.eye(domain.dim)[None])[0] * prior_stds
        block = np.ix_(is_input, is_input)
        factor = np.linalg.solve(jacobian[block], np.linalg.cholesky(config.start_covariance))
        vectors, stds, _ = np.linalg.svd(factor)
        axes[block] = vectors * np.minimum(stds, 1.0) @ vectors.T
    engine = qmc.Sobol(domain.dim, rng=np.random.default_rng([config.seed, start_index]))
    quantiles = engine.random_base2((count - 1).bit_length())[:count]
    u = centre + ndtri(quantiles.clip(1e-3, 1 - 1e-3)) @ axes * prior_stds
    return np.where(domain.is_uniform, 1 - np.abs((u + 1) % 4 - 2), u)


def make_local_design(config: InferenceConfig, count: int) -> np.ndarray:
    """Return up to `count` normalized points that take turns among the starts; none without any."""
    start_count, dim = config.start.shape
    if not start_count or count <= 0:
        return np.empty((0, dim))
    size = 4 * -(-count // start_count)  # `log_prior` may forbid most of them.
    draws = [draw_near_start(config, index, size) for index in range(min(start_count, count))]
    points = config.reset_nuisance(np.stack(draws, axis=1).reshape(-1, dim))
    return config.drop_forbidden(points)[:count]


def find_start_whitening(
    config: InferenceConfig, subspace: InformedSubspace, best_point: np.ndarray
) -> Whitening | None:
    """Return the moments around the start whose neighborhood holds `best_point` (d,), if any."""
    if not len(config.start):
        return None
    starts = subspace.project(config.normalize_points(config.start))
    nearest = int(np.linalg.norm(starts - best_point, axis=1).argmin())
    z = subspace.project(draw_near_start(config, nearest, _MOMENT_POINTS))
    whitening = make_whitening(z.mean(0), np.atleast_2d(np.cov(z.T)))
    return None if whitening.is_far(best_point) else whitening
