import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import jaxsurr

cobaya = pytest.importorskip("cobaya")
getdist = pytest.importorskip("getdist")

pytestmark = pytest.mark.slow

SAMPLER = "jaxsurr.adapters.cobaya.Jaxsurr"
INPUT = f"""
likelihood:
  first:
    external: "lambda a: (stats.norm.logpdf(a, 0.5, 0.4), {{'growth': np.exp(a)}})"
    output_params: [growth]
    type: data
  second: "lambda b, offset: stats.norm.logpdf(b, offset - 1, 0.5)"
params:
  a: {{prior: {{min: -6, max: 6}}, ref: 0.4, proposal: 0.3}}
  b: {{prior: {{min: -6, max: 6}}, periodic: true, ref: {{dist: norm, loc: 1.2, scale: 0.5}}}}
  offset: 2.0
  growth: {{latex: G}}
  shifted: {{derived: "lambda growth, offset: growth + offset"}}
sampler:
  {SAMPLER}: {{num_samples: 2000, progress: false}}
"""


def run_cobaya(prefix, override=None, **options):
    return cobaya.run(INPUT, output=str(prefix), override=override, no_mpi=True, **options)[1]


def limit_calls(max_calls):
    return {"sampler": {SAMPLER: {"max_calls": max_calls}}}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return tmp_path_factory.mktemp("chains") / "run"


@pytest.fixture(scope="module")
def products(prefix):
    return run_cobaya(prefix).products()


def test_the_evidence_and_the_start_are_right(products, prefix):
    assert products["converged"]
    assert products["logZ"] == pytest.approx(-np.log(144), abs=0.05)
    np.testing.assert_allclose(products["posterior"].x[0], [0.4, 1.2])
    assert products["posterior"].periodic == ("b",)
    saved = cobaya.yaml.yaml_load_file(f"{prefix}.logZ")
    assert saved == {name: products[name] for name in saved} and "logZstd" in saved


@pytest.mark.filterwarnings("error")
def test_getdist_loads_the_chain_with_every_column(products, prefix, caplog):
    chain = getdist.loadMCSamples(str(prefix), no_cache=True)
    a, b = chain["a"], chain["b"]
    assert not [record for record in caplog.records if record.levelname == "WARNING"]
    np.testing.assert_allclose(
        [a.mean(), b.mean(), a.std(), b.std()], [0.5, 1, 0.4, 0.5], atol=0.06
    )
    assert np.std(chain["growth"] - np.exp(a)) < 0.05 * np.exp(a).std()
    np.testing.assert_allclose(chain["shifted"], chain["growth"] + 2, atol=1e-6)
    np.testing.assert_allclose(chain["chi2__first"], -2 * stats.norm.logpdf(a, 0.5, 0.4), atol=0.02)
    np.testing.assert_allclose(chain["chi2__second"], -2 * stats.norm.logpdf(b, 1, 0.5), atol=0.02)
    np.testing.assert_array_equal(chain["chi2__data"], chain["chi2__first"])
    np.testing.assert_allclose(chain.loglikes, chain["chi2"] / 2 + np.log(144), atol=1e-5)
    assert len(cobaya.load_samples(str(prefix), combined=True)) == 2000


def test_existing_output_needs_resume_or_force(tmp_path):
    with pytest.warns(jaxsurr.ConvergenceWarning):
        first = run_cobaya(tmp_path / "run", limit_calls(9)).products()
    assert not first["converged"] and "not converged" in (tmp_path / "run.logZ").read_text()
    with pytest.raises(cobaya.LoggedError, match="Delete the previous output"):
        run_cobaya(tmp_path / "run", limit_calls(9))
    with pytest.warns(jaxsurr.ConvergenceWarning):
        assert run_cobaya(tmp_path / "run", limit_calls(8), force=True).posterior.num_calls == 8


def test_an_external_prior_is_never_violated_and_is_renormalised(tmp_path):
    override = {"prior": {"positive": "lambda a: 0.0 if a > 0.3 else -np.inf"}}
    products = run_cobaya(tmp_path / "run", override).products()
    expected = stats.norm.logsf(0.3, 0.5, 0.4) - np.log(5.7 * 12)
    assert products["converged"] and products["logZ"] == pytest.approx(expected, abs=0.08)
    assert products["posterior"].x[:, 0].min() > 0.3 and products["sample"]["a"].min() > 0.3
    assert jaxsurr.load(tmp_path / "run.jaxsurr.npz").to_getdist()["a"].min() > 0.3


def test_an_mpi_run_from_yaml_resumes_without_mpi(tmp_path, monkeypatch):
    mpiexec = Path(sys.executable).with_name("mpiexec")
    if not mpiexec.exists():
        pytest.skip("needs the cluster extra")
    monkeypatch.chdir(tmp_path)
    record_rank = "print(__import__('cobaya').mpi.rank(), file=open('ranks', 'a')) or"
    text = INPUT.replace("lambda a:", f"lambda a: {record_rank}") + "output: run\n"
    Path("run.yaml").write_text(text.replace("progress: false", "max_calls: 9"))
    command = [mpiexec, "-n", "2", sys.executable, "-m", "cobaya", "run", "run.yaml"]
    subprocess.run(command, check=True, timeout=300)
    before = jaxsurr.load("run.jaxsurr.npz")
    assert before.num_calls == 9 and set(np.loadtxt("ranks")) == {1}

    with pytest.warns(jaxsurr.ConvergenceWarning):
        _, sampler = cobaya.run(text, override=limit_calls(12), resume=True, no_mpi=True)
    np.testing.assert_array_equal(sampler.posterior.x[:9], before.x)
    assert sampler.posterior.num_calls == len(sampler.posterior.x) + 1  # One call is repeated.


def test_local_workers_build_their_own_model(tmp_path):
    override = {"sampler": {SAMPLER: {"max_calls": 8, "workers": 1}}}
    with pytest.warns(jaxsurr.ConvergenceWarning):
        posterior = run_cobaya(tmp_path / "run", override).posterior
    expected = stats.norm.logpdf(posterior.x, [0.5, 1], [0.4, 0.5]).sum(axis=1)
    np.testing.assert_allclose(posterior.values, expected)
