"""Pools run evaluation tasks: in this thread, under `vmap`, on local workers or on an executor."""

from jaxsurr.evaluation.evaluator import FunctionEvaluator
from jaxsurr.evaluation.options import EvaluationOptions
from jaxsurr.evaluation.pools.executor import ExecutorPool
from jaxsurr.evaluation.pools.protocol import Pool
from jaxsurr.evaluation.pools.serial import SerialPool
from jaxsurr.evaluation.pools.vectorized import VectorizedPool

__all__ = ["Pool", "create_pool"]


def create_pool(evaluator: FunctionEvaluator, options: EvaluationOptions) -> Pool:
    if options.workers is not None or options.executor is not None:
        return ExecutorPool(evaluator, options)
    if (options.batch_size or 1) > 1 and options.timeout is None:
        return VectorizedPool(evaluator, options)
    return SerialPool(evaluator, options)
