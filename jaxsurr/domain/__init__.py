"""Inputs, their distributions, their normalised coordinates and designs."""

from jaxsurr.domain.designs import DESIGNS
from jaxsurr.domain.domain import Domain, order_columns
from jaxsurr.domain.parameterisation import Parameterisation, ParsedPrior, parse_prior
from jaxsurr.domain.priors import as_domain, make_element_names
from jaxsurr.domain.traced import TracedMap

__all__ = [
    "DESIGNS",
    "Domain",
    "Parameterisation",
    "ParsedPrior",
    "TracedMap",
    "as_domain",
    "make_element_names",
    "order_columns",
    "parse_prior",
]
