"""The upper bound on a model's extrapolation."""

from typing import NamedTuple

import numpy as np

from jaxsurr.gp import Array
from jaxsurr.inference import constants
from jaxsurr.io.serialization import register_type


@register_type("Envelope")
class Envelope(NamedTuple):
    """bound = intercept - slope d - max(d - cutoff_depth, 0), relative to the best value.

    Here d is a point's depth under its region's `ModeApproximation`. The default bounds nothing.
    """

    intercept: Array = np.array(np.inf)
    slope: Array = np.array(0.0)
    cutoff_depth: Array = np.array(np.inf)

    def compute_bound(self, depth: Array) -> Array:
        return self.intercept - self.slope * depth - (depth - self.cutoff_depth).clip(min=0.0)


def make_envelope(
    values: np.ndarray, depths: np.ndarray, maximum: float, cutoff_depth: float
) -> Envelope:
    """Return an envelope that exceeds `maximum` by 1 and lies above `values` (n,) at `depths`."""
    intercept = maximum + 1
    slope = min(constants.MAX_ENVELOPE_SLOPE, 0.7 * ((intercept - values) / (depths + 1e-9)).min())
    return Envelope(np.array(intercept - values.max()), np.array(slope), np.array(cutoff_depth))
