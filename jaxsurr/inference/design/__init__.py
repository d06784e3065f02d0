"""The choice of the next points to evaluate."""
