"""Inference cases: problems, methods and scoring. `python -m benchmarks.inference` runs them."""
