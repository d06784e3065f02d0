"""Parses the user's `prior` or `domain`: numbers, bounds, and SciPy and NumPyro distributions."""

import math
import numbers
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from jaxsurr import validation
from jaxsurr.domain import entries
from jaxsurr.domain.domain import Domain, make_default_name
from jaxsurr.domain.entries import Entry
from jaxsurr.domain.numpyro_priors import parse_numpyro
from jaxsurr.domain.scipy_priors import parse_scipy

_ACCEPTED_FORMS = "(low, high), a NumPyro distribution or a frozen SciPy distribution"
_SINGLE_INPUT_HINT = "a single input is written [(low, high)]"


class NamedEntry(NamedTuple):
    """An entry with its dict key (None in a list), its label in errors and its parameter names."""

    key: Any
    label: str
    names: list[str]
    entry: Entry


def as_domain(spec: Any, argument: str) -> Domain:
    """Return the `Domain` of a list, or a dict by name, of bounds and distributions.

    A vector-valued distribution is one entry for several inputs. In a dict, its key is a tuple of
    names, or one name to which the indices are appended.
    """
    if isinstance(spec, Domain):
        return spec
    named_entries = parse_entries(spec, argument)
    for _, label, _, entry in named_entries:
        if not entry.inputs or entry.bijector or entry.log_correction:
            raise ValueError(
                f"{label} is a fixed number, or a constrained or dependent distribution, which "
                "only the prior of an inference can hold; give each input its own distribution"
            )
    names = [name for named in named_entries for name in named.names]
    return build_domain(names, [named.entry for named in named_entries])


def parse_entries(spec: Any, argument: str) -> list[NamedEntry]:
    """Return the entries of `spec` in order. Their names are distinct, and one at least is free."""
    named_entries: list[NamedEntry] = []
    names: list[str] = []
    parsed: dict[int, Entry] = {}  # In [distribution] * 100, one table serves all.
    for position, (key, item) in enumerate(_list_items(spec, argument)):
        label = f"{argument}[{position if key is None else key!r}]"
        if id(item) not in parsed:
            parsed[id(item)] = _parse_entry(item, label)
        entry = parsed[id(item)]
        entry_names = _make_names(key, entry.shape, len(names), label)
        named_entries.append(NamedEntry(key, label, entry_names, entry))
        names += entry_names
    if not names:
        raise ValueError(f"{argument} is empty; give one entry for each input")
    if not any(named.entry.inputs for named in named_entries):
        raise ValueError(f"{argument} holds only fixed numbers; {_SINGLE_INPUT_HINT}")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{argument} uses the names {repeated} more than once")
    return named_entries


def build_domain(names: Sequence[str], parsed_entries: Sequence[Entry]) -> Domain:
    """Return the domain of the entries' free coordinates, which `names` names."""
    inputs: list[entries.Input] = []
    correlated: list[int] = []
    factors = [np.empty((0, 0))]
    for entry in parsed_entries:
        if entry.factor is not None:
            correlated += range(len(inputs), len(inputs) + len(entry.inputs))
            factors.append(entry.factor)
        inputs += entry.inputs
    *columns, tables = zip(*inputs, strict=True)
    is_uniform, low, high, centre, scale = map(np.array, columns)
    marginals = {index: table for index, table in enumerate(tables) if table is not None}
    joint = np.array(correlated, np.int64), linalg.block_diag(*factors)
    return Domain(tuple(names), is_uniform, low, high, centre, scale, *joint, marginals)


def make_element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """Return "w[0]", "w[1]" and so on in row-major order, or `name` alone for a scalar."""
    if not shape:
        return [name]
    return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape)]


def _list_items(spec: Any, argument: str) -> list[tuple[Any, Any]]:
    if isinstance(spec, Mapping):
        return list(spec.items())
    if isinstance(spec, list | tuple):
        return [(None, item) for item in spec]
    if hasattr(spec, "__array__") and np.ndim(spec) > 0:
        return [(None, row) for row in np.asarray(spec)]
    if hasattr(spec, "log_prob") or hasattr(spec, "logpdf") or hasattr(spec, "logpmf"):
        return [(None, spec)]
    raise TypeError(
        f"{argument} must be a list or a dict whose entries are {_ACCEPTED_FORMS}, not {spec!r}"
    )


def _make_names(key: Any, shape: tuple[int, ...], first_index: int, label: str) -> list[str]:
    count = math.prod(shape)
    if key is None:
        return [make_default_name(first_index + offset) for offset in range(count)]
    if not isinstance(key, tuple):
        return make_element_names(str(key), shape)
    if len(key) != count:
        raise ValueError(f"{label} has {len(key)} names for {count} input(s)")
    return [str(name) for name in key]


def _parse_entry(item: Any, label: str) -> Entry:
    if isinstance(item, type):
        raise TypeError(f"{label} is the class {item.__name__}; call it with its parameters")
    if hasattr(item, "log_prob") and hasattr(item, "batch_shape"):
        return parse_numpyro(item, label)
    if hasattr(item, "logpdf") or hasattr(item, "logpmf"):
        return parse_scipy(item, label)
    is_number = isinstance(item, numbers.Real) and not isinstance(item, bool)
    if not is_number and (np.isscalar(item) or item is None or callable(item)):
        raise TypeError(f"{label} must be {_ACCEPTED_FORMS}, not {item!r}")
    values = validation.as_float_array(item, label)
    if values.shape == ():
        return entries.make_fixed(values, label)
    if values.shape != (2,):
        raise ValueError(f"{label} must be {_ACCEPTED_FORMS}, but has shape {values.shape}")
    return Entry([entries.make_uniform(values[0], values[1], label)])
