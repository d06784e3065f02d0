"""Reads the user's tables: infers inputs from x, and parses outputs and gradients."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxsurr import validation
from jaxsurr.emulation.discrete import MAX_LABELS, Categorical
from jaxsurr.emulation.input_space import InputSpace, as_input_space


def infer_input_space(x: Any) -> InputSpace:
    """Return the range of each numeric column of `x`, and the labels of each other one."""
    if isinstance(x, list | tuple) and x and all(isinstance(row, Mapping) for row in x):
        x = {key: [row.get(key) for row in x] for key in x[0]}
    keys = _list_columns(x)
    is_named = bool(keys) and all(isinstance(key, str) for key in keys)
    if len(set(keys)) < len(keys):
        raise ValueError(f"x must have distinct column names, not {keys}")
    if keys:
        columns = [x[key] for key in keys]
    else:
        table = np.asanyarray(x) if hasattr(x, "dtype") else np.array(x, dtype=object)
        if table.ndim not in (1, 2) or not table.size:
            raise ValueError(f"x must have shape (n, D) with at least one row, not {table.shape}")
        columns = list(table.reshape(len(table), -1).T)
    labels = [f"x[{key!r}]" for key in keys] or ["x"] * len(columns)
    entries = [_infer_entry(column, label) for column, label in zip(columns, labels, strict=True)]
    return as_input_space(dict(zip(keys, entries, strict=True)) if is_named else entries, "x")


def parse_outputs(
    y: Any,
    row_count: int,
    argument: str,
    names: tuple[str, ...] | None = None,
    *,
    allow_no_value: bool = False,
) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """Return `y` as (n,), or (n, m) with m above 1, and its column names, if it has any.

    NaN marks a failed run. Named columns are put in the order of `names`, if those are given.
    """
    keys = _list_columns(y)
    own_names = tuple(keys) if keys and all(isinstance(key, str) for key in keys) else None
    if own_names is not None:
        if len(set(own_names)) < len(own_names):
            raise ValueError(f"{argument} must have distinct column names, not {keys}")
        if missing := [name for name in names or () if name not in own_names]:
            raise ValueError(f"{argument} lacks the outputs {missing}; it has {keys}")
        own_names = names or own_names
        columns = [_parse_column(y[name], f"{argument}[{name!r}]") for name in own_names]
        if len({column.shape for column in columns}) > 1:
            raise ValueError(f"{argument} must have columns of equal length")
        y = np.column_stack(columns)
    elif isinstance(getattr(y, "name", None), str):
        own_names = (y.name,)
    values = np.atleast_1d(_parse_column(y, argument))
    if values.ndim > 2 or len(values) != row_count or not values.size:
        raise ValueError(
            f"{argument} must have shape (n,) or (n, m) with n >= 1; x has {row_count} rows, "
            f"and {argument} has shape {values.shape}"
        )
    # Infinities are refused, and so are data in which every run failed.
    has_value = ~np.isnan(values).reshape(row_count, -1).any(axis=1)
    checked = (
        np.where(np.isnan(values), 0.0, values) if has_value.any() or allow_no_value else values
    )
    validation.as_finite_array(checked, argument)
    return values[:, 0] if values.shape[1:] == (1,) else values, own_names


def parse_gradients(gradients: Any, inputs: InputSpace, y: np.ndarray) -> np.ndarray:
    """Return dy/dx as (n, m, D). It must be finite in every row whose y is."""
    if inputs.has_labels:
        raise ValueError("gradients cannot be used with a categorical input")
    array = validation.as_float_array(
        inputs.domain.order_columns(gradients, "gradients"), "gradients"
    )
    shape = (*y.shape, inputs.domain.dim)
    if array.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"gradients must have shape {shape}, not {array.shape}")
    array = array.reshape(shape)
    array[np.isnan(y).reshape(len(y), -1).any(axis=1)] = 0.0
    return validation.as_finite_array(array, "gradients").reshape(len(y), -1, shape[-1])


def require_same_index(**tables: Any) -> None:
    """Raise if two pandas objects, or columns of a dict, hold a row label at different positions.

    Matching by label and matching by position then differ, and either may be what was meant.
    """
    indices = [
        (argument, part.index)
        for argument, table in tables.items()
        for part in (table.values() if isinstance(table, Mapping) else [table])
        if hasattr(getattr(part, "index", None), "equals")
    ]
    for argument, index in indices[1:]:
        first_argument, first = indices[0]
        if len(index) == len(first) and not index.equals(first):
            is_moved = np.array([a != b for a, b in zip(index, first, strict=True)])
            if not set(index[is_moved]).isdisjoint(first):
                raise ValueError(
                    f"the index of {argument} differs from that of {first_argument}; pass "
                    f"{argument}.loc[{first_argument}.index] to match rows by label, or "
                    f"{argument}.to_numpy() to match them by position"
                )


def _list_columns(table: Any) -> list[Any]:
    is_table = hasattr(table, "keys") and getattr(table, "ndim", 2) == 2
    return list(table.keys()) if is_table else []


def _parse_column(values: Any, argument: str) -> np.ndarray:
    if hasattr(values, "isna"):  # pandas' own missing value is no float.
        values = np.where(values.isna(), np.nan, values.to_numpy(dtype=object))
    return validation.as_float_array(values, argument)


def _infer_entry(column: Any, argument: str) -> Categorical | tuple[float, float]:
    values = np.ravel(column if hasattr(column, "dtype") else np.array(column, dtype=object))
    has_text = values.dtype.kind in "OU" and any(isinstance(value, str) for value in values)
    is_categorical = getattr(getattr(column, "dtype", None), "name", None) == "category"
    if has_text or is_categorical:
        labels = list(dict.fromkeys(values.tolist()))
        for label in labels:
            if (label == label) is not True or (has_text and not isinstance(label, str)):
                raise ValueError(f"{argument} holds labels, but also the value {label!r}")
        if len(labels) > MAX_LABELS or len(labels) == len(values) > 2:
            raise ValueError(
                f"{argument} holds {len(labels)} distinct labels in {len(values)} rows; a "
                f"categorical input needs repeated labels, at most {MAX_LABELS}. Drop the column, "
                "or convert it to numbers"
            )
        return Categorical(labels)
    numbers = validation.as_finite_array(values, argument)
    if not numbers.size:
        raise ValueError("x must have shape (n, D) with at least one row")
    low, high = numbers.min(), numbers.max()
    margin = 0.0 if high > low else abs(low) or 1.0  # A constant input still needs a range.
    return low - margin, high + margin
