"""The one Gaussian process: pure functions of arrays, shared by emulation and inference.

model = GPPrior(inputs, outputs, as_kernel("matern52"), log_amplitude, trend)
data = make_padded_data(x, y, gradients, directions)
optima, losses = fit_hyperparameters(model, data, starts, evaluations)
process = condition_gp(set_parameters(model, optima[losses.argmin()]), data)
process.predict(x).mean  # under jit
"""

from jaxsurr.gp.batch_selection import select_batch
from jaxsurr.gp.conditioned import ConditionedGP, Prediction, condition_gp, predict_leave_one_out
from jaxsurr.gp.data import Data, compute_padded_size, make_padded_data, pad
from jaxsurr.gp.fit import OBJECTIVES, fit_hyperparameters
from jaxsurr.gp.hyperparameters import (
    Array,
    Hyperparameter,
    get_parameters,
    make_hyperparameter,
    set_parameters,
)
from jaxsurr.gp.kernels import Kernel, as_kernel
from jaxsurr.gp.prior import GPPrior, ScaledInputs, ScaledOutputs
from jaxsurr.gp.trend import Trend, count_terms

__all__ = [
    "OBJECTIVES",
    "Array",
    "Data",
    "Hyperparameter",
    "Kernel",
    "GPPrior",
    "Prediction",
    "ConditionedGP",
    "ScaledInputs",
    "ScaledOutputs",
    "Trend",
    "as_kernel",
    "compute_padded_size",
    "select_batch",
    "condition_gp",
    "fit_hyperparameters",
    "make_hyperparameter",
    "predict_leave_one_out",
    "count_terms",
    "get_parameters",
    "pad",
    "make_padded_data",
    "set_parameters",
]
