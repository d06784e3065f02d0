"""A problem as an expensive function: counted, and optionally noisy, failing or slow."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.inference.problems import Problem


@dataclass(frozen=True)
class Variant:
    """How a problem is posed. `sleep` is the range of a call's duration, in seconds."""

    gradients: bool = False
    noise: float = 0.0
    failures: float = 0.0
    sleep: tuple[float, float] | None = None
    workers: int | None = None
    max_calls: int | None = None
    declares_prior: bool = False

    @property
    def label(self) -> str:
        parts = {
            "gradients": self.gradients,
            f"noise {self.noise:g}": self.noise,
            f"{self.failures:.0%} fail": self.failures,
            "sleep {:g}-{:g} s".format(*self.sleep or (0, 0)): self.sleep,
            f"{self.workers} workers": self.workers,
            f"at most {self.max_calls} calls": self.max_calls,
            "declared prior": self.declares_prior,
        }
        return ", ".join(text for text, is_set in parts.items() if is_set)


@dataclass(frozen=True)
class Simulator:
    """Appends each call's start and end to `call_log`, which worker processes share."""

    problem: Problem
    variant: Variant
    seed: int
    call_log: Path

    def __call__(self, x: np.ndarray) -> np.float64:
        """Return the log-likelihood."""
        return np.float64(self._evaluate(self.problem.evaluate_numpy, x))

    def simulate(self, parameters: np.ndarray) -> np.ndarray:
        """Return the outputs of the problem's `calibration`."""
        return self._evaluate(partial(self.problem.calibration.simulate, xp=np), parameters)

    def _evaluate(self, function: Callable[[np.ndarray], Any], x: np.ndarray) -> np.ndarray:
        start = time.time()
        point = np.array(x, dtype=float).ravel()
        # The file size gives a repeated call new noise; the point separates the workers.
        entropy = [self.seed, self.call_log.stat().st_size, *point.view(np.uint64).tolist()]
        rng = np.random.default_rng(entropy)
        try:
            if self.variant.sleep:
                time.sleep(rng.uniform(*self.variant.sleep))
            if rng.random() < self.variant.failures:
                raise RuntimeError("The simulator failed at random.")
            result = function(point)
            return result + self.variant.noise * rng.normal(size=np.shape(result))
        finally:
            with self.call_log.open("ab") as file:
                file.write(np.array([start, time.time()]).tobytes())


def read_call_log(call_log: Path) -> tuple[int, float]:
    """The number of calls, and the seconds during which at least one was running."""
    spans = np.fromfile(call_log).reshape(-1, 2)
    starts, ends = spans[np.argsort(spans[:, 0])].T
    covered_until = np.maximum.accumulate(np.append(-np.inf, ends))
    return len(spans), float(np.sum(covered_until[1:] - np.maximum(starts, covered_until[:-1])))
