"""Benchmarks of jaxsurr. Run each from the repository's root as `python -m benchmarks.NAME`.

`inference`, `emulation` and `timing` define the cases. `runner` runs them, and `report` and `plots`
present the resulting rows.
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
OUTPUT_DIRECTORY = ROOT / "output"
