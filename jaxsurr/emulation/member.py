"""`Member`: one GP for one scalar output, fitted in a given projection."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr import gp
from jaxsurr.emulation.priors import ModelSpec, make_prior
from jaxsurr.emulation.projection import InputProjection
from jaxsurr.emulation.training_data import FitConfig, TrainingData
from jaxsurr.gp import Array
from jaxsurr.gp.conditioned import condition_large_gp
from jaxsurr.gp.hyperparameters import list_hyperparameters
from jaxsurr.gp.kernels import AnovaKernel
from jaxsurr.io.serialization import register_type
from jaxsurr.runtime import devices
from jaxsurr.runtime.compilation import compile_function
from jaxsurr.subspace import compute_spectrum, count_components


class OptimizerBudget(NamedTuple):
    """The most rows that tune the hyperparameters, and the loss evaluations from each start."""

    row_count: int
    evaluations: tuple[int, ...]  # One for each of _STARTS.


MULTI_START = OptimizerBudget(256, (80, 60, 40, 60))
SINGLE_START = OptimizerBudget(256, (60, 0, 0, 0))
RESTART = OptimizerBudget(256, (12, 20, 0, 0))  # After a change that may turn signal into noise.
WARM_START = OptimizerBudget(256, (10, 0, 0, 0))
TWO_STARTS = OptimizerBudget(256, (45, 0, 45, 0))
REFINEMENT = OptimizerBudget(1024, (15, 0, 0, 0))
# Raw values of the length scale, the mixture logit and the noise. An optimization seldom moves
# from a rough to a smooth kernel, or from a large to a small noise.
_STARTS = ((-0.7, -2.0, 0.0), (0.0, 0.0, 1.0), (-1.5, 0.5, 0.0), (-0.3, -4.0, -4.0))
_MAX_TUNING_DERIVATIVES = 512
_MAX_DERIVATIVES = 3072  # Observed derivatives: points times directions.
_MAX_ROWS_WITH_DERIVATIVES = 8192  # Beside more values, derivatives add little but memory.
_MAX_UNSTAGED_OBSERVATIONS = 4096  # More are conditioned on in stages, to save memory.
_LOSS_TOLERANCE = 0.02  # nats


@register_type("Member")
class Member(NamedTuple):
    """A GP, conditioned on `data`, whose inputs are already projected."""

    spec: ModelSpec
    projection: InputProjection
    data: gp.Data
    process: gp.ConditionedGP

    @property
    def parameters(self) -> np.ndarray:
        return gp.get_parameters(self.process.model)

    @property
    def effective_dim(self) -> int:
        """The number of coordinates that hold 99% of the squared inverse length scales."""
        log_scales = self.process.model.inputs.log_scales
        return count_components(np.sort(np.exp(2 * (log_scales - log_scales.max())))[::-1], 0.99)


def fit_member(
    projection: InputProjection,
    spec: ModelSpec,
    rows: TrainingData,
    config: FitConfig,
    budget: OptimizerBudget,
    start: np.ndarray | None = None,
) -> tuple[Member, float]:
    """Tune the hyperparameters on the first rows, and condition on all.

    `start`, from a GP of the same structure, replaces the first of the starting points. Also
    returns the negative log posterior.
    """
    model = make_prior(projection, spec, np.asarray(projection(rows.u)), rows.y, config)
    starts = np.array([_make_start(model, *raw_values) for raw_values in _STARTS])
    # A noise profile's parameters come last, and may be new.
    sizes = starts.shape[1], len(gp.get_parameters(model._replace(noise_profile=None)))
    if start is not None and len(start) in sizes:
        is_free = np.concatenate([np.ravel(node.scale > 0) for node in list_hyperparameters(model)])
        starts[0, : len(start)] = start * is_free[: len(start)]
    data = make_observations(projection, spec, rows)
    row_count = budget.row_count if devices.is_cpu_default() else REFINEMENT.row_count
    optima, losses = gp.fit_hyperparameters.optimized(
        model,
        _take_first_rows(data, row_count),
        starts,
        np.array(budget.evaluations),
        _LOSS_TOLERANCE,
        config.objective,
    )
    model = gp.set_parameters(model, optima[losses.argmin()])
    return Member(spec, projection, data, condition_prior(model, data)), float(losses.min())


def condition_prior(model: gp.GPPrior, data: gp.Data) -> gp.ConditionedGP:
    """Condition `model` on `data` of any size."""
    is_large = data.num_observations > _MAX_UNSTAGED_OBSERVATIONS
    return (condition_large_gp if is_large else gp.condition_gp)(model, data)


def make_observations(projection: InputProjection, spec: ModelSpec, rows: TrainingData) -> gp.Data:
    """Return the projected rows, with derivatives along the leading eigenvectors of C_N."""
    z, count = np.asarray(projection(rows.u)), spec.derivative_count
    if not count or rows.gradients is None or len(z) > _MAX_ROWS_WITH_DERIVATIVES:
        return gp.make_padded_data(z, rows.y)
    gradients = rows.gradients @ projection.basis
    kept = gradients[rows.has_gradient] * (np.arange(z.shape[1]) < (spec.rank or z.shape[1]))
    directions = compute_spectrum(kept)[1][:, :count].T
    return gp.make_padded_data(z, rows.y, gradients, directions, None, _MAX_DERIVATIVES // count)


@compile_function()
def compute_latent_gradients(process: gp.ConditionedGP, z: Array) -> Array:
    """Return the gradient (n, r) of the latent mean at each row of z (n, r)."""
    return jax.grad(lambda points: jnp.sum(process.mean(points)))(z)


def _make_start(model: gp.GPPrior, length: float, mixture_logit: float, noise: float) -> np.ndarray:
    """Return the parameter vector with these raw values, and zeros elsewhere."""
    radial = model.kernel.radial if isinstance(model.kernel, AnovaKernel) else model.kernel
    raw_values = {
        id(model.inputs.log_kernel_length): length,
        id(model.inputs.log_anova_lengths): 1.5 * length,
        id(model.outputs.log_noise): noise,
        id(getattr(radial, "mixture_logit", None)): mixture_logit,
    }
    nodes = list_hyperparameters(model)
    return np.concatenate(
        [np.ravel((node.scale > 0) * raw_values.get(id(node), 0.0)) for node in nodes]
    )


def _take_first_rows(data: gp.Data, row_count: int) -> gp.Data:
    subset = gp.Data(data.x[:row_count], data.y[:row_count], data.mask[:row_count])
    if data.derivatives is None:
        return subset
    directions, values, mask = data.derivatives
    count = min(row_count, _MAX_TUNING_DERIVATIVES // len(directions))
    return subset._replace(
        derivatives=data.derivatives._replace(values=values[:count], mask=mask[:count])
    )
