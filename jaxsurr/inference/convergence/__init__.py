"""Validation of predictions, and the convergence criteria."""
