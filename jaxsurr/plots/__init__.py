"""Figures from arrays and names. Import these modules lazily: they load matplotlib."""
