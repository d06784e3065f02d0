"""The corner plot: every marginal and every pair of a set of draws."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Polygon
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from jaxsurr.plots.columns import Columns, annotate_omitted_columns, select_columns
from jaxsurr.plots.density import estimate_density
from jaxsurr.plots.style import BAND_ALPHA, BLUE, GREY, LITERAL, RED, create_figure

_BIN_COUNT = 40
_REGION_COLOURS = {0.95: to_rgba(BLUE, BAND_ALPHA), 0.68: to_rgba(BLUE, 0.65)}
_TICK_FONT_SIZE = 9
_GRID_MARGIN = 0.25  # of a density estimate beyond its panel, relative to the width of the panel


def plot_corner(
    samples: ArrayLike,
    names: Sequence[str],
    truths: ArrayLike | Mapping[str, float] | None = None,
    points: ArrayLike | None = None,
    columns: Columns = None,
) -> Figure:
    """Histograms on the diagonal, and the regions that hold 68% and 95% of the draws below it.

    Args:
        samples: equally weighted draws, (n, D).
        names: the D parameters' names.
        truths: values to mark, (D,) or by name. NaN, None or a missing name marks nothing.
        points: evaluated points to overlay, (k, D). Those far from the draws are out of view.
        columns: the parameters to show, by name or index; by default the first twenty that vary.
    """
    rows = _validate_rows(samples, len(names), "samples")
    (candidates,) = np.nonzero(~np.isclose(rows, rows[:1], rtol=1e-14, atol=0).all(axis=0))
    if columns is not None or not len(candidates):
        candidates = np.arange(len(names))
    candidate_names = [names[index] for index in candidates.tolist()]
    indices = candidates[select_columns(candidate_names, columns)]
    draws = rows[:, indices]
    if len(draws) == 0 or not np.isfinite(draws).all():
        raise ValueError("samples must hold at least one draw, and only finite numbers.")
    marks = _parse_truths(truths, names)[indices]
    overlay_points = (
        None if points is None else _validate_rows(points, len(names), "points")[:, indices]
    )
    edges = [_compute_bin_edges(column, mark) for column, mark in zip(draws.T, marks, strict=True)]

    figure, axes = _create_triangle([names[k] for k in indices], edges)
    for (row, column), ax in axes.items():
        if row == column:
            _draw_marginal(ax, draws[:, row], edges[row])
        else:
            limits = np.column_stack([edges[column], edges[row]])[[0, -1]]
            _draw_pair(ax, draws[:, [column, row]], limits)
            if overlay_points is not None:
                ax.plot(
                    overlay_points[:, column],
                    overlay_points[:, row],
                    ".",
                    color="black",
                    ms=2.5,
                    alpha=0.6,
                )
            if np.isfinite(marks[row]):
                ax.axhline(marks[row], color=RED, lw=1)
        if np.isfinite(marks[column]):
            ax.axvline(marks[column], color=RED, lw=1)
    if len(indices) > 1:
        _add_legend(figure, bool(np.isfinite(marks).any()), overlay_points is not None)
    elif overlay_points is not None:
        axes[0, 0].plot(
            overlay_points[:, 0], np.full(len(overlay_points), 0.02), "|", color="black"
        )
    annotate_omitted_columns(figure, candidate_names, columns)
    return figure


def _validate_rows(values: ArrayLike, dim: int, argument: str) -> np.ndarray:
    rows = np.asarray(values, dtype=float)
    if rows.ndim == 1:
        rows = rows[:, None] if dim == 1 else rows[None]
    if rows.ndim != 2 or rows.shape[1] != dim:
        raise ValueError(f"{argument} must have shape (n, {dim}), not {np.shape(values)}.")
    return rows


def _parse_truths(
    truths: ArrayLike | Mapping[str, float] | None, names: Sequence[str]
) -> np.ndarray:
    if truths is None:
        return np.full(len(names), np.nan)
    if isinstance(truths, Mapping):
        if unknown := [name for name in truths if name not in names]:
            raise ValueError(f"truths names {unknown}, which are not among the parameters.")
        truths = [truths.get(name, np.nan) for name in names]
    values = np.asarray(truths, dtype=float).ravel()
    if len(values) != len(names):
        raise ValueError(f"truths must hold {len(names)} values, not {len(values)}.")
    return values


def _compute_bin_edges(draws: np.ndarray, truth: float) -> np.ndarray:
    """Bins over the bulk of the draws, so that one outlier cannot squeeze it, and the truth."""
    low, high = np.quantile(draws, [0.001, 0.999])
    if np.isfinite(truth):
        margin = 0.05 * (max(high, truth) - min(low, truth))
        low, high = min(low, truth - margin), max(high, truth + margin)
    min_width = _BIN_COUNT * 4 * np.spacing(max(abs(low), abs(high)))
    if high - low < min_width:
        half_width = 0.05 * abs(low) or 1.0
        low, high = low - half_width, high + half_width
    return np.linspace(low, high, _BIN_COUNT + 1)


def _create_triangle(
    names: list[str], edges: list[np.ndarray]
) -> tuple[Figure, dict[tuple[int, int], Axes]]:
    """The labelled, empty panels. Margins are set here: a layout engine is slow on 210 axes."""
    dim = len(names)
    panel = max(1.15, 4.0 / dim**0.6)
    ticks = [_compute_ticks(bins[0], bins[-1], 5 if dim < 3 else 4) for bins in edges]
    longest_tick = max(len(label) for labels in ticks for label in labels.values())
    max_line_count = max(name.count("\n") + 1 for name in names)
    margin = 0.3 + 0.08 * longest_tick + 0.2 * max_line_count
    side = margin + dim * panel + 0.3
    figure = create_figure(side, side, constrained=False)
    start, end = margin / side, 1 - 0.3 / side
    grid = figure.add_gridspec(
        dim, dim, left=start, bottom=start, right=end, top=end, wspace=0.07, hspace=0.07
    )
    axes = {}
    for row in range(dim):
        for column in range(row + 1):
            ax = axes[row, column] = figure.add_subplot(grid[row, column], xticks=[], yticks=[])
            ax.set_xlim(edges[column][0], edges[column][-1])
            ax.set_ylim((0, 1.08) if row == column else (edges[row][0], edges[row][-1]))
            if row == dim - 1:
                _label_axis(ax.xaxis, names[column], ticks[column], panel, rotation=45)
            if column == 0 and row > 0:
                _label_axis(ax.yaxis, names[row], ticks[row], panel, rotation=0)
    figure.align_labels()
    return figure, axes


def _compute_ticks(low: float, high: float, count: int) -> dict[float, str]:
    """Round values, written in full: an offset in a panel's corner would hit its neighbour."""
    width = high - low
    values = np.asarray(MaxNLocator(count, min_n_ticks=3).tick_values(low, high))
    values = values[(values > low + 0.03 * width) & (values < high - 0.03 * width)]
    values[np.abs(values) < 1e-9 * width] = 0.0
    digits = 4 + max(0, int(np.log10(max(abs(low), abs(high)) / width)))
    return {value: f"{value:.{digits}g}" for value in values}


def _label_axis(
    axis: Axis, name: str, ticks: dict[float, str], panel: float, rotation: int
) -> None:
    longest_line = max(len(line) for line in name.split("\n"))
    font_size = float(np.clip(120 * panel / max(longest_line, 1), 5, 12))
    axis.set_label_text(name, fontsize=font_size, **LITERAL)
    axis.set_ticks(list(ticks), list(ticks.values()), fontsize=_TICK_FONT_SIZE, rotation=rotation)


def _draw_marginal(ax: Axes, draws: np.ndarray, edges: np.ndarray) -> None:
    counts = np.histogram(draws, edges)[0]
    ax.stairs(counts / max(counts.max(), 1), edges, fill=True, color=BLUE, alpha=0.65)


def _draw_pair(ax: Axes, draws: np.ndarray, limits: np.ndarray) -> None:
    """Draw the credible regions of `draws` (n, 2). `limits` (2, 2) are the panel's low and high."""
    # Draws far outside the panel would coarsen the grid. They have the lowest density.
    margin = _GRID_MARGIN * (limits[1] - limits[0])
    is_near = ((draws >= limits[0] - margin) & (draws <= limits[1] + margin)).all(axis=1)
    density = estimate_density(draws[is_near])
    if density is None:
        ax.plot(*draws.T, ".", color=BLUE, ms=2, rasterized=True)
        return
    at_draws = np.append(density.at_draws, np.zeros(np.sum(~is_near)))
    levels = np.quantile(at_draws, [1 - mass for mass in _REGION_COLOURS])
    # Flat densities give equal levels, which contourf rejects.
    levels = np.append(levels, density.values.max()) + 1e-15 * np.arange(1, len(levels) + 2)
    x, y = np.moveaxis(density.nodes, -1, 0)
    regions = ax.contourf(x, y, density.values, levels, colors=list(_REGION_COLOURS.values()))
    regions.set_clip_path(Polygon(density.hull, transform=ax.transData))


def _add_legend(figure: Figure, has_truths: bool, has_points: bool) -> None:
    handles: list[Artist] = [
        Patch(facecolor=colour, label=f"{mass:.0%} of the draws")
        for mass, colour in _REGION_COLOURS.items()
    ]
    if has_truths:
        handles.append(Line2D([], [], color=RED, label="truth"))
    if has_points:
        handles.append(Line2D([], [], color="black", marker=".", ls="", label="evaluated"))
    font_size = max(10, 0.9 * figure.get_figwidth())
    figure.legend(
        handles=handles,
        bbox_to_anchor=(0.95, 0.95),
        frameon=False,
        labelcolor=GREY,
        fontsize=font_size,
    )
