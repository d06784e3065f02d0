"""What all figures share: a canvas that needs no display, the palette and literal labels."""

import io
import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct with colour blindness.
BLUE, ORANGE, GREEN, RED, GREY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#666666"
BAND_ALPHA = 0.25

# Keywords for any text that a user wrote, as in `ax.set_xlabel(name, **LITERAL)`.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


class _NotebookFigure(Figure):
    """A figure that shows itself in a notebook, even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def create_figure(width: float, height: float, *, constrained: bool = True) -> Figure:
    """Return an empty figure, sized in inches, that pyplot does not track and so cannot leak."""
    figure = _NotebookFigure(figsize=(width, height))
    figure.set_layout_engine("constrained" if constrained else "none")
    return figure


def create_panels(
    count: int, columns: int = 4, size: tuple[float, float] = (4.0, 3.2)
) -> tuple[Figure, list[Axes]]:
    """Return a figure with `count` axes of `size` inches, in rows of at most `columns`."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = create_figure(size[0] * columns, size[1] * rows)
    axes = [figure.add_subplot(rows, columns, k + 1) for k in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes
