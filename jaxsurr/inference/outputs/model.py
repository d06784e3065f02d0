"""The log-likelihood, and its uncertainty, that an emulator of the outputs implies."""

from typing import NamedTuple

import numpy as np

from jaxsurr.gp import Array
from jaxsurr.inference.models import latent
from jaxsurr.inference.models.protocol import BatchRequest, ModelPrediction
from jaxsurr.inference.models.target import LOG_ZERO
from jaxsurr.inference.outputs.emulator import OutputEmulator, predict_latent
from jaxsurr.inference.outputs.likelihoods import GaussianLikelihood, OutputLikelihood
from jaxsurr.inference.outputs.nuisance import NuisanceMap
from jaxsurr.io.serialization import register_type
from jaxsurr.runtime.compilation import compile_function

_DIFFERENCE_STEP, _MAX_STEP = 1e-5, 0.3  # In normalized inputs.


@register_type("OutputModel")
class OutputModel(NamedTuple):
    """The `LikelihoodModel` of `calibrate`: the likelihood of the predicted outputs.

    An error e ~ N(0, v Σ) of the outputs changes the log-likelihood by gᵀe - eᵀHe / 2, with g its
    gradient and H its curvature. The mean square of that is at most v gᵀΣg + 3 (v tr ΣH)² / 4.
    Away from the best row, g grows in the d directions that the inputs reach, which adds about
    2 |depth| tr ΣH / d to gᵀΣg.

    Attributes:
        nuisance_columns: (K,), the coordinates that are nuisance parameters.
        best_value: The log-likelihood that predictions are relative to.
        gradient_variance, curvature_trace: gᵀΣg and tr ΣH at the best row.
    """

    emulator: OutputEmulator
    likelihood: OutputLikelihood
    nuisance_map: NuisanceMap
    nuisance_columns: Array
    best_value: Array
    gradient_variance: Array
    curvature_trace: Array

    @property
    def is_traceable(self) -> bool:
        return self.likelihood.is_traceable

    def predict(self, u: np.ndarray) -> ModelPrediction:
        if self.is_traceable:
            return latent.map_blocks(predict_likelihood, self, u)
        mean, variance = latent.map_blocks(predict_latent, self.emulator, u)
        with np.errstate(all="ignore"):
            return self._combine(u, mean, variance)

    def find_optima(self, starts: np.ndarray, limits: np.ndarray, step_count: int) -> np.ndarray:
        """Descend from `starts` (n, d) within ±`limits` (d,), by Levenberg-Marquardt.

        The objective is the squared distance of the predicted outputs from the data or, under a
        user's likelihood, from the best row's outputs. Nuisance values stay as they are.
        """
        emulator, (count, dim) = self.emulator, starts.shape
        best, nuisance = (
            np.asarray(emulator.transform.reference),
            self.nuisance_map(starts[:1, self.nuisance_columns]),
        )
        goal = self.likelihood.observed if isinstance(self.likelihood, GaussianLikelihood) else best
        offsets = (
            _DIFFERENCE_STEP * np.eye(dim + 1, dim, -1)[: dim + 1 - len(self.nuisance_columns)]
        )

        def predict_stencil(u: np.ndarray) -> np.ndarray:
            mean = latent.map_blocks(
                predict_latent, emulator, (u[:, None] + offsets).reshape(-1, dim)
            )[0]
            return emulator.transform.inverse(np.asarray(mean)).reshape(count, len(offsets), -1)

        u, outputs, damping = starts.copy(), predict_stencil(starts), np.full(count, 0.1)
        metric = self.likelihood.fit_metric(
            best, nuisance[0], np.median(np.abs(outputs[:, 0] - best), axis=0)
        )
        residuals = np.clip(metric(outputs - goal), -1e100, 1e100)
        for _ in range(step_count):
            jacobians = residuals[:, 1:] - residuals[:, :1]
            hessians = jacobians @ jacobians.mT
            ridge = damping * np.trace(hessians, axis1=1, axis2=2) / len(offsets) + 1e-100
            hessians += ridge[:, None, None] * np.eye(len(offsets) - 1)
            steps = (
                np.linalg.solve(hessians, jacobians @ residuals[:, 0, :, None])[..., 0]
                @ offsets[1:]
            )
            steps /= np.maximum(np.abs(steps).max(axis=1, keepdims=True) / _MAX_STEP, 1.0)
            trial = np.clip(u - steps, -limits, limits)
            changed = np.clip(metric(predict_stencil(trial) - goal), -1e100, 1e100)
            is_better = (changed[:, 0] ** 2).sum(1) < (residuals[:, 0] ** 2).sum(1)
            u[is_better], residuals[is_better] = trial[is_better], changed[is_better]
            damping = np.maximum(damping * np.where(is_better, 0.15, 4.0), 1e-12)
        return u

    def compute_prediction(self, u: Array) -> ModelPrediction:
        return self._combine(u, *predict_latent.function(self.emulator, u))

    def compute_average_std(self, u: np.ndarray, std: np.ndarray) -> float:
        return float(latent.compute_average_std(self.emulator.process, u, std))

    def select_batch(self, prediction: ModelPrediction, request: BatchRequest) -> Array:
        return latent.select_batch(self.emulator.process, self._compute_std, prediction, request)

    def _combine(self, u: Array, latent_mean: Array, variance: Array) -> ModelPrediction:
        xp, prior = u.__array_namespace__(), self.emulator.process.model
        outputs = self.emulator.transform.inverse(latent_mean)
        values = self.likelihood.evaluate(outputs, self.nuisance_map(u[:, self.nuisance_columns]))
        mean = xp.where(values > LOG_ZERO, values - self.best_value, LOG_ZERO)
        growth = 2 * xp.abs(mean) * self.curvature_trace / len(prior.inputs.columns)
        link = self.gradient_variance + growth
        noise = xp.full(len(u), xp.exp(2 * prior.outputs.log_noise.value))
        std, noise_std = self._compute_std(link, variance), (link * noise + 1e-24) ** 0.5
        return ModelPrediction(mean, std, noise_std, link, noise)

    def _compute_std(self, link: Array, variance: Array) -> Array:
        return (variance * link + 0.75 * (variance * self.curvature_trace) ** 2 + 1e-24) ** 0.5


@compile_function()
def predict_likelihood(model: OutputModel, u: Array) -> ModelPrediction:
    return model.compute_prediction(u)
