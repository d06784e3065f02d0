"""`EmulationLearner`: the loop of `emulate`, driven by ask and tell."""

import functools
import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Self

import numpy as np

from jaxsurr import validation
from jaxsurr.emulation import arguments, tables
from jaxsurr.emulation.discrete import Discrete, decode_points
from jaxsurr.emulation.input_space import as_input_space
from jaxsurr.emulation.strategy import EmulationStrategy
from jaxsurr.emulation.surrogate import Surrogate
from jaxsurr.emulation.training_data import MAX_ROWS, FitConfig
from jaxsurr.evaluation import (
    CheckpointOption,
    EvaluationError,
    EvaluationLog,
    EvaluationOptions,
    run_evaluations,
)


class EmulationLearner:
    """Learns an emulator from runs that you make: `ask` for points, then `tell` their outputs.

    Each point is chosen to reduce the integrated variance under the domain's distribution, and
    regions where runs fail are avoided. `tell` also takes runs that you already have.

    Args:
        domain: A list, or a dict by name, of `(low, high)` pairs, NumPyro or SciPy distributions,
            `Categorical`s and `Integer`s. With either of the last two, points are object arrays
            of your labels, ints and floats.
        seed: The same seed and the same results, in the same order, give the same points.
        tolerance: The learner is `finished` once the RMS error over each output's standard
            deviation is below this, both by its own estimate and on new points.
        output_transform: As in `fit`. Under "log", an output that is not positive is a failure.
        checkpoint: A file that keeps every run and pending point, and that `emulate` can resume.
            It is locked until `close`.

    >>> learner = EmulationLearner([(-1, 1)] * 2)
    >>> x = learner.ask(20)
    >>> learner.tell(x, np.sin(x[:, 0] + x[:, 1]))
    >>> round(float(learner.surrogate().predict([0.2, 0.3])), 2)
    0.48
    """

    def __init__(
        self,
        domain: Any,
        seed: int = 0,
        *,
        tolerance: float | None = None,
        output_transform: str | None = "auto",
        checkpoint: CheckpointOption = None,
    ) -> None:
        validation.require_x64()
        inputs, seed = as_input_space(domain, "domain"), validation.validate_seed(seed)
        if tolerance is not None:
            tolerance = validation.validate_positive(tolerance, "tolerance")
        validation.validate_option(
            output_transform, "output_transform", arguments.OUTPUT_TRANSFORMS
        )
        self._inputs, self._tolerance, self._checkpoint = inputs, tolerance, checkpoint
        self._output_names: tuple[str, ...] | None = None
        identity = f"inputs {list(inputs.kinds)}" if any(inputs.kinds) else None
        self._log = EvaluationLog(
            inputs.domain, checkpoint, "emulate", scalar=False, run_identity=identity
        )
        config = FitConfig(output_transform=output_transform)
        self._strategy = EmulationStrategy(self._log, inputs, config, seed, tolerance)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: Any) -> None:
        self._log.__exit__(*raised)
        self._decode_paid_calls(raised[1])

    def __repr__(self) -> str:
        return f"EmulationLearner({self.num_calls} calls, {len(self.pending)} pending)"

    @property
    def pending(self) -> np.ndarray:
        """The points (p, D) that were asked for and not yet told."""
        return self._inputs.decode(self._log.pending)

    @property
    def num_calls(self) -> int:
        return self._log.num_calls

    @property
    def finished(self) -> bool:
        """Whether the tolerance is met, or a discrete domain has no new point left."""
        validation.require_x64()
        return self._strategy.finished

    def ask(self, n: int = 1) -> np.ndarray:
        """Return the next `n` distinct points (n, D); fewer only if a discrete domain runs out."""
        validation.require_x64()
        count = validation.validate_integer(n, "n")
        if len(self._log) + len(self._log.pending) + count > MAX_ROWS:
            raise ValueError(f"n={count} would take the learner past {MAX_ROWS:,} rows")
        points = self._strategy.ask(count)
        while len(points) < count and len(more := self._strategy.ask(count - len(points))):
            points = np.vstack([points, more])
        return self._inputs.decode(points)

    def tell(self, x: Any, values: Any, gradients: Any = None) -> None:
        """Record outputs (n,) or (n, m), in any order, whether or not their points were asked for.

        NaN says that the run failed, or that it was lost. On bad input nothing is recorded.
        """
        points, names = self._inputs.parse(x, "x"), None
        arguments.validate_row_count(len(self._log) + len(points), "x, with the earlier rows,")
        if gradients is not None and self._inputs.has_labels:
            raise ValueError("gradients cannot be used with a categorical input")
        if len(points) > 1:
            tables.require_same_index(x=x, values=values, gradients=gradients)
        if hasattr(values, "columns"):
            values, names = tables.parse_outputs(
                values, len(points), "values", self._output_names, allow_no_value=True
            )
        pending_count, row_count = len(self._log.pending), len(self._log)
        self._log.record(points, values, gradients)
        self._output_names = names or self._output_names
        if len(self._log) - row_count > pending_count - len(self._log.pending):
            self._strategy.discard_plan()

    def run(
        self,
        f: Callable[..., Any],
        max_calls: int = 200,
        *,
        gradient: bool | str = "auto",
        workers: int | None = None,
        executor: Executor | None = None,
        batch_size: int | None = None,
        progress: bool = True,
        timeout: float | None = None,
    ) -> Surrogate:
        """Continue as `emulate` does, until `max_calls` runs exist, told ones included."""
        options = EvaluationOptions(
            gradient,
            validate_max_calls(max_calls),
            workers,
            executor,
            batch_size,
            self._checkpoint,
            progress,
            timeout,
        )
        return self._run(validation.validate_callable(f, "f"), options)

    def surrogate(self) -> Surrogate:
        """Return a model of all runs so far. This does not change the points that follow."""
        validation.require_x64()
        model = self._strategy.fit_model(len(self._log))
        failures = self._strategy.get_runs(len(self._log)).failures
        if model is None:
            cause = f": {failures[0].reason}" if failures else "; tell some first"
            raise EvaluationError(f"none of the {len(self._log)} runs gave a usable value{cause}")
        return replace(
            model, num_calls=self.num_calls, failed_points=failures, output_names=self._output_names
        )

    def close(self) -> None:
        """Unlock the checkpoint."""
        self._log.close()

    def _run(self, f: Callable[..., Any], options: EvaluationOptions) -> Surrogate:
        kinds = self._inputs.kinds
        if any(kinds):
            if options.gradient not in ("auto", False):
                raise ValueError(f"gradient={options.gradient!r} needs continuous inputs only")
            f, options = (
                functools.partial(_call_decoded, f, kinds),
                replace(options, gradient=False),
            )
        run_evaluations(f, self._strategy, options, scalar=False)
        model = self.surrogate()
        if self._tolerance is not None and not self._strategy.finished:
            warnings.warn(
                f"max_calls={options.max_calls} ran out before tolerance={self._tolerance:g} was "
                f"confirmed; the expected relative error is {np.max(model.error):.2g}",
                stacklevel=3,
            )
        return model

    def _decode_paid_calls(self, error: BaseException | None) -> None:
        calls = getattr(error, "paid_calls", None)
        if calls is not None and calls.x.dtype != object:
            vars(error)["paid_calls"] = calls._replace(x=self._inputs.decode(calls.x))


def validate_max_calls(max_calls: Any) -> int:
    count = validation.validate_integer(max_calls, "max_calls")
    if count > MAX_ROWS:
        raise ValueError(f"max_calls must be at most {MAX_ROWS:,}, the most rows that fit takes")
    return count


def _call_decoded(f: Callable[..., Any], kinds: tuple[Discrete | None, ...], x: np.ndarray) -> Any:
    return f(decode_points(np.asarray(x), kinds))
