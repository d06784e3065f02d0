"""`SurrogateRegressor`: `jaxsurr.fit` as a scikit-learn estimator."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from jaxsurr.emulation import fit


class SurrogateRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """A Gaussian-process emulator for pipelines, cross-validation and grid searches.

    The parameters are those of `jaxsurr.fit`. As everywhere in scikit-learn, X is numeric, rows are
    matched by position, and NaN is refused.

    Attributes:
        model_: The fitted `jaxsurr.Surrogate`.
    """

    def __init__(
        self,
        domain: Any = None,
        *,
        subspace: Any = "auto",
        dim: int | None = None,
        kernel: Any = None,
        objective: str = "marginal_likelihood",
        noise: Any = None,
        output_transform: str | None = "auto",
    ) -> None:
        self.domain = domain
        self.subspace = subspace
        self.dim = dim
        self.kernel = kernel
        self.objective = objective
        self.noise = noise
        self.output_transform = output_transform

    def fit(self, X: Any, y: Any) -> Self:
        """Fit inputs X (n, D) to outputs y, (n,) or (n, m)."""
        X, y = validate_data(self, X, y, dtype=np.float64, multi_output=True, y_numeric=True)
        self.model_ = fit(self._label_columns(X), y, **self.get_params(deep=False))
        return self

    def predict(
        self, X: Any, return_std: bool = False, return_cov: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """Return the prediction at X (n, D), with `Surrogate.std` or `covariance` if requested."""
        if return_std and return_cov:
            raise ValueError("at most one of return_std and return_cov can be True")
        x = self._validate_query(X)
        prediction = np.array(self.model_.predict(x))
        if not (return_std or return_cov):
            return prediction
        return prediction, np.array((self.model_.std if return_std else self.model_.covariance)(x))

    def _validate_query(self, X: Any) -> Any:
        check_is_fitted(self)
        return self._label_columns(validate_data(self, X, dtype=np.float64, reset=False))

    def _label_columns(self, X: np.ndarray) -> Any:
        """Restore a DataFrame's column names, by which a named `domain` is matched."""
        is_positional = isinstance(self.domain, list | tuple | np.ndarray)
        if is_positional or not hasattr(self, "feature_names_in_"):
            return X
        return dict(zip(self.feature_names_in_, X.T, strict=True))
