"""Compiles the functions of an iteration concurrently, when its arrays take on new sizes.

Each function needs the result of the one before, so they would otherwise compile in sequence.
"""

from collections.abc import Hashable

import jax
import numpy as np

from jaxsurr import gp
from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.models.partition import Partition
from jaxsurr.inference.models.protocol import FitRequest
from jaxsurr.inference.models.target import Target
from jaxsurr.inference.sampling.acquisition import select_points
from jaxsurr.inference.sampling.draws import Mode, draw_importance_sample, run_block
from jaxsurr.inference.sampling.pmc import run_pmc
from jaxsurr.inference.sampling.proposal import make_gaussian_proposal
from jaxsurr.runtime.compilation import precompile

# A run this small may well end at its first sizes, so its chains are compiled too.
_SHORT_RUN_INPUTS, _SHORT_RUN_ROWS = 4, 32

_compiled_signatures: set[Hashable] = set()


def precompile_iteration(
    request: FitRequest,
    classifier: gp.ConditionedGP | None,
    partition: Partition,
    is_uniform: np.ndarray,
    config: InferenceConfig,
) -> None:
    """Trace one region's iteration without running it. It changes no result."""
    u, has_gradients = request.observations.u, request.observations.gradients is not None
    size = gp.compute_padded_size(len(request.rows), 32 if has_gradients else 64)
    leaves, structure = jax.tree.flatten((classifier, partition, config.family))
    shapes = tuple(map(np.shape, leaves))
    signature = u.shape[1], size, has_gradients, config.acquisition, structure, shapes
    if signature in _compiled_signatures:
        return
    _compiled_signatures.add(signature)
    rng, proposal = np.random.default_rng(0), make_gaussian_proposal(request.whitening, is_uniform)
    with precompile(), np.errstate(all="ignore"):
        fit = config.family.fit(request._replace(previous=None, multi_start=True), rng)
        target = Target(fit.model, classifier, partition, np.array(0), is_uniform)
        points = run_pmc(target, proposal, rng, max_iterations=1).points
        select_points(target, points, points[:0], 1, config.acquisition, 1.0, 1.0)
        if u.shape[1] <= _SHORT_RUN_INPUTS and len(u) <= _SHORT_RUN_ROWS:
            mode = Mode(target, 0.0, proposal)
            run_block(mode, draw_importance_sample(mode, 1, rng), 1, rng)
