"""Keys of the compilation cache: digests of everything that determines an executable.

A call that refers only to the code of jaxsurr and of `LIBRARIES` is identified by its signature,
since the key covers that source and those versions. Any other call is identified by its exported
program.
"""

import hashlib
import importlib.metadata
import io
import os
import pickle
import platform
import re
import sys
import types
from pathlib import Path
from typing import Any

import jax

LIBRARIES = ("equinox", "jax", "jaxlib", "numpy", "numpyro", "optax", "scipy", "tinygp")

_VERSIONED_PACKAGES = {"jaxsurr", "builtins", "collections", "copyreg", "functools", *LIBRARIES}
_NUMERIC_MODULE = re.compile(r"jaxsurr\.(?!adapters|evaluation|io|plots)")
# JAX's options, except those that cannot change a program. The device is keyed separately.
_OPTION_NAMES = sorted(
    name
    for name in jax.config.values
    if not re.search("_log|cache|dump|traceback|transfer_guard|platform|default_device", name)
)


def get_jax_options() -> tuple[str, ...]:
    """Return the values of JAX's options in this thread."""
    values = jax.config.values
    return tuple(str(values[name]) for name in _OPTION_NAMES)


def describe_processor() -> str:
    """Return the CPU's model and instruction sets on Linux, and the host's name elsewhere."""
    if sys.platform != "linux":
        return f"{platform.node()} {platform.processor()}"
    cpuinfo = Path("/proc/cpuinfo").read_text()
    lines = re.findall(r"^(?:model name|flags|Features|CPU part|cpu|isa)\s*:.*", cpuinfo, re.M)
    return f"{platform.machine()} {sorted(set(lines))}"


def hash_installation() -> str | None:
    """Return a digest of jaxsurr's source and the libraries' versions, as now on disk, and the CPU.

    It is None, and nothing is cached, if any of them cannot be read, as in a frozen application.
    """
    package = Path(__file__).parents[1]
    paths = {package / "__init__.py", *filter(Path.is_file, package.rglob("*.py"))}
    try:
        versions = [sys.version, *map(importlib.metadata.version, LIBRARIES)]
        digest = hashlib.sha256(f"{versions}{describe_processor()}".encode())
        for path in sorted(paths):
            digest.update(path.relative_to(package).as_posix().encode() + path.read_bytes())
    except (OSError, importlib.metadata.PackageNotFoundError):
        return None
    return digest.hexdigest()


IMPORTED_INSTALLATION = hash_installation()


def describe_constants() -> list[str]:
    """Return the package's numeric constants, which a user may have assigned since the import."""
    modules = [module for name, module in sys.modules.copy().items() if _NUMERIC_MODULE.match(name)]
    return sorted(
        f"{module.__name__}.{name}={value}"
        for module in modules
        for name, value in vars(module).copy().items()
        if name.isupper() and isinstance(value, int | float | tuple) and "0x" not in str(value)
    )


def make_key(program: bytes, device: Any, settings: Any) -> str:
    """Return the key of `program`, compiled for `device` under the printable `settings`."""
    context = (
        IMPORTED_INSTALLATION,
        # XLA partitions its loops by the number of cores.
        len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count(),
        (device.platform, device.device_kind, device.id, device.client.platform_version),
        os.environ.get("XLA_FLAGS"),
        settings,
    )
    return hashlib.sha256(repr(context).encode() + program).hexdigest()


class _SignaturePickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        is_code = isinstance(value, type | types.FunctionType | types.BuiltinFunctionType)
        if is_code and str(value.__module__).partition(".")[0] not in _VERSIONED_PACKAGES:
            raise pickle.PicklingError(f"the key does not cover the source of {value!r}")
        return NotImplemented


def serialize_signature(signature: Any) -> bytes | None:
    """Return bytes that identify `signature`, or None if it refers to a user's code."""
    buffer = io.BytesIO()
    pickler = _SignaturePickler(buffer)
    pickler.fast = True  # Without the memo, the bytes do not depend on object identity.
    try:
        pickler.dump(signature)
    except Exception:  # Pickling raises errors of every kind.
        return None
    return buffer.getvalue()
