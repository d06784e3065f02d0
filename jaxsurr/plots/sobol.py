"""The bar chart of Sobol indices."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from jaxsurr.plots.style import BLUE, GREY, LITERAL, ORANGE, create_panels

_MAX_INPUTS, _MAX_OUTPUTS = 20, 6


def plot_sobol_indices(
    names: Sequence[str],
    estimates: np.ndarray,
    intervals: np.ndarray,
    output_names: Sequence[str] | None,
    level: float,
) -> Figure:
    """Plot first-order and total indices (2, D, m), with their `intervals` (2, D, 2, m).

    It shows the 20 inputs of largest total index, and at most 6 evenly spaced outputs.
    """
    output_count = estimates.shape[2]
    inputs = np.argsort(-estimates[1].max(axis=1), kind="stable")[:_MAX_INPUTS]
    outputs = np.linspace(0, output_count - 1, min(output_count, _MAX_OUTPUTS)).round().astype(int)
    figure, axes = create_panels(len(outputs), columns=3, size=(5.0, 1.6 + 0.4 * len(inputs)))
    positions = np.arange(len(inputs))
    for output, ax in zip(outputs, axes, strict=True):
        for kind, (label, colour) in enumerate([("first order", BLUE), ("total", ORANGE)]):
            offsets = positions + 0.38 * (kind - 0.5)
            ax.barh(offsets, estimates[kind, inputs, output], 0.38, color=colour, label=label)
            ax.hlines(offsets, *intervals[kind, inputs, :, output].T, color=GREY)
        ax.set_yticks(positions, [names[index] for index in inputs], **LITERAL)
        ax.invert_yaxis()
        ax.set_xlim(left=0)
        ax.set_xlabel(f"Sobol index, with its {100 * level:g}% interval")
        if len(inputs) < len(names):
            ax.set_ylabel(f"the {len(inputs)} largest of {len(names)} inputs")
        if output_names is not None or output_count > 1:
            ax.set_title(output_names[output] if output_names else f"output {output}", **LITERAL)
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False)
    return figure
