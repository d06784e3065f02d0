"""The surrogate posterior of one region: its model, classifier, partition, envelope and prior."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxsurr import gp
from jaxsurr.gp import Array
from jaxsurr.gp.hyperparameters import ArrayT
from jaxsurr.inference.models.envelope import Envelope
from jaxsurr.inference.models.latent import map_blocks, predict_feasibility
from jaxsurr.inference.models.partition import Partition
from jaxsurr.inference.models.protocol import LikelihoodModel, ModelPrediction
from jaxsurr.inference.models.subspace import InformedSubspace
from jaxsurr.inference.models.trust_region import TrustRegion
from jaxsurr.inference.models.user_function import UserFunction
from jaxsurr.io.serialization import register_type

_TRUST_REGION_SLOPE = 1e3  # Of the log-density outside the trust region, per radius.
LOG_ZERO = -1e100  # Stands for -inf in log-weights, so that sums and differences stay defined.


def compute_log_prior(u: ArrayT, is_uniform: Array) -> ArrayT:
    """Return the log-density of U(-1, 1) where `is_uniform`, else N(0, 1), ignoring the bounds."""
    xp = u.__array_namespace__()
    return xp.where(is_uniform, -np.log(2), -0.5 * (u**2 + np.log(2 * np.pi))).sum(-1)


@register_type("PriorFactor")
class PriorFactor(NamedTuple):
    """The user's `log_prior`, of normalized inputs (n, D), in the coordinates of `subspace`."""

    function: UserFunction
    subspace: InformedSubspace

    def compute_log_factor(self, z: np.ndarray) -> np.ndarray:
        # A run with a `log_prior` drops no direction, so the lift draws nothing.
        return self.function(self.subspace.lift(z, np.random.default_rng(0))[0])


@register_type("Estimate")
class Estimate(NamedTuple):
    """A target at n points. Each attribute has shape (n,).

    Attributes:
        mean: The bounded log-likelihood, minus the region's best value.
        std: Its predictive standard deviation.
        noise_std: The standard deviation of an evaluation around it.
        feasibility: The probability that the log-likelihood is finite.
        in_region: Whether the point belongs to this region.
    """

    mean: np.ndarray
    std: np.ndarray
    noise_std: np.ndarray
    feasibility: np.ndarray
    in_region: np.ndarray


@register_type("Target")
class Target(NamedTuple):
    """The one density that a region's particles follow, its criteria test and its chains sample.

    Attributes:
        model: Of the log-likelihood.
        classifier: Positive where the log-likelihood is finite, or None if it always was.
        partition, region_index: The density is zero outside this region's cell.
        is_uniform: (d,), which coordinates have a uniform prior.
        envelope: Bounds the model's mean from above.
        expansion_level: A tempered region also covers any point where this plus its mean exceeds
            every mode's approximation.
        prior_factor: Multiplies the prior, or None.
        trust_region: A tempered region's density falls steeply outside it.
    """

    model: LikelihoodModel
    classifier: gp.ConditionedGP | None
    partition: Partition
    region_index: np.ndarray
    is_uniform: np.ndarray
    envelope: Envelope = Envelope()
    expansion_level: np.ndarray = np.array(-np.inf)
    prior_factor: PriorFactor | None = None
    trust_region: TrustRegion | None = None

    @property
    def is_traceable(self) -> bool:
        """Whether JAX can differentiate the whole density."""
        return self.model.is_traceable and self.prior_factor is None

    def estimate(self, u: np.ndarray, prediction: ModelPrediction | None = None) -> Estimate:
        """Evaluate at points (n, d) on the host, given the model's `prediction` if it is known."""
        prediction = prediction or self.model.predict(u)
        feasibility = np.ones(len(u))
        if self.classifier is not None:
            feasibility = np.asarray(map_blocks(predict_feasibility, self.classifier, u))
        mean = np.minimum(prediction.mean, self.envelope.compute_bound(self.compute_depth(u)))
        log_densities = self.partition.compute_log_densities(u)
        in_region = log_densities.argmax(0) == self.region_index
        in_region |= self.expansion_level + mean > log_densities.max(0)
        # Beyond the boundary, the cell or the trust region, no call can correct a high prediction.
        is_testable = in_region & (feasibility > 0.5) & (self._compute_trust_excess(u) == 0)
        mean = np.minimum(mean, np.where(is_testable, np.inf, 0.0))
        std, noise_std = np.asarray(prediction.std), np.asarray(prediction.noise_std)
        return Estimate(mean, std, noise_std, feasibility, in_region)

    def compute_log_factor(self, u: np.ndarray) -> np.ndarray:
        """Return the user's `log_prior` (n,), or `LOG_ZERO`, minus the trust region's penalty."""
        log_factor = -_TRUST_REGION_SLOPE * self._compute_trust_excess(u)
        if self.prior_factor is not None:
            log_factor += self.prior_factor.compute_log_factor(u)
        return np.maximum(log_factor, LOG_ZERO)

    def compute_log_likelihood(self, u: Array) -> Array:
        """Return the bounded mean (n,) under jit; -inf outside the cell or beyond the boundary."""
        is_allowed = self.is_in_cell(u)
        if self.classifier is not None:
            is_allowed &= self.classifier.mean(u) > 0
        bound = self.envelope.compute_bound(self.compute_depth(u))
        mean = jnp.minimum(self.model.compute_prediction(u).mean, bound)
        return jnp.where(is_allowed, mean, -jnp.inf)

    def _compute_trust_excess(self, u: np.ndarray) -> np.ndarray:
        if self.trust_region is None:
            return np.zeros(len(u))
        return np.maximum(self.trust_region.compute_distances(u) / self.trust_region.radius - 1, 0)

    def is_in_cell(self, u: Array) -> Array:
        return self.partition.assign_points(u) == self.region_index

    def compute_depth(self, u: Array) -> Array:
        """Return the depth (n,) under the region's `ModeApproximation`."""
        return self.partition.compute_depths(u)[self.region_index]

    def remove_envelope(self) -> "Target":
        """Return the target with the bare model, which is more accurate where there is no mass."""
        return self._replace(envelope=Envelope())
