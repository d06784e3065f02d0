"""`Learner`: inference by ask and tell."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np

from jaxsurr import gp, validation
from jaxsurr.domain import DESIGNS, parse_prior
from jaxsurr.evaluation import CheckpointOption, EvaluationLog
from jaxsurr.inference import parameters
from jaxsurr.inference.arguments import validate_periodic, validate_start, validate_start_scale
from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.constants import (
    MAX_ASK_COUNT,
    MAX_INPUTS,
    SAMPLING_STREAM,
)
from jaxsurr.inference.derived_strategy import DerivedStrategy
from jaxsurr.inference.models.scalar import ScalarFamily
from jaxsurr.inference.outputs.log_view import LikelihoodLog
from jaxsurr.inference.outputs.setup import make_calibration_setup
from jaxsurr.inference.results.build import build_posterior
from jaxsurr.inference.results.outputs import make_calibration
from jaxsurr.inference.results.parameters import convert_posterior
from jaxsurr.inference.results.posterior import Posterior, validate_sample_count
from jaxsurr.inference.sampling.acquisition import ACQUISITIONS
from jaxsurr.inference.sampling.joint_prior import make_joint_prior, wrap_log_prior
from jaxsurr.inference.strategy import InferenceStrategy


class Learner:
    """Learns a posterior from calls that you make: `ask` for points, then `tell` their values.

    Args:
        prior: a list, or a dict by name, of `(low, high)` pairs, NumPyro or SciPy distributions,
            and numbers, which are fixed parameters.
        seed: the same seed and the same results, in the same order, give the same points.
        acquisition: "bape", "max_variance", "agp" or "expected_improvement".
        kernel: "rational_quadratic", "squared_exponential", "matern32", "matern52", or a tinygp
            kernel, which sees whitened inputs divided by learned length scales.
        design: the space-filling points: "sobol", "lhs", "halton" or "uniform".
        num_initial: how many of them come first. By default 2 D + 2, and at least 8.
        start: a point, or several, that you believe to be good. They are asked for first, and
            the initial design lies around them.
        start_scale: the posterior's expected size around `start`: one standard deviation, one for
            each parameter, or a covariance matrix. By default a tenth of the prior's.
        periodic: the names or indices of the parameters whose bounds are one period apart.
        noise: the standard deviation of the log-likelihood's noise. By default it is learned.
        log_prior: a cheap function of one point that is added to the log-density of `prior`. No
            point is asked for where it is -inf. The evidence is under the renormalized product.
        observed, sigma, log_likelihood, nuisance: as in `calibrate`. With any of them, `tell`
            takes the simulator's outputs.
        checkpoint: a file that keeps every call and pending point. It is locked until `close`.
        read_only: whether to only read `checkpoint`, which another process may be writing.

    >>> learner = Learner([(-5, 5)])
    >>> while not learner.converged:
    ...     x = learner.ask(4)
    ...     learner.tell(x, -0.5 * x[:, 0] ** 2)
    """

    def __init__(
        self,
        prior: Any,
        seed: int = 0,
        *,
        acquisition: str = "bape",
        kernel: Any = "rational_quadratic",
        design: str = "sobol",
        num_initial: int | None = None,
        start: Any = None,
        start_scale: Any = None,
        periodic: Any = None,
        noise: float | None = None,
        log_prior: Callable[[np.ndarray], Any] | None = None,
        observed: Any = None,
        sigma: Any = None,
        log_likelihood: Callable[..., Any] | None = None,
        nuisance: Any = None,
        checkpoint: CheckpointOption = None,
        read_only: bool = False,
    ) -> None:
        validation.require_x64()
        self._parameterisation, log_correction = parse_prior(prior)
        domain, seed = self._parameterisation.domain, validation.validate_seed(seed)
        if domain.dim > MAX_INPUTS:
            raise ValueError(f"prior has {domain.dim} inputs; the limit is {MAX_INPUTS}")
        if num_initial is not None:
            num_initial = _validate_count(num_initial, "num_initial")
        if noise is not None:
            noise = validation.validate_positive(noise, "noise", or_zero=True)
        validation.validate_option(acquisition, "acquisition", ACQUISITIONS)
        validation.validate_option(design, "design", DESIGNS)
        family, starts = (
            ScalarFamily(gp.as_kernel(kernel)),
            validate_start(start, self._parameterisation),
        )
        start_covariance = validate_start_scale(start_scale, starts, self._parameterisation)
        periodic_indices = validate_periodic(periodic, self._parameterisation)
        self._setup = None
        if any(each is not None for each in (observed, sigma, log_likelihood, nuisance)):
            arguments = observed, sigma, log_likelihood, nuisance
            self._setup = make_calibration_setup(self._parameterisation, family, *arguments)
        setup, identity = self._setup, parameters.describe_fixed_values(self._parameterisation)
        full_domain = setup.parameterisation.domain if setup else domain
        starts = setup.append_nuisance_centre(starts) if setup else starts
        joint_prior = None
        if log_prior is not None or log_correction is not None:
            function = wrap_log_prior(log_prior, log_correction, self._parameterisation)
            joint_prior = make_joint_prior(function, full_domain, starts)
        config = InferenceConfig(
            full_domain,
            setup.family if setup else family,
            seed,
            acquisition,
            design,
            num_initial,
            starts,
            noise,
            joint_prior,
            nuisance_count=full_domain.dim - domain.dim if setup else None,
            start_covariance=start_covariance,
            periodic_indices=periodic_indices,
        )
        entry_point = "calibrate" if setup else "infer"
        self._log = EvaluationLog(
            domain,
            checkpoint,
            entry_point,
            scalar=not setup,
            run_identity=identity,
            read_only=read_only,
        )
        self._strategy = InferenceStrategy(
            LikelihoodLog(self._log, setup) if setup else self._log, config
        )
        self._derived_strategy = DerivedStrategy(self._strategy, self._log)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: Any) -> None:
        self._log.__exit__(*raised)
        parameters.convert_paid_calls(raised[1], self._parameterisation)

    def __repr__(self) -> str:
        return f"Learner({self.num_calls} calls, {len(self.pending)} pending)"

    def ask(self, n: int = 1) -> np.ndarray:
        """The next `n` distinct points, (n, D). They stay `pending` until they are told."""
        validation.require_x64()
        with self._convert_errors():
            points = self._derived_strategy.ask(_validate_count(n, "n"))
        return self._parameterisation.to_parameters(points)

    def tell(self, x: Any, values: Any, gradients: Any = None) -> None:
        """Records log-likelihoods, in any order, whether or not their points were asked for.

        -inf says that the likelihood is zero. NaN says that the call failed, or that it was lost.
        Dicts of "log_likelihood" and further names also record derived parameters.
        """
        x, gradients = parameters.parse_told_points(
            self._parameterisation, x, gradients, self._log.pending
        )
        if self._setup:
            self._setup.validate_told_outputs(values, len(self._log.domain.parse_points(x, "x")))
        with self._convert_errors():
            self._log.record(x, values, gradients)

    @property
    def pending(self) -> np.ndarray:
        return self._parameterisation.to_parameters(self._log.pending)

    @property
    def num_calls(self) -> int:
        return self._log.num_calls

    @property
    def converged(self) -> bool:
        """Whether the calls told so far pass every check. `posterior` also checks its chains."""
        validation.require_x64()
        report = self._strategy.get_report()
        return report is not None and not report.unmet_criteria and self.finished

    @property
    def finished(self) -> bool:
        """Whether it has converged, or has met a limit that more calls cannot fix."""
        validation.require_x64()
        return self._derived_strategy.finished

    def posterior(self, num_samples: int = 10_000) -> Posterior:
        """The best answer so far. Asking for it does not change the points that follow."""
        validation.require_x64()
        count = validate_sample_count(num_samples, self._log.domain.dim, "num_samples")
        strategy = self._strategy
        state, observations = strategy.get_latest_state(), strategy.get_observations(len(self._log))
        rng = np.random.default_rng([strategy.config.seed, SAMPLING_STREAM])
        posterior = build_posterior(
            state, observations, strategy.log, strategy.config.joint_prior, count, rng
        )
        if setup := self._setup:
            outputs = self._log.values.reshape(len(self._log), -1)
            calibration = make_calibration(state.model, setup.family, outputs, setup.observed)
            posterior = replace(posterior, calibration=calibration)
        parameterisation = setup.parameterisation if setup else self._parameterisation
        return convert_posterior(
            posterior, parameterisation, self._derived_strategy.get_emulators()
        )

    def close(self) -> None:
        """Unlocks the checkpoint."""
        with self._convert_errors():
            self._log.close()

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            parameters.convert_paid_calls(error, self._parameterisation)
            raise


def _validate_count(count: Any, argument: str) -> int:
    count = validation.validate_integer(count, argument)
    if count > MAX_ASK_COUNT:
        raise ValueError(f"{argument} must be at most {MAX_ASK_COUNT}, not {count}")
    return count
