"""`fit` and `emulate`: the functions that build a `Surrogate`."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import jax

from jaxsurr import validation
from jaxsurr.emulation import arguments
from jaxsurr.emulation.component import Component
from jaxsurr.emulation.learner import EmulationLearner, validate_max_calls
from jaxsurr.emulation.surrogate import Surrogate, fit_runs
from jaxsurr.emulation.training_data import FitConfig, TrainingData
from jaxsurr.evaluation import CheckpointOption, EvaluationOptions
from jaxsurr.subspace import ActiveSubspace


def fit(
    x: Any,
    y: Any,
    gradients: Any = None,
    domain: Any = None,
    subspace: str | ActiveSubspace | None = "auto",
    *,
    dim: int | None = None,
    kernel: Any = None,
    objective: str = "marginal_likelihood",
    noise: Any = None,
    previous: Surrogate | None = None,
    output_transform: str | None = "auto",
    low_fidelity: tuple[Any, Any] | None = None,
) -> Surrogate:
    """Fit a Gaussian-process emulator to at most 20,480 rows.

    Args:
        x: Inputs (n, D), or a DataFrame or dict whose columns are matched by name. A text or
            categorical column is a `Categorical` input.
        y: Outputs (n,) or (n, m). A row that holds NaN is a failed run, and is left out.
        gradients: dy/dx, (n, D) or (n, m, D). Their noise is learned, so wrong ones do no harm.
        domain: The inputs' ranges, distributions, `Categorical`s or `Integer`s; by default, the
            range of the data.
        subspace: "auto" searches for active directions, interactions and input transforms, None
            uses the inputs as they are, "deep" learns a nonlinear encoder, and an
            `ActiveSubspace` gives the directions.
        dim: Keep exactly so many directions. By default the weak ones get long length scales, and
            an encoder has one output.
        kernel: "squared_exponential", "matern32", "matern52", "rational_quadratic" or a tinygp
            kernel; by default, several learned mixtures are tried.
        objective: What tunes the hyperparameters: "marginal_likelihood" or "cross_validation".
        noise: The standard deviation of y's noise, or one for each output; by default, learned.
        previous: A model to start from. With data of the same shape, nothing is compiled anew
            for as long as its structure still fits them.
        output_transform: "auto" tries a learned transform beside none, "log" models log y and so
            keeps every prediction positive, and None models y as it is.
        low_fidelity: `(x_low, y_low)`, runs of a cheaper model of the same outputs, at any points.

    >>> import numpy as np
    >>> x = np.random.default_rng(0).uniform(-1, 1, (30, 2))
    >>> model = fit(x, np.sin(x[:, 0] + x[:, 1]))
    >>> round(float(model.predict([0.2, 0.3])), 3)
    0.479
    """
    validation.require_x64()
    if previous is not None and not isinstance(previous, Surrogate):
        raise TypeError(f"previous must be a model from fit or emulate, not {previous!r}")
    inputs = arguments.choose_inputs(x, domain, subspace)
    runs = arguments.parse_runs(inputs, x, y, gradients)
    config = FitConfig(subspace, dim, kernel, objective, noise, output_transform)
    config = arguments.validate_config(inputs, runs.y, config)
    arguments.require_positive_outputs(runs, config, "y")
    low_rows = None
    if low_fidelity is not None:
        low_runs = arguments.parse_low_fidelity(low_fidelity, inputs, runs)
        arguments.require_positive_outputs(low_runs, config, "low_fidelity[1]")
        runs = runs._replace(failures=runs.failures + low_runs.failures)
        low_rows = low_runs.encode(inputs)
    starts = () if previous is None else _get_reusable(previous, runs.encode(inputs), config)
    arguments.warn_of_failures(runs.failures)
    return fit_runs(inputs, runs, config, starts, low_rows)


def emulate(
    f: Callable[..., Any],
    domain: Any,
    max_calls: int = 200,
    seed: int = 0,
    *,
    tolerance: float | None = None,
    output_transform: str | None = "auto",
    gradient: bool | str = "auto",
    workers: int | None = None,
    executor: Executor | None = None,
    batch_size: int | None = None,
    checkpoint: CheckpointOption = None,
    progress: bool = True,
    timeout: float | None = None,
) -> Surrogate:
    """Learn an emulator of `f`, which maps (D,) to a scalar or to (m,), from at most `max_calls`.

    This runs an `EmulationLearner`, which documents `domain`, `seed`, `tolerance` and
    `output_transform`. It warns if the calls run out before the `tolerance` is met. The other
    keywords are those of `jaxsurr.evaluation.EvaluationOptions`.

    >>> import jax.numpy as jnp
    >>> model = emulate(lambda x: jnp.sin(x[0] + x[1]), [(-1, 1)] * 5, max_calls=20)
    >>> model.subspace.dim
    1
    """
    validation.validate_callable(f, "f")
    options = EvaluationOptions(
        gradient,
        validate_max_calls(max_calls),
        workers,
        executor,
        batch_size,
        checkpoint,
        progress,
        timeout,
    )
    with EmulationLearner(
        domain, seed, tolerance=tolerance, output_transform=output_transform, checkpoint=checkpoint
    ) as learner:
        return learner._run(f, options)


def _get_reusable(
    previous: Surrogate, rows: TrainingData, config: FitConfig
) -> tuple[Component, ...]:
    """Return the previous model's components, if their specs apply under `config`."""
    before, now = ((data.u.shape[1], data.y.shape[1]) for data in (previous.rows, rows))
    if before != now:
        raise ValueError(f"previous has (inputs, outputs) = {before}, but the data have {now}")
    is_alike = _get_signature(previous.rows, previous.config) == _get_signature(rows, config)
    return previous.components if is_alike else ()


def _get_signature(rows: TrainingData, config: FitConfig) -> tuple[Any, ...]:
    subspace = "given" if isinstance(config.subspace, ActiveSubspace) else config.subspace
    kernel = jax.tree.structure(config.kernel)
    return subspace, config.dim, kernel, config.output_transform, rows.has_gradient.any()
