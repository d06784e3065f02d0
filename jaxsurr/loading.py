"""Opens whatever a `save` method wrote."""

from typing import Any

from jaxsurr import validation
from jaxsurr.emulation import Surrogate
from jaxsurr.io import archive
from jaxsurr.io.serialization import deserialize_tree


def load(path: archive.PathLike) -> Any:
    """Returns the `Posterior` or the `Surrogate` in a file. It never runs code from the file."""
    validation.require_x64()
    kind, content = archive.read_archive(path)
    if kind not in ("posterior", "surrogate"):
        raise ValueError(f"{path} holds a {kind!r}, which this jaxsurr does not know; upgrade it")
    saved = deserialize_tree(content)
    return Surrogate.from_saved_fields(saved) if kind == "surrogate" else saved
