"""Ask and tell: results that come late, twice, rounded or unasked."""

import numpy as np
import pandas as pd
import pytest
from evaluation_stubs import SQUARE, compute_quadratic
from hypothesis import given
from hypothesis import strategies as st

from jaxsurr.domain import as_domain
from jaxsurr.evaluation import EvaluationLog

POINTS = np.random.default_rng(0).random((5, 2))


def create_log_with_pending(points=POINTS, domain=SQUARE):
    log = EvaluationLog(domain)
    log.reserve(points)
    return log


def round_trip_text(x, style):
    return np.vectorize(lambda number: float(style % number))(x)


@given(st.lists(st.integers(0, 4)), st.sampled_from(["%.17g", "%.6e", "%g", "%.3f", "%.2f"]))
def test_any_order_and_any_repeats_give_one_row_for_each_point(order, style):
    log = create_log_with_pending()
    for index in order:
        log.record(round_trip_text(POINTS[index], style), compute_quadratic(POINTS[index]))
    told = list(dict.fromkeys(order))
    np.testing.assert_array_equal(log.values, compute_quadratic(POINTS[told]))
    np.testing.assert_array_equal(log.pending, np.delete(POINTS, told, axis=0))
    assert log.num_calls == len(told)


@pytest.mark.parametrize(
    "corrupt",
    [np.float32, lambda x: np.float32(round_trip_text(x, "%.4f")), lambda x: x * (1 + 1e-9)],
)
def test_other_small_changes_still_match(corrupt):
    log = create_log_with_pending()
    log.record(corrupt(POINTS), compute_quadratic(POINTS))
    log.record(POINTS[:0], [])
    assert len(log.pending) == 0


def test_close_points_are_not_confused():
    first = np.array([0.123456789123, 0.765432198765])
    neighbour = first + 1e-8
    log = create_log_with_pending(np.array([first, neighbour]))
    for x in first, first, round_trip_text(first, "%.10f"):
        log.record(x, 1.0)
        np.testing.assert_array_equal(log.pending, [neighbour])
    log.record(round_trip_text(neighbour, "%.6f"), 1.0)
    assert (len(log), len(log.pending)) == (2, 0)


def test_a_round_point_of_its_own_leaves_pending_ones_alone():
    log = create_log_with_pending(np.array([[0.52, 0.47]]))
    log.record([0.5, 0.5], 1)
    assert (len(log), len(log.pending)) == (1, 1)


def test_another_value_at_a_known_point_is_a_new_row():
    log = EvaluationLog(SQUARE)
    log.record([POINTS[0]] * 3, [1, 2, 1])
    np.testing.assert_array_equal(log.values, [1, 2])


def test_nan_releases_a_lost_job_whose_result_may_yet_come():
    log = create_log_with_pending()
    for value in np.nan, None, 3:
        log.record(POINTS[0], value)
    np.testing.assert_array_equal(log.values, [np.nan, 3])
    assert (len(log.pending), len(log.failures)) == (4, 1)


def test_rounding_over_a_bound_is_undone():
    log = create_log_with_pending(np.array([[np.pi]]), as_domain([(0, np.pi)], "prior"))
    log.record(3.1416, 0)
    assert (log.x[0, 0], len(log.pending)) == (np.pi, 0)


def test_frames_columns_and_missing_gradients():
    log = EvaluationLog(as_domain({"a": (0, 9), "b": (0, 9)}, "prior"))
    log.record(pd.DataFrame({"b": [2], "a": [1]}), [[5]], pd.DataFrame({"b": [8], "a": [7]}))
    log.record([[3, 3], [4, 4], [5, 5]], pd.Series([1, 2, 3]), [None, [1, np.inf], [1, 2]])
    np.testing.assert_array_equal(log.x[0], [1, 2])
    np.testing.assert_array_equal(log.gradients, [[7, 8], [np.nan] * 2, [np.nan] * 2, [1, 2]])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((POINTS, np.ones(4)), "values must have one entry"),
        ((POINTS, np.ones((5, 2))), "values must have one entry"),
        ((POINTS, [0, 0, 0, 0, np.inf]), r"values holds \+inf at index 4"),
        ((POINTS, np.ones(5), np.ones((2, 5))), r"gradients must have shape \(5, 2\)"),
        (([POINTS[0], [0.5, 1.2]], [0, 0]), "outside the domain: in row 1, 'x1' is 1.2"),
        (([np.nan, 0], 0), "x must be finite"),
    ],
)
def test_bad_results_are_refused_whole(arguments, cause):
    log = create_log_with_pending()
    with pytest.raises(ValueError, match=cause):
        log.record(*arguments)
    assert (len(log), len(log.pending)) == (0, 5)


def test_bulk_rows_with_equal_values_are_deduplicated():
    """Comparing each row with all known rows would take minutes."""
    x = np.random.default_rng(0).random((10_000, 2))
    values = np.where(x[:, 0] > 0.5, -np.inf, compute_quadratic(x))
    log = create_log_with_pending()
    log.record(np.repeat(x, 2, axis=0), np.repeat(values, 2))
    log.record(round_trip_text(x[:100], "%.6f"), values[:100])
    np.testing.assert_array_equal(log.x, x)
