"""Chooses each region's model by validation: outputs, their logarithms, or the scalar GP."""

from typing import Any, NamedTuple, cast

import numpy as np

from jaxsurr import gp
from jaxsurr.inference import constants
from jaxsurr.inference.models.protocol import FitRequest, ModelFit
from jaxsurr.inference.models.scalar import ScalarFamily
from jaxsurr.inference.observations import Observations
from jaxsurr.inference.outputs.emulator import OutputEmulator, make_output_transform
from jaxsurr.inference.outputs.fitting import (
    OutputFit,
    OutputProblem,
    TrainingSet,
    count_near_rows,
    fit_output_model,
    make_training_set,
)
from jaxsurr.inference.outputs.likelihoods import GaussianLikelihood
from jaxsurr.io.serialization import register_type


@register_type("OutputWarmStart")
class OutputWarmStart(NamedTuple):
    """What a region's next fit starts from.

    Attributes:
        parameters: By `use_log`, the hyperparameters of each emulator that was fitted.
        use_log: Which of them predicted the outputs better.
        scalar: The last fit of the scalar GP, without its model, or None.
    """

    parameters: dict[bool, np.ndarray]
    use_log: bool
    scalar: ModelFit | None


def _estimate_noise_bias(loo_values: np.ndarray, values: np.ndarray, input_count: int) -> float:
    """Return the mean of prediction minus value, over the rows with the highest predictions."""
    rows = np.argsort(-loo_values)[: count_near_rows(len(values), input_count)]
    differences = (loo_values - values)[rows]
    return float(np.fmax(differences.mean(), 0.0))


class OutputFamily(NamedTuple):
    """The `ModelFamily` of `calibrate`."""

    problem: OutputProblem
    scalar_family: ScalarFamily

    def fit(self, request: FitRequest, rng: np.random.Generator) -> ModelFit:
        training = make_training_set(self.problem, request)
        old = request.previous.warm_start if request.previous else OutputWarmStart({}, False, None)
        fits = self._fit_transforms(request, training, old, rng)
        input_count = request.whitening.dim - training.rows.nuisance_count
        near = slice(count_near_rows(len(training.indices), input_count))
        scores = {key: np.log(fit.loo_errors[near] + 1e-9).mean() for key, fit in fits.items()}
        use_log = min(scores, key=scores.__getitem__)
        parameters = old.parameters | {key: fit.parameters for key, fit in fits.items()}

        values = request.observations.values
        loo_values = values.copy()  # A row beyond the GP's limit has no prediction.
        loo_values[training.indices] = np.maximum(fits[use_log].loo_values, -1e100)
        bias, model = 0.0, fits[use_log].model
        if request.noise_prior is not None:
            bias = _estimate_noise_bias(fits[use_log].loo_values, training.rows.values, input_count)
            loo_values[training.indices] -= bias
        observation_count = int(training.data.row_mask.sum())
        fit = ModelFit(
            model=model._replace(best_value=np.array(model.best_value + bias)),
            loo_predictions=loo_values[request.rows] - values[request.rows].max(),
            warm_start=OutputWarmStart(parameters, use_log, old.scalar),
            observation_count=observation_count,
            has_gradients=training.data.derivatives is not None,
            is_determined=observation_count > input_count + 1,
            tail_weight=0.0,
            emulates_outputs=True,
            noise_bias=bias,
        )
        if request.noise_prior is not None:  # The scalar GP could not measure that bias.
            return fit
        return self._compare_with_scalar(fit, request, rng)

    def make_emulator(self, request: FitRequest) -> OutputEmulator:
        """Return the emulator of all outputs, at the hyperparameters of `request.previous`."""
        assert request.previous is not None
        parameters, use_log, _ = request.previous.warm_start
        training, rng = make_training_set(self.problem, request), np.random.default_rng(0)
        return fit_output_model(
            self.problem, request, training, use_log, parameters[use_log], rng, keep_outputs=True
        ).model.emulator

    def _fit_transforms(
        self,
        request: FitRequest,
        training: TrainingSet,
        old: OutputWarmStart,
        rng: np.random.Generator,
    ) -> dict[bool, OutputFit]:
        assert training.rows.outputs is not None
        y = training.rows.outputs.values
        has_logs = make_output_transform(y, y[0], True).is_log.any()
        if isinstance(self.problem.likelihood, GaussianLikelihood):
            has_logs &= y.shape[1] <= constants.MAX_TRANSFORMED_OUTPUTS
        options = [False, True] if has_logs else [False]
        if has_logs and not request.multi_start and training.data.num_observations > 64:
            options = [old.use_log]
        return {
            key: fit_output_model(
                self.problem, request, training, key, old.parameters.get(key), rng
            )
            for key in options
        }

    def _compare_with_scalar(
        self, fit: ModelFit, request: FitRequest, rng: np.random.Generator
    ) -> ModelFit:
        """Return the scalar GP's fit instead if it predicts the highest rows clearly better."""
        dim, values = request.whitening.dim, request.observations.values[request.rows]
        depths = values.max() - values
        high_rows = np.argsort(depths)[: max(len(depths) // 2, dim + 2)]

        def compute_error(candidate: ModelFit) -> float:
            errors = np.abs(candidate.loo_predictions + depths) / (1 + depths)
            return float(np.exp(np.log(errors[high_rows] + constants.EXACT_TOLERANCE).mean()))

        was_scalar = request.previous is not None and not request.previous.emulates_outputs
        is_testable = (
            len(values) > 1.5 * gp.count_terms(dim, 2) + 2 and dim <= constants.MAX_SUBSPACE_RANK
        )
        is_due = request.multi_start and compute_error(fit) > constants.MAX_OUTPUT_MODEL_ERROR
        if not is_testable or not (was_scalar or is_due):
            return fit
        varied = self._vary_nuisance(request)
        scalar_request = request._replace(observations=varied, previous=fit.warm_start.scalar)
        scalar = self.scalar_family.fit(scalar_request, rng)
        warm_start = fit.warm_start._replace(scalar=scalar._replace(model=cast(Any, None)))
        changes = values - varied.values[request.rows]
        scalar = scalar._replace(loo_predictions=scalar.loo_predictions + changes)
        margin = 1.0 if was_scalar else constants.SCALAR_FALLBACK_MARGIN
        is_better = margin * compute_error(scalar) < compute_error(fit)
        return (scalar if is_better else fit)._replace(warm_start=warm_start)

    def _vary_nuisance(self, request: FitRequest) -> Observations:
        """Move the nuisance values of all rows but the best off their modes, at no cost in calls.

        The scalar GP could not otherwise learn how the likelihood depends on them.
        """
        observations, count = request.observations, request.observations.nuisance_count
        assert observations.outputs is not None
        if not count:
            return observations
        u, values = observations.u.copy(), observations.values.copy()
        rows = np.delete(request.rows, values[request.rows].argmax())
        normals = np.random.default_rng(0).standard_normal((len(u), count))[rows]
        moved = u[rows, -count:] + normals * request.whitening.stds[-count:]
        is_uniform = self.problem.nuisance_map.is_uniform
        moved = np.where(is_uniform, 1 - np.abs((moved + 1) % 4 - 2), moved)
        outputs = observations.outputs.values[rows]
        changed = self.problem.likelihood.evaluate(outputs, self.problem.nuisance_map(moved))
        is_usable = np.isfinite(changed) & (changed < values[request.rows].max())
        u[rows[is_usable], -count:], values[rows[is_usable]] = moved[is_usable], changed[is_usable]
        return observations._replace(u=u, values=values, gradients=None)
