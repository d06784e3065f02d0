"""Models of the log-likelihood, and the coordinates and bounds within which they are used."""
