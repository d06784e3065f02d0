"""Sends the function to workers. It is pickled once, and each worker unpickles it once."""

import os
import pickle
import random
import threading
import uuid
from collections import OrderedDict
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import jax
import numpy as np

from jaxsurr.evaluation.errors import format_error
from jaxsurr.evaluation.evaluator import FunctionEvaluator
from jaxsurr.evaluation.references import iterate_references

WORKER_ENVIRONMENT = {"JAX_ENABLE_X64": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}

_MAX_RESENT_BYTES = 2**18  # A larger function is sent only to a worker that lacks it.
_MAX_CACHED_FUNCTIONS = 4
_MAX_SEARCHED_OBJECTS, _MAX_SEARCHED_ITEMS = 200_000, 1000

_IMPORT_TOKEN = uuid.uuid4().hex
_cache: OrderedDict[str, FunctionEvaluator] = OrderedDict()
_cache_lock = threading.Lock()


def get_process_token() -> str:
    """Return an identifier of this process that, unlike its id, is unique across hosts."""
    return f"{_IMPORT_TOKEN}-{os.getpid()}"


@dataclass(frozen=True)
class SerializedPayload:
    """What a `WorkerPayload` is unpickled as. Without `data`, it only names a cached function."""

    token: str
    origin: str
    scalar: bool
    data: bytes | None

    def get_evaluator(self) -> FunctionEvaluator | None:
        """Return this process's evaluator, or None if it has none and there is no `data`."""
        with _cache_lock:
            if self.token not in _cache:
                if self.data is None:
                    return None
                _cache[self.token] = FunctionEvaluator(self._load_function(self.data), self.scalar)
            _cache.move_to_end(self.token)
            if len(_cache) > _MAX_CACHED_FUNCTIONS:
                _cache.popitem(last=False)
            return _cache[self.token]

    def _load_function(self, data: bytes) -> Any:
        if self.origin == get_process_token():
            return pickle.loads(data)
        # Unpickling an array would otherwise start JAX in 32 bits, with most of a GPU's memory.
        for name, value in WORKER_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        jax.config.update("jax_enable_x64", True)
        function = pickle.loads(data)
        reseed_generators(function)
        return function


class WorkerPayload:
    """An evaluator that is serialized only if an executor pickles it, which threads do not.

    Args:
        evaluator: The driver's evaluator.
        by_reference: Whether the workers have this process's `__main__` module, so that its
            functions are pickled by name. Otherwise they are pickled with their code and globals.
    """

    def __init__(self, evaluator: FunctionEvaluator, by_reference: bool) -> None:
        self._evaluator, self._by_reference = evaluator, by_reference
        self._serialized: SerializedPayload | None = None
        self._lock = threading.Lock()
        self.origin = get_process_token()

    def __reduce__(self) -> tuple[Any, ...]:
        with self._lock:
            if self._serialized is None:
                self._serialized = SerializedPayload(
                    uuid.uuid4().hex, self.origin, self._evaluator.scalar, self._dump_function()
                )
        return SerializedPayload, tuple(vars(self._serialized).values())

    def get_evaluator(self) -> FunctionEvaluator:
        return self._evaluator

    def omit_large_data(self) -> "WorkerPayload | SerializedPayload":
        if self._serialized is None or len(self._serialized.data or b"") <= _MAX_RESENT_BYTES:
            return self
        return replace(self._serialized, data=None)

    def _dump_function(self) -> bytes:
        import cloudpickle

        errors = []
        for pickler in (pickle, cloudpickle) if self._by_reference else (cloudpickle, pickle):
            try:
                return pickler.dumps(self._evaluator.function)
            except Exception as error:  # An object's own `__reduce__` can raise anything.
                errors.append(error)
        raise pickle.PicklingError(format_error(errors[self._by_reference]))


def reseed_generators(function: Any) -> None:
    """Seed from the operating system the global generators, and all that `function` refers to.

    Every worker starts with the same copy of them, and would repeat the same noise.
    """
    random.seed()
    np.random.seed()  # noqa: NPY002
    references = iterate_references(function, _MAX_SEARCHED_ITEMS)
    for _, item in islice(references, _MAX_SEARCHED_OBJECTS):
        cls = type(item)
        if issubclass(cls, np.random.Generator | np.random.BitGenerator):
            bit_generator = getattr(item, "bit_generator", item)
            # Unlike setting `state`, this also replaces the seed sequence that `spawn` uses.
            type(bit_generator).__init__(bit_generator)
        elif issubclass(cls, np.random.RandomState):
            name = item.get_state(legacy=False)["bit_generator"]
            item.set_state(getattr(np.random, name)().state)
        elif issubclass(cls, random.Random):
            item.seed()
