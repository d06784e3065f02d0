"""Adapters to other frameworks. Each submodule, and its framework, is imported on first access."""

import importlib
from types import ModuleType

_SUBMODULES = ("bilby", "cobaya", "numpyro", "sklearn")


def __getattr__(name: str) -> ModuleType:
    if name not in _SUBMODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
