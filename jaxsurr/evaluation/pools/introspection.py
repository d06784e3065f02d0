"""Properties of an executor that `concurrent.futures.Executor` does not expose.

The standard library has no public accessor for a pool's size or initializer. Those attributes are
read only here, each with a default for an executor that lacks it.
"""

import os
from concurrent import futures
from typing import Any

from jaxsurr.evaluation.pools.local_workers import Initializer


def count_workers(executor: futures.Executor) -> int:
    if _is_from_package(executor, "distributed"):
        return max(1, executor.submit(_count_dask_threads, os.urandom(8)).result())
    count = getattr(executor, "num_workers", None) or getattr(executor, "_max_workers", None)
    return count or os.cpu_count() or 1


def get_initializer(executor: futures.Executor | None) -> Initializer:
    return getattr(executor, "_initializer", None), getattr(executor, "_initargs", ())


def has_local_processes(executor: futures.Executor) -> bool:
    """Return whether local workers are an equivalent replacement."""
    return isinstance(executor, futures.ProcessPoolExecutor) or _is_from_package(executor, "loky")


def shares_main_module(executor: futures.Executor | None) -> bool:
    """Return whether the workers inherit or import this process's `__main__` module."""
    return isinstance(executor, futures.ProcessPoolExecutor) or _is_from_package(executor, "mpi4py")


def _is_from_package(executor: Any, package: str) -> bool:
    return any(package in cls.__module__.split(".") for cls in type(executor).__mro__)


def _count_dask_threads(nonce: bytes) -> int:
    import distributed

    return sum(distributed.get_client().nthreads().values())
