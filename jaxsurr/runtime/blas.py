"""A limit of one BLAS thread, for matrices so small that more threads only add overhead."""

import contextlib
import functools
import threading
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

_limit_lock = threading.Lock()


@functools.cache
def _get_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 (loads the BLAS that JAX calls, so that it can be found)

    return ThreadpoolController()


@contextlib.contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Limit BLAS to one thread, unless an enclosing or concurrent call already holds the limit.

    threadpoolctl can restore a limit only on the thread that set it, and overlapping limits
    would restore each other's values. So one call at a time sets and restores it.
    """
    with contextlib.ExitStack() as stack:
        if _limit_lock.acquire(blocking=False):
            stack.callback(_limit_lock.release)
            stack.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        yield
