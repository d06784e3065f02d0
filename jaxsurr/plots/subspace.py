"""Figures of an active subspace: its spectrum, its directions and the output over them."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxsurr.plots.style import BAND_ALPHA, BLUE, GREEN, GREY, LITERAL, ORANGE, create_panels

_MAX_EIGENVALUES = 20
_MAX_NAMES = 20


def plot_subspace(
    eigenvalues: np.ndarray,
    directions: np.ndarray,
    names: Sequence[str],
    intervals: np.ndarray | None = None,
    samples: tuple[np.ndarray, np.ndarray] | None = None,
) -> Figure:
    """The spectrum, the active `directions` (D, d) and, given `samples`, the output over them.

    `intervals` (k, 2) bound the leading eigenvalues. `samples` holds active coordinates (n, d)
    and outputs (n,).
    """
    figure, axes = create_panels(2 if samples is None else 3, size=(4.4, 3.6))
    draw_spectrum(axes[0], eigenvalues, directions.shape[1], intervals)
    draw_directions(axes[1], directions, names)
    if samples is not None:
        draw_output(axes[2], *samples)
    return figure


def plot_output(coordinates: np.ndarray, values: np.ndarray) -> Figure:
    """Outputs (n,) over one or two of the coordinates (n, d)."""
    figure, (ax,) = create_panels(1, size=(4.8, 3.8))
    draw_output(ax, coordinates, values)
    return figure


def draw_spectrum(
    ax: Axes, eigenvalues: np.ndarray, dim: int, intervals: np.ndarray | None = None
) -> None:
    """Eigenvalues on a log scale, with the first `dim` filled in."""
    floor = np.finfo(float).eps * (eigenvalues[0] or 1.0)  # a log scale cannot show zero
    shown = np.maximum(eigenvalues[: max(_MAX_EIGENVALUES, dim + 1)], floor)
    index = np.arange(1, len(shown) + 1)
    ax.semilogy(index, shown, "o-", color=BLUE, markerfacecolor="white", linewidth=1)
    ax.semilogy(index[:dim], shown[:dim], "o", color=BLUE, label=f"active (d = {dim})")
    if intervals is not None:
        low, high = np.maximum(intervals[: len(shown)], floor).T
        ax.fill_between(
            index[: len(low)], low, high, color=BLUE, alpha=BAND_ALPHA, label="bootstrap interval"
        )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="index", ylabel="eigenvalue")
    ax.legend(frameon=False)


def draw_directions(ax: Axes, directions: np.ndarray, names: Sequence[str]) -> None:
    """The weights of up to three directions, on the inputs with the largest weights."""
    directions = directions[:, :3]
    inputs = np.sort(np.argsort(-np.linalg.norm(directions, axis=1))[:_MAX_NAMES])
    count, positions = directions.shape[1], np.arange(len(inputs))
    for k, colour in zip(range(count), (BLUE, ORANGE, GREEN), strict=False):
        offset = 0.8 * (k - (count - 1) / 2) / count
        ax.bar(
            positions + offset, directions[inputs, k], 0.8 / count, color=colour, label=f"w{k + 1}"
        )
    ax.axhline(0, color=GREY, linewidth=0.8)
    ax.set_xticks(positions, [names[i] for i in inputs], rotation=90, **LITERAL)
    ax.set_ylabel("weight")
    if len(inputs) < len(names):
        ax.set_xlabel(f"the {len(inputs)} of {len(names)} inputs with the largest weights")
    ax.legend(frameon=False)


def draw_output(ax: Axes, coordinates: np.ndarray, values: np.ndarray) -> None:
    """Outputs (n,) over the first active variable, or as colour over the first two."""
    if coordinates.shape[1] == 1:
        ax.plot(coordinates[:, 0], values, ".", color=BLUE)
        ax.set_ylabel("output")
    else:
        scatter = ax.scatter(coordinates[:, 0], coordinates[:, 1], c=values, s=14)
        ax.figure.colorbar(scatter, ax=ax, label="output")
        ax.set_ylabel("active variable 2")
    ax.set_xlabel("active variable 1")
