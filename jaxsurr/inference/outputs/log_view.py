"""Presents a log of simulator outputs as a log of log-likelihoods, over parameters and nuisance."""

from typing import Any

import numpy as np

from jaxsurr.evaluation import EvaluationLog, Failure
from jaxsurr.inference.constants import MAX_SUBSPACE_RANK
from jaxsurr.inference.observations import OutputRows
from jaxsurr.inference.outputs.likelihoods import differentiate_along
from jaxsurr.inference.outputs.nuisance import find_nuisance_mode
from jaxsurr.inference.outputs.setup import CalibrationSetup

_DIFFERENCE_STEP = 1e-6  # In normalized inputs, for the chain rule through the likelihood.


class LikelihoodLog:
    """Has the interface of `EvaluationLog`, with K more columns in its points.

    Each row's nuisance values are their posterior mode given its outputs, and its value is the
    log-likelihood there. A point that is only asked for has them at the centre of their prior.
    The stored rows hold outputs alone, so they serve any data and any likelihood.
    """

    def __init__(self, log: EvaluationLog, setup: CalibrationSetup) -> None:
        self.simulator_log, self.domain = log, setup.parameterisation.domain
        self._setup, self._problem = setup, setup.family.problem
        self._rows: list[tuple[np.ndarray, float, np.ndarray]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.simulator_log, name)

    def __len__(self) -> int:
        return len(self.simulator_log)

    @property
    def x(self) -> np.ndarray:
        nuisance = np.reshape(self._get_column(0), (len(self), self._nuisance_count))
        return np.column_stack([self.simulator_log.x, nuisance])

    @property
    def values(self) -> np.ndarray:
        return np.array(self._get_column(1), float)

    @property
    def gradients(self) -> np.ndarray | None:
        """Of the log-likelihood. Only the informed subspace, of many inputs, needs them."""
        return np.array(self._get_column(2)) if self._needs_gradients else None

    @property
    def asked(self) -> np.ndarray:
        return self._setup.append_nuisance_centre(self.simulator_log.asked)

    @property
    def pending(self) -> np.ndarray:
        return self._setup.append_nuisance_centre(self.simulator_log.pending)

    @property
    def failures(self) -> list[Failure]:
        complete = self._setup.append_nuisance_centre
        return [each._replace(x=complete(each.x[None])[0]) for each in self.simulator_log.failures]

    @property
    def outputs(self) -> np.ndarray:
        """(n, m), NaN where a call failed."""
        values = self.simulator_log.values
        return values if values.ndim == 2 else values[:, None]

    def reserve(self, x: np.ndarray) -> None:
        self.simulator_log.reserve(x[:, : self.simulator_log.domain.dim])

    def get_output_rows(self, rows: np.ndarray | slice) -> OutputRows:
        """Return the outputs of these rows, with their Jacobians in normalized inputs."""
        log, outputs, jacobians = self.simulator_log, self.outputs[rows], None
        if log.gradients is not None:
            jacobians = log.gradients[rows].reshape(*outputs.shape, log.domain.dim)
            jacobians = log.domain.normalise_gradients(log.x[rows], jacobians)
        return OutputRows(outputs, jacobians, self._nuisance_count)

    @property
    def _nuisance_count(self) -> int:
        return self.domain.dim - self.simulator_log.domain.dim

    @property
    def _needs_gradients(self) -> bool:
        log = self.simulator_log
        return log.domain.dim > MAX_SUBSPACE_RANK and log.gradients is not None

    def _get_column(self, index: int) -> list[Any]:
        self._rows += map(self._score_row, range(len(self._rows), len(self)))
        return [row[index] for row in self._rows]

    def _score_row(self, row: int) -> tuple[np.ndarray, float, np.ndarray]:
        """Return the row's nuisance values, its log-likelihood and the gradient of that."""
        log, y, (_, likelihood, nuisance_map, _) = (
            self.simulator_log,
            self.outputs[row],
            self._problem,
        )
        gradient = np.full(self.domain.dim, np.nan)
        if np.isnan(y).any():
            return nuisance_map(np.zeros((1, self._nuisance_count)))[0], np.nan, gradient
        self._setup.validate_output_count(len(y))
        with np.errstate(over="ignore"):
            nuisance = nuisance_map(find_nuisance_mode(likelihood, nuisance_map, y)[None])
            value = float(likelihood.evaluate(y[None], nuisance)[0])
        if self._needs_gradients and np.isfinite(value):
            assert log.gradients is not None
            sizes = _DIFFERENCE_STEP * log.domain.width
            steps = (log.gradients[row].reshape(len(y), -1) * sizes).T
            if np.isfinite(steps).all():
                slopes = differentiate_along(likelihood, y, nuisance[0], steps)[0] / sizes
                gradient = np.append(slopes, np.zeros(self._nuisance_count))
        return nuisance[0], value, gradient
