"""Learns a few active directions from values alone.

A GP's own gradients give a first C_N, in whose eigenbasis a better GP is fitted (Hristache et al.
2001). The leading directions are then rotated by Gauss-Newton steps on the marginal likelihood,
and the weakest is eliminated for as long as the evidence grows.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from jaxsurr.emulation.calibration import Candidate
from jaxsurr.emulation.holdout import HeldOut, get_precision, predict_held_out
from jaxsurr.emulation.member import (
    RESTART,
    SINGLE_START,
    WARM_START,
    Member,
    compute_latent_gradients,
    fit_member,
)
from jaxsurr.emulation.priors import ModelSpec, get_linear_widths, get_polynomial_widths
from jaxsurr.emulation.projection import make_axis_projection, make_eigenprojection
from jaxsurr.emulation.training_data import FitConfig, TrainingData
from jaxsurr.subspace import compute_spectrum, count_components

_INITIAL_ITERATIONS = 4
_MAX_STEPS = 25
_STEP_STD = 0.2  # The prior of each rotation, in radians.
_MIN_GAIN = 1.0  # nats
_MAX_DIRECTIONS = 8
_ROWS_PER_PARAMETER = 1.5
_DECISIVE_RATIO = 10.0  # A reduction of the error that overfitting does not give.
_PROMISING_RATIO = 1.25  # A reduction that is worth checking on folds.
_MAX_PARAMETERS = 2048  # Twice the most rows that are searched.
_FOLD_COUNT = 5
_FOLD_WEIGHT = 0.7

Spectrum = tuple[np.ndarray, np.ndarray]


def learn_directions(
    rows: TrainingData, config: FitConfig, groups: Sequence[np.ndarray], baseline_error: float
) -> Candidate | None:
    """Return a GP on learned directions, unless it cannot beat the RMS error `baseline_error`.

    With `config.dim` it is always returned. `groups` are as in `predict_held_out`.
    """
    count, dim = rows.u.shape
    affordable = min(_MAX_DIRECTIONS, dim - 1, int(count / (_ROWS_PER_PARAMETER * dim)))
    if not (max_rank := max(affordable, config.dim or 0)):
        return None
    is_optional = config.dim is None
    initial = _fit_full_rank(rows, config)
    # This error ignores that the rotation was fitted, so it is optimistic.
    initial_error = Candidate(initial, predict_held_out(initial, groups)).error
    if is_optional and initial_error > baseline_error * _PROMISING_RATIO:
        return None
    member = _eliminate_directions(compute_model_spectrum(initial), max_rank, rows, config)
    learned = validate_directions(member, groups)
    if is_optional and learned.error * _PROMISING_RATIO > baseline_error:
        return None
    if learned.error * _DECISIVE_RATIO < baseline_error:
        spec = member.spec._replace(trend_widths=get_polynomial_widths(member.projection))
        polynomial = fit_member(member.projection, spec, rows, config, SINGLE_START)[0]
        richer = validate_directions(polynomial, groups)
        # A polynomial of high degree extrapolates badly, so it too must win decisively.
        return richer if richer.error * _DECISIVE_RATIO < learned.error else learned
    if count < _FOLD_COUNT or groups:
        return learned
    # Folds are pessimistic, since they learn from fewer rows; the linearisation is optimistic.
    folds = _predict_out_of_fold(member, rows, config)
    mean = _FOLD_WEIGHT * folds.mean + (1 - _FOLD_WEIGHT) * learned.held_out.mean
    return Candidate(member, folds._replace(mean=mean))


def validate_directions(member: Member, groups: Sequence[np.ndarray]) -> Candidate:
    """Return held-out predictions with the rotation linearised and integrated out."""
    jacobian = _compute_rotation_jacobian(member)[0]
    features = jacobian if jacobian.shape[1] <= _MAX_PARAMETERS else None
    return Candidate(member, predict_held_out(member, groups, features))


def optimize_directions(
    spectrum: Spectrum,
    rank: int,
    rows: TrainingData,
    config: FitConfig,
    start: np.ndarray | None = None,
) -> tuple[Member, float]:
    """Improve the first `rank` directions of `spectrum`, from hyperparameters `start` if given.

    Returns the GP on them, and its negative log evidence with the directions integrated out.
    """
    projection = make_eigenprojection(*spectrum, rank)
    spec = ModelSpec("learned", rank, 0, get_linear_widths(projection))
    budget = SINGLE_START if start is None else RESTART
    best, min_loss = fit_member(projection, spec, rows, config, budget, start)
    if rank * (len(projection.basis) - rank) > _MAX_PARAMETERS:
        return best, min_loss
    for _ in range(_MAX_STEPS):
        spectrum, occam_factor = _step_directions(best)
        projection = make_eigenprojection(*spectrum, rank)
        trial, loss = fit_member(projection, spec, rows, config, WARM_START, best.parameters)
        gain = min_loss - loss
        if gain > 0:
            best, min_loss = trial, loss
        if not gain > _MIN_GAIN:
            break
    return best, min_loss + occam_factor


def compute_model_spectrum(member: Member) -> Spectrum:
    """Return the eigenpairs of C_N of a GP's latent mean, over its own data."""
    gradients = np.asarray(compute_latent_gradients(member.process, member.data.x))
    return compute_spectrum(gradients[member.data.mask] @ member.projection.basis.T)


def _fit_full_rank(rows: TrainingData, config: FitConfig) -> Member:
    """Alternate between fitting a GP and rotating its inputs to the eigenbasis of its C_N."""
    projection = make_axis_projection(rows.u.shape[1])
    spec = ModelSpec("learned", None, 0, get_linear_widths(projection))
    member = fit_member(projection, spec, rows, config, WARM_START)[0]
    for _ in range(_INITIAL_ITERATIONS - 1):
        projection = make_eigenprojection(*compute_model_spectrum(member))
        member = fit_member(projection, spec, rows, config, WARM_START, member.parameters)[0]
    return member


def _eliminate_directions(
    spectrum: Spectrum, rank: int, rows: TrainingData, config: FitConfig
) -> Member:
    """Backward elimination from `rank` directions, which escapes most local optima."""
    best, min_loss = optimize_directions(spectrum, rank, rows, config)
    while rank > (config.dim or 1):
        spectrum = compute_model_spectrum(best)
        rank = config.dim or min(rank - 1, count_components(spectrum[0], 1 - 1e-4))
        smaller, loss = optimize_directions(spectrum, rank, rows, config, best.parameters)
        # Each eliminated parameter is worth one nat.
        allowance = rows.u.shape[1] * (cast(int, best.spec.rank) - rank)
        if loss > min_loss + allowance and config.dim is None:
            break
        best, min_loss = smaller, loss
    return best


def _predict_out_of_fold(member: Member, rows: TrainingData, config: FitConfig) -> HeldOut:
    """Predict each row in directions that were learned, from the start, without its fold."""
    indices, transform = np.arange(len(rows.y)), member.process.model.outputs
    mean, std = np.empty((2, len(indices)))
    for fold in range(_FOLD_COUNT):
        is_test = indices % _FOLD_COUNT == fold
        train = rows.take(~is_test)
        spectrum = compute_model_spectrum(_fit_full_rank(train, config))
        rotated = optimize_directions(spectrum, cast(int, member.spec.rank), train, config)[0]
        refitted = fit_member(
            rotated.projection, rotated.spec, rows, config, WARM_START, rotated.parameters
        )[0]
        held_out, own = predict_held_out(refitted).take(is_test), refitted.process.model.outputs
        # The fold has its own output transform, so its quantiles are mapped to the member's.
        limits = rows.y.min(), rows.y.max()
        low, middle, high = (
            transform(np.clip(own.inverse(held_out.mean + z * held_out.std), *limits))
            for z in (-1, 0, 1)
        )
        mean[is_test], std[is_test] = middle, np.maximum(high - middle, middle - low)
    return HeldOut(indices, mean, np.maximum(std, np.median(std) / 10))


def _compute_rotation_jacobian(member: Member) -> tuple[np.ndarray, np.ndarray]:
    """Return the latent mean's derivatives (N, (D - rank) rank) by the scaled rotation angles.

    Also returns its gradients (N, rank) along the kept directions.
    """
    z, mask, rank = np.asarray(member.data.x), member.data.mask, member.spec.rank
    gradients = np.asarray(compute_latent_gradients(member.process, z))[:, :rank] * mask[:, None]
    return _STEP_STD * (z[:, rank:, None] * gradients[:, None]).reshape(len(z), -1), gradients


def _step_directions(member: Member) -> tuple[Spectrum, float]:
    """Return the spectrum after one Gauss-Newton step, and Laplace's negative log Occam factor."""
    jacobian, gradients = _compute_rotation_jacobian(member)
    rank = gradients.shape[1]
    hessian = jacobian.T @ get_precision(member) @ jacobian + np.eye(jacobian.shape[1])
    step = _STEP_STD * np.linalg.solve(hessian, jacobian.T @ member.process.solution.weights)
    kept, others = np.hsplit(member.projection.basis, [rank])
    rotated = kept + others @ step.reshape(-1, rank)
    spectrum = compute_spectrum(gradients[member.data.mask] @ rotated.T)
    return spectrum, 0.5 * np.linalg.slogdet(hessian)[1]
