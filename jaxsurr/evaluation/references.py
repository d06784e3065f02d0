"""A traversal of the objects that a function refers to, which runs none of the user's code."""

import argparse
import functools
import sys
import types
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

# The global variables and classes of these packages are not part of the user's function.
_LIBRARIES = sys.stdlib_module_names | {
    *("equinox", "jax", "jaxlib", "jaxsurr", "matplotlib", "numpy", "numpyro", "pandas", "scipy")
}
# Instances of their classes hold caches and handles, and at most wrap a function of the user.
_OPAQUE_LIBRARIES = sys.stdlib_module_names | {"jax", "jaxlib", "matplotlib"}
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)

SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes)

References = list[tuple[Any, Any]]


def iterate_references(function: Any, max_items: int) -> Iterator[tuple[str, Any]]:
    """Yield (path, object) breadth first, starting with `function` itself.

    It follows closures, defaults, the global variables that the code names, attributes, methods,
    partial arguments and the first `max_items` items of each container. A path is the same in
    every process that builds the same function.
    """
    queue, visited = deque([("", function)]), {}
    while queue:
        path, item = queue.popleft()
        yield path, item
        if type(item) not in SCALAR_TYPES and id(item) not in visited:
            visited[id(item)] = item
            with suppress(Exception):  # a proxy object, or a container that a thread is changing
                references = _get_references(item, max_items)
                queue.extend((f"{path}/{name}", reference) for name, reference in references)


def iterate_code(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield `code` and the code of the functions and comprehensions nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from iterate_code(constant)


def _get_references(item: Any, max_items: int) -> References:
    if isinstance(item, types.FunctionType):
        return _get_function_references(item)
    if isinstance(item, types.MethodType | types.BuiltinMethodType | staticmethod | classmethod):
        return [(name, getattr(item, name, None)) for name in ("__func__", "__self__")]
    if isinstance(item, functools.partial):
        return [("func", item.func), ("args", item.args), ("keywords", item.keywords)]
    if isinstance(item, property):
        return [("fget", item.fget)]
    if isinstance(item, types.ModuleType):
        return []
    if isinstance(item, type):
        is_library = _get_package(item.__module__) in _LIBRARIES
        return [] if is_library else [*_get_class_attributes(item), ("bases", item.__bases__)]
    references = _get_attributes(item)
    if isinstance(item, dict):
        for index, (key, value) in enumerate(islice(dict.items(item), max_items)):
            references.append((repr(key) if type(key) in SCALAR_TYPES else index, value))
    elif isinstance(item, list | tuple | deque):
        references += enumerate(islice(item, max_items))
    return references


def _get_function_references(function: types.FunctionType) -> References:
    references: References = [
        ("defaults", function.__defaults__),
        ("kwdefaults", function.__kwdefaults__),
        *vars(function).items(),
    ]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # an empty cell
            references.append((name, cell.cell_contents))
    # The code names both `module` and `attribute` in `module.attribute`.
    names = sorted({name for code in iterate_code(function.__code__) for name in code.co_names})
    namespaces = [function.__globals__]
    namespaces += [vars(item) for _, item in references if isinstance(item, types.ModuleType)]
    for index, namespace in enumerate(namespaces):
        if _get_package(namespace.get("__name__")) in _LIBRARIES:
            continue
        for name in filter(namespace.__contains__, names):
            item = namespace[name]
            references.append((f"{index}.{name}", item))
            if isinstance(item, types.ModuleType) and all(vars(item) is not n for n in namespaces):
                namespaces.append(vars(item))
    return references


def _get_class_attributes(cls: type) -> References:
    return [
        (name, item)
        for name, item in vars(cls).items()
        if not name.startswith("__") or isinstance(item, types.FunctionType)
    ]


def _get_attributes(item: Any) -> References:
    cls, attributes = type(item), {}
    with suppress(AttributeError):
        attributes = dict(object.__getattribute__(item, "__dict__"))
    if _get_package(cls.__module__) in _OPAQUE_LIBRARIES and not isinstance(item, _NAMESPACES):
        return [("__wrapped__", attributes["__wrapped__"])] if "__wrapped__" in attributes else []
    for base in cls.__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, types.MemberDescriptorType):
                with suppress(AttributeError):
                    attributes[name] = slot.__get__(item)
    return [*attributes.items(), ("__class__", cls)]


def _get_package(module_name: Any) -> str:
    return str(module_name).partition(".")[0]
