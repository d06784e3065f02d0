"""Timing cases: the public calls and their baselines. `python -m benchmarks.timing` runs them."""
