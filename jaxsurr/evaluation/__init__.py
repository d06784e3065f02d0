"""The one layer that calls the user's function: derivatives, failures, workers, checkpoints."""

from jaxsurr.evaluation.driver import run_evaluations
from jaxsurr.evaluation.errors import CheckpointError, EvaluationError
from jaxsurr.evaluation.log import CompletedEvaluations, EvaluationLog
from jaxsurr.evaluation.options import CheckpointOption, EvaluationOptions
from jaxsurr.evaluation.strategy import FixedPoints, Strategy
from jaxsurr.evaluation.table import Failure

__all__ = [
    "EvaluationOptions",
    "CheckpointError",
    "CheckpointOption",
    "EvaluationError",
    "Failure",
    "FixedPoints",
    "EvaluationLog",
    "CompletedEvaluations",
    "Strategy",
    "run_evaluations",
]
