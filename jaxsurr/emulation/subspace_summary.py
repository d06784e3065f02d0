"""What `Surrogate.subspace` reports about the directions along which a model varies."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxsurr.domain import Domain
from jaxsurr.emulation.component import Component
from jaxsurr.emulation.input_space import InputSpace
from jaxsurr.emulation.multi_output import OutputBasis
from jaxsurr.emulation.projection import InputProjection
from jaxsurr.emulation.training_data import FitConfig, TrainingData, compute_output_scales
from jaxsurr.gp import Array
from jaxsurr.prediction import map_in_chunks
from jaxsurr.runtime.compilation import compile_function
from jaxsurr.subspace import ActiveSubspace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_GRADIENT_ROWS = 1024


@dataclass(frozen=True, eq=False, repr=False)
class DeepSubspace:
    """The learned nonlinear coordinates of `subspace="deep"`, side by side for several outputs."""

    inputs: InputSpace
    projections: tuple[InputProjection, ...]
    rows: TrainingData

    def __repr__(self) -> str:
        return f"DeepSubspace(dim={self.dim} of {self.domain.dim})"

    @property
    def domain(self) -> Domain:
        return self.inputs.domain

    @property
    def dim(self) -> int:
        return sum(len(projection.log_relevance) for projection in self.projections)

    def project(self, x: Any) -> np.ndarray:
        """Return the coordinates of the user's points: (D,) -> (dim,), (n, D) -> (n, dim)."""
        points, is_single = self.inputs.traced.parse(x)
        coordinates = self._encode(self.inputs.encode(np.asarray(points)))
        return coordinates[0] if is_single else coordinates

    def plot(self) -> "Figure":
        """Plot the first output over the first one or two coordinates."""
        from jaxsurr.plots.subspace import plot_output

        return plot_output(self._encode(self.rows.u), self.rows.y[:, 0])

    def _encode(self, u: np.ndarray) -> np.ndarray:
        return np.hstack([projection(u) for projection in self.projections])


def summarize_subspace(
    components: tuple[Component, ...],
    basis: OutputBasis,
    rows: TrainingData,
    config: FitConfig,
    inputs: InputSpace,
    points: np.ndarray,
) -> ActiveSubspace | DeepSubspace | None:
    """Form C_N from the data's gradients if the fit relies on them, and else from the model's.

    Each of several outputs is scaled by its standard deviation.
    """
    members = [component.main_member for component in components]
    if isinstance(config.subspace, ActiveSubspace):
        return config.subspace.with_dim(config.dim or config.subspace.dim)
    if config.subspace == "deep":
        return DeepSubspace(inputs, tuple(member.projection for member in members), rows)
    if config.subspace is None or inputs.has_labels:
        return None

    scales = compute_output_scales(rows.y) if rows.y.shape[1] > 1 else np.ones(1)
    dims = [each.effective_dim for each in members if each.spec.basis_source == "gradients"]
    if rows.gradients is not None and dims:
        index = np.flatnonzero(rows.has_gradient)
        gradients = rows.gradients[index] / scales[:, None]
    else:
        index = np.random.default_rng(0).permutation(len(points))[:_MAX_GRADIENT_ROWS]
        u, weights = (
            rows.u[index],
            np.linalg.norm(basis.loadings * basis.error_scale / scales, axis=1),
        )
        own = [map_in_chunks(compute_gradients, each.strip_data(), u) for each in components]
        gradients = np.stack(own, axis=1) * weights[:, None]
    normalised = inputs.normalise_gradients(points[index], gradients)
    subspace = ActiveSubspace.from_normalised(normalised, inputs.domain)
    if not dims:  # A bootstrap of the model's gradients would omit the model's own error.
        subspace = replace(subspace, gradients=None)
    return subspace.with_dim(config.dim or max([subspace.dim, *dims]))


@compile_function()
def compute_gradients(component: Component, u: Array) -> Array:
    """Return the gradient (n, F) of the component's prediction at each row of u."""
    return jax.grad(lambda points: component.predict(points).sum())(u)
