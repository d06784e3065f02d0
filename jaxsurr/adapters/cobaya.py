"""An external sampler for Cobaya: `sampler: {jaxsurr.adapters.cobaya.Jaxsurr: {}}`."""

import functools
import importlib.metadata
import numbers
import os
import re
import weakref
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np
from cobaya import mpi
from cobaya.collection import SampleCollection
from cobaya.conventions import Extension, get_chi2_name
from cobaya.model import Model, get_model
from cobaya.sampler import Sampler
from cobaya.yaml import yaml_dump_file

from jaxsurr.evaluation.termination import delay_sigterm
from jaxsurr.inference import Posterior, infer

_CHECKPOINT_EXTENSION = ".jaxsurr.sqlite"
_POSTERIOR_EXTENSION = ".jaxsurr.npz"
_FIXED_OPTIONS = ["acquisition", "design", "kernel", "noise", "num_initial", "seed"]
# These may change when a run is resumed.
_RUN_OPTIONS = ["batch_size", "max_calls", "num_samples", "progress", "timeout", "workers"]

_worker_model: Model | None = None  # Evaluates the points that are sent to this process.


class Jaxsurr(Sampler):
    """Runs `jaxsurr.infer` on a Cobaya model. The options are the keywords of `infer`.

    With an output prefix it writes the chain `.1.txt`, the evidence and the state of convergence
    `.logZ`, the checkpoint `.jaxsurr.sqlite` and the saved posterior `.jaxsurr.npz`. Under MPI,
    rank 0 chooses the points and the other ranks evaluate them.
    """

    # None selects the default of `infer`.
    acquisition: str | None = None
    batch_size: int | None = None
    design: str | None = None
    kernel: str | None = None
    max_calls: int | None = None
    noise: float | None = None
    num_initial: int | None = None
    num_samples: int | None = None
    progress: bool | None = None
    seed: int | None = None
    timeout: float | None = None
    workers: int | None = None

    sampler_type: str = "mcmc"  # GetDist reads this from the updated input.
    supports_periodic_params = True
    _at_resume_prefer_new = Sampler._at_resume_prefer_new + _RUN_OPTIONS

    def initialize(self) -> None:
        self.posterior: Posterior | None = None
        self.collection: SampleCollection | None = None
        self._results: dict[str, Any] = {}

    def get_version(self) -> str:
        return importlib.metadata.version("jaxsurr")

    def run(self) -> None:
        self._run_on_ranks()
        self._results = mpi.share_mpi(self._results)

    def samples(
        self, combined: bool = False, skip_samples: float = 0, to_getdist: bool = False
    ) -> Any:
        """Return the chain, as a `SampleCollection` or as GetDist's `MCSamples`.

        Under MPI only rank 0 has it, unless every rank passes `combined` or `to_getdist`. The chain
        has no burn-in, so `skip_samples` is ignored.
        """
        chain = self.collection
        if to_getdist and chain is not None:
            chain = chain.to_getdist()
        return mpi.share_mpi(chain) if combined or to_getdist else chain

    def products(self, **options: Any) -> dict[str, Any]:
        """Return `sample`, `posterior`, `logZ`, `logZstd`, `converged`, `message`, `num_calls`.

        `options` are those of `samples`. Under MPI only rank 0 has the `posterior`.
        """
        return {"sample": self.samples(**options), "posterior": self.posterior, **self._results}

    @classmethod
    def output_files_regexps(
        cls, output: Any, info: Any = None, minimal: bool = False
    ) -> list[tuple[re.Pattern[str], None]]:
        extensions = [_CHECKPOINT_EXTENSION]
        if not minimal:
            extensions += [_POSTERIOR_EXTENSION, Extension.evidence]
        patterns = [re.compile(re.escape(output.prefix + extension)) for extension in extensions]
        return [(pattern, None) for pattern in [output.collection_regexp(name=None), *patterns]]

    @mpi.sync_errors
    def _run_on_ranks(self) -> None:
        global _worker_model
        log_likelihood = _ModelLikelihood(self.model)
        if mpi.more_than_one_process():
            from mpi4py.futures import MPICommExecutor

            _worker_model = self.model
            termination = nullcontext() if mpi.is_main_process() else delay_sigterm()
            with termination, MPICommExecutor(mpi.get_mpi_comm()) as executor:
                if executor is not None:
                    self.posterior = self._infer_posterior(log_likelihood, executor=executor)
        else:
            self.posterior = self._infer_posterior(log_likelihood)
        if self.posterior is not None:
            self._report_results(self.posterior)

    def _infer_posterior(self, log_likelihood: "_ModelLikelihood", **options: Any) -> Posterior:
        prior, parameters = self.model.prior, self.model.parameterization.sampled_params_info()
        for name in _FIXED_OPTIONS + _RUN_OPTIONS:
            if getattr(self, name) is not None:
                options[name] = getattr(self, name)
        start, start_scale = _get_start(self.model)
        return infer(
            log_likelihood,
            dict(zip(parameters, prior.pdf, strict=True)),
            log_prior=functools.partial(_sum_external_priors, self.model)
            if prior.external
            else None,
            periodic=[name for name, info in parameters.items() if info.get("periodic")],
            start=start,
            start_scale=start_scale,
            gradient=False,
            checkpoint=self._get_path(_CHECKPOINT_EXTENSION) if self.output else None,
            **options,
        )

    def _report_results(self, posterior: Posterior) -> None:
        self._results = {
            "logZ": float(posterior.log_evidence),
            "logZstd": float(posterior.log_evidence_error),
            "converged": bool(posterior.converged),
            "message": posterior.message,
            "num_calls": int(posterior.num_calls),
        }
        self.collection = SampleCollection(self.model, self.output, name="1", sample_type="mcmc")
        _add_draws(self.collection, self.model, posterior)
        self.collection.out_update()
        if self.output:
            yaml_dump_file(self._get_path(Extension.evidence), self._results, error_if_exists=False)
            posterior.save(self._get_path(_POSTERIOR_EXTENSION))
        log = self.log.info if posterior.converged else self.log.warning
        log("%s", posterior.summary())

    def _get_path(self, extension: str) -> str:
        return os.path.join(self.output.folder, self.output.prefix + extension)


class _ModelLikelihood:
    """Returns the model's log-likelihood, its output parameters and each likelihood's chi-squared.

    It pickles without the model. An MPI rank uses its own, and a local worker builds one.
    """

    def __init__(self, model: Model) -> None:
        # A weak reference keeps Cobaya's caches and MPI state out of the function's fingerprint.
        self.get_model = weakref.ref(model)

    def __reduce__(self) -> tuple[Any, ...]:
        model: Model = self.get_model()
        return _restore_likelihood, (None if mpi.more_than_one_process() else model.info(),)

    def __call__(self, x: np.ndarray) -> dict[str, Any] | float:
        model: Model = self.get_model()
        log_likelihoods, _ = model.loglikes(x)
        if not np.isfinite(log_likelihoods).all():
            return log_likelihoods.sum()
        output_names = model.parameterization.output_params()
        result = {
            name: value
            for component in model.components
            for name, value in component.current_derived.items()
            if name in output_names
        }
        if len(log_likelihoods) > 1:
            result.update(
                zip(map(get_chi2_name, model.likelihood), -2 * log_likelihoods, strict=True)
            )
        return result | {"log_likelihood": log_likelihoods.sum()}


def _restore_likelihood(info: Mapping[str, Any] | None) -> _ModelLikelihood:
    global _worker_model
    if info is not None:
        _worker_model = get_model(info)
    return _ModelLikelihood(_worker_model)


def _sum_external_priors(model: Model, x: np.ndarray) -> float:
    return sum(model.prior.logps_external(model.parameterization.to_input(x)))


def _get_start(model: Model) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the centre of the reference distribution, and the proposal widths. Each is (D,).

    A missing reference is the prior's median. A missing width is that of the reference
    distribution, or else of the prior.
    """
    prior, infos = model.prior, list(model.parameterization.sampled_params_info().values())
    if all(info.get("ref") is None for info in infos):
        return None, None
    centres, widths, has_width = [], [], False
    for info, reference, pdf in zip(infos, prior.ref_pdf, prior.pdf, strict=True):
        is_point = isinstance(reference, numbers.Real)
        distribution = pdf if is_point else reference
        centres.append(reference if is_point and np.isfinite(reference) else distribution.median())
        widths.append(info.get("proposal") or np.ptp(distribution.interval(0.68)) / 2)
        has_width |= bool(info.get("proposal")) or not is_point
    start = prior.reduce_periodic(np.array(centres))
    if prior.logp(start) == -np.inf:
        start = prior.reference(max_tries=1000, random_state=np.random.default_rng(0))
    return start, np.array(widths) if has_width else None


def _add_draws(collection: SampleCollection, model: Model, posterior: Posterior) -> None:
    """Add each draw with its exact priors, and with Cobaya's functions of the emulated outputs."""
    chi2 = _split_chi2(model, posterior)
    outputs = {**posterior.derived, **_sum_chi2_by_type(model, chi2)}
    parameterization = model.parameterization
    output_names = list(parameterization.output_params())
    for row, x in enumerate(posterior.samples):
        parameterization.to_input(x)
        derived = parameterization.to_derived({name: outputs[name][row] for name in output_names})
        collection.add(
            x,
            logpriors=model.prior.logps(x),
            loglikes=-chi2[row] / 2,
            derived=list(derived.values()),
        )


def _split_chi2(model: Model, posterior: Posterior) -> np.ndarray:
    """Return each likelihood's chi-squared, (n, k), with rows that sum to the surrogate's.

    The difference from that sum is divided in proportion to the emulators' error variances.
    """
    total = -2 * posterior.surrogate.predict(posterior.samples)[:, None]
    if len(model.likelihood) == 1:
        return total
    names = [get_chi2_name(name) for name in model.likelihood]
    chi2 = np.nan_to_num(np.column_stack([posterior.derived[name] for name in names]))
    errors = chi2.std(axis=0) * [min(posterior.derived_errors[name], 1.0) for name in names]
    variances = errors**2 + np.finfo(float).tiny
    return chi2 + (total - chi2.sum(axis=1, keepdims=True)) * (variances / variances.sum())


def _sum_chi2_by_type(model: Model, chi2: np.ndarray) -> Mapping[str, np.ndarray]:
    sums: dict[str, np.ndarray] = {}
    for likelihood, column in zip(model.likelihood.values(), chi2.T, strict=True):
        for name in map(get_chi2_name, likelihood.type_list):
            sums[name] = sums.get(name, 0.0) + column
    return sums
