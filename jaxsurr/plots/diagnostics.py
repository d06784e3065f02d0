"""Diagnostic figures of a run or a surrogate."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from jaxsurr.plots.columns import Columns, annotate_omitted_columns, select_columns
from jaxsurr.plots.style import BAND_ALPHA, BLUE, GREY, LITERAL, ORANGE, RED, create_panels

_MAX_OUTPUT_PANELS = 12
_MAX_ERROR_BARS = 2_000


def plot_convergence(
    calls: ArrayLike,
    log_evidence: ArrayLike,
    log_evidence_error: ArrayLike,
    kl_change: ArrayLike,
    is_converged: bool = True,
) -> Figure:
    """The log-evidence, and the change in the posterior, by iteration. All arguments are (n,).

    `kl_change` is the Gaussian KL divergence from the previous iteration, or NaN for none. The
    log-evidence is drawn relative to its last value, on a scale that is linear near zero and
    logarithmic beyond, so that large early errors do not hide the last ones.
    """
    calls, estimate, error, kl_change = _as_same_shape_arrays(
        calls=calls,
        log_evidence=log_evidence,
        log_evidence_error=log_evidence_error,
        kl_change=kl_change,
    )
    figure, (left, right) = create_panels(2, size=(4.8, 3.6))
    finite_estimates = estimate[np.isfinite(estimate)]
    last = finite_estimates[-1] if len(finite_estimates) else np.nan
    change = _replace_infinities(estimate) - last
    error = _replace_infinities(error)
    left.set_yscale("symlog", linthresh=0.1)
    left.axhline(0, color=GREY, lw=0.8)
    left.fill_between(calls, change - error, change + error, color=BLUE, alpha=BAND_ALPHA, lw=0)
    left.plot(calls, change, "o-", color=BLUE, ms=3)
    extent = np.nanmax(np.append(np.fmax(np.abs(change), error), 0.1))
    left.set_ylim(np.array([-1.0, 1.0]) * min(2 * extent, 1e4))
    title = f"Log-evidence: {last:.2f}" + ("" if is_converged else " (not converged)")
    left.set(title=title, ylabel="estimate minus the final one, ± error")

    right.set_yscale("log")
    kl_change = np.clip(_replace_infinities(kl_change), 1e-6, 1e6)
    right.set_ylim(
        np.nanmin(np.append(kl_change, 0.01)) / 2, np.nanmax(np.append(kl_change, 1.0)) * 2
    )
    right.plot(calls, kl_change, "o-", color=BLUE, ms=3)
    right.set(title="Change in the posterior", ylabel="Gaussian KL from the previous iteration")
    right.sharex(left)
    for ax in (left, right):
        ax.set_xlabel("calls")
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return figure


def plot_predictions(
    predicted: ArrayLike, actual: ArrayLike, std: ArrayLike | None = None
) -> Figure:
    """Predictions against actual values, with bars of two standard deviations.

    The arguments are (n,), or (n, m) for several outputs, which get a panel each up to twelve
    and share one beyond that. Pairs that are not finite are counted in the title.
    """
    predicted, actual, std = _as_same_shape_arrays(
        predicted=_as_columns(predicted),
        actual=_as_columns(actual),
        std=np.zeros_like(_as_columns(predicted)) if std is None else _as_columns(std),
    )
    if predicted.shape[1] > _MAX_OUTPUT_PANELS:
        predicted, actual, std = (values.reshape(-1, 1) for values in (predicted, actual, std))
    figure, axes = create_panels(predicted.shape[1], size=(4.2, 4.2))
    for k, ax in enumerate(axes):
        _draw_predictions(ax, predicted[:, k], actual[:, k], std[:, k])
        output = f" output {k}" if len(axes) > 1 else ""
        ax.set(xlabel=f"actual{output}", ylabel=f"predicted{output}")
    return figure


def plot_slices(
    grids: ArrayLike,
    mean: ArrayLike,
    std: ArrayLike,
    acquisition: ArrayLike,
    names: Sequence[str],
    columns: Columns = None,
) -> Figure:
    """The surrogate's mean, standard deviation and acquisition along each parameter.

    The arrays are (D, g). Where `mean` is -inf the panel is shaded. The acquisition has no units,
    so it fills each panel's height. `columns` chooses parameters by name or index.
    """
    grids, mean, std, acquisition = _as_same_shape_arrays(
        grids=grids, mean=mean, std=std, acquisition=acquisition
    )
    if grids.ndim != 2 or len(grids) != len(names):
        raise ValueError(f"grids must have one row for each of {len(names)} names: {grids.shape}.")
    indices = select_columns(names, columns)
    size = (5.6, 4.0) if len(indices) == 1 else (3.4, 2.7)
    figure, axes = create_panels(len(indices), columns=4 if len(indices) < 13 else 5, size=size)
    for k, ax in zip(indices, axes, strict=True):
        _draw_slice(ax, grids[k], mean[k], std[k], acquisition[k])
        ax.set_xlabel(names[k], **LITERAL)
    entries = {
        label: handle
        for ax in axes
        for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=4, frameon=False)
    figure.supylabel("log-likelihood", fontsize="medium")
    annotate_omitted_columns(figure, names, columns)
    return figure


def _draw_predictions(ax: Axes, predicted: np.ndarray, actual: np.ndarray, std: np.ndarray) -> None:
    finite = np.isfinite(predicted) & np.isfinite(actual)
    predicted, actual, std = predicted[finite], actual[finite], _replace_infinities(std[finite])
    ax.plot(actual, predicted, "o", color=BLUE, ms=3, alpha=0.7, mew=0, rasterized=True)
    title_parts = []
    if finite.any():
        ax.axline((actual[0], actual[0]), slope=1, color=GREY, lw=0.8, zorder=0)
        title_parts.append(f"RMS error {np.sqrt(np.mean((predicted - actual) ** 2)):.3g}")
    if (std > 0).any():
        title_parts.append(f"{np.mean(np.abs(predicted - actual) <= 2 * std):.0%} within 2 sd")
    if (std > 0).any() and len(std) <= _MAX_ERROR_BARS:
        ax.set_ylim(ax.get_ylim())  # One huge bar must not flatten the points.
        ax.vlines(actual, predicted - 2 * std, predicted + 2 * std, color=BLUE, alpha=BAND_ALPHA)
    if not finite.all():
        title_parts.append(f"{np.sum(~finite)} not finite")
    ax.set_title(", ".join(title_parts), fontsize="medium")
    ax.locator_params(nbins=5)


def _draw_slice(
    ax: Axes, grid: np.ndarray, mean: np.ndarray, std: np.ndarray, acquisition: np.ndarray
) -> None:
    excluded = np.isneginf(mean)
    mean, half_width, acquisition = (
        _replace_infinities(mean),
        2 * _replace_infinities(std),
        _replace_infinities(acquisition),
    )
    ax.plot(grid, mean, color=BLUE, label="mean")
    ax.fill_between(
        grid,
        mean - half_width,
        mean + half_width,
        color=BLUE,
        alpha=BAND_ALPHA,
        lw=0,
        label="± 2 sd",
    )
    full_height = ax.get_xaxis_transform()
    if np.isfinite(acquisition).any():
        shifted = acquisition - np.nanmin(acquisition)
        height = 0.03 + 0.94 * shifted / (np.nanmax(shifted) or 1.0)
        ax.plot(grid, height, "--", color=ORANGE, transform=full_height, label="acquisition")
    if excluded.any():
        ax.fill_between(
            grid, 0, 1, excluded, color=RED, alpha=0.12, lw=0, transform=full_height, label="-inf"
        )
    ax.margins(x=0)
    ax.locator_params(nbins=4)


def _as_same_shape_arrays(**arguments: ArrayLike) -> list[np.ndarray]:
    """The arguments as float arrays, which must all have one shape."""
    arrays = {name: np.asarray(values, dtype=float) for name, values in arguments.items()}
    if len({array.shape for array in arrays.values()}) > 1:
        shapes = ", ".join(f"{name} is {array.shape}" for name, array in arrays.items())
        raise ValueError(f"The shapes must agree, but {shapes}.")
    return list(arrays.values())


def _as_columns(values: ArrayLike) -> np.ndarray:
    array = np.atleast_1d(np.asarray(values, dtype=float))
    return array[:, None] if array.ndim == 1 else array


def _replace_infinities(values: np.ndarray) -> np.ndarray:
    """Replace infinities by NaN, which matplotlib omits and which raises no NumPy warning."""
    return np.where(np.isfinite(values), values, np.nan)
