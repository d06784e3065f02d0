"""Posterior and evidence by active learning."""

from jaxsurr.inference.api import ConvergenceWarning, calibrate, infer
from jaxsurr.inference.learner import Learner
from jaxsurr.inference.results.posterior import Posterior
from jaxsurr.inference.strategy import GradientWarning

__all__ = ["ConvergenceWarning", "GradientWarning", "Learner", "Posterior", "calibrate", "infer"]
