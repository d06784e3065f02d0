"""The exceptions of the evaluation layer."""


class CheckpointError(ValueError):
    """The checkpoint cannot be used for this run. The file was left as it was."""


class EvaluationError(RuntimeError):
    """The function fails at every point. Its cause is the function's exception, if there is one."""


class RepeatFailedError(CheckpointError, EvaluationError):
    """On resuming, the function fails at a recorded point: it has changed, or is in an outage."""


class TransferError(TypeError):
    """The function could not be pickled, or a worker could not unpickle it."""

    @classmethod
    def from_cause(cls, error: BaseException) -> "TransferError":
        return cls(
            f"the function could not be sent to a worker ({format_error(error)}); "
            "it must hold no open file, lock or connection, and workers must find what it imports"
        )


def format_error(error: BaseException) -> str:
    """Return the type of an exception and the start of its message."""
    message = str(error).strip().split("\n\n")[0][:500]
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
