"""The evaluation options, which mean the same in every entry point that calls the function."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxsurr import validation
from jaxsurr.io import archive

CheckpointOption = archive.PathLike | Literal[False] | None


@dataclass(frozen=True)
class EvaluationOptions:
    """How to call the user's function.

    Attributes:
        gradient: "auto" differentiates a function that returns a JAX array, True requires that,
            False never traces, and "returned" says that it returns (value, gradient).
        max_calls: The maximum number of calls; None sets no limit.
        workers: A number of local processes.
        executor: Any `concurrent.futures.Executor`, instead of `workers`. It is left open.
        batch_size: The calls in flight; by default, one for each worker.
        checkpoint: A file that keeps every call, and from which the same run resumes. With
            None, a long run keeps a recovery checkpoint in the user's state directory; False
            turns that off.
        progress: Whether a long run shows a progress bar.
        timeout: The seconds after which a call is recorded as a failure; None sets no limit.
    """

    gradient: bool | str = "auto"
    max_calls: int | None = None
    workers: int | None = None
    executor: Executor | None = None
    batch_size: int | None = None
    checkpoint: CheckpointOption = None
    progress: bool = True
    timeout: float | None = None

    def __post_init__(self) -> None:
        for name, choices in ("gradient", ("auto", "returned")), ("progress", ()):
            value = getattr(self, name)
            value = bool(value) if isinstance(value, np.bool_) else value
            object.__setattr__(
                self, name, validation.validate_option(value, name, (*choices, True, False))
            )
        for name in "max_calls", "workers", "batch_size":
            if getattr(self, name) is not None:
                object.__setattr__(
                    self, name, validation.validate_integer(getattr(self, name), name)
                )
        if self.timeout is not None:
            timeout = validation.validate_positive(self.timeout, "timeout")
            object.__setattr__(self, "timeout", timeout)
        if self.checkpoint is not None and self.checkpoint is not False:
            archive.as_path(self.checkpoint, "checkpoint")
        if self.executor is None:
            return
        if self.workers is not None:
            raise ValueError("give workers or executor, not both; batch_size limits an executor")
        if not isinstance(self.executor, Executor):
            raise TypeError(
                f"executor must be a concurrent.futures.Executor, not {self.executor!r}; "
                "for a Dask client, pass client.get_executor()"
            )
