"""Other libraries' emulators and subspaces. Each is imported only when it is used."""

import importlib.util
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

Predict = Callable[[np.ndarray], np.ndarray]


def is_installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def make_sklearn_gp(length_scale: Any) -> Any:
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

    kernel = ConstantKernel() * Matern(length_scale, nu=2.5) + WhiteKernel(1e-2, (1e-10, 1))
    return GaussianProcessRegressor(kernel, normalize_y=True)


def fit_smt_model(
    name: str, x: np.ndarray, y: np.ndarray, gradients: np.ndarray | None = None, **options: Any
) -> Predict:
    from smt import surrogate_models

    model = getattr(surrogate_models, name)(print_global=False, **options)
    model.set_training_values(x, y)
    for axis, column in enumerate([] if gradients is None else gradients.T):
        model.set_training_derivatives(x, column, axis)
    model.train()
    return lambda points: model.predict_values(points)[:, 0]


def import_athena_subspaces() -> Any:
    """ATHENA's class, without the package's __init__, which needs PyTorch and GPy."""
    spec = importlib.util.find_spec("athena")
    assert spec is not None
    package = sys.modules["athena"] = types.ModuleType("athena")
    package.__path__ = list(spec.submodule_search_locations or ())
    return importlib.import_module("athena.active").ActiveSubspaces


class BotorchGP:
    """BoTorch's `SingleTaskGP` with its default priors, in float64, for inputs on [-1, 1]."""

    CHUNK_SIZE = 16_384

    def __init__(self, x: np.ndarray, y: np.ndarray, device: str) -> None:
        import torch
        from botorch.fit import fit_gpytorch_mll
        from botorch.models import SingleTaskGP
        from gpytorch.mlls import ExactMarginalLogLikelihood

        self.device, self.offset, self.scale = device, y.mean(), y.std()
        targets = torch.as_tensor((y[:, None] - self.offset) / self.scale, device=device)
        self.model = SingleTaskGP(self._scale_inputs(x), targets, outcome_transform=None)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(self.model.likelihood, self.model))
        self.model.eval()

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.offset + self.scale * self._evaluate(x, "mean")

    def std(self, x: np.ndarray) -> np.ndarray:
        return self.scale * np.sqrt(self._evaluate(x, "variance"))

    def _scale_inputs(self, x: np.ndarray) -> Any:
        import torch

        return (torch.as_tensor(x, device=self.device) + 1) / 2

    def _evaluate(self, x: np.ndarray, moment: str) -> np.ndarray:
        import torch
        from gpytorch.settings import fast_pred_var, skip_posterior_variances

        with torch.no_grad(), fast_pred_var(), skip_posterior_variances(moment == "mean"):
            chunks = self._scale_inputs(x).split(self.CHUNK_SIZE)
            return torch.cat([getattr(self.model(chunk), moment) for chunk in chunks]).cpu().numpy()
