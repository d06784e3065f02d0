"""`SurrogateRegressor` as scikit-learn uses it."""

import numpy as np
import pandas as pd
import pytest
from emulator_cases import TEST_POINTS, make_sobol_design, wave
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from jaxsurr.adapters.sklearn import SurrogateRegressor

pytestmark = pytest.mark.slow

X = make_sobol_design(48)


def test_it_works_in_a_cross_validated_pipeline():
    pipeline = make_pipeline(StandardScaler(), SurrogateRegressor())
    assert cross_val_score(pipeline, X, wave(X), cv=2).min() > 0.9


def test_a_named_domain_is_matched_with_the_columns():
    table = pd.DataFrame(X * [1, 10], columns=["a", "b"])
    regressor = SurrogateRegressor({"b": (0, 10), "a": (0, 1)}).fit(table, wave(X))
    queries = pd.DataFrame(TEST_POINTS * [1, 10], columns=["a", "b"])
    mean, std = regressor.predict(queries, return_std=True)
    np.testing.assert_allclose(mean, wave(TEST_POINTS), atol=0.05)
    np.testing.assert_array_equal(std, regressor.model_.std(queries))


# The other checks compile for many shapes, so the benchmark `estimator_checks` runs them.
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_estimators_unfitted,
        estimator_checks.check_estimators_empty_data_messages,
        estimator_checks.check_complex_data,
        estimator_checks.check_supervised_y_no_nan,
    ],
)
def test_estimator_check(check):
    check("SurrogateRegressor", SurrogateRegressor())
