"""Converts trees of registered types to and from plain content, which needs no pickle.

A node is stored as `{"type": name, "fields": {...}}`. The registered name and the field names are
part of the file format: changing either needs an entry in `migrations.py`. The class name and the
module path are not. A dataclass field with the metadata `{"saved": False}` loads as its default.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax

RegisteredType = TypeVar("RegisteredType", bound=type)

_REFERENCE = "reference"
_TYPES_BY_NAME: dict[str, type] = {"dict": dict}
_NAMES_BY_TYPE: dict[type, str] = {dict: "dict"}


def register_type(name: str) -> Callable[[RegisteredType], RegisteredType]:
    """Return a decorator that registers a named tuple or a dataclass under `name`."""

    def register(cls: RegisteredType) -> RegisteredType:
        if _TYPES_BY_NAME.setdefault(name, cls) is not cls:
            raise ValueError(f"the saved type name {name!r} is already registered")
        _NAMES_BY_TYPE[cls] = name
        return cls

    return register


def make_node(type_name: str, fields: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the stored form of one instance, whose `fields` are already serialized."""
    return {"type": type_name, "fields": dict(fields)}


def serialize_tree(tree: Any, references: Sequence[Any] = ()) -> Any:
    """Return `tree` as nested dicts and lists of arrays and scalars.

    Args:
        tree: Registered types, dicts, sequences, arrays and scalars.
        references: Pytrees that hold a user's classes or functions. A node with the structure of
            one is stored as that index and its own leaves.
    """
    for index, reference in enumerate(references):
        if type(tree) is type(reference):
            leaves, structure = jax.tree.flatten(tree)
            if structure == jax.tree.structure(reference):  # type: ignore[operator]
                return make_node(_REFERENCE, {"index": index, "leaves": leaves})
    fields = _get_fields(tree)
    if fields is None:
        is_sequence = isinstance(tree, list | tuple)
        return [serialize_tree(item, references) for item in tree] if is_sequence else tree
    if type(tree) not in _NAMES_BY_TYPE:
        raise TypeError(
            f"{type(tree).__name__} cannot be saved without a pickle; only tinygp's own kernels, "
            "and their sums and products, can"
        )
    serialized = {name: serialize_tree(value, references) for name, value in fields.items()}
    return make_node(_NAMES_BY_TYPE[type(tree)], serialized)


def deserialize_tree(content: Any, references: Sequence[Any] = ()) -> Any:
    """Invert `serialize_tree`, given equivalent `references`. Sequences are returned as tuples."""
    if isinstance(content, list):
        return tuple(deserialize_tree(item, references) for item in content)
    if not isinstance(content, dict):
        return content
    fields = {key: deserialize_tree(value, references) for key, value in content["fields"].items()}
    if content["type"] == _REFERENCE:
        return jax.tree.unflatten(jax.tree.structure(references[fields["index"]]), fields["leaves"])
    return fields if content["type"] == "dict" else _TYPES_BY_NAME[content["type"]](**fields)


def _get_fields(node: Any) -> Mapping[Any, Any] | None:
    if isinstance(node, dict):
        return node
    if dataclasses.is_dataclass(node):
        saved = [field for field in dataclasses.fields(node) if field.metadata.get("saved", True)]
        return {field.name: getattr(node, field.name) for field in saved}
    return node._asdict() if hasattr(node, "_asdict") else None
