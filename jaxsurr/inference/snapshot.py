"""A snapshot of the state in the checkpoint, so that resuming repeats no iteration.

It is a cache. It is used only by the same source code and library versions, with the same options,
and if the rows that it was fitted to are unchanged.
"""

import dataclasses
import hashlib
from collections.abc import Callable
from typing import Any

import jax

from jaxsurr.evaluation import EvaluationLog
from jaxsurr.gp.kernels import CustomKernel
from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.models.user_function import UserFunction
from jaxsurr.inference.observations import Observations
from jaxsurr.inference.outputs.log_view import LikelihoodLog
from jaxsurr.inference.reports import InferenceState
from jaxsurr.io.buffer import pack_content, unpack_content
from jaxsurr.io.serialization import deserialize_tree, serialize_tree
from jaxsurr.runtime.cache_keys import IMPORTED_INSTALLATION

MAX_SNAPSHOT_BYTES = 2**28  # A larger one would take longer to write than its iteration took.


class SnapshotStore:
    """Saves and loads the state of one run.

    Args:
        log: Its evaluation log, which has a checkpoint.
        config: Its options.
        get_observations: Returns the log's leading rows, given their number.
    """

    def __init__(
        self,
        log: EvaluationLog | LikelihoodLog,
        config: InferenceConfig,
        get_observations: Callable[[int], Observations],
    ) -> None:
        self._log, self._get_observations = log, get_observations
        options = {field.name: getattr(config, field.name) for field in dataclasses.fields(config)}
        domain = serialize_tree(options.pop("domain"))
        nodes = jax.tree.leaves(options, _is_user_code)
        self._is_too_large = False  # The state only grows.
        self._references = list(filter(_is_user_code, nodes))
        self._key = _compute_digest([IMPORTED_INSTALLATION, domain, _describe_options(options)])

    def save_state(self, state: InferenceState) -> None:
        if self._is_too_large:
            return
        row_count = state.working_set.log_row_count
        content = serialize_tree(state, self._references)
        data = pack_content([row_count, self._compute_row_digest(row_count), content])
        self._is_too_large = len(data) > MAX_SNAPSHOT_BYTES
        if not self._is_too_large:
            self._log.save_snapshot(self._key, data)

    def load_state(self) -> InferenceState | None:
        """Return the saved state, or None if there is no usable one."""
        if (data := self._log.load_snapshot(self._key)) is None:
            return None
        row_count, digest, content = unpack_content(data)
        if row_count > len(self._log) or digest != self._compute_row_digest(row_count):
            return None
        return deserialize_tree(content, self._references)

    def _compute_row_digest(self, row_count: int) -> str:
        # Normalized inputs are left out, since their rounding depends on the processor.
        return _compute_digest([self._log.x[:row_count], self._get_observations(row_count).values])


def _is_user_code(node: Any) -> bool:
    return isinstance(node, CustomKernel | UserFunction)


def _describe_options(options: dict[str, Any]) -> list[Any]:
    """Describe a `UserFunction` by its name: its values enter other options or the rows."""
    leaves, structure = jax.tree.flatten(options, lambda node: isinstance(node, UserFunction))
    leaves = [leaf.name if isinstance(leaf, UserFunction) else leaf for leaf in leaves]
    return [str(structure), *(leaf if hasattr(leaf, "shape") else repr(leaf) for leaf in leaves)]


def _compute_digest(content: Any) -> str:
    return hashlib.sha256(pack_content(content)).hexdigest()
