"""Samplers of the surrogate posterior."""
