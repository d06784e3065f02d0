"""The lock that gives a checkpoint one writer.

It is an `flock` on a separate file. SQLite's own POSIX lock is unsuitable: it excludes readers, and
closing any descriptor of the database in this process, as a backup copy does, releases it.
"""

import errno
import gc
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from jaxsurr.evaluation.errors import CheckpointError

LOCKS_UNSUPPORTED = (
    "is on a file system without working locks; choose another directory, or mount it with locks "
    "(on Lustre, the flock option)"
)


def acquire_writer_lock(checkpoint_path: Path) -> Callable[[], None]:
    """Lock the checkpoint, and return the function that unlocks it."""
    import filelock

    lock_path = checkpoint_path.with_name(f"{checkpoint_path.name}.lock")
    lock = filelock.FileLock(lock_path, timeout=0, thread_local=False, fallback_to_soft=False)
    try:
        try:
            lock.acquire()
        except filelock.Timeout:
            gc.collect()  # the holder may be an unreachable Learner in a reference cycle
            lock.acquire()
    except filelock.Timeout:
        raise CheckpointError(
            f"checkpoint {checkpoint_path} is in use by another writer; end that run, close() "
            "that Learner, or open it with read_only=True"
        ) from None
    except OSError as error:
        is_unsupported = error.errno in (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
        cause = LOCKS_UNSUPPORTED if is_unsupported else "cannot be written"
        raise CheckpointError(f"checkpoint {checkpoint_path} {cause} ({error})") from error

    def release_lock() -> None:
        if lock.is_locked:  # False in a forked child
            with suppress(OSError):
                lock_path.unlink()
            lock.release()

    return release_lock
