import sys

import numpy as np
import pytest
from matplotlib.mathtext import MathTextParser

from jaxsurr.io import export

NAMES = ["mass", "a b", "a_b", "$1 or $2", "chain", "m/s", "q\"'\n*?", r"\x^{#%&~é", "v[0]"]
CHAINS = np.random.default_rng(0).normal(np.arange(len(NAMES)), 1, (4, 200, len(NAMES)))

pytestmark = pytest.mark.filterwarnings(r"ignore:\s*ArviZ is undergoing:FutureWarning")


def test_arviz_reads_every_parameter_and_statistic():
    arviz = pytest.importorskip("arviz")
    diverging = np.arange(800).reshape(4, 200) == 7
    attrs = {"log_evidence": -1.5, "converged": True}
    variables = dict(zip(NAMES, np.moveaxis(CHAINS, -1, 0), strict=True))
    data = export.to_arviz(variables, {"diverging": diverging}, attrs)

    keys = list(data.posterior.data_vars)
    assert keys == [*NAMES[:4], "chain_", "m\N{DIVISION SLASH}s", *NAMES[6:]]
    for index, key in enumerate(keys):
        assert data.posterior[key].dims == ("chain", "draw")
        np.testing.assert_array_equal(data.posterior[key], CHAINS[..., index])
    assert int(data.sample_stats["diverging"].sum()) == 1
    assert data.posterior.attrs["log_evidence"] == -1.5
    assert float(arviz.rhat(data, var_names=["mass"])["mass"]) == pytest.approx(1, abs=0.02)


def test_getdist_reads_moments_bounds_and_labels():
    pytest.importorskip("getdist")
    samples = CHAINS.reshape(-1, len(NAMES))
    low = np.array([-9.0] + [-np.inf] * (len(NAMES) - 1))
    result = export.to_getdist(NAMES, samples, low, np.full(len(NAMES), np.inf), samples[:, 0])

    np.testing.assert_allclose(result.getMeans(), samples.mean(axis=0))
    np.testing.assert_array_equal(result.loglikes, -samples[:, 0])
    assert (result.getLower("mass"), result.getUpper("mass")) == (-9, None)
    assert result.get1DDensity("mass").P.max() > 0
    parameters = result.getParamNames().names
    assert len({parameter.name for parameter in parameters}) == len(NAMES)
    for parameter in parameters:
        assert MathTextParser("path").parse(parameter.latexLabel()).width > 0


@pytest.mark.filterwarnings("error")
def test_getdist_labels_and_flags_survive_its_text_files(tmp_path):
    getdist = pytest.importorskip("getdist")
    names = [r"$\Omega_m$", "run #2!", r"$n!\!\#$"]
    bounds = np.full(3, -9.0), np.full(3, 9.0)
    result = export.to_getdist(
        names, CHAINS[0, :, :3], *bounds, derived=names[2:], periodic=names[:1]
    )
    result.saveAsText(str(tmp_path / "chain"))
    loaded = getdist.loadMCSamples(str(tmp_path / "chain"), no_cache=True)

    assert loaded.paramNames.labels() == result.paramNames.labels()
    assert loaded.paramNames.labels()[0] == r"\Omega_m"
    assert [parameter.isDerived for parameter in loaded.paramNames.names] == [False, False, True]
    assert loaded.ranges.periodic == {names[0]}
    for parameter in loaded.paramNames.names:
        assert MathTextParser("path").parse(parameter.latexLabel()).width > 0


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "getdist", None)
    with pytest.raises(ImportError, match="pip install getdist"):
        export.to_getdist(["a"], np.zeros((3, 1)))
