"""The user's options for one run, validated and in normalized inputs."""

from dataclasses import dataclass

import numpy as np

from jaxsurr.domain import Domain
from jaxsurr.inference.models.periodic import BranchCuts
from jaxsurr.inference.models.protocol import ModelFamily
from jaxsurr.inference.models.subspace import InformedSubspace
from jaxsurr.inference.sampling.joint_prior import JointPrior


@dataclass(frozen=True, eq=False)
class InferenceConfig:
    """What stays fixed during a run.

    Attributes:
        domain: The prior.
        family: Fits each region's model.
        seed: The root of every random stream.
        acquisition: One of `ACQUISITIONS`.
        design: The kind of the space-filling sequence.
        initial_count: The size of the initial design, or None for the default.
        start: (k, D), points in the user's units that are evaluated first.
        noise: The stated standard deviation of the log-likelihood's noise, or None to learn it.
        joint_prior: The prior times the user's `log_prior`, if there is one.
        nuisance_count: In a calibration, the last columns of `domain` that the simulator does
            not see; otherwise None.
        start_covariance: Around `start`, in the user's units and without nuisance columns; None
            for the default.
        periodic_indices: The inputs whose bounds are one period apart.
    """

    domain: Domain
    family: ModelFamily
    seed: int
    acquisition: str
    design: str
    initial_count: int | None
    start: np.ndarray
    noise: float | None
    joint_prior: JointPrior | None = None
    nuisance_count: int | None = None
    start_covariance: np.ndarray | None = None
    periodic_indices: tuple[int, ...] = ()

    def make_initial_subspace(self) -> InformedSubspace:
        """Return all inputs as coordinates, with any periodic one cut at its prior's bounds."""
        is_uniform, dim = self.domain.is_uniform, self.domain.dim
        cuts = BranchCuts(np.isin(np.arange(dim), self.periodic_indices), is_uniform, np.zeros(dim))
        return InformedSubspace(is_uniform, cuts=cuts if self.periodic_indices else None)

    def compute_origins(self) -> np.ndarray:
        """Return the normalized zero (D,) of each uniform input of one sign, and else NaN."""
        domain = self.domain
        has_origin = domain.is_uniform & ((domain.low >= 0) | (domain.high <= 0))
        has_origin[list(self.periodic_indices)] = False
        return np.where(has_origin, -domain.centre / domain.scale, np.nan)

    def make_design(self, kind: str, count: int) -> np.ndarray:
        """Return (count, D) normalized space-filling points under the joint prior."""
        if self.joint_prior is None:
            return self.reset_nuisance(self.domain.make_design(kind, count, self.seed))
        return self.reset_nuisance(
            self.joint_prior.make_design(self.domain, kind, count, self.seed)
        )

    def reset_nuisance(self, u: np.ndarray) -> np.ndarray:
        """Centre the nuisance columns, as in the points that a calibration has asked for."""
        return u * (np.arange(self.domain.dim) < self.domain.dim - (self.nuisance_count or 0))

    def drop_forbidden(self, u: np.ndarray) -> np.ndarray:
        """Return those of the normalized points (n, D) at which `log_prior` is finite."""
        return u if self.joint_prior is None else u[self.joint_prior.is_allowed(u)]

    def normalize_points(self, x: np.ndarray) -> np.ndarray:
        # The end of a half-bounded prior lies at an infinite normal coordinate.
        return np.clip(self.domain.normalise(x), -38.0, 38.0)
