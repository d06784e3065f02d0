"""When the next iteration is due. It depends on the state alone, so a resumed run follows it."""

import numpy as np

from jaxsurr.gp import count_terms
from jaxsurr.inference import constants
from jaxsurr.inference.constants import ITERATIONS_PER_E_FOLD
from jaxsurr.inference.reports import InferenceState


def compute_refit_interval(state: InferenceState) -> int:
    """Return the number of new rows that the next iteration waits for: a few percent, or one."""
    model, report, request = state.model, state.report, state.request
    if report is None or request is None:
        return 1
    if not report.needs_points:
        return 1 + model.row_count // ITERATIONS_PER_E_FOLD
    if request.exploration_count or all(each.is_exact for each in report.diagnostics):
        return int(np.clip(request.exploration_count, 1, constants.MAX_EXPLORATION_BATCH))

    # Refits are more frequent near the end, and where a whole batch would test one extrapolation.
    region, dim = model.regions[request.priorities.argmax()], model.subspace.rank
    is_nearly_converged = request.priorities.max() < constants.NEAR_CONVERGENCE_RATIO
    is_fast = is_nearly_converged or region.is_extrapolation_dominated
    rate, row_count = constants.FAST_REFIT_RATE if is_fast else 1, len(region.row_indices)
    if model.observations.gradients is None:
        interval = 1 + row_count // (rate * ITERATIONS_PER_E_FOLD)
        determining_count = count_terms(dim, 2) + 1
    else:  # With gradients an iteration is expensive, and each row tests one direction.
        interval = 1 + max(row_count // (rate * (ITERATIONS_PER_E_FOLD // 2)), dim // 8)
        determining_count = dim + 2
    # At `determining_count` rows, a Gaussian likelihood is known exactly.
    remaining = determining_count - model.row_count
    return min(interval, remaining) if remaining > 0 else interval
