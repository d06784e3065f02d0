"""Draws from a finished surrogate: each mode's evidence, its chains, and their diagnostics."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from jaxsurr.gp import Array
from jaxsurr.inference import constants
from jaxsurr.inference.models.subspace import INFEASIBLE_LOG_WEIGHT, InformedSubspace
from jaxsurr.inference.models.target import Target
from jaxsurr.inference.sampling.nuts import WARMUP_STEPS, IndependenceProposals, run_chains
from jaxsurr.inference.sampling.pmc import compute_log_weights, draw_particles, get_population_size
from jaxsurr.inference.sampling.proposal import Proposal, fit_proposal, resample_systematically
from jaxsurr.io.serialization import register_type
from jaxsurr.runtime.devices import map_in_threads

CHAIN_COUNT = 4
BLOCK_LENGTH = 2560  # Transitions of each chain in one compiled call.
MIN_DRAWS = 2000  # The diagnostics need these, however few are requested.
EVIDENCE_DRAWS = 8192
MAX_THINNING = 12  # Independence steps for each draw, where NUTS cannot run.


@register_type("Mode")
class Mode(NamedTuple):
    """The parts of a region that prediction and sampling need."""

    target: Target
    best_value: float
    proposal: Proposal


class Draws(NamedTuple):
    """Chains and the evidence.

    Attributes:
        chains: (CHAIN_COUNT, n, D), normalized.
        is_divergent: (CHAIN_COUNT, n).
        r_hat, ess: (D,).
        log_evidence, evidence_error: The importance-sampling estimate and its standard error.
        subspace_correction: What the weights of `InformedSubspace.lift` added to `log_evidence`.
        relative_ess: The effective sample size of those weights, over the number of draws.
    """

    chains: np.ndarray
    is_divergent: np.ndarray
    r_hat: np.ndarray
    ess: np.ndarray
    log_evidence: float
    evidence_error: float
    subspace_correction: float
    relative_ess: float


class ImportanceSample(NamedTuple):
    """Points (n, D) from a proposal, with log(unnormalized posterior / proposal) (n,)."""

    points: np.ndarray
    log_ratios: np.ndarray

    @property
    def log_evidence(self) -> float:
        return float(logsumexp(self.log_ratios) - np.log(len(self.points)))


def draw_importance_sample(mode: Mode, count: int, rng: np.random.Generator) -> ImportanceSample:
    """Return at least `count` draws from the mode's proposal."""
    points: list[np.ndarray] = []
    log_ratios = []
    while sum(map(len, points)) < count:
        u, log_base = draw_particles(mode.proposal, rng)
        points.append(u)
        log_base += mode.target.compute_log_factor(u)
        log_ratios.append(compute_log_weights(log_base, mode.target.estimate(u)))
    return ImportanceSample(np.concatenate(points), np.concatenate(log_ratios))


def refine_proposal(mode: Mode, rng: np.random.Generator) -> Mode:
    """Refit the proposal until no importance weight is large, since a chain sticks at such a point.

    One population is too small to show a thin tail that the proposal misses. The squared weights
    of many populations show it. If no refit meets the limit, the one with the largest ESS is kept.
    """
    candidates = []
    while True:
        sample = draw_importance_sample(mode, constants.PROPOSAL_REFIT_DRAWS, rng)
        weights = softmax(sample.log_ratios)
        if weights.max() * len(weights) <= constants.MAX_RELATIVE_WEIGHT:
            return mode
        candidates.append((weights @ weights, mode))
        if len(candidates) > constants.MAX_PROPOSAL_REFITS:
            return min(candidates, key=lambda candidate: candidate[0])[1]
        mode = mode._replace(proposal=_fit_tail_proposal(sample, mode.target.is_uniform))


def _fit_tail_proposal(sample: ImportanceSample, is_uniform: Array) -> Proposal:
    """Fit a proposal to an equal mixture of the sample's weights and their squares."""
    size = get_population_size(len(is_uniform))
    tail_weights = np.minimum(softmax(2 * sample.log_ratios), constants.MAX_TAIL_WEIGHT)
    weights = (softmax(sample.log_ratios) + tail_weights / tail_weights.sum()) / 2
    points = sample.points[resample_systematically(weights, size)]
    return fit_proposal(points, np.full(size, 1 / size), np.asarray(is_uniform))


def run_block(
    mode: Mode, sample: ImportanceSample, length: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return chains (CHAIN_COUNT, length, D) and their divergences, proposing from `sample`."""
    if not mode.target.is_traceable:
        return _run_independence_chains(mode, sample, length, rng)
    step_count = WARMUP_STEPS + length
    required_count = CHAIN_COUNT * step_count
    sample = _extend_sample(mode, sample, required_count, rng)
    starts = rng.choice(sample.points, CHAIN_COUNT, p=softmax(sample.log_ratios))
    order = np.zeros((CHAIN_COUNT, BLOCK_LENGTH), int)
    shuffled = rng.permutation(len(sample.points))
    order[:, :step_count] = shuffled[:required_count].reshape(CHAIN_COUNT, step_count)
    thresholds = sample.log_ratios[order] + rng.exponential(size=order.shape)
    proposals = IndependenceProposals(sample.points[order], thresholds)
    seeds = rng.integers(2**31, size=CHAIN_COUNT)
    shared = mode.target, mode.proposal, np.array(step_count)
    chain = map_in_threads(run_chains, shared, (starts, proposals, seeds))
    kept = slice(WARMUP_STEPS, step_count)
    return np.asarray(chain.points[:, kept]), np.asarray(chain.is_divergent[:, kept])


def _extend_sample(
    mode: Mode, sample: ImportanceSample, count: int, rng: np.random.Generator
) -> ImportanceSample:
    if len(sample.points) >= count:
        return sample
    extra = draw_importance_sample(mode, count - len(sample.points), rng)
    return ImportanceSample(*map(np.concatenate, zip(sample, extra, strict=True)))


def _run_independence_chains(
    mode: Mode, sample: ImportanceSample, length: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Run thinned independence Metropolis chains, which need no gradient of the density."""
    sample = _extend_sample(mode, sample, 1, rng)
    inverse_relative_ess = len(sample.points) * (softmax(sample.log_ratios) ** 2).sum()
    thinning = min(int(np.ceil(3 * inverse_relative_ess)), MAX_THINNING)
    shape = length * thinning, CHAIN_COUNT
    points, log_ratios = _extend_sample(mode, sample, shape[0] * shape[1], rng)
    proposals = rng.choice(len(points), shape, replace=False)
    thresholds = log_ratios[proposals] + rng.exponential(size=shape)
    current, states = rng.choice(len(points), CHAIN_COUNT, p=softmax(log_ratios)), []
    for proposed, threshold in zip(proposals, thresholds, strict=True):
        states.append(current := np.where(threshold > log_ratios[current], proposed, current))
    return points[np.transpose(states[::thinning])], np.zeros((CHAIN_COUNT, length), bool)


def draw_posterior(
    modes: tuple[Mode, ...],
    subspace: InformedSubspace,
    count: int,
    rng: np.random.Generator,
    thinning: int = 1,
) -> Draws:
    """Return at least `count` draws, allocated to the modes in proportion to their evidence.

    Each draw is `thinning` transitions after the previous one.
    """
    from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

    samples = [draw_importance_sample(mode, EVIDENCE_DRAWS, rng) for mode in modes]
    log_evidences = [m.best_value + s.log_evidence for m, s in zip(modes, samples, strict=True)]
    mode_weights, length = softmax(log_evidences), -(-max(count, MIN_DRAWS) // CHAIN_COUNT)
    # Each chain visits the modes in its own order, so that consecutive draws are independent.
    labels = np.tile(resample_systematically(mode_weights, length), (CHAIN_COUNT, 1))
    labels = rng.permuted(labels, axis=1)
    chains = np.empty((CHAIN_COUNT, length, subspace.rank))
    is_divergent = np.empty((CHAIN_COUNT, length), bool)
    stride = (BLOCK_LENGTH - WARMUP_STEPS) // thinning
    for index in np.unique(labels):
        positions, sample = np.nonzero(labels == index)[1].reshape(CHAIN_COUNT, -1), samples[index]
        for block in np.split(positions, range(stride, positions.shape[1], stride), axis=1):
            cells = np.arange(CHAIN_COUNT)[:, None], block
            arrays = run_block(modes[index], sample, block.shape[1] * thinning, rng)
            chains[cells], is_divergent[cells] = (array[:, ::thinning] for array in arrays)
            sample = ImportanceSample(sample.points[:0], sample.log_ratios[:0])

    points, log_weights = subspace.lift(chains.reshape(CHAIN_COUNT * length, -1), rng)
    weights = softmax(log_weights)
    # This keeps the order, so the diagnostics see any repeats. Equal weights change nothing.
    order = resample_systematically(weights, len(points), rng.uniform(0.01, 0.99))
    order = order.reshape(CHAIN_COUNT, length)
    chains, is_divergent = points[order], is_divergent.ravel()[order]
    correction = float(logsumexp(log_weights) - np.log(len(points)))
    variances = [(softmax(s.log_ratios) ** 2).sum() - 1 / len(s.points) for s in samples]
    lift_variance = max(weights @ weights - 1 / len(points), 0.0)
    with np.errstate(invalid="ignore"):  # Frozen chains give NaN, which meets no criterion.
        r_hat, ess = split_gelman_rubin(chains), effective_sample_size(chains)
    is_reachable = log_weights.max() > INFEASIBLE_LOG_WEIGHT
    return Draws(
        chains=chains,
        is_divergent=is_divergent,
        r_hat=r_hat,
        ess=ess,
        log_evidence=float(logsumexp(log_evidences)) + correction,
        evidence_error=float(np.sqrt(mode_weights**2 @ np.maximum(variances, 0.0) + lift_variance)),
        subspace_correction=correction,
        relative_ess=is_reachable / (len(points) * weights @ weights),
    )


def draw_until_mixed(
    modes: tuple[Mode, ...], subspace: InformedSubspace, count: int, rng: np.random.Generator
) -> Draws:
    """As `draw_posterior`, with more thinning until R-hat and the ESS meet their limits.

    The ESS must also reach a fraction of the draws. A chain that stuck in a tail lowers it, and
    moves the covariance by more than that ESS suggests.
    """
    target_ess = min(
        max(count, MIN_DRAWS) * constants.TARGET_ESS_FRACTION, constants.MAX_TARGET_ESS
    )
    draws, thinning = draw_posterior(modes, subspace, count, rng), constants.THINNING_FACTOR
    while thinning * max(count, MIN_DRAWS) <= constants.MAX_THINNED_TRANSITIONS:
        # Thinning cannot undo the repeats of the subspace's resampling.
        min_ess = max(target_ess * draws.relative_ess**2, constants.MIN_ESS)
        if draws.r_hat.max() <= constants.MAX_R_HAT and draws.ess.min() >= min_ess:
            break
        draws = draw_posterior(modes, subspace, count, rng, thinning)
        thinning *= constants.THINNING_FACTOR
    return draws


def interleave_chains(chains: np.ndarray, count: int) -> np.ndarray:
    """Map (CHAIN_COUNT, n, ...) to (count, ...), so that any leading part uses every chain."""
    return chains.swapaxes(0, 1).reshape(-1, *chains.shape[2:])[:count]


def split_chains(rows: np.ndarray) -> np.ndarray:
    """Invert `interleave_chains`, without the last rows if the chains would be unequal."""
    count = min(CHAIN_COUNT, len(rows))
    return rows[: len(rows) // count * count].reshape(-1, count, *rows.shape[1:]).swapaxes(0, 1)
