"""jaxsurr beside scikit-learn and SMT on one data set."""

import warnings
from collections.abc import Iterator

import jax
import numpy as np

import jaxsurr
from benchmarks.emulation.synthetic import compute_relative_error
from benchmarks.libraries import Predict, fit_smt_model, is_installed, make_sklearn_gp
from benchmarks.runner import Row

TEST_ROWS = slice(200, None)


def fit_sklearn_models(
    x: np.ndarray, y: np.ndarray, gradients: np.ndarray | None
) -> Iterator[Predict]:
    """A quadratic, an isotropic GP, an ARD GP, and GPs on one to eight active directions."""
    from sklearn.linear_model import RidgeCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import PolynomialFeatures

    dim = x.shape[1]
    yield make_pipeline(PolynomialFeatures(2), RidgeCV(np.logspace(-6, 3, 19))).fit(x, y).predict
    yield make_sklearn_gp(np.sqrt(dim)).fit(x, y).predict
    yield make_sklearn_gp(np.full(dim, np.sqrt(dim))).fit(x, y).predict
    if gradients is not None:
        directions = np.linalg.svd(gradients, full_matrices=False)[2].T
        for d in range(1, min(dim, 8) + 1):
            model = make_sklearn_gp(np.ones(d)).fit(x @ directions[:, :d], y)
            yield lambda points, model=model, d=d: model.predict(points @ directions[:, :d])


def fit_baseline_models(
    x: np.ndarray, y: np.ndarray, gradients: np.ndarray | None
) -> dict[str, list]:
    """For each library, the models whose minimum test error is reported."""
    baselines = {}
    if is_installed("sklearn"):
        baselines["scikit-learn"] = list(fit_sklearn_models(x, y, gradients))
    if is_installed("smt"):
        baselines["KPLS"] = [fit_smt_model("KPLS", x, y, n_comp=d, eval_noise=True) for d in (2, 4)]
    if is_installed("smt") and gradients is not None:
        limits = np.column_stack([x.min(axis=0), x.max(axis=0)])
        baselines["GEKPLS"] = [
            fit_smt_model("GEKPLS", x, y, gradients, n_comp=2, xlimits=limits, extra_points=extra)
            for extra in (0, 1)
        ]
    return baselines


def compare_models(path: str, row_count: int) -> Iterator[Row]:
    """Yield each library's test error, and the coverage of jaxsurr's 95% intervals."""
    warnings.simplefilter("ignore")  # The other libraries' optimizers warn at every bound.
    data = np.load(path)
    test_x, test_y = data["x"][TEST_ROWS], data["y"][TEST_ROWS]
    rows = [data[key][:row_count] if key in data else None for key in ("x", "y", "gradients")]
    model = jaxsurr.fit(*rows)
    low, high = jax.device_get(model.interval(test_x))
    errors = {
        name: min(compute_relative_error(predict(test_x), test_y) for predict in models)
        for name, models in {"jaxsurr": [model.predict], **fit_baseline_models(*rows)}.items()
    }
    yield {"errors": errors, "coverage": np.mean((low <= test_y) & (test_y <= high))}
