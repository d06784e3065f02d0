"""Space-filling and random designs on the unit cube."""

import numpy as np

DESIGNS = ("sobol", "halton", "lhs", "uniform")


def generate_unit_design(kind: str, count: int, dim: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` points in [0, 1)^dim, of shape (count, dim). `kind` is one of `DESIGNS`."""
    if kind == "uniform" or count == 0:
        return rng.random((count, dim))
    from scipy.stats import qmc

    if kind == "sobol":
        # SciPy warns about any count that is not a power of two.
        return qmc.Sobol(dim, rng=rng).random_base2(int(count - 1).bit_length())[:count]
    return (qmc.Halton if kind == "halton" else qmc.LatinHypercube)(dim, rng=rng).random(count)
