"""Emulation cases: `real_data` for `benchmarks.emulation`, `synthetic` for `emulation_cases`."""
