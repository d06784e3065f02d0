"""The interface between the driver and whatever chooses the points."""

from typing import Protocol

import numpy as np

from jaxsurr.evaluation.log import EvaluationLog


class Strategy(Protocol):
    """Chooses points, as a deterministic function of its seed and its log."""

    @property
    def log(self) -> EvaluationLog: ...

    @property
    def finished(self) -> bool: ...

    @property
    def status(self) -> str:
        """A short text for the progress bar."""

    def ask(self, count: int) -> np.ndarray:
        """Return at most `count` points, reserved in the log; perhaps none while others run."""


class FixedPoints:
    """Evaluates the given points, (n, D), in order."""

    def __init__(self, log: EvaluationLog, points: np.ndarray) -> None:
        self.log, self._points = log, points

    @property
    def finished(self) -> bool:
        return len(self.log) >= len(self._points)

    @property
    def status(self) -> str:
        return f"of {len(self._points)}"

    def ask(self, count: int) -> np.ndarray:
        asked = len(self.log) + len(self.log.pending)
        points = self._points[asked : asked + count]
        self.log.reserve(points)
        return points
