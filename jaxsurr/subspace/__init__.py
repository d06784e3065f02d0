"""Dimension reduction: C_N and its spectrum, the bootstrap, and a nonlinear encoder."""

from jaxsurr.subspace.active import ActiveSubspace
from jaxsurr.subspace.api import active_subspace
from jaxsurr.subspace.spectrum import (
    Bootstrap,
    active_dimension,
    compute_spectrum,
    count_components,
)

__all__ = [
    "ActiveSubspace",
    "Bootstrap",
    "active_dimension",
    "active_subspace",
    "count_components",
    "compute_spectrum",
]
