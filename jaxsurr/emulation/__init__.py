"""Emulators: `fit` learns one from data, and `emulate` from evaluations that it chooses."""

from jaxsurr.emulation.api import emulate, fit
from jaxsurr.emulation.cross_validation import CrossValidation
from jaxsurr.emulation.discrete import Categorical, Integer
from jaxsurr.emulation.learner import EmulationLearner
from jaxsurr.emulation.sobol import SobolIndices
from jaxsurr.emulation.surrogate import Surrogate

__all__ = [
    "Categorical",
    "CrossValidation",
    "EmulationLearner",
    "Integer",
    "SobolIndices",
    "Surrogate",
    "emulate",
    "fit",
]
