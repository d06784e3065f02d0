"""Saved results, their migrations, and exports to other libraries."""
