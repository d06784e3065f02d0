"""The recovery checkpoint, which keeps the calls of a long run that was given no checkpoint.

Each run writes a new file, and no run searches for one. So a file is resumed only when the user
passes its path as `checkpoint`, and then gets every check of an ordinary checkpoint.
"""

import sys
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from jaxsurr.evaluation.checkpoint import Checkpoint
from jaxsurr.evaluation.errors import CheckpointError
from jaxsurr.evaluation.table import Event

MIN_COST_SECONDS = 60.0  # the total duration of the calls at which the file is created
MIN_UNSAVED_SECONDS = 0.05  # Cheaper calls share a write, which would otherwise dominate.


class RecoveryCheckpoint:
    """A checkpoint in the user's state directory. No error of its own ever ends the run.

    Attributes:
        path: The file, once it has been written.
    """

    def __init__(self, entry_point: str) -> None:
        self.path: Path | None = None
        self._entry_point = entry_point
        self._checkpoint: Checkpoint | None = None
        self._is_disabled = False
        self._total_seconds = self._unsaved_seconds = 0.0

    def add_cost(self, call_seconds: float) -> bool:
        """Add the duration of new calls, and return whether a `save` is due."""
        self._total_seconds += call_seconds
        self._unsaved_seconds += call_seconds
        return (
            not self._is_disabled
            and self._total_seconds >= MIN_COST_SECONDS
            and self._unsaved_seconds >= MIN_UNSAVED_SECONDS
        )

    def append(self, event: Event) -> None:
        if self._checkpoint is not None:
            self._checkpoint.append(event)

    def save(self, all_events: Iterable[Event]) -> None:
        """Write the new events. `all_events` is read only when the file is created."""
        self._unsaved_seconds = 0.0
        try:
            if self._checkpoint is None:
                self._create_file(all_events)
            else:
                self._checkpoint.save()
        except (CheckpointError, OSError, RuntimeError) as error:  # RuntimeError: no home directory
            _print_message(f"further calls are not kept in a recovery checkpoint: {error}")
            self.close()

    def close(self) -> None:
        self._is_disabled = True
        checkpoint, self._checkpoint = self._checkpoint, None
        if checkpoint is not None:
            with suppress(CheckpointError):
                checkpoint.save()
            checkpoint.close()

    def delete(self) -> None:
        self.close()
        if self.path is not None:
            with suppress(OSError):
                self.path.unlink()
            self.path = None

    def _create_file(self, events: Iterable[Event]) -> None:
        import platformdirs

        directory = platformdirs.user_state_path("jaxsurr", appauthor=False)
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        name = f"{self._entry_point}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:8]}.sqlite"
        checkpoint = Checkpoint(directory / name)
        try:
            for event in events:
                checkpoint.append(event)
            checkpoint.save()
        except BaseException:
            checkpoint.close()
            checkpoint.path.unlink(missing_ok=True)
            raise
        self._checkpoint, self.path = checkpoint, checkpoint.path
        _print_message(
            f"the calls are kept in {self.path} until this run returns. "
            "If it is killed, pass that path as checkpoint= to resume."
        )


def _print_message(message: str) -> None:
    # A warning would end the run under an "error" filter.
    with suppress(OSError):  # standard error may be a file on the same full disk
        tqdm.write(f"jaxsurr: {message}", file=sys.stderr)
