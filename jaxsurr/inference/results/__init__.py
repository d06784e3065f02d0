"""`Posterior` and its parts."""
