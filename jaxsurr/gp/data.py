"""Training data, padded to a few capacities so that a new point seldom recompiles."""

from typing import NamedTuple

import numpy as np

from jaxsurr.gp.hyperparameters import Array
from jaxsurr.io.serialization import register_type


def compute_padded_size(count: int, smallest: int = 64) -> int:
    """Doubles up to 256, then grows by at most a half, then by at most an eighth."""
    power = 1 << max(int(count) - 1, 1).bit_length()
    stride = power if power <= 256 else power // 4 if power <= 1024 else power // 16
    return max(smallest, -(-int(count) // stride) * stride)


def pad(array: np.ndarray, size: int, fill: float | None = None) -> np.ndarray:
    """Extends the first axis with `fill`, or else with the first row, which is always safe."""
    shape = (size - len(array), *array.shape[1:])
    extra = np.broadcast_to(array[0] if fill is None else fill, shape)
    return np.concatenate([array, extra.astype(array.dtype)])


@register_type("DerivativeData")
class DerivativeData(NamedTuple):
    """Directional derivatives at the first M points of the data."""

    directions: Array  # (d, D)
    values: Array  # (M, d)
    mask: Array  # (M,)


@register_type("Data")
class Data(NamedTuple):
    x: Array  # (N, D)
    y: Array  # (N,)
    mask: Array  # (N,), False on padding
    derivatives: DerivativeData | None = None

    @property
    def num_observations(self) -> int:
        """Values and derivatives, padding included."""
        return len(self.mask) + (0 if self.derivatives is None else self.derivatives.values.size)

    @property
    def row_mask(self) -> Array:
        """Over all observations: the values, then the derivatives one direction after another."""
        if self.derivatives is None:
            return self.mask
        masks = [self.mask] + [self.derivatives.mask] * len(self.derivatives.directions)
        return self.mask.__array_namespace__().concat(masks)


def make_padded_data(
    x: np.ndarray,
    y: np.ndarray,
    gradients: np.ndarray | None = None,
    directions: np.ndarray | None = None,
    size: int | None = None,
    derivative_size: int | None = None,
) -> Data:
    """Pads to `size` points, of which the first `derivative_size` keep their gradients.

    Gradients are observed along the rows of `directions` (by default, the axes). A gradient
    that is not finite is left out.
    """
    size = size or compute_padded_size(len(x))
    data = Data(pad(x, size), pad(y, size), np.arange(size) < len(x))
    if gradients is None:
        return data
    directions = np.eye(x.shape[1]) if directions is None else directions
    gradients = pad(gradients, size, np.nan)[:derivative_size]
    known = np.isfinite(gradients).all(1)
    values = np.where(known[:, None], gradients, 0.0) @ directions.T
    return data._replace(derivatives=DerivativeData(directions, values, known))
