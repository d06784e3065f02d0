"""Results that were saved in format 3 open, and predict their closed forms."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import jaxsurr

FIXTURES = Path(__file__).parent / "fixtures"


def test_posterior_opens():
    """The log-likelihood was -a² / 2 + 4 cos(phase) for a < 1, with the derived total = a + c."""
    loaded = jaxsurr.load(FIXTURES / "posterior-3.npz")
    assert loaded.converged
    assert (loaded.names, loaded.periodic) == (("a", "c", "phase"), ("phase",))
    np.testing.assert_allclose(loaded.derived["total"], loaded.samples[:, 0] + 0.5)
    predicted = loaded.surrogate.predict([[-1, 0.5, 0.3], [-1, 0.5, 2 * np.pi - 0.3], [2, 0.5, 0]])
    assert predicted == pytest.approx([4 * np.cos(0.3) - 0.5] * 2 + [-np.inf], abs=0.05)


def test_calibration_opens():
    """A straight line was fitted to 1 + 2 t at five times in [0, 1], with sigma=0.1."""
    loaded, times = jaxsurr.load(FIXTURES / "calibration-3.npz"), np.linspace(0, 1, 5)
    np.testing.assert_allclose(loaded.outputs, loaded.x[:, :1] + loaded.x[:, 1:] * times)
    expected = stats.norm.logpdf(1.1 + 1.9 * times, 1 + 2 * times, 0.1).sum()
    assert loaded.surrogate.predict([1.1, 1.9]) == pytest.approx(expected, abs=0.01)


def test_surrogate_opens():
    """The outputs were sin(a + 2 b) and a b."""
    predicted = jaxsurr.load(FIXTURES / "surrogate-3.npz").predict({"b": 0.5, "a": 0.25})
    assert predicted == pytest.approx([np.sin(1.25), 0.125], abs=1e-3)
