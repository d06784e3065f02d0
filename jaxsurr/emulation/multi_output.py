"""Several outputs: a component for each of a few, or for each principal component of many."""

from typing import NamedTuple

import numpy as np

from jaxsurr.emulation.calibration import Ensemble
from jaxsurr.emulation.component import Component
from jaxsurr.emulation.design_structure import Reference
from jaxsurr.emulation.model_selection import MAX_MEMBERS, fit_output
from jaxsurr.emulation.training_data import FitConfig, TrainingData, compute_output_scales
from jaxsurr.io.serialization import register_type

MAX_SEPARATE_OUTPUTS = 6
_MAX_COMPONENTS = 24
_RESIDUAL_MODE_COUNT = 16
_NEGLIGIBLE_RESIDUAL = 0.2  # Relative to the error of the components that are modelled.
_ROUNDING_ERROR = 1e-7


@register_type("OutputBasis")
class OutputBasis(NamedTuple):
    """y, or log y, = centre + components @ loadings + residual, for k components and m outputs.

    Attributes:
        centre: (m,)
        loadings: (k, m)
        residual_std: (m,), of what the components leave out.
        residual_modes: (r, m), a low-rank factor of its covariance. The remainder is diagonal.
        correlation: (k, k), between the errors of the components.
        error_scale: (m,), the RMS error in y over that in log y, or ones.
    """

    centre: np.ndarray
    loadings: np.ndarray
    residual_std: np.ndarray
    residual_modes: np.ndarray
    correlation: np.ndarray
    error_scale: np.ndarray

    def compute_rmse(self, component_errors: np.ndarray) -> np.ndarray:
        """Return the RMS error (m,) in y, from that of each component (k,)."""
        scaled = component_errors[:, None] * self.loadings
        variance = np.sum(scaled * (self.correlation @ scaled), axis=0) + self.residual_std**2
        return self.error_scale * np.sqrt(np.maximum(variance, 0.0))


def fit_outputs(
    rows: TrainingData,
    config: FitConfig,
    reference: Reference,
    previous: tuple[Component, ...] = (),
    low_fidelity: TrainingData | None = None,
) -> tuple[tuple[Component, ...], OutputBasis]:
    """Fit `rows`, whose y has shape (n, m). The other arguments are as in `fit_output`."""
    rows, count = _prepare_rows(rows, config), rows.y.shape[1]
    low_rows = None if low_fidelity is None else _prepare_rows(low_fidelity, config)
    max_members = MAX_MEMBERS if count <= MAX_SEPARATE_OUTPUTS else 1

    def fit_component(index: int, weights: np.ndarray, centre: np.ndarray) -> Ensemble:
        def project(data: TrainingData) -> TrainingData:
            gradients = None if data.gradients is None else weights @ data.gradients
            return TrainingData(data.u, (data.y - centre) @ weights, gradients)

        low = None
        if low_rows is not None:
            subspace = None if config.subspace is None else "auto"
            low_config = config._replace(subspace=subspace, dim=None, noise=None)
            low = fit_output(project(low_rows), low_config, reference, max_members).component
        noise = None if config.noise is None else np.array(np.linalg.norm(weights * config.noise))
        earlier = previous[index] if index < len(previous) else None
        own_config = config._replace(noise=noise)
        return fit_output(project(rows), own_config, reference, max_members, earlier, low)

    if count <= MAX_SEPARATE_OUTPUTS:
        centre, loadings, left_out = np.zeros(count), np.eye(count), np.zeros_like(rows.y)
        ensembles = [fit_component(index, loadings[index], centre) for index in range(count)]
        return _assemble(ensembles, centre, loadings, left_out, rows.y, config)

    centre, scale = rows.y.mean(axis=0), compute_output_scales(rows.y)
    scores, singular, modes = np.linalg.svd((rows.y - centre) / scale, full_matrices=False)
    variances, ensembles = singular**2 / len(rows.y), []
    for index, mode in enumerate(modes[: len(previous) or _MAX_COMPONENTS]):
        ensembles.append(fit_component(index, mode / scale, centre))
        errors = np.array([ensemble.component.error for ensemble in ensembles])
        tolerance = _NEGLIGIBLE_RESIDUAL**2 * errors @ errors + _ROUNDING_ERROR**2 * variances.sum()
        is_only_noise = errors[-1] ** 2 > variances[index]
        if not previous and (variances[index + 1 :].sum() <= tolerance or is_only_noise):
            break
    rank = len(ensembles)
    # Dividing by 1 - leverage gives each row's residual from a basis that was found without it.
    leverage = np.minimum(np.sum(scores[:, :rank] ** 2, axis=1) + 1 / len(scores), 0.9)
    left_out = scores[:, rank:] * singular[rank:] @ modes[rank:] * scale / (1 - leverage[:, None])
    return _assemble(ensembles, centre, modes[:rank] * scale, left_out, rows.y, config)


def _prepare_rows(rows: TrainingData, config: FitConfig) -> TrainingData:
    rows = rows.shuffle_unique_rows()
    if config.output_transform != "log":
        return rows
    gradients = None if rows.gradients is None else rows.gradients / rows.y[..., None]
    return TrainingData(rows.u, np.log(rows.y), gradients)


def _assemble(
    ensembles: list[Ensemble],
    centre: np.ndarray,
    loadings: np.ndarray,
    left_out: np.ndarray,
    y: np.ndarray,
    config: FitConfig,
) -> tuple[tuple[Component, ...], OutputBasis]:
    """Estimate the basis's error statistics. `y` and what the basis leaves of it are (n, m)."""
    residuals = np.zeros((len(y), len(ensembles)))
    for index, ensemble in enumerate(ensembles):
        residuals[ensemble.rows, index] = ensemble.residuals
    is_held_out = np.isin(np.arange(len(y)), ensembles[0].rows)
    norms = np.linalg.norm(residuals, axis=0)
    unit = residuals / np.where(norms > 0, norms, 1.0)
    # Shrinking by one row's weight keeps the matrix positive definite.
    correlation = unit.T @ unit * (1 - 1 / is_held_out.sum())
    np.fill_diagonal(correlation, 1.0)

    scale, modes = compute_output_scales(y), np.zeros((_RESIDUAL_MODE_COUNT, y.shape[1]))
    _, singular, vectors = np.linalg.svd(left_out / scale, full_matrices=False)
    leading = (singular[:, None] * vectors)[: len(modes)] * scale / np.sqrt(len(y))
    modes[: len(leading)] = leading

    error_scale = np.ones(y.shape[1])
    if config.output_transform == "log":
        log_errors = (residuals @ loadings + left_out)[is_held_out]
        errors = np.exp(y[is_held_out]) * np.expm1(np.minimum(-log_errors, 50.0))
        error_scale = np.linalg.norm(errors, axis=0) / (np.linalg.norm(log_errors, axis=0) + 1e-300)
    residual_std = np.sqrt(np.mean(left_out**2, axis=0))
    basis = OutputBasis(centre, loadings, residual_std, modes, correlation, error_scale)
    return tuple(ensemble.component for ensemble in ensembles), basis
