"""Everything that a calibration adds to a run's options."""

from typing import Any, NamedTuple

import numpy as np

from jaxsurr.domain import Parameterisation
from jaxsurr.evaluation.result_validation import split_results, validate_values
from jaxsurr.inference.constants import MAX_OUTPUTS
from jaxsurr.inference.models.scalar import ScalarFamily
from jaxsurr.inference.outputs.arguments import append_nuisance, validate_likelihood
from jaxsurr.inference.outputs.family import OutputFamily
from jaxsurr.inference.outputs.fitting import OutputProblem
from jaxsurr.inference.outputs.nuisance import make_nuisance_map

_MIN_ZERO_DISTANCE = 0.02  # In normalized inputs: a logarithm needs its zero below the bound.


class CalibrationSetup(NamedTuple):
    """The model family, the parameters followed by the nuisance ones, and any data (m,)."""

    family: OutputFamily
    parameterisation: Parameterisation
    observed: np.ndarray | None

    def append_nuisance_centre(self, x: np.ndarray) -> np.ndarray:
        """Extend the simulator's inputs (n, D) by the centre of the nuisance parameters' prior."""
        nuisance_map = self.family.problem.nuisance_map
        return np.column_stack([x, nuisance_map(np.zeros((len(x), len(nuisance_map.table))))])

    def validate_output_count(self, count: int) -> None:
        if self.observed is not None and len(self.observed) != count:
            raise ValueError(
                f"observed has {len(self.observed)} values, but the simulator returns {count}"
            )
        if count > MAX_OUTPUTS:
            raise ValueError(
                f"the simulator returns {count:,} outputs; the limit is {MAX_OUTPUTS:,}"
            )

    def validate_told_outputs(self, results: Any, row_count: int) -> None:
        """Refuse outputs of the wrong length before the log stores them."""
        values = validate_values(split_results(results, row_count, False)[0], row_count, False)
        if not np.isnan(values).all():
            self.validate_output_count(values[0].size)


def make_calibration_setup(
    parameterisation: Parameterisation, scalar_family: ScalarFamily, *arguments: Any
) -> CalibrationSetup:
    """Validate the `arguments` observed, sigma, log_likelihood and nuisance."""
    observed, sigma, log_likelihood, nuisance = arguments
    likelihood, nuisance_domain, data = validate_likelihood(
        observed, sigma, log_likelihood, nuisance, parameterisation.names
    )
    domain = parameterisation.domain
    zeros = np.where(domain.low > 0, -domain.centre / domain.scale, -1 - _MIN_ZERO_DISTANCE)
    zeros = np.where(domain.is_uniform & (domain.low >= 0), zeros, np.nan)
    problem = OutputProblem(
        scalar_family.kernel, likelihood, make_nuisance_map(nuisance_domain), zeros
    )
    full = append_nuisance(parameterisation, nuisance_domain)
    return CalibrationSetup(OutputFamily(problem, scalar_family), full, data)
