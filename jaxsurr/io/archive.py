"""Saved results: one versioned .npz file with a JSON header, written atomically, with no pickle."""

import json
import os
import uuid
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxsurr.io.migrations import migrate_content

FORMAT_VERSION = 3
_HEADER = "jaxsurr"

PathLike = str | os.PathLike[str]


def write_archive(path: PathLike, kind: str, content: Mapping[str, Any]) -> None:
    """Save nested dicts and lists of arrays and JSON scalars. A crash leaves the old file whole."""
    target = as_path(path, "path")
    arrays: dict[str, Any] = {}

    def encode_array(item: Any) -> Any:
        if isinstance(item, np.generic):
            return item.item()
        name = f"array{len(arrays)}"
        arrays[name] = np.asarray(item)
        return {"array": name}

    encoded = encode_content(content, encode_array)
    header = {"version": FORMAT_VERSION, "kind": kind, "content": encoded}
    arrays[_HEADER] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with temporary_path.open("xb") as file:
            np.savez(file, allow_pickle=False, **arrays)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def read_archive(path: PathLike) -> tuple[str, dict[str, Any]]:
    """Return the kind and the content, in the current format. Tuples are returned as lists."""
    with as_path(path, "path").open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                header = json.loads(arrays[_HEADER].tobytes())
                version = header["version"]
                if version <= FORMAT_VERSION:
                    content = decode_content(header["content"], arrays.__getitem__)
                    return header["kind"], migrate_content(header["kind"], version, content)
        # A flipped bit in the zip directory can read as a cipher, a codec or a bad offset.
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError, OSError, RuntimeError) as error:
            raise ValueError(f"{path} is damaged, or was not saved by jaxsurr: {error}") from error
    raise ValueError(
        f"{path} was saved by a newer jaxsurr, in format {version}; "
        f"this one reads formats up to {FORMAT_VERSION}, so upgrade it"
    )


def as_path(path: Any, argument: str) -> Path:
    """Return the absolute path of a file whose directory exists."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{argument} must be a file path, not {path!r}")
    resolved = Path(path).expanduser().resolve()
    if resolved.is_dir():
        raise IsADirectoryError(f"{argument} must name a file, but {resolved} is a directory")
    if not resolved.parent.is_dir():
        raise FileNotFoundError(
            f"{argument} is in a directory that does not exist: {resolved.parent}"
        )
    return resolved


def encode_content(item: Any, encode_array: Callable[[Any], Any]) -> Any:
    """Return JSON content. `encode_array` maps an array or a NumPy scalar to {"array": ...}."""
    if hasattr(item, "__array__"):
        return encode_array(item)
    if item is None or isinstance(item, str | bool | int | float):
        return item
    if isinstance(item, Mapping):
        return {"dict": encode_content(list(item.items()), encode_array)}
    if isinstance(item, list | tuple):
        return [encode_content(entry, encode_array) for entry in item]
    raise TypeError(f"a {type(item).__name__} cannot be saved without a pickle")


def decode_content(item: Any, decode_array: Callable[[Any], Any]) -> Any:
    """Invert `encode_content`. `decode_array` gets the value of each key "array"."""
    if isinstance(item, list):
        return [decode_content(entry, decode_array) for entry in item]
    if not isinstance(item, dict):
        return item
    if "array" in item:
        return decode_array(item["array"])
    return dict(decode_content(item["dict"], decode_array))
