import io
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.contour import ContourSet

from jaxsurr.plots.columns import select_columns
from jaxsurr.plots.corner import plot_corner
from jaxsurr.plots.density import estimate_density
from jaxsurr.plots.diagnostics import plot_convergence, plot_predictions, plot_slices

SPECIAL_CHARACTER_NAMES = ["$\\frac{$", "a_b^c 'q'\nsecond line"]


def render_figure(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return figure


def draw_normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.mark.slow
def test_a_figure_shows_in_a_notebook_without_pyplot():
    script = (
        "import sys; from jaxsurr.plots.corner import plot_corner;"
        "assert plot_corner([0, 1, 2], ['a'])._repr_png_().startswith(b'\\x89PNG');"
        "assert 'matplotlib.pyplot' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def get_region_outlines(draws):
    """Return the closed curves of the 95% band and of the 68% region."""
    pair = plot_corner(draws, ["a", "b"]).axes[1]
    (regions,) = [artist for artist in pair.collections if isinstance(artist, ContourSet)]
    return regions.allsegs


@pytest.mark.parametrize("correlation", [0, 0.9999])
def test_corner_regions_of_a_normal_are_single_ellipses(correlation):
    factor = np.linalg.cholesky([[1, correlation], [correlation, 1]])
    (outer, _), (inner,) = get_region_outlines(draw_normal(10_000, 2) @ factor.T)
    for outline, mass in (outer, 0.95), (inner, 0.68):
        radii = np.hypot(*np.linalg.solve(factor, outline.T))
        np.testing.assert_allclose(radii, np.sqrt(-2 * np.log(1 - mass)), rtol=0.08)


def test_corner_regions_separate_narrow_modes():
    centres = np.tile([[-1.0, -1.0], [1.0, 1.0]], (5000, 1))
    _, outlines = get_region_outlines(centres + 0.1 * draw_normal(10_000, 2))
    assert len(outlines) == 2
    for outline in outlines:
        radii = np.hypot(*(np.abs(outline) - 1).T)
        np.testing.assert_allclose(radii, 0.1 * np.sqrt(-2 * np.log(0.32)), rtol=0.12)


def test_the_density_does_not_fall_at_a_bound():
    draws = np.abs(draw_normal(10_000, 2))
    ratios = estimate_density(draws).at_draws / np.exp(-np.sum(draws**2, axis=1) / 2)
    is_at_bound = draws.min(axis=1) < 0.03
    assert np.median(ratios[is_at_bound]) == pytest.approx(np.median(ratios), rel=0.1)


def test_corner_draws_collinear_parameters_as_points():
    pair = plot_corner(draw_normal(200, 1) * [1, -1], ["a", "b"]).axes[1]
    assert not pair.collections and len(pair.lines[0].get_xdata()) == 200


def test_corner_keeps_names_literal_and_truths_in_view():
    figure = render_figure(
        plot_corner(
            draw_normal(200, 2),
            SPECIAL_CHARACTER_NAMES,
            {SPECIAL_CHARACTER_NAMES[1]: 9.0},
            points=[[50, 50]],
        )
    )
    pair = figure.axes[1]
    assert [pair.get_xlabel(), pair.get_ylabel()] == SPECIAL_CHARACTER_NAMES
    assert pair.get_ylim()[1] > 9
    assert pair.get_xlim()[1] < 9


@settings(max_examples=8, derandomize=True, deadline=None)
@given(st.sampled_from([0, 1e-9, 1, 1e6]), st.sampled_from([0, -1, 1e6]), st.integers(1, 50))
def test_corner_ticks_are_distinct_and_true_in_any_units(scale, offset, count):
    pair = plot_corner(offset + scale * draw_normal(count, 2), ["a", "b"]).axes[1]
    values = [float(label.get_text()) for label in pair.get_xticklabels()]
    assert len(set(values)) == len(values) >= 1
    np.testing.assert_allclose(values, pair.get_xticks(), rtol=0, atol=np.ptp(pair.get_xlim()) / 50)


def test_corner_of_many_parameters_shows_twenty_or_those_chosen():
    names = [f"x{k}" for k in range(100)]
    assert select_columns(names, None) == list(range(20))
    figure = plot_corner(draw_normal(50, 100), names, columns=["x70", -1])
    assert [figure.axes[1].get_xlabel(), figure.axes[1].get_ylabel()] == ["x70", "x99"]


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("samples", np.zeros((5, 3))),
        ("samples", [[0.0, np.nan]]),
        ("truths", [1.0]),
        ("truths", {"c": 1.0}),
        ("points", np.zeros((2, 3))),
        ("columns", ["c"]),
        ("columns", [2]),
        ("columns", []),
    ],
)
def test_corner_names_the_bad_argument(argument, value):
    with pytest.raises(ValueError, match=argument):
        plot_corner(**{"samples": draw_normal(9, 2), "names": ["a", "b"], argument: value})


@pytest.mark.filterwarnings("error")
def test_convergence_accepts_non_finite_iterations():
    figure = plot_convergence(
        [5, 9, 12, 20], [-np.inf, 1e30, -7.5, -7], [np.inf, 9, 1, 0.1], [np.nan, np.inf, 2, 0]
    )
    evidence = render_figure(figure).axes[0]
    np.testing.assert_allclose(evidence.lines[-1].get_ydata()[2:], [-0.5, 0])
    assert "-7.00" in evidence.get_title()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("iteration_count", [0, 1])
def test_convergence_of_a_run_with_fewer_than_two_iterations(iteration_count):
    figure = render_figure(
        plot_convergence(
            [5] * iteration_count,
            [-1] * iteration_count,
            [1] * iteration_count,
            [np.nan] * iteration_count,
        )
    )
    assert len(figure.axes[0].lines[-1].get_xdata()) == iteration_count


def test_predictions_report_error_coverage_and_non_finite_count():
    figure = plot_predictions([1, 2, 3], [[4], [-2], [-np.inf]], [1.6, 1, 1])
    assert (
        render_figure(figure).axes[0].get_title() == "RMS error 3.54, 50% within 2 sd, 1 not finite"
    )


@pytest.mark.parametrize(("outputs", "panels"), [(2, 2), (50, 1)])
def test_predictions_of_several_outputs(outputs, panels):
    assert len(plot_predictions(draw_normal(6, outputs), draw_normal(6, outputs)).axes) == panels


def test_predictions_of_unequal_length_are_refused():
    with pytest.raises(ValueError, match="actual"):
        plot_predictions([1, 2], [1, 2, 3])


@pytest.mark.filterwarnings("error")
def test_slices_shade_what_is_excluded():
    grids = np.tile(np.linspace(0, 1, 5), (2, 1))
    mean = np.array([[0, 1, 0, -np.inf, -np.inf], [-np.inf] * 5])
    figure = render_figure(plot_slices(grids, mean, np.ones((2, 5)), mean, SPECIAL_CHARACTER_NAMES))
    assert [ax.get_xlabel() for ax in figure.axes] == SPECIAL_CHARACTER_NAMES
    (shade,) = [c for c in figure.axes[0].collections if c.get_label() == "-inf"]
    assert shade.get_paths()[0].vertices[:, 0].min() == 0.75
