"""Compilation, device selection and thread limits."""
