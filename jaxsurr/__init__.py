"""Active subspaces, Gaussian-process emulators and posteriors from few expensive calls."""

import jax

jax.config.update("jax_enable_x64", True)

from jaxsurr import adapters as adapters
from jaxsurr import metrics
from jaxsurr.emulation import (
    Categorical,
    CrossValidation,
    EmulationLearner,
    Integer,
    SobolIndices,
    Surrogate,
    emulate,
    fit,
)
from jaxsurr.evaluation import CheckpointError, EvaluationError, Failure
from jaxsurr.inference import (
    ConvergenceWarning,
    GradientWarning,
    Learner,
    Posterior,
    calibrate,
    infer,
)
from jaxsurr.loading import load
from jaxsurr.subspace import ActiveSubspace, active_subspace

__all__ = [
    "ActiveSubspace",
    "Categorical",
    "CheckpointError",
    "ConvergenceWarning",
    "CrossValidation",
    "EmulationLearner",
    "EvaluationError",
    "Failure",
    "GradientWarning",
    "Integer",
    "Learner",
    "Posterior",
    "SobolIndices",
    "Surrogate",
    "active_subspace",
    "calibrate",
    "emulate",
    "fit",
    "infer",
    "load",
    "metrics",
]
