"""`Categorical` and `Integer` inputs, and the numeric codes that stand for their values."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsurr import validation
from jaxsurr.io.serialization import register_type
from jaxsurr.prediction import is_traced

MAX_LABELS = 64


@register_type("Categorical")
@dataclass(frozen=True, init=False)
class Categorical:
    """An input that takes one of 1 to 64 unordered, equally likely labels.

    >>> Categorical(["steel", "alloy"]).labels
    ('steel', 'alloy')
    """

    labels: tuple[Hashable, ...]

    def __init__(self, labels: Iterable[Hashable]) -> None:
        if isinstance(labels, str | bytes | set | frozenset) or not isinstance(labels, Iterable):
            raise TypeError(f"labels must be a list, such as ['steel', 'alloy'], not {labels!r}")
        items = tuple(item.item() if isinstance(item, np.generic) else item for item in labels)
        if not 1 <= len(items) <= MAX_LABELS:
            raise ValueError(f"labels must hold 1 to {MAX_LABELS} labels, not {len(items)}")
        if not all(isinstance(item, Hashable) and (item == item) is True for item in items):
            raise ValueError(f"labels must be hashable and not missing, not {list(items)}")
        if len(set(items)) < len(items):
            raise ValueError(f"labels must be distinct, not {list(items)}")
        object.__setattr__(self, "labels", items)

    @property
    def bounds(self) -> tuple[float, float]:
        """The interval whose points round to each label's index with equal probability."""
        return -0.5, len(self.labels) - 0.5

    def encode(self, values: Any, argument: str) -> np.ndarray:
        """Return the index of each label in `values`, as floats of the same shape."""
        if is_traced(values):
            raise TypeError(f"{argument} is categorical, and cannot be traced; pass its label")
        indices = {label: float(index) for index, label in enumerate(self.labels)}
        if isinstance(values, tuple) and values in indices:
            return np.array(indices[values])
        array = np.asarray(values, dtype=object)
        for value in array.flat:
            if not isinstance(value, Hashable) or value not in indices:
                raise ValueError(f"{argument} must be one of {list(self.labels)}, not {value!r}")
        return np.reshape([indices[value] for value in array.flat], array.shape)

    def decode(self, code: float) -> Hashable:
        return self.labels[round(code)]


@register_type("Integer")
@dataclass(frozen=True)
class Integer:
    """An input that takes each whole number from `low` to `high`, both included, equally often."""

    low: int
    high: int

    def __post_init__(self) -> None:
        low = validation.validate_integer(self.low, "low", minimum=-(2**52))
        object.__setattr__(self, "low", low)
        object.__setattr__(self, "high", validation.validate_integer(self.high, "high", low))

    @property
    def bounds(self) -> tuple[float, float]:
        """The interval whose points round to each value with equal probability."""
        return self.low - 0.5, self.high + 0.5

    def decode(self, code: float) -> int:
        return round(code)


Discrete = Categorical | Integer


def encode_labels(
    x: Any, names: tuple[str, ...], kinds: tuple[Discrete | None, ...], argument: str
) -> Any:
    """Return the user's points with each label replaced by its index. Others may be tracers."""
    if not any(isinstance(kind, Categorical) for kind in kinds):
        return x

    def encode_column(index: int, column: Any) -> Any:
        kind, label = kinds[index], f"{argument}[{names[index]!r}]"
        return kind.encode(column, label) if isinstance(kind, Categorical) else column

    if isinstance(x, list | tuple) and x and all(hasattr(row, "keys") for row in x):
        return [encode_labels(row, names, kinds, argument) for row in x]
    if hasattr(x, "keys"):
        keys = {str(key): key for key in x.keys()}  # noqa: SIM118 (a Series iterates its values)
        missing = [name for name in names if name not in keys]
        if not missing:
            return {name: encode_column(k, x[keys[name]]) for k, name in enumerate(names)}
        has_default_names = names == tuple(f"x{index}" for index in range(len(names)))
        is_labelled = any(isinstance(key, str) for key in keys.values()) and not has_default_names
        if isinstance(x, Mapping) or is_labelled:
            raise ValueError(f"{argument} lacks the inputs {missing}; it has {list(keys)}")
    if is_traced(x):
        if not isinstance(x, list | tuple) or len(x) != len(names):
            raise TypeError(f"a traced {argument} must be a dict or a list that holds the labels")
        return [encode_column(index, value) for index, value in enumerate(x)]
    table = np.array(x, dtype=object)
    if len(names) == 1:
        return encode_column(0, table)
    if table.ndim not in (1, 2) or table.shape[-1] != len(names):
        dim = len(names)
        raise ValueError(f"{argument} must have shape ({dim},) or (n, {dim}), not {table.shape}")
    for index in range(len(names)):
        table[..., index] = encode_column(index, table[..., index])
    return table


def decode_points(points: np.ndarray, kinds: tuple[Discrete | None, ...]) -> np.ndarray:
    """Return coded points (..., D) as an object array of labels, ints and floats.

    If no input is discrete, they are returned as they are.
    """
    if not any(kinds):
        return points
    decoded = np.array(points, dtype=object)
    for position in np.ndindex(decoded.shape):
        if (kind := kinds[position[-1]]) is not None:
            decoded[position] = kind.decode(float(points[position]))
    return decoded
