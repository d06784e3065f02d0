"""A size-bounded store of bytes in the user's cache directory, shared between processes.

Every failure of the file system, and every damaged entry, is a cache miss.
"""

import contextlib
import hashlib
import os
import uuid
from pathlib import Path

import platformdirs

DIRECTORY_VARIABLE = "JAXSURR_CACHE_DIR"  # An empty value turns the cache off.
MAX_BYTES = 2**29

_SUFFIX = ".jaxsurr-cache"
_CHECKSUM_SIZE = hashlib.sha256().digest_size


def get_directory() -> Path | None:
    """Return the cache's directory, or None if the cache is off."""
    directory = os.environ.get(DIRECTORY_VARIABLE, platformdirs.user_cache_dir("jaxsurr"))
    return Path(directory) if directory else None


def read_entry(key: str) -> bytes | None:
    """Return the bytes that `write_entry` stored under `key`, or None."""
    if (directory := get_directory()) is None:
        return None
    path = directory / (key + _SUFFIX)
    try:
        content = path.read_bytes()
    except OSError:
        return None
    checksum, payload = content[:_CHECKSUM_SIZE], content[_CHECKSUM_SIZE:]
    if checksum != _compute_checksum(key, payload):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Eviction is by modification time.
    return payload


def write_entry(key: str, payload: bytes) -> None:
    """Store `payload` atomically, then evict the least recently used entries above MAX_BYTES."""
    if (directory := get_directory()) is None:
        return
    temporary_path = directory / (uuid.uuid4().hex + _SUFFIX)
    with contextlib.suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            temporary_path.write_bytes(_compute_checksum(key, payload) + payload)
            temporary_path.replace(directory / (key + _SUFFIX))
        finally:
            temporary_path.unlink(missing_ok=True)
            _evict_entries(directory)


def _compute_checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _evict_entries(directory: Path) -> None:
    statuses = {}
    for path in directory.glob("*" + _SUFFIX):
        with contextlib.suppress(FileNotFoundError):  # Another process evicted it.
            statuses[path] = path.stat()
    total_bytes = 0
    for path in sorted(statuses, key=lambda path: -statuses[path].st_mtime_ns):
        total_bytes += statuses[path].st_size
        if total_bytes > MAX_BYTES:
            path.unlink(missing_ok=True)
