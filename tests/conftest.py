"""Tests run with no display, with the same examples each time, and by default on the CPU."""

import os
import tempfile
from pathlib import Path

os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Test processes share one GPU.
os.environ["MPLBACKEND"] = "Agg"
# Two test processes share two cores, so threaded BLAS only makes them wait for each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")
if "PYTEST_XDIST_WORKER" not in os.environ:  # Workers inherit one compilation cache.
    CACHE_DIRECTORY = tempfile.TemporaryDirectory()
    os.environ["JAXSURR_CACHE_DIR"] = CACHE_DIRECTORY.name
    STATE_DIRECTORY = tempfile.TemporaryDirectory()  # for recovery checkpoints
    os.environ["XDG_STATE_HOME"] = STATE_DIRECTORY.name
# Processes that the tests start import this checkout too.
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
)

from hypothesis import settings

settings.register_profile(
    "jaxsurr", derandomize=True, deadline=None, database=None, max_examples=25
)
settings.load_profile("jaxsurr")
