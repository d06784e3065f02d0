"""The emulated outputs of a calibration, at posterior draws."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from jaxsurr.evaluation import EvaluationLog
from jaxsurr.inference.models.latent import map_blocks
from jaxsurr.inference.models.protocol import FitRequest
from jaxsurr.inference.outputs.emulator import OutputEmulator, predict_latent
from jaxsurr.inference.outputs.family import OutputFamily
from jaxsurr.inference.outputs.likelihoods import GaussianLikelihood, OutputLikelihood
from jaxsurr.inference.results.surrogate import LikelihoodSurrogate
from jaxsurr.inference.state import ModelState
from jaxsurr.io.serialization import register_type


@register_type("Calibration")
class Calibration(NamedTuple):
    """What a posterior from `calibrate` knows about the outputs.

    Attributes:
        outputs: (n, m), of each call; NaN where it failed.
        observed: (m,), or None if only the user's likelihood holds the data.
        likelihood: Of the outputs.
        nuisance_count: The last so many parameters are not inputs of the simulator.
        emulators: One for each mode.
    """

    outputs: np.ndarray
    observed: np.ndarray | None
    likelihood: OutputLikelihood
    nuisance_count: int
    emulators: tuple[OutputEmulator, ...]

    def draw_outputs(
        self, surrogate: LikelihoodSurrogate, x: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return outputs (n, m) at the parameters `x` (n, D), each with an emulator error."""
        coordinates = surrogate.parameterisation.to_coordinates(x)
        z = surrogate.subspace.project(surrogate.domain.normalise(coordinates))
        labels = surrogate.modes[0].target.partition.assign_points(z)
        outputs = np.empty((len(x), self.outputs.shape[1]))
        for label in np.unique(labels):
            emulator, rows = self.emulators[label], labels == label
            mean, variance = map_blocks(predict_latent, emulator, z[rows])
            normals = rng.standard_normal((len(mean), len(emulator.error_factor)))
            errors = np.sqrt(variance)[:, None] * normals @ emulator.error_factor
            outputs[rows] = emulator.transform.inverse(mean + errors)
        return outputs

    def score_outputs(self, log: EvaluationLog, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the draws (n, D) that the simulator's `log` holds, and their log-likelihoods."""
        outputs, input_count = log.values.reshape(len(log), -1), log.domain.dim
        if outputs.shape[1] != self.outputs.shape[1]:
            raise ValueError(
                f"verify needs the simulator, with {self.outputs.shape[1]} outputs, but the "
                f"function returns {outputs.shape[1]}"
            )
        points = draws[cdist(log.x, draws[:, :input_count]).argmin(axis=1)]
        values = self.likelihood.evaluate(outputs, points[:, input_count:])
        return points, np.where(np.isnan(outputs).any(axis=1), np.nan, values)

    def compute_noise_stds(self, samples: np.ndarray) -> np.ndarray | None:
        """Return the data's standard deviations (m,), NaN where missing; None if not Gaussian."""
        if not isinstance(self.likelihood, GaussianLikelihood):
            return None
        scale = np.median(samples[:, -1]) if self.nuisance_count else 1.0
        whitening = self.likelihood.whitening
        if whitening.ndim == 2:
            return scale * np.linalg.norm(np.linalg.pinv(whitening), axis=0)
        return scale / np.where(whitening > 0, whitening, np.nan)


def make_calibration(
    model: ModelState, family: OutputFamily, outputs: np.ndarray, observed: np.ndarray | None
) -> Calibration:
    observations = model.observations
    emulators = tuple(
        family.make_emulator(
            FitRequest(observations, r.row_indices, r.whitening, r.temperature, None, r.fit, False)
        )
        for r in model.regions
    )
    count = observations.nuisance_count
    return Calibration(outputs.copy(), observed, family.problem.likelihood, count, emulators)
