"""The classifier that separates finite log-likelihoods from -inf and from failed calls."""

from typing import NamedTuple

import numpy as np

from jaxsurr import gp
from jaxsurr.gp.classifier import ClassifierPrior, select_classifier
from jaxsurr.inference import constants
from jaxsurr.inference.models.whitening import Whitening
from jaxsurr.inference.observations import Observations
from jaxsurr.io.serialization import register_type


@register_type("FeasibilityModel")
class FeasibilityModel(NamedTuple):
    """A classifier, with the prior and the index of the whitening that it was fitted with."""

    classifier: gp.ConditionedGP
    choice: tuple[ClassifierPrior, int]


def fit_feasibility(
    observations: Observations,
    whitenings: list[Whitening],
    choice: tuple[ClassifierPrior, int] | None,
) -> FeasibilityModel | None:
    """Fit with the given `choice`, or else try every prior in each of the `whitenings`.

    Returns None if every value is finite.
    """
    if observations.is_finite.all():
        return None
    if len(observations.values) > constants.MAX_CLASSIFIER_ROWS:
        nearest = np.argsort(whitenings[-1].compute_squared_radius(observations.u))
        observations = observations.select_rows(nearest[: constants.MAX_CLASSIFIER_ROWS])
    labels = observations.u, observations.is_finite, observations.is_failed
    transforms = [(whitening.mean, whitening.matrix) for whitening in whitenings]
    return FeasibilityModel(*select_classifier(*labels, transforms, choice))
