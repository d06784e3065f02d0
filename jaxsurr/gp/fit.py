"""Maximum a posteriori hyperparameters, by multi-start L-BFGS."""

from jaxsurr.gp.data import Data
from jaxsurr.gp.hyperparameters import Array, set_parameters
from jaxsurr.gp.lbfgs import minimise_lbfgs
from jaxsurr.gp.linalg import compute_cross_validation_loss, compute_marginal_loss
from jaxsurr.gp.prior import GPPrior, assemble
from jaxsurr.runtime.compilation import compile_function
from jaxsurr.runtime.devices import batch_map

OBJECTIVES = ("marginal_likelihood", "cross_validation")
PRIOR_DEGREES_OF_FREEDOM = 5.0


def compute_negative_log_prior(parameters: Array) -> Array:
    """The negative log Student t prior of `parameters` (..., P), on the host or under jit."""
    log1p, freedom = parameters.__array_namespace__().log1p, PRIOR_DEGREES_OF_FREEDOM
    return 0.5 * (freedom + 1) * log1p(parameters**2 / freedom).sum(-1)


@compile_function("objective")
def fit_hyperparameters(
    model: GPPrior,
    data: Data,
    starts: Array,
    evaluations: Array,
    tolerance: float = 0.01,
    objective: str = "marginal_likelihood",
    step_scales: Array | float = 1.0,
) -> tuple[Array, Array]:
    """Runs L-BFGS from each row of `starts`, for at most that row's number of `evaluations`.

    Returns the optima (starts, P) and their losses (starts,), prior included. A run that was
    given no evaluations, or met no finite loss, has a loss of inf. `step_scales` (P,) is a
    diagonal preconditioner, which should be small for a stiff parameter.
    """

    def loss(scaled: Array) -> Array:
        parameters = scaled * step_scales
        system = assemble(set_parameters(model, parameters), data)
        if objective == "cross_validation":
            return compute_negative_log_prior(parameters) + compute_cross_validation_loss(
                system, data
            )
        return compute_negative_log_prior(parameters) + compute_marginal_loss(system)

    runs = starts / step_scales, evaluations
    optima, losses = batch_map(lambda run: minimise_lbfgs(loss, run[0], run[1], tolerance), runs)
    return optima * step_scales, losses
