"""Where `emulate` evaluates next: where the integrated variance falls most, and runs succeed."""

import numpy as np
from scipy.spatial.distance import cdist

from jaxsurr import gp
from jaxsurr.emulation.component import Component
from jaxsurr.emulation.surrogate import Surrogate
from jaxsurr.emulation.training_data import compute_output_scales
from jaxsurr.gp import Array
from jaxsurr.gp.classifier import compute_feasibility, select_classifier
from jaxsurr.runtime.compilation import compile_function

_POOL_SIZE = 1536  # Points in the joint covariance: the pending ones, then the candidates.
_MAX_FIXED, _MAX_SELECTED = 128, 256
_OUTER_COUNT = 640
_OUTER_NORMAL_SCALE = 1.4
_OUTER_WEIGHT = 0.1
_ISOTROPIC_WEIGHT = 0.5  # The variance of a model-free term, relative to the model's.
_MAX_COMPONENTS = 3
_MIN_FEASIBILITY = 0.8
_MAX_CLASSIFIER_ROWS = 512


def select_points(
    model: Surrogate,
    evaluated: np.ndarray,
    has_succeeded: np.ndarray,
    pending: np.ndarray,
    *,
    count: int,
    random_count: int,
    seed: int,
) -> np.ndarray:
    """Return at most `count` new numeric points, of which the first `random_count` are drawn.

    Args:
        model: The emulator of the successful rows.
        evaluated: All evaluated points (n, D).
        has_succeeded: (n,)
        pending: Points (p, D) whose results are still to come.
    """
    inputs, domain = model.inputs, model.domain
    known, u = (
        np.vstack([evaluated, pending]),
        domain.make_design("sobol", _POOL_SIZE + 2 * count, seed),
    )
    # The best points lie further out than typical ones, so some candidates come from a wider
    # distribution. They also stand for the tails in the integral, which a sample would miss.
    outer = u[-_OUTER_COUNT:]
    outer = np.where(domain.is_uniform, np.sin(np.pi / 2 * outer), _OUTER_NORMAL_SCALE * outer)
    draws = remove_known_points(inputs.make_points(u[:-_OUTER_COUNT]), known)
    outer = remove_known_points(inputs.make_points(outer), np.vstack([known, draws]))
    if len(draws) > 2 * count and not has_succeeded.all():
        rows = slice(_MAX_CLASSIFIER_ROWS)
        feasibility = _estimate_feasibility(
            inputs.encode(evaluated[rows]),
            has_succeeded[rows],
            inputs.encode(np.vstack([draws, outer])),
        )
        threshold = min(_MIN_FEASIBILITY, np.sort(feasibility[: len(draws)])[-2 * count])
        is_feasible = feasibility >= threshold
        draws, outer = draws[is_feasible[: len(draws)]], outer[is_feasible[len(draws) :]]
    if len(draws) <= count:
        return np.vstack([draws, outer])[:count]
    selected_count = min(count - random_count, _MAX_SELECTED)
    drawn, candidates = np.split(draws, [count - selected_count])
    fixed = np.vstack([drawn, pending])[-_MAX_FIXED:]
    candidates = candidates[: _POOL_SIZE - len(fixed) - len(outer)]
    pool = np.vstack([fixed, candidates, outer])
    quadrature = np.repeat([0.0, 1.0, _OUTER_WEIGHT], [len(fixed), len(candidates), len(outer)])

    weights = np.linalg.norm(
        model.output_basis.loadings
        * model.output_basis.error_scale
        / compute_output_scales(model.rows.y),
        axis=1,
    )
    errors = weights * [component.error for component in model.components]
    u, covariances, noises = gp.pad(inputs.encode(pool), _POOL_SIZE), [], []
    for index in np.argsort(-errors, kind="stable")[:_MAX_COMPONENTS]:
        covariance, noise = predict_joint.optimized(model.components[index].strip_data(), u)
        covariances.append(weights[index] ** 2 * covariance[: len(pool), : len(pool)])
        noises.append(weights[index] ** 2 * noise[: len(pool)])
    # A model of few rows can wrongly rule out an input or an interaction, and would never test it.
    isotropic = _compute_isotropic_covariance(
        inputs.encode(evaluated[-_MAX_CLASSIFIER_ROWS:]), u[: len(pool)]
    )
    selected = minimise_integrated_variance(
        np.array([*covariances, isotropic]),
        np.array([*noises, np.zeros(len(pool))]),
        quadrature,
        len(fixed),
        selected_count,
        _ISOTROPIC_WEIGHT,
    )
    return np.vstack([drawn, pool[selected]])


def minimise_integrated_variance(
    covariances: np.ndarray,
    noises: np.ndarray,
    quadrature: np.ndarray,
    fixed_count: int,
    count: int,
    last_weight: float | None = None,
) -> np.ndarray:
    """Greedily select `count` of p points, each as if the earlier ones had been observed.

    Observing point j lowers the integrated variance by Σ_i q_i C_ij² / (C_jj + noise_j).

    Args:
        covariances: (k, p, p), of k outputs, whose reductions are added.
        noises: (k, p), the variances of the observation noise.
        quadrature: (p,), the weights q of the points in the integral.
        fixed_count: The first so many points are observed in any case, and are not returned.
        last_weight: If given, the last output is rescaled at each step, so that its integrated
            variance is this multiple of the others'.
    """
    size = covariances.shape[1]
    variances = np.einsum("kii->ki", covariances).copy()
    floors = noises + 1e-8 * np.abs(variances).max(axis=1, keepdims=True) + 1e-300
    squares, updates = quadrature @ covariances**2, np.zeros((len(noises), 0, size))
    selected: list[int] = []
    for step in range(min(fixed_count + count, size)):
        # A point's own term stands for no volume of the domain.
        reductions = (squares - quadrature * variances**2) / (np.abs(variances) + floors)
        if last_weight is not None:
            totals = np.abs(variances) @ quadrature
            reductions[-1] *= last_weight * totals[:-1].sum() / (totals[-1] + 1e-300)
        gains = reductions.sum(axis=0)
        gains[selected] = -np.inf
        best = step if step < fixed_count else int(np.argmax(np.nan_to_num(gains, nan=-1e300)))
        selected.append(best)
        # The current covariance is C - Uᵀ U. Its column norms follow from one product with it.
        column = covariances[:, best] - np.einsum("ks,ksp->kp", updates[:, :, best], updates)
        column = (column / np.sqrt(np.abs(variances) + floors)[:, [best]])[:, None]
        weighted = quadrature * column
        product = weighted @ covariances - (weighted @ updates.mT) @ updates
        squares += (
            column * (column * np.sum(weighted * column, axis=2, keepdims=True) - 2 * product)
        )[:, 0]
        variances -= column[:, 0] ** 2
        updates = np.concatenate([updates, column], axis=1)
    return np.array(selected[fixed_count:], int)


def remove_known_points(points: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return the distinct rows of `points` that are not in `known`, in their order."""
    distinct = {point.tobytes(): index for index, point in reversed(list(enumerate(points)))}
    for point in known:
        distinct.pop(point.tobytes(), None)
    return points[sorted(distinct.values())]


@compile_function()
def predict_joint(component: Component, u: Array) -> tuple[Array, Array]:
    """Return the covariance (p, p) at u (p, F), and the noise variance (p,), in the units of y."""
    noise = component.predict_std(u, 1.0) ** 2 - component.predict_std(u) ** 2
    return component.predict_covariance(u), noise.clip(min=0.0)


def _compute_isotropic_covariance(evaluated: np.ndarray, u: np.ndarray) -> np.ndarray:
    """Return the covariance (p, p) at u of a Matérn 3/2 process, observed at `evaluated`."""
    length = np.median(cdist(u, evaluated).min(axis=1)) + 1e-12

    def compute_kernel(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        distance = cdist(a, b) / length
        return (1 + distance) * np.exp(-distance)

    cross = compute_kernel(evaluated, u)
    observed = compute_kernel(evaluated, evaluated) + 1e-6 * np.eye(len(evaluated))
    return compute_kernel(u, u) - cross.T @ np.linalg.solve(observed, cross)


def _estimate_feasibility(
    evaluated: np.ndarray, has_succeeded: np.ndarray, u: np.ndarray
) -> np.ndarray:
    dim = evaluated.shape[1]
    whitening = np.zeros(dim), 2 * np.eye(dim)
    classifier, _ = select_classifier(evaluated, has_succeeded, ~has_succeeded, [whitening])
    padded = gp.pad(u, gp.compute_padded_size(len(u)))
    return np.asarray(predict_feasibility(classifier, padded))[: len(u)]


@compile_function()
def predict_feasibility(classifier: gp.ConditionedGP, u: Array) -> Array:
    """Return the probability (n,) that an evaluation at each row of u succeeds."""
    prediction = classifier.predict(u)
    return compute_feasibility(prediction.mean, prediction.variance)
