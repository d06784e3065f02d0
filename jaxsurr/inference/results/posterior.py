"""`Posterior`: the result of inference."""

import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsurr import validation
from jaxsurr.domain import make_element_names
from jaxsurr.evaluation import (
    EvaluationLog,
    EvaluationOptions,
    Failure,
    FixedPoints,
    run_evaluations,
)
from jaxsurr.inference.constants import MAX_SAMPLE_VALUES
from jaxsurr.inference.models.subspace import describe_rank
from jaxsurr.inference.models.whitening import compute_typical_depth
from jaxsurr.inference.outputs.arguments import drop_nuisance
from jaxsurr.inference.parameters import wrap_function
from jaxsurr.inference.reports import IterationSummary
from jaxsurr.inference.results.derived import describe_derived_errors
from jaxsurr.inference.results.outputs import Calibration
from jaxsurr.inference.results.slices import compute_slices
from jaxsurr.inference.results.summary import (
    PlainReprString,
    format_evidence,
    format_table,
    unwrap_periodic,
)
from jaxsurr.inference.results.surrogate import LikelihoodSurrogate
from jaxsurr.inference.results.verification import Verification, compare_with_evaluations
from jaxsurr.inference.sampling.draws import draw_posterior, interleave_chains, split_chains
from jaxsurr.io import archive, export
from jaxsurr.io.serialization import register_type, serialize_tree
from jaxsurr.subspace import ActiveSubspace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BAND_DRAW_COUNT = 400
_MAX_SUMMARY_ELEMENTS = 20  # of one derived array


def validate_sample_count(count: Any, dim: int, argument: str) -> int:
    count = validation.validate_integer(count, argument)
    if count * dim > MAX_SAMPLE_VALUES:
        raise ValueError(f"{argument} must be at most {MAX_SAMPLE_VALUES // dim:,}, not {count}")
    return count


@register_type("Posterior")
@dataclass(frozen=True, eq=False, repr=False)
class Posterior:
    """Draws, evidence and diagnostics, all in the user's units.

    Attributes:
        samples: (n, D), equally weighted. Row i belongs to chain i mod 4.
        log_evidence: Under the normalized prior.
        log_evidence_error: One standard deviation, from the surrogate and from the sampler.
        sampling_error: The sampler's part of that.
        converged: Whether every criterion is met.
        unmet_criteria: The others, each with its value and its threshold.
        r_hat, ess: (D,), the chains' split R-hat and effective sample size.
        is_divergent: (n,), whether NUTS diverged, as it does whenever it meets a learned boundary.
        surrogate: Predicts the log-likelihood.
        subspace: The directions that the data inform, if there were gradients.
        num_calls: Every evaluation of the expensive function.
        x, values: The evaluated points and their log-likelihoods, NaN where a call failed.
        loo_predictions: Each value as predicted from the other rows, NaN where there is none.
        failures: The calls that failed, each with its input and its reason.
        history: The estimates after each iteration.
        derived: Each derived parameter at the draws, (n, ...).
        derived_errors: Its expected emulator error, over its posterior standard deviation.
        calibration: The outputs and their emulators, if the posterior is from `calibrate`.
    """

    samples: np.ndarray
    log_evidence: float
    log_evidence_error: float
    sampling_error: float
    unmet_criteria: tuple[str, ...]
    r_hat: np.ndarray
    ess: np.ndarray
    is_divergent: np.ndarray
    surrogate: LikelihoodSurrogate
    subspace: ActiveSubspace | None
    num_calls: int
    x: np.ndarray
    values: np.ndarray
    loo_predictions: np.ndarray
    failures: tuple[Failure, ...]
    history: tuple[IterationSummary, ...]
    derived: Mapping[str, np.ndarray] = field(default_factory=dict)
    derived_errors: Mapping[str, float] = field(default_factory=dict)
    calibration: Calibration | None = None

    @property
    def converged(self) -> bool:
        return not self.unmet_criteria

    @property
    def message(self) -> str:
        return "converged" if self.converged else "not converged: " + "; ".join(self.unmet_criteria)

    @property
    def names(self) -> tuple[str, ...]:
        return self.surrogate.parameterisation.names

    @property
    def periodic(self) -> tuple[str, ...]:
        """The names of the periodic parameters."""
        cuts, names = self.surrogate.subspace.cuts, self.surrogate.domain.names
        return () if cuts is None else tuple(names[i] for i in np.flatnonzero(cuts.is_periodic))

    @property
    def divergences(self) -> int:
        return int(self.is_divergent.sum())

    def __repr__(self) -> str:
        return (
            f"Posterior({len(self.names)} parameters, {self.num_calls} calls, log-evidence "
            f"{self.log_evidence:.3f} ± {self.log_evidence_error:.3f}, {self.message})"
        )

    def summary(self) -> str:
        """A table of the parameters, under the evidence and the state of the run.

        A periodic parameter is unwrapped around its peak, so a quantile may lie beyond a bound.
        """
        lines = [
            f"{self.num_calls} calls, {self.message}",
            format_evidence(self.log_evidence, self.log_evidence_error, self.converged),
            f"{len(self.samples)} draws, {self.divergences} divergences",
        ]
        if self.subspace is not None:
            lines.append(describe_rank(self.subspace.dim, self.surrogate.domain.dim))
        if reasons := Counter(failure.reason for failure in self.failures):
            most_common = reasons.most_common(1)[0][0]
            lines.append(f"{reasons.total()} calls failed, most often: {most_common}")
        if message := describe_derived_errors(self.derived_errors):
            lines.append(message)
        names, draws = self._get_columns(_MAX_SUMMARY_ELEMENTS)
        low, high = self.surrogate.parameterisation.bounds
        for index in map(names.index, self.periodic):
            draws[:, index] = unwrap_periodic(draws[:, index], low[index], high[index])
        table = format_table(names, draws, self.ess, self.r_hat)
        return PlainReprString("\n".join([*lines, "", *table]))

    def sample(self, num_samples: int, seed: int = 0) -> np.ndarray:
        """More draws, (num_samples, D), for no more calls."""
        validation.require_x64()
        count = validate_sample_count(num_samples, len(self.names), "num_samples")
        if not self.surrogate.has_functions and count <= len(self.samples):
            return self._select_samples(count, seed)
        return self.surrogate.parameterisation.to_parameters(self._draw_coordinates(count, seed))

    @property
    def outputs(self) -> np.ndarray:
        """The simulator's outputs (n, m) at the points `x`; NaN where a call failed."""
        return self._get_calibration().outputs

    def sample_outputs(self, num_samples: int, seed: int = 0) -> np.ndarray:
        """Emulated outputs (num_samples, m) at posterior draws, for no more calls.

        They include the emulator's error, which is correlated across outputs, and no noise of
        the observations.
        """
        count = validate_sample_count(num_samples, self.outputs.shape[1], "num_samples")
        x = (self._select_samples if count <= len(self.samples) else self.sample)(count, seed)
        return self._get_calibration().draw_outputs(self.surrogate, x, np.random.default_rng(seed))

    def plot_fit(self, x: Any = None) -> "Figure":
        """The outputs' posterior band over the data, with residuals, against `x` (m,) if given."""
        from jaxsurr.plots.fit import plot_fit

        calibration = self._get_calibration()
        outputs = self.sample_outputs(min(_BAND_DRAW_COUNT, len(self.samples)))
        return plot_fit(
            outputs, calibration.observed, calibration.compute_noise_stds(self.samples), x
        )

    def _get_calibration(self) -> Calibration:
        if self.calibration is None:
            raise AttributeError("this posterior has no outputs, since it is not from calibrate")
        return self.calibration

    def log_prob(self, x: Any) -> Any:
        """The surrogate's log-likelihood plus the log-prior, which is -inf outside the prior.

        A point (D,) gives a scalar and (n, D) gives (n,). It works under `jit`, `grad` and `vmap`.
        """
        return self.surrogate.compute_log_posterior(x)

    def verify(
        self, log_likelihood: Callable[[Any], Any], n: int, seed: int = 0, **evaluation_options: Any
    ) -> Verification:
        """Spends `n` true calls on posterior draws. It takes the calling keywords of `infer`.

        After `calibrate`, pass the simulator as `log_likelihood`.
        """
        count = validation.validate_integer(n, "n", minimum=2)
        options = EvaluationOptions(**{"gradient": False, **evaluation_options})
        parameterisation, calibration = self.surrogate.parameterisation, self.calibration
        nuisance_count = calibration.nuisance_count if calibration else 0
        inputs = drop_nuisance(parameterisation, nuisance_count)
        function = wrap_function(log_likelihood, inputs, options.gradient)
        points = self._draw_coordinates(validate_sample_count(count, len(self.names), "n"), seed)
        identity = f"seed {seed}, posterior {zlib.crc32(self.samples.tobytes()):08x}"
        with EvaluationLog(
            inputs.domain,
            options.checkpoint,
            "verify",
            scalar=not calibration,
            run_identity=identity,
        ) as log:
            strategy = FixedPoints(log, points[:, : inputs.domain.dim])
            run_evaluations(function, strategy, options, scalar=not calibration)
            z, actual = (
                calibration.score_outputs(log, points) if calibration else (log.x, log.values)
            )
        x, actual = parameterisation.to_parameters(z[~np.isnan(actual)]), actual[~np.isnan(actual)]
        predicted = self.surrogate.predict(x)
        verification = compare_with_evaluations(
            x, actual, predicted, self.log_evidence, self.sampling_error, log.num_calls
        )
        return verification._replace(converged=self.converged)

    def plot(self, truths: Any = None, points: bool = False, columns: Any = None) -> "Figure":
        """A corner plot of the parameters and the derived ones, with true values and calls."""
        from jaxsurr.plots.corner import plot_corner

        names, draws = self._get_columns()
        padding = np.full(len(names) - len(self.names), np.nan)
        if isinstance(truths, Mapping):
            truths = self.surrogate.parameterisation.complete_points(truths)
        elif truths is not None and np.size(truths) == len(self.names):
            truths = np.append(np.asarray(truths, float), padding)
        evaluated = np.column_stack([self.x, np.tile(padding, (len(self.x), 1))])
        return plot_corner(draws, names, truths, evaluated if points else None, columns)

    def plot_convergence(self) -> "Figure":
        """The log-evidence, and how far the posterior moved, by iteration."""
        from jaxsurr.plots.diagnostics import plot_convergence

        calls, _, _, log_evidence, error, kl_change = zip(*self.history, strict=True)
        return plot_convergence(calls, log_evidence, error, kl_change, self.converged)

    def plot_predictions(self) -> "Figure":
        """The values that matter to the posterior, against their leave-one-out predictions."""
        from jaxsurr.plots.diagnostics import plot_predictions

        near = self.values > np.nanmax(self.values) - 4 * compute_typical_depth(
            self.surrogate.domain.dim
        )
        return plot_predictions(self.loo_predictions[near], self.values[near])

    def plot_slices(self, columns: Any = None) -> "Figure":
        """The mean, std and acquisition along each free coordinate, through the best call."""
        from jaxsurr.plots.diagnostics import plot_slices

        to_coordinates = self.surrogate.parameterisation.to_coordinates
        centre = to_coordinates(self.x[np.nanargmax(self.values)])
        arrays = compute_slices(self.surrogate, to_coordinates(self.samples), centre)
        return plot_slices(*arrays, self.surrogate.domain.names, columns)

    def to_arviz(self) -> Any:
        """The chains as ArviZ holds them. Needs the `arviz` extra."""
        stats = {"diverging": split_chains(self.is_divergent)}
        names = "log_evidence", "log_evidence_error", "converged", "message", "num_calls"
        attrs = {name: getattr(self, name) for name in names}
        variables = self.surrogate.parameterisation.group_parameters(self.samples)
        variables.update(self._get_labelled_derived())
        chains = {name: split_chains(values) for name, values in variables.items()}
        return export.to_arviz(chains, stats, attrs)

    def to_getdist(self) -> Any:
        """The draws as GetDist's `MCSamples`. Needs the `getdist` extra."""
        parameterisation, (names, draws) = self.surrogate.parameterisation, self._get_columns()
        derived_names = names[len(self.names) :]
        low, high = np.hstack(
            [parameterisation.bounds, np.outer([-np.inf, np.inf], np.ones(len(derived_names)))]
        )
        log_posterior = self.log_prob(self.samples) if self.surrogate.has_functions else None
        kinds = {"derived": derived_names, "periodic": self.periodic}
        return export.to_getdist(names, draws, low, high, log_posterior, **kinds)

    def save(self, path: archive.PathLike) -> None:
        """Writes one versioned file, which `jaxsurr.load` opens."""
        archive.write_archive(path, "posterior", serialize_tree(self))

    def _select_samples(self, count: int, seed: int) -> np.ndarray:
        rng = np.random.default_rng(validation.validate_seed(seed))
        return rng.choice(self.samples, count, replace=False)

    def _draw_coordinates(self, count: int, seed: int) -> np.ndarray:
        validation.require_x64()
        surrogate, rng = self.surrogate, np.random.default_rng(validation.validate_seed(seed))
        chains = draw_posterior(surrogate.modes, surrogate.subspace, count, rng).chains
        return surrogate.domain.denormalise(interleave_chains(chains, count))

    def _get_labelled_derived(self) -> dict[str, np.ndarray]:
        """Return `derived`, with a suffix on any name that a parameter has."""
        taken = {*self.names, *self.surrogate.parameterisation.shapes}
        return {name + " (derived)" * (name in taken): y for name, y in self.derived.items()}

    def _get_columns(self, max_elements: int | None = None) -> tuple[list[str], np.ndarray]:
        """Return the names and draws of the parameters, then of the finite derived elements."""
        names, columns = list(self.names), [self.samples]
        for name, values in self._get_labelled_derived().items():
            if np.isfinite(values).all():
                names += make_element_names(name, values.shape[1:])[:max_elements]
                columns.append(values.reshape(len(values), -1)[:, :max_elements])
        return names, np.hstack(columns)
