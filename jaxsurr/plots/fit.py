"""A calibration's predicted outputs over its data."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxsurr import validation
from jaxsurr.plots.style import BAND_ALPHA, BLUE, GREY, create_figure

_MAX_ERROR_BARS = 300  # More data are drawn as small dots.


def plot_fit(
    outputs: np.ndarray, observed: np.ndarray | None, stds: np.ndarray | None, x: Any = None
) -> Figure:
    """Plot the median and the 95% band of `outputs` (n, m) against `x` (m,), by default the index.

    With `observed` (m,) it adds the data, and their residuals in units of any `stds` (m,).
    """
    count = outputs.shape[1]
    positions = np.arange(count) if x is None else validation.as_finite_array(x, "x").ravel()
    if len(positions) != count:
        raise ValueError(f"x must have one entry for each of {count} outputs, not {len(positions)}")
    order = np.argsort(positions, kind="stable")
    positions = positions[order]
    low, median, high = np.quantile(outputs, [0.025, 0.5, 0.975], axis=0)[:, order]
    figure, ratios = create_figure(7.0, 4.8), [3] if observed is None else [3, 1.3]
    axes = figure.subplots(len(ratios), sharex=True, height_ratios=ratios, squeeze=False)[:, 0]
    band = {"color": BLUE, "alpha": BAND_ALPHA, "linewidth": 0}
    axes[0].fill_between(positions, low, high, label="95% band", **band)
    axes[0].plot(positions, median, color=BLUE, label="median")
    if observed is not None:
        is_sparse, scales = count <= _MAX_ERROR_BARS, 1.0 if stds is None else stds[order]
        points = {
            "fmt": "o",
            "color": GREY,
            "markersize": 3 if is_sparse else 0.5,
            "linewidth": 0.8,
        }
        bars = stds[order] if stds is not None and is_sparse else None
        axes[0].errorbar(positions, observed[order], bars, label="observed", zorder=1, **points)
        axes[1].fill_between(positions, (low - median) / scales, (high - median) / scales, **band)
        axes[1].errorbar(positions, (observed[order] - median) / scales, zorder=1, **points)
        axes[1].axhline(0, color=BLUE, linewidth=0.8)
        axes[1].set_ylabel("residual" if stds is None else "residual / sigma")
    axes[0].set_ylabel("output")
    axes[0].legend(frameon=False)
    axes[-1].set_xlabel("output index" if x is None else "x")
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure
