"""The checkpoint: an append-only log of events in one SQLite file, with one writer.

An event is a JSON body, whose arrays are stored beside it as little-endian float64. Format 1 had
its arrays in the JSON and no snapshot table; the first write upgrades it.
"""

import json
import math
import sqlite3
import weakref
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from jaxsurr.evaluation.errors import CheckpointError
from jaxsurr.evaluation.table import INVALIDATING_EVENTS, Event
from jaxsurr.evaluation.writer_lock import LOCKS_UNSUPPORTED, acquire_writer_lock
from jaxsurr.io import archive

_APPLICATION_ID = int.from_bytes(b"jxsr")
# Entry i upgrades format i to format i + 1. An empty file has format 0.
_MIGRATIONS = (
    (
        f"PRAGMA application_id = {_APPLICATION_ID}",
        "CREATE TABLE events (id INTEGER PRIMARY KEY, body TEXT, checksum INTEGER)",
    ),
    (
        "ALTER TABLE events ADD COLUMN data BLOB",
        "CREATE TABLE snapshot "
        "(id INTEGER PRIMARY KEY, key TEXT, event_count INTEGER, checksum INTEGER, data BLOB)",
    ),
)
FORMAT_VERSION = len(_MIGRATIONS)

_OPEN_TIMEOUT_SECONDS = 10.0
_WRITE_TIMEOUT_SECONDS = 120.0
_EVENTS_PER_QUERY = 32  # A reader blocks the writer only for the duration of one query.


class Checkpoint:
    """An open checkpoint. A writer locks it until it is closed or collected, or its process ends.

    Exhaust `read_events` before any other use.
    """

    def __init__(self, path: archive.PathLike, *, read_only: bool = False) -> None:
        self.path = archive.as_path(path, "checkpoint")
        self.read_only = read_only
        self._unsaved_rows: list[tuple[int, str, int, bytes]] = []
        self._event_count = 0
        self._min_snapshot_event_count = 0
        if read_only and not self.path.exists():
            raise CheckpointError(f"checkpoint {self.path} does not exist")
        with ExitStack() as resources, self._translate_errors():
            if not read_only:
                resources.callback(acquire_writer_lock(self.path))
            # A reader must also be able to roll back the journal of a killed writer.
            self._connection = sqlite3.connect(
                self.path,
                timeout=_OPEN_TIMEOUT_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
            resources.callback(self._connection.close)
            self._connection.execute("PRAGMA synchronous = FULL")
            self.close = weakref.finalize(self, resources.pop_all().close)

    @property
    def is_saved(self) -> bool:
        return not self._unsaved_rows

    def read_events(self) -> Iterator[Event]:
        """Yield the saved events in order, validating each."""
        with self._translate_errors():
            version, event_count = self._validate_file()
            data_column = "NULL" if version == 1 else "CAST(data AS BLOB)"
            query = (
                f"SELECT id, CAST(body AS BLOB), checksum, {data_column} FROM events "
                "WHERE id >= ? AND id < ? ORDER BY id"
            )
            for start in range(0, event_count, _EVENTS_PER_QUERY):
                stop = min(start + _EVENTS_PER_QUERY, event_count)
                rows = self._connection.execute(query, (start, stop)).fetchall()
                if [index for index, *_ in rows] != list(range(start, stop)):
                    raise self._make_error("is damaged: events are missing")
                for _, body, checksum, data in rows:
                    if checksum != _compute_checksum(body, data):
                        raise self._make_error("is damaged: its checksums do not match")
                    event = _decode_event(body, data)
                    self._count_event(event)
                    yield event
            self._connection.execute(f"PRAGMA busy_timeout = {1000 * _WRITE_TIMEOUT_SECONDS:.0f}")

    def append(self, event: Event) -> None:
        """Add an event, which the next `save` makes durable."""
        if self.read_only:
            raise self._make_error("was opened with read_only=True, so it cannot be changed")
        if not self.close.alive:
            raise self._make_error("has been closed")
        body, data = _encode_event(event)
        checksum = _compute_checksum(body.encode(), data)
        self._unsaved_rows.append((self._event_count, body, checksum, data))
        self._count_event(event)

    def save(self) -> None:
        """Write the new events in one transaction. If that fails, the next save tries again."""
        if self.is_saved:
            return
        rows = self._unsaved_rows
        with self._write_transaction() as connection:
            # These rows are present already if an interrupt came just after the last commit.
            query = "SELECT id, body, checksum FROM events WHERE id >= ? ORDER BY id"
            present = connection.execute(query, [rows[0][0]]).fetchall()
            if present != [row[:3] for row in rows[: len(present)]]:
                raise self._make_error("was changed by another writer while this one had it open")
            connection.executemany("INSERT INTO events VALUES (?,?,?,?)", rows[len(present) :])
        rows.clear()

    def save_snapshot(self, key: str, data: bytes) -> None:
        """Replace the snapshot. It is a cache, so a failure to write it is ignored."""
        if self.read_only:
            return
        checksum = _compute_checksum(f"{key}{self._event_count}".encode(), data)
        with suppress(CheckpointError):
            self.save()
            with self._write_transaction() as connection:
                connection.execute(
                    "INSERT OR REPLACE INTO snapshot VALUES (0,?,?,?,?)",
                    (key, self._event_count, checksum, data),
                )

    def load_snapshot(self, key: str) -> bytes | None:
        """Return the snapshot, if it is intact, has this key and describes rows that were read."""
        query = (
            "SELECT event_count, checksum, CAST(data AS BLOB) FROM snapshot "
            "WHERE key = ? AND event_count BETWEEN ? AND ?"
        )
        parameters = key, self._min_snapshot_event_count, self._event_count
        with suppress(sqlite3.Error, UnicodeDecodeError):
            rows = self._connection.execute(query, parameters).fetchall()
            for event_count, checksum, data in rows:
                if checksum == _compute_checksum(f"{key}{event_count}".encode(), data):
                    return data
        return None

    def _count_event(self, event: Event) -> None:
        self._event_count += 1
        if event["kind"] in INVALIDATING_EVENTS:
            self._min_snapshot_event_count = self._event_count

    def _read_pragma(self, name: str) -> Any:
        return self._connection.execute(f"PRAGMA {name}").fetchall()[0][0]

    def _validate_file(self) -> tuple[int, int]:
        """Return the format version and the number of events, at one moment."""
        with self._connection as connection:
            connection.execute("BEGIN")
            version = self._read_pragma("user_version")
            if self.path.stat().st_size == 0:
                return 0, 0
            if self._read_pragma("application_id") != _APPLICATION_ID:
                raise self._make_error("is not a jaxsurr checkpoint")
            if version > FORMAT_VERSION:
                raise self._make_error(
                    f"was written by a newer jaxsurr, in format {version}; "
                    f"this one reads formats up to {FORMAT_VERSION}, so upgrade it"
                )
            ((event_count,),) = connection.execute("SELECT coalesce(max(id) + 1, 0) FROM events")
        # The check would block a running writer for the whole scan.
        if not self.read_only and self._read_pragma("integrity_check(events)") != "ok":
            raise self._make_error("is damaged: it fails SQLite's integrity check")
        return version, event_count

    @contextmanager
    def _write_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._translate_errors(), self._connection as connection:
            if connection.in_transaction:  # an interrupt skipped the last commit or rollback
                connection.rollback()
            connection.execute("BEGIN IMMEDIATE")
            for version in range(self._read_pragma("user_version"), FORMAT_VERSION):
                for statement in (*_MIGRATIONS[version], f"PRAGMA user_version = {version + 1}"):
                    connection.execute(statement)
            yield connection

    def _make_error(self, cause: str) -> CheckpointError:
        return CheckpointError(f"checkpoint {self.path} {cause}")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, UnicodeDecodeError) as error:
            name = getattr(error, "sqlite_errorname", "")
            if name.startswith("SQLITE_BUSY"):  # also SQLite's code for ENOLCK
                cause = f"is locked by another program, or {LOCKS_UNSUPPORTED}"
            elif name.startswith("SQLITE_IOERR") and name.endswith("LOCK"):
                cause = LOCKS_UNSUPPORTED
            elif name.startswith(("SQLITE_IOERR", "SQLITE_FULL", "SQLITE_CANT", "SQLITE_READONLY")):
                cause = "cannot be written"
            else:
                cause = "is damaged, or is not a jaxsurr checkpoint"
            raise self._make_error(f"{cause} ({error})") from error


def _compute_checksum(body: bytes | None, data: bytes | None) -> int:
    return zlib.crc32(data or b"", zlib.crc32(body or b""))


def _encode_event(event: Event) -> tuple[str, bytes]:
    """Return the JSON body, and the bytes of the arrays that it refers to by offset and shape."""
    data = bytearray()

    def encode_array(array: np.ndarray) -> Any:
        if array.ndim == 0:
            return array.item()
        reference = {"offset": len(data), "shape": array.shape}
        data.extend(np.asarray(array, "<f8").tobytes())
        return reference

    return json.dumps(event, default=encode_array), bytes(data)


def _decode_event(body: bytes, data: bytes) -> Event:
    def decode_array(item: dict[str, Any]) -> Any:
        if item.keys() != {"offset", "shape"}:
            return item
        shape = item["shape"]
        return np.frombuffer(data, "<f8", math.prod(shape), item["offset"]).reshape(shape)

    return json.loads(body, object_hook=decode_array)
