"""Derived values: the further entries of a dict that the function returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxsurr import validation

DerivedValues = dict[str, np.ndarray]


def get_value_key(scalar: bool) -> str:
    """Return the key of the value itself, in a scalar run or in a vector run."""
    return "log_likelihood" if scalar else "outputs"


def split_derived(result: Any, scalar: bool) -> tuple[Any, dict[str, Any]]:
    """Return the value and the derived entries of `result`. Only a dict has derived entries."""
    if not isinstance(result, Mapping):
        return result, {}
    key = get_value_key(scalar)
    if key not in result or not all(isinstance(name, str) for name in result):
        raise ValueError(
            f"a dict of results must have string keys that include {key!r}, "
            f"but its keys are {list(result)}"
        )
    return result[key], {name: entry for name, entry in result.items() if name != key}


def validate_derived(entries: Mapping[str, Any]) -> DerivedValues:
    """Return float64 arrays. A single NaN or None marks a missing entry, which is omitted."""
    arrays = {
        name: validation.as_float_array(entry, f"the derived value {name!r}")
        for name, entry in entries.items()
    }
    return {name: array for name, array in arrays.items() if array.ndim or not np.isnan(array)}


def validate_derived_shapes(derived: DerivedValues, shapes: dict[str, tuple[int, ...]]) -> None:
    """Raise if an entry's shape differs from that in `shapes`, and add the shapes of new names."""
    for name, array in derived.items():
        if shapes.setdefault(name, array.shape) != array.shape:
            raise ValueError(
                f"the derived value {name!r} has shape {array.shape}, "
                f"but had shape {shapes[name]} before"
            )
