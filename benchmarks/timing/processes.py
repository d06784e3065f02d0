"""Timed cases of a whole process. The cold trial fills the compilation cache for the warm ones."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from itertools import repeat

import numpy as np

import jaxsurr
from benchmarks.timing.case import Case, Trial, make_cpu_baseline

_IMPORT_LIBRARIES = "import jax, numpyro, scipy.stats"
_INFER = """
import jaxsurr
from benchmarks.inference.problems.synthetic import gauss4

problem = gauss4()
jaxsurr.infer(problem.evaluate_numpy, problem.make_prior(), progress=False)
"""
_QUEUE_STEP = """
import numpy as np
import jaxsurr

learner = jaxsurr.Learner([(-5, 5)] * {dim}, checkpoint="run.sqlite")
x = learner.pending
learner.tell(x, -8 * np.sqrt(1 + (x - 0.3) ** 2).sum(axis=1))
learner.ask(4)
learner.close()
"""


def time_script(script: str, count: int, dim: int) -> Iterator[Trial]:
    return repeat(Trial(partial(subprocess.check_call, [sys.executable, "-c", script])))


def time_queue_step(count: int, dim: int) -> Iterator[Trial]:
    """Reopen a checkpoint of `count` points, tell the pending ones and ask for more."""
    learner = jaxsurr.Learner([(-5, 5)] * dim, checkpoint="run.sqlite")
    for _ in range(10):
        x = learner.ask(max(count // 10, 1))
        learner.tell(x, -8 * np.sqrt(1 + (x - 0.3) ** 2).sum(axis=1))
    learner.ask(4)
    learner.close()
    return time_script(_QUEUE_STEP.format(dim=dim), count, dim)


CASES = {
    "import": Case(partial(time_script, "import jaxsurr"), "nothing", ((1, 1),)),
    "import-libraries": make_cpu_baseline(
        partial(time_script, _IMPORT_LIBRARIES), "nothing", ((1, 1),), baseline_for="import"
    ),
    "infer-process": Case(partial(time_script, _INFER), "nothing", ((1, 4),)),
    "queue-step": Case(time_queue_step, "calls so far", ((200, 2), (1_000, 2))),
}
