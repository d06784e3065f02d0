"""Validation of the arguments of `tell`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxsurr import validation
from jaxsurr.domain import Domain
from jaxsurr.evaluation.derived import (
    DerivedValues,
    get_value_key,
    split_derived,
    validate_derived,
)


def split_results(results: Any, count: int, scalar: bool) -> tuple[Any, list[DerivedValues]]:
    """Return the values, and the derived values of each of the `count` rows.

    `results` is an array of values, a dict or DataFrame of columns, or a list of rows. In a list,
    each row is a dict or a value, and a single NaN or None marks a failure of any shape.
    """
    if get_value_key(scalar) in getattr(results, "columns", ()):
        results = {name: results[name] for name in results.columns}
    if isinstance(results, Mapping):
        return _split_columns(results, count, scalar)
    if not isinstance(results, list | tuple):
        return results, [{}] * count
    rows = [split_derived(row, scalar) for row in results]
    values = [validation.as_float_array(value, "values") for value, _ in rows]
    shape = next((value.shape for value in values if value.ndim), ())
    values = [np.full(shape, v) if v.ndim == 0 and not np.isfinite(v) else v for v in values]
    derived = [validate_derived(entries) for _, entries in rows]
    return values, derived if len(derived) == count else [{}] * count


def _split_columns(
    results: Mapping[str, Any], count: int, scalar: bool
) -> tuple[np.ndarray, list[DerivedValues]]:
    values, entries = split_derived(results, scalar)
    values, columns = validation.as_float_array(values, "values"), validate_derived(entries)
    is_single_row = count == 1 and values.shape[:1] != (1,)
    for name, column in columns.items():
        if is_single_row or (count == 1 and column.shape[:1] != (1,)):
            columns[name] = column[None]
        elif column.shape[:1] != (count,):
            raise ValueError(
                f"the derived value {name!r} must have one entry for each of the {count} points "
                f"in x, but has shape {column.shape}"
            )
    return values, [{name: columns[name][row] for name in columns} for row in range(count)]


def validate_values(values: Any, count: int, scalar: bool) -> np.ndarray:
    """Return shape (count,), or (count, m) unless `scalar`. None becomes NaN."""
    array = validation.as_float_array(values, "values")
    if array.size == count and array.squeeze().ndim < 2:
        array = array.reshape(count)
    elif not scalar and array.ndim == 1 and count == 1:
        array = array[None]
    elif scalar or array.ndim != 2 or len(array) != count:
        raise ValueError(
            f"values must have one entry for each of the {count} points in x, "
            f"but has shape {array.shape}"
        )
    if scalar and np.isposinf(array).any():
        raise ValueError(
            f"values holds +inf at index {np.argwhere(np.isposinf(array))[0, 0]}; "
            "tell NaN for a failure, and -inf for a point that is ruled out"
        )
    return array


def validate_gradients(
    gradients: Any, values: np.ndarray, domain: Domain
) -> list[np.ndarray | None]:
    """Return one gradient for each value. In a list, None stands for a missing one."""
    if gradients is None:
        return [None] * len(values)
    shape = (*values.shape, domain.dim)
    is_missing = [False] * len(values)
    if isinstance(gradients, list | tuple) and len(gradients) == len(values):
        is_missing = [row is None for row in gradients]
        gradients = [np.full(shape[1:], np.nan) if row is None else row for row in gradients]
    array = validation.as_float_array(domain.order_columns(gradients, "gradients"), "gradients")
    if array.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"gradients must have shape {shape}, not {array.shape}")
    rows = zip(is_missing, array.reshape(shape), strict=True)
    return [None if missing else row for missing, row in rows]
