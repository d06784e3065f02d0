"""What regions, acquisition, convergence and sampling know about a model of the log-likelihood."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from jaxsurr.gp import Array
from jaxsurr.inference.models.transforms import SinhArcsinhTransform
from jaxsurr.inference.models.whitening import Whitening
from jaxsurr.inference.observations import Observations
from jaxsurr.io.serialization import register_type


class ModelPrediction(NamedTuple):
    """A model at n points. Each attribute has shape (n,).

    Attributes:
        mean, std: The log-likelihood minus the region's best value, and its standard deviation.
        noise_std: The standard deviation of an evaluation around `mean`.
        link, latent_noise_variance: Terms that the model's own `select_batch` needs.
    """

    mean: Array
    std: Array
    noise_std: Array
    link: Array
    latent_noise_variance: Array


class BatchRequest(NamedTuple):
    """The arguments of a greedy batch selection, under jit.

    Attributes:
        u: (n, d), the candidates. The first `pending_count` are calls in flight.
        compute_score: Maps each candidate's remaining predictive std (n,) to its score (n,).
        total_count, size: The indices to select, pending ones included, and the padded length.
    """

    u: Array
    compute_score: Callable[[Array], Array]
    pending_count: Array
    total_count: Array
    size: int


class LikelihoodModel(Protocol):
    """A fitted model, as a pytree of arrays. Values are relative to its region's best value."""

    @property
    def is_traceable(self) -> bool:
        """Whether JAX can differentiate `compute_prediction`."""

    def predict(self, u: np.ndarray) -> ModelPrediction:
        """Predict at any number of points (n, d), on the host."""

    def compute_prediction(self, u: Array) -> ModelPrediction:
        """Do the same under jit."""

    def compute_average_std(self, u: np.ndarray, std: np.ndarray) -> float:
        """Return the std of the mean error over points (n, d) whose predictive stds are `std`."""

    def select_batch(self, prediction: ModelPrediction, request: BatchRequest) -> Array:
        """Return candidate indices, each the best as if the earlier ones had been evaluated."""


@register_type("ModelFit")
class ModelFit(NamedTuple):
    """A fitted model and what the fit measured.

    Attributes:
        model: The model.
        loo_predictions: (n,), each row's value as predicted from the others, less the best value.
        warm_start: The hyperparameters from which the next fit starts.
        observation_count: The values and derivatives that the model is conditioned on.
        has_gradients: Whether derivatives are among them.
        is_determined: Whether they outnumber the terms of a quadratic log-likelihood.
        tail_weight: Inverse degrees of freedom of a Student t with the model's tails.
        emulates_outputs: Whether it predicts the outputs, so that each row tests many numbers.
        input_warp: A map of each input under which the model's ridges are straighter, if any.
        noise_bias: The log-likelihood of a noisy simulator's mean outputs minus the mean
            log-likelihood of its outputs. The model predicts the latter; the evidence adds this.
    """

    model: LikelihoodModel
    loo_predictions: np.ndarray
    warm_start: Any
    observation_count: int
    has_gradients: bool
    is_determined: bool
    tail_weight: float
    emulates_outputs: bool = False
    input_warp: SinhArcsinhTransform | None = None
    noise_bias: float = 0.0


class FitRequest(NamedTuple):
    """The arguments of one region's fit.

    Attributes:
        observations: All rows.
        rows: The indices of the region's rows, whose values are finite.
        whitening, temperature: The region's tempered posterior before the fit.
        noise_prior: The log-likelihood's noise standard deviation and the scale of a prior on its
            logarithm, or None if no noise is known.
        previous: The region's last fit.
        multi_start: Whether to search from other starts than the last optimum too.
        trust_radius: The distance from the best row within which the model must be accurate too.
        particles: The points (k, d) and weights (k,) whose moments `whitening` holds, if any.
        origins: (d,), the coordinate at which each input of one sign is zero; NaN for the others.
    """

    observations: Observations
    rows: np.ndarray
    whitening: Whitening
    temperature: float
    noise_prior: tuple[float, float] | None
    previous: ModelFit | None
    multi_start: bool
    trust_radius: float = 0.0
    particles: tuple[np.ndarray, np.ndarray] | None = None
    origins: np.ndarray | float = np.nan


class ModelFamily(Protocol):
    """Fits one kind of `LikelihoodModel`."""

    def fit(self, request: FitRequest, rng: np.random.Generator) -> ModelFit: ...
