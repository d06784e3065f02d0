"""Runs jaxsurr or another library on a simulator. Each library is imported only when it is run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from benchmarks.inference.simulator import Simulator


@dataclass(frozen=True)
class MethodResult:
    """What a method returns. The log-evidence is under the normalised prior.

    `converged` is None for a method with no stopping rule, and `calls` is given only where the
    simulator cannot count them. `history` holds (calls, mean, covariance, log-evidence) for each
    iteration.
    """

    converged: bool | None
    draws: np.ndarray
    log_evidence: float | None
    log_evidence_error: float | None = None
    weights: np.ndarray | None = None
    calls: int | None = None
    history: list[tuple[int, np.ndarray, np.ndarray, float]] = field(default_factory=list)


def run_infer(simulator: Simulator) -> MethodResult:
    """Defaults, with no information about noise or failures."""
    import jax

    import jaxsurr

    problem = simulator.problem
    function = jax.jit(problem.evaluate_jax) if simulator.variant.gradients else simulator
    posterior = jaxsurr.infer(function, problem.make_prior(), **_make_keywords(simulator))
    return _convert_posterior(posterior, simulator)


def run_calibrate(simulator: Simulator) -> MethodResult:
    """Defaults, on a problem that has a `calibration`."""
    import jax
    import jax.numpy as jnp

    import jaxsurr

    calibration, prior = simulator.problem.calibration, simulator.problem.make_prior()
    count = len(prior) - calibration.nuisance_count
    likelihood: dict[str, Any] = {"observed": calibration.observed, "sigma": calibration.sigma}
    if calibration.nuisance_count:
        likelihood = {
            "log_likelihood": partial(calibration.score_outputs, xp=jnp),
            "nuisance": {f"sigma{index}": bounds for index, bounds in enumerate(prior[count:])},
        }
    traceable = jax.jit(partial(calibration.simulate, xp=jnp))
    function = traceable if simulator.variant.gradients else simulator.simulate
    posterior = jaxsurr.calibrate(
        function, prior[:count], **likelihood, **_make_keywords(simulator)
    )
    return _convert_posterior(posterior, simulator)


def _make_keywords(simulator: Simulator) -> dict[str, Any]:
    """Return the keywords that `infer` and `calibrate` share."""
    problem, variant = simulator.problem, simulator.variant
    keywords = {"max_calls": variant.max_calls, "workers": variant.workers, "progress": False}
    if variant.declares_prior and problem.periodic:
        keywords["periodic"] = [f"x{index}" for index in problem.periodic]
    if variant.declares_prior and problem.constraint:
        keywords["log_prior"] = lambda x: x.__array_namespace__().where(
            problem.constraint(x), 0.0, -np.inf
        )
    return keywords | {"seed": simulator.seed}


def _convert_posterior(posterior: Any, simulator: Simulator) -> MethodResult:
    """A declared constraint renormalizes the prior, whereas the references keep the whole box."""
    problem, variant = simulator.problem, simulator.variant
    log_prior_mass = 0.0
    if variant.declares_prior and problem.constraint:
        points = np.random.default_rng(0).uniform(*problem.bounds.T, (2**18, problem.dim))
        log_prior_mass = np.log(np.mean(problem.constraint(points)))
    return MethodResult(
        posterior.converged,
        np.asarray(posterior.samples),
        posterior.log_evidence + log_prior_mass,
        posterior.log_evidence_error,
        calls=posterior.num_calls if variant.gradients else None,
        history=[
            (step.num_calls, step.mean, step.covariance, step.log_evidence + log_prior_mass)
            for step in posterior.history
        ],
    )


def run_pyvbmc(simulator: Simulator) -> MethodResult:
    """Defaults, with the central 80% of the box as plausible. The log-evidence is the ELBO.

    With noise it runs in its noisy mode, and is told the noise's size.
    """
    from pyvbmc import VBMC

    lower, upper = _get_bounds(simulator).T
    width, noise = upper - lower, simulator.variant.noise

    def log_joint(x: np.ndarray) -> float | tuple[float, float]:
        value = simulator(x) - simulator.problem.log_volume
        return (value, noise) if noise else value

    start = lower + width * (0.4 if simulator.problem.has_infeasible_region else 0.5)
    vbmc = VBMC(
        log_joint,
        start,
        lower,
        upper,
        lower + 0.1 * width,
        upper - 0.1 * width,
        options={"specify_target_noise": bool(noise)},
        seed=simulator.seed,
    )
    posterior, results = vbmc.optimize()
    draws = posterior.sample(20_000)[0]
    return MethodResult(results["success_flag"], draws, results["elbo"], results["elbo_sd"])


def run_gpry(simulator: Simulator) -> MethodResult:
    """Defaults. GPry adds the normalised prior itself and ends with a nested-sampling run.

    last_mc_logZ() adds the log of the prior fraction that GPry's classifier calls finite. UltraNest
    has already counted that fraction, so the sampler's own log-evidence is the one scored.
    """
    from gpry import Runner, mc

    sample, runs = mc.mc_sample_from_gp_ns, []

    def sample_and_record(*args: Any, **kwargs: Any) -> Any:
        runs.append(sample(*args, **kwargs))
        return runs[-1]

    mc.mc_sample_from_gp_ns = sample_and_record
    runner = Runner(simulator, _get_bounds(simulator), seed=simulator.seed)
    runner.run()
    draws, _, weights, log_evidence, error = runs[-1]
    return MethodResult(runner.has_converged, draws, log_evidence, error, weights)


def run_bobe(simulator: Simulator) -> MethodResult:
    """Defaults, plus the classifier where the likelihood can be -inf, as its README advises."""
    from BOBE import BOBE

    problem = simulator.problem
    names = [f"x{k}" for k in range(problem.dim)]
    bobe = BOBE(
        simulator,
        names,
        _get_bounds(simulator).T,
        use_clf=problem.has_infeasible_region,
        seed=simulator.seed,
    )
    results = bobe.run(do_final_ns=True)
    samples, evidence = results["samples"], results["logz"]
    error = np.sqrt(evidence["var"]) if "var" in evidence else None  # Its "std" is twice this.
    return MethodResult(
        bobe.converged, samples["x"], evidence.get("mean"), error, samples["weights"]
    )


def run_alabi(simulator: Simulator) -> MethodResult:
    """The settings of alabi's KL-divergence example. It has no stopping rule, so needs a budget."""
    from alabi.core import SurrogateModel

    initial = 10
    model = SurrogateModel(
        simulator, _get_bounds(simulator), cache=False, random_state=simulator.seed
    )
    model.init_samples(ntrain=initial, sampler="sobol")
    model.init_gp(
        fit_white_noise=False,
        optimizer_kwargs={"max_iter": 50, "xatol": 1e-4, "fatol": 1e-3, "adaptive": True},
    )
    model.active_train(
        niter=(simulator.variant.max_calls or 200) - initial,
        algorithm="bape",
        gp_opt_freq=10,
        obj_opt_method="nelder-mead",
        nopt=1,
        optimizer_kwargs={"max_iter": 50, "xatol": 1e-3, "fatol": 1e-2, "adaptive": True},
    )
    model.run_dynesty(sampler_kwargs={"bound": "single"}, run_kwargs={"maxiter": 20_000})
    return MethodResult(None, model.dynesty_samples, model.dynesty_logz)


def _get_bounds(simulator: Simulator) -> np.ndarray:
    if simulator.problem.bounds is None:
        raise ValueError("The baselines are run on box priors only.")
    return simulator.problem.bounds


OWN_METHODS = ("jaxsurr", "calibrate")
# Each other key is also the name of the library's distribution.
METHODS: dict[str, Callable[[Simulator], MethodResult]] = {
    "jaxsurr": run_infer,
    "calibrate": run_calibrate,
    "pyvbmc": run_pyvbmc,
    "gpry": run_gpry,
    "bobe": run_bobe,
    "alabi": run_alabi,
}
