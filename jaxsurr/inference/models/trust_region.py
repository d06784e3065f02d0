"""The ball around a region's best row within which a tempered region searches."""

from typing import NamedTuple

import numpy as np

from jaxsurr.inference import constants
from jaxsurr.io.serialization import register_type


@register_type("TrustRegion")
class TrustRegion(NamedTuple):
    """A ball in the first len(`centre`) coordinates, which are the simulator's inputs."""

    centre: np.ndarray
    radius: float

    def compute_distances(self, u: np.ndarray) -> np.ndarray:
        return np.linalg.norm(u[..., : len(self.centre)] - self.centre, axis=-1)

    def update_radius(self, point: np.ndarray, relative_error: float) -> "TrustRegion":
        """Shrink after a step to `point` whose error exceeded its tolerance, and else grow.

        With many inputs a model takes many rows to improve, so the ball shrinks more slowly.
        """
        length, dim = float(self.compute_distances(point)), len(self.centre)
        if relative_error > 1 and length < constants.TRUST_GROWTH * self.radius:  # Else no step.
            factor = 0.5 ** min(constants.TRUST_SHRINK_RATE / dim, 1.0)
            return self._replace(
                radius=factor * float(np.clip(length, 0.7 * self.radius, self.radius))
            )
        if relative_error < 0.5:
            return self._replace(radius=max(self.radius, constants.TRUST_GROWTH * length))
        return self
