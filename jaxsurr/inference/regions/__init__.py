"""The life cycle of regions: each models one mode, and is started, refitted and merged here."""
