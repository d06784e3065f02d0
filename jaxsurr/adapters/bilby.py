"""A sampler for bilby: `bilby.run_sampler(likelihood, priors, sampler="jaxsurr")`."""

import copy
import sys
from pathlib import Path
from typing import Any

import numpy as np
from bilby.core import prior as bilby_priors
from bilby.core.likelihood import Likelihood
from bilby.core.sampler.base_sampler import IllegalSamplingSetError, Sampler, signal_wrapper
from bilby.core.utils import logger
from scipy import special, stats

from jaxsurr.domain import parse_prior
from jaxsurr.inference import Posterior, infer

_CHECKPOINT_NAME = "checkpoint.sqlite"
_INFER_KEYWORDS = (
    "acquisition",
    "batch_size",
    "design",
    "executor",
    "kernel",
    "max_calls",
    "noise",
    "num_initial",
    "num_samples",
    "progress",
    "seed",
    "timeout",
)


class Jaxsurr(Sampler):
    """Runs `jaxsurr.infer` on a bilby likelihood. `npool` is its number of workers.

    The keywords are those of `infer`, where None selects its default, and `resume`, which says
    whether to continue from the checkpoint in `outdir/jaxsurr_<label>/`. The result's
    `meta_data["jaxsurr"]` holds `converged` and `message`.
    """

    sampler_name = "jaxsurr"
    sampling_seed_key = "seed"
    default_kwargs = {"resume": True, **dict.fromkeys(_INFER_KEYWORDS)}

    @signal_wrapper
    def run_sampler(self) -> Any:
        _, (directory,) = self.get_expected_outputs(self.outdir, self.label)
        Path(directory).mkdir(parents=True, exist_ok=True)
        if not self.kwargs["resume"]:
            for path in Path(directory).glob(f"{_CHECKPOINT_NAME}*"):
                path.unlink()
        options = {key: self.kwargs[key] for key in _INFER_KEYWORDS if self.kwargs[key] is not None}
        self.kwargs["executor"] = None  # The result file stores the keywords.
        if self.npool is not None and self.npool > 1:
            options["workers"] = self.npool
        problem = _Problem(self)
        prior = parse_prior(problem.prior)
        if self.constraint_parameter_keys:
            prior = prior._replace(log_correction=problem.compute_log_constraints)
        posterior = infer(
            problem.compute_log_likelihood,
            prior,
            periodic=problem.periodic_keys,
            gradient=False,
            checkpoint=Path(directory, _CHECKPOINT_NAME),
            **options,
        )
        self._fill_result(problem, posterior)
        return self.result

    def write_current_state(self) -> None:
        """Do nothing: each evaluation is in the checkpoint as soon as it has finished."""

    def write_current_state_and_exit(self, signum: int | None = None, frame: Any = None) -> None:
        self._log_interruption(signum)
        sys.exit(self.exit_code)

    def _fill_result(self, problem: "_Problem", posterior: Posterior) -> None:
        result, log_likelihoods = self.result, posterior.surrogate.predict(posterior.samples)
        result.samples = problem.to_parameters(posterior.samples)
        result.log_likelihood_evaluations = log_likelihoods
        result.log_evidence = posterior.log_evidence
        result.log_evidence_err = posterior.log_evidence_error
        result.information_gain = float(log_likelihoods.mean() - posterior.log_evidence)
        result.num_likelihood_evaluations = posterior.num_calls
        result.meta_data = {
            **(result.meta_data or {}),
            "jaxsurr": {"converged": posterior.converged, "message": posterior.message},
            "run_statistics": {
                "nlikelihood": posterior.num_calls,
                "neffsamples": int(np.nan_to_num(posterior.ess.min())),
                "ncores": self.npool,
            },
        }
        log = logger.info if posterior.converged else logger.warning
        log(f"jaxsurr: {posterior.num_calls} likelihood evaluations, {posterior.message}")

    def _translate_kwargs(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        for key in self.npool_equiv_kwargs:
            self._npool: int | None = kwargs.pop(key, self._npool)
        return super()._translate_kwargs(kwargs)

    def _check_cached_result(self, result_class: Any = None) -> None:
        """Ignore a cached result that is not converged, so that the run resumes."""
        super()._check_cached_result(result_class)
        meta_data = getattr(self.cached_result, "meta_data", None) or {}
        if not meta_data.get("jaxsurr", {}).get("converged", True):
            self.cached_result: Any = None

    # The base class's versions of the next three methods evaluate the likelihood.

    def _time_likelihood(self, n_evaluations: int = 0) -> float:
        return np.nan

    def _verify_parameters(self) -> None:
        if self.priors.test_has_redundant_keys():
            raise IllegalSamplingSetError("priors holds redundant parameters; remove one of them")

    def _verify_use_ratio(self) -> None:
        if self.use_ratio is None:
            ratio = type(self.likelihood).log_likelihood_ratio
            has_noise = not np.isnan(self.likelihood.noise_log_likelihood())
            self.use_ratio: bool | None = has_noise or ratio is not Likelihood.log_likelihood_ratio


class _Problem:
    """The likelihood and the constraints as functions of independent coordinates z.

    Each z maps to the unit interval, and bilby's `rescale` maps that to the parameters, which
    covers conditional and joint priors. z is the parameter itself under a uniform prior, its
    quantile under a power law or a periodic prior, and its normal score under any other.
    """

    def __init__(self, sampler: Sampler) -> None:
        # Workers receive this copy, which has neither the result nor the keywords.
        self.sampler = copy.copy(sampler)
        self.sampler.kwargs = {}
        self.sampler.result = self.sampler.meta_data = self.sampler.likelihood_count = None
        self.keys, priors = list(sampler.search_parameter_keys), sampler.priors
        self.periodic_keys = [key for key in self.keys if priors[key].boundary == "periodic"]
        bounds = {key: _get_coordinate_bounds(priors[key]) for key in self.keys}
        self.prior = {key: pair or stats.norm() for key, pair in bounds.items()}
        self.is_normal = np.array([pair is None for pair in bounds.values()])
        self.low, self.high = np.array([pair or (0.0, 1.0) for pair in bounds.values()]).T
        # Only a ConditionalPriorDict returns the members of a joint prior under their own keys.
        has_joint = any(isinstance(priors[key], bilby_priors.JointPrior) for key in self.keys)
        is_plain = type(priors).rescale is bilby_priors.PriorDict.rescale
        self.rescaler = (
            bilby_priors.ConditionalPriorDict(dict(priors)) if has_joint and is_plain else priors
        )
        self.is_vectorised = is_plain and not has_joint

    def to_parameters(self, z: np.ndarray) -> np.ndarray:
        """Map z, of shape (D,) or (n, D), to the values of the search parameters."""
        if z.ndim == 2 and not self.is_vectorised:  # ConditionalPriorDict.rescale mixes up arrays.
            return np.array([self.to_parameters(point) for point in z])
        normal = np.clip(special.ndtr(z), np.finfo(float).eps, 1 - np.finfo(float).eps)
        quantiles = np.where(self.is_normal, normal, (z - self.low) / (self.high - self.low))
        columns = self.rescaler.rescale(self.keys, quantiles.T)
        return np.column_stack(columns).astype(float).reshape(z.shape)

    def compute_log_likelihood(self, z: np.ndarray) -> float:
        return self.sampler.log_likelihood(self.to_parameters(z))

    def compute_log_constraints(self, z: np.ndarray) -> np.ndarray:
        """Return 0 for each of the points (n, D) that meets the constraints, and else -inf."""
        values = dict(zip(self.keys, self.to_parameters(z).T, strict=True))
        values |= {key: np.full(len(z), value) for key, value in self.sampler.parameters.items()}
        return np.where(self.sampler.priors.evaluate_constraints(values), 0.0, -np.inf)


def _get_coordinate_bounds(prior: Any) -> tuple[float, float] | None:
    """Return the bounds of the prior's uniform coordinate, or None for a normal score."""
    if isinstance(prior, bilby_priors.Uniform) and not hasattr(prior, "condition_func"):
        return prior.minimum, prior.maximum
    is_box = isinstance(prior, bilby_priors.Uniform | bilby_priors.PowerLaw)
    return (0.0, 1.0) if is_box or prior.boundary == "periodic" else None
