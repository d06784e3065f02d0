"""A fingerprint of a function's code and data.

A different fingerprint never refuses a checkpoint. It only makes the resume check repeat more rows.
"""

import enum
import types
import zlib
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import PurePath
from typing import Any

import jax
import numpy as np

from jaxsurr.evaluation.references import SCALAR_TYPES, iterate_code, iterate_references

_MAX_OBJECTS = 2000
_MAX_CONTAINER_ITEMS = 100
_MAX_ARRAY_ENTRIES = 2**16  # A larger array is sampled.

Fingerprint = dict[str, int]


def compute_fingerprint(function: Any) -> Fingerprint:
    """Return a checksum for each object that `function` refers to, keyed by that of its path."""
    fingerprint = {}
    for path, item in islice(iterate_references(function, _MAX_CONTAINER_ITEMS), _MAX_OBJECTS):
        with suppress(Exception):  # a deleted JAX array, a PRNG key or a proxy object
            fingerprint[f"{zlib.crc32(path.encode()):x}"] = zlib.crc32(_serialize_item(item))
    return fingerprint


def select_unchanged(before: Fingerprint, after: Fingerprint) -> Fingerprint:
    """Return `before` without the state that calls have changed, such as counters and caches."""
    return {path: checksum for path, checksum in before.items() if after.get(path) == checksum}


def fingerprints_differ(stored: Fingerprint, current: Fingerprint) -> bool:
    return any(current.get(path, checksum) != checksum for path, checksum in stored.items())


def _serialize_item(item: Any) -> bytes:
    """Return the content of `item` itself, without the objects that it refers to."""
    if isinstance(item, np.ndarray | jax.Array) and item.dtype != object:
        array = np.asarray(item)
        sample = array.flat[:: array.size // _MAX_ARRAY_ENTRIES + 1]
        return repr(array.shape).encode() + sample.tobytes()
    if isinstance(item, types.FunctionType):
        return b"".join(
            code.co_code + repr((code.co_names, [*map(_format_item, code.co_consts)])).encode()
            for code in iterate_code(item.__code__)
        )
    return _format_item(item).encode()


def _format_item(item: Any) -> str:
    if isinstance(item, (*SCALAR_TYPES, np.generic, PurePath, enum.Enum, np.ufunc, range, slice)):
        return repr(item)
    if isinstance(item, dict | set | frozenset):
        return repr(sorted(repr(key) for key in item if type(key) in SCALAR_TYPES))
    if isinstance(item, list | tuple | deque):
        return repr([entry if type(entry) in SCALAR_TYPES else None for entry in item])
    if isinstance(item, type | types.BuiltinFunctionType | types.ModuleType):
        return item.__name__
    return type(item).__qualname__
