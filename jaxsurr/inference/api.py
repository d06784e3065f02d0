"""`infer` and `calibrate`, which call the user's function for a `Learner`."""

import warnings
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import fields, replace
from typing import Any

import numpy as np

from jaxsurr import validation
from jaxsurr.domain import parse_prior
from jaxsurr.evaluation import CheckpointOption, EvaluationOptions, run_evaluations
from jaxsurr.inference import parameters
from jaxsurr.inference.constants import (
    MAX_SAMPLING_ATTEMPTS,
    MAX_SUBSPACE_RANK,
)
from jaxsurr.inference.learner import Learner
from jaxsurr.inference.results.derived import describe_derived_errors
from jaxsurr.inference.results.posterior import Posterior, validate_sample_count
from jaxsurr.inference.strategy import GRADIENTS_REQUIRED


class ConvergenceWarning(UserWarning):
    """`infer` or `calibrate` returned its best answer, which has not passed every check."""


def compute_default_budget(dim: int) -> int:
    return 400 + 100 * min(dim, 12)


def infer(
    log_likelihood: Callable[[Any], Any],
    prior: Any,
    seed: int = 0,
    *,
    num_samples: int = 10_000,
    gradient: bool | str = "auto",
    max_calls: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    batch_size: int | None = None,
    checkpoint: CheckpointOption = None,
    progress: bool = True,
    timeout: float | None = None,
    **options: Any,
) -> Posterior:
    """The posterior and the evidence of an expensive likelihood, from as few calls as possible.

    A GP learns the log-likelihood at points chosen by Bayesian active posterior estimation
    (Kandasamy et al. 2015), until its predictions come true. NUTS then samples the GP.

    Args:
        log_likelihood: maps an array of shape (D,) to a number, without the prior; or to a dict
            of "log_likelihood" and derived parameters, which are emulated at the draws.
        prior: a list, or a dict by name, of `(low, high)` pairs, NumPyro or SciPy distributions,
            and numbers, which are fixed parameters.
        seed: in a serial run, the same seed gives the same result.
        num_samples: the number of posterior draws.
        gradient: "auto" differentiates a function that returns a JAX array, True insists on it,
            False never traces, and "returned" says that it returns (value, gradient).
        max_calls: the budget. By default 400 + 100 D, and at most 1,600.
        workers, executor, batch_size: local processes, or any executor, and the calls in flight.
        checkpoint: a file that keeps every call. Run the same call again to resume from it.
            By default a long run keeps a recovery checkpoint, which False turns off.
        progress: whether a long run shows a progress bar.
        timeout: the seconds after which a call is recorded as a failure.
        **options: `Learner`'s acquisition, kernel, design, num_initial, start, start_scale,
            periodic, noise and log_prior.

    >>> posterior = infer(lambda x: -0.5 * x @ x, [(-5, 5), (-5, 5)])
    >>> posterior.converged
    True
    """
    validation.validate_callable(log_likelihood, "log_likelihood")
    if unexpected := sorted({"observed", "sigma", "nuisance"} & options.keys()):
        raise TypeError(f"infer takes no {unexpected[0]}=; calibrate does")
    evaluation_options = EvaluationOptions(
        gradient, max_calls, workers, executor, batch_size, checkpoint, progress, timeout
    )
    return _run_learner(log_likelihood, prior, seed, num_samples, evaluation_options, options)


def calibrate(
    simulator: Callable[[Any], Any],
    prior: Any,
    seed: int = 0,
    *,
    observed: Any = None,
    sigma: Any = None,
    log_likelihood: Callable[..., Any] | None = None,
    nuisance: Any = None,
    num_samples: int = 10_000,
    **options: Any,
) -> Posterior:
    """The posterior and the evidence of a simulator's parameters, by emulating its outputs.

    One GP learns all outputs, and the cheap likelihood is applied to its predictions. Each call
    then gives m numbers where `infer` gets one.

    Args:
        simulator: Maps an array of shape (D,) to outputs (m,), or to a dict of "outputs" and
            derived parameters. Jacobians (m, D) come from JAX, or with gradient="returned".
        prior: As in `infer`.
        seed: In a serial run, the same seed gives the same result.
        observed: The data (m,). NaN is a missing value.
        sigma: Their normal errors: one standard deviation, m of them, or a covariance (m, m).
            Without it, one standard deviation is inferred as a last parameter. Its prior is
            `nuisance`, or else log-uniform from 1e-6 to 10 times the RMS of `observed`.
        log_likelihood: In place of `sigma`, a cheap f(outputs, nuisance_values) of two arrays.
            `observed` then only serves `plot_fit`.
        nuisance: The prior of parameters that only the likelihood sees. They follow the others in
            the result, and cost no call.
        num_samples: The number of posterior draws.
        **options: The other keywords of `infer`. A checkpoint holds the outputs, so it also serves
            a later run with other data or another likelihood.

    >>> import numpy as np
    >>> times = np.linspace(0, 1, 5)
    >>> prior = {"intercept": (-5, 5), "slope": (-5, 5)}
    >>> posterior = calibrate(lambda x: x[0] + x[1] * times, prior, observed=times, sigma=0.1)
    >>> posterior.converged, posterior.samples.mean(axis=0).round(1) + 0
    (True, array([0., 1.]))
    """
    validation.validate_callable(simulator, "simulator")
    if observed is None and log_likelihood is None:
        raise ValueError("give observed=, or log_likelihood= as a function of the outputs")
    names = [each.name for each in fields(EvaluationOptions) if each.name in options]
    evaluation_options = EvaluationOptions(**{name: options.pop(name) for name in names})
    options |= {
        "observed": observed,
        "sigma": sigma,
        "log_likelihood": log_likelihood,
        "nuisance": nuisance,
    }
    return _run_learner(simulator, prior, seed, num_samples, evaluation_options, options)


def _select_uncertain_draws(posterior: Posterior, input_count: int) -> np.ndarray:
    """Return the free coordinates (k, `input_count`) of draws from the least certain tenth."""
    surrogate, draws = posterior.surrogate, np.unique(posterior.samples, axis=0)
    order = np.argsort(-surrogate.std(draws))[: 1 + len(draws) // 10]
    selected = order[:: 1 + len(order) // (min(input_count, MAX_SUBSPACE_RANK) + 4)]
    return surrogate.parameterisation.to_coordinates(draws[selected])[:, :input_count]


def _run_learner(
    function: Callable[[Any], Any],
    prior: Any,
    seed: int,
    sample_count: int,
    evaluation_options: EvaluationOptions,
    options: dict[str, Any],
) -> Posterior:
    """Call `function` for a `Learner` with these `options` until it finishes."""
    prior, gradient = parse_prior(prior), evaluation_options.gradient
    dim = prior.parameterisation.domain.dim
    function = parameters.wrap_function(function, prior.parameterisation, gradient)
    validate_sample_count(sample_count, dim, "num_samples")
    budget = evaluation_options.max_calls or compute_default_budget(dim)
    evaluation_options = replace(evaluation_options, max_calls=budget)
    if dim > MAX_SUBSPACE_RANK and gradient is False:
        raise ValueError(GRADIENTS_REQUIRED.format(dim=dim))
    with Learner(prior, seed, checkpoint=evaluation_options.checkpoint, **options) as learner:
        strategy, is_scalar = learner._derived_strategy, learner._setup is None
        noise_scale = options.get("noise") if is_scalar else None
        for remaining_count in reversed(range(MAX_SAMPLING_ATTEMPTS)):
            run_evaluations(
                function, strategy, evaluation_options, scalar=is_scalar, noise_scale=noise_scale
            )
            posterior = learner.posterior(sample_count)
            # The chains can find mass that the particles missed, and that no call has tested.
            is_refuted = learner.converged and not posterior.converged
            if not (is_refuted and remaining_count and learner.num_calls < budget):
                break
            strategy.log.reserve(_select_uncertain_draws(posterior, dim))
    if not posterior.converged:
        advice = "" if learner.finished else f". All of max_calls={budget} were spent"
        warnings.warn(f"{posterior.message}{advice}", ConvergenceWarning, stacklevel=3)
    elif message := describe_derived_errors(posterior.derived_errors):
        warnings.warn(message, stacklevel=3)
    return posterior
