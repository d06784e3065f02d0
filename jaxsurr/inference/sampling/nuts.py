"""NumPyro's NUTS on one region's target, compiled once for any data of the same padded size.

NUTS cannot cross a barrier, so each transition follows an independence Metropolis step, proposed
by the region's mixture.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxsurr.gp import Array
from jaxsurr.inference.models.target import Target, compute_log_prior
from jaxsurr.inference.sampling.proposal import Proposal
from jaxsurr.runtime.compilation import compile_function
from jaxsurr.runtime.devices import batch_map

WARMUP_STEPS = 60  # Only the step size adapts: chains start from the posterior, whitened.
MAX_TREE_DEPTH = 3  # The independence steps cover long distances at a lower cost.


class IndependenceProposals(NamedTuple):
    """One draw from the proposal for each transition.

    Attributes:
        points: (n, D).
        thresholds: (n,), log(posterior / proposal) minus the logarithm of a uniform draw. A point
            is accepted if this exceeds the current state's log(posterior / proposal).
    """

    points: Array
    thresholds: Array


class Chain(NamedTuple):
    points: jax.Array
    is_divergent: jax.Array


@compile_function()
def run_chains(
    target: Target,
    proposal: Proposal,
    step_count: Array,
    chains: tuple[Array, IndependenceProposals, Array],
) -> Chain:
    """Run `step_count` transitions, warm-up included, from each chain's start, draws and seed."""
    from numpyro.infer.hmc import hmc

    bijector = proposal.bijector

    def compute_potential(z: Array) -> Array:
        u = bijector.forward(z)
        log_likelihood = target.compute_log_likelihood(u[None])[0]
        log_density = log_likelihood + compute_log_prior(u, target.is_uniform)
        return -(log_density + bijector.compute_log_jacobian(z))

    # The first step sets the state's energy, so initializing need not compile the potential too.
    initialize, transition = hmc(
        potential_fn_gen=lambda is_started: compute_potential if is_started else jnp.sum,
        algo="NUTS",
    )

    def run_chain(inputs: tuple[Array, IndependenceProposals, Array]) -> Chain:
        start, (points, thresholds), seed = inputs
        positions = bijector.inverse(jnp.concatenate([start[None], points[1:]]))

        def advance_chain(index: Array, carry: tuple[Any, Chain]) -> tuple[Any, Chain]:
            state, chain = carry
            log_proposal = proposal.compute_log_density(bijector.forward(state.z)[None])[0]
            log_jacobian = bijector.compute_log_jacobian(state.z)
            log_ratio = -state.potential_energy - log_jacobian - log_proposal
            z = jnp.where((thresholds[index] > log_ratio) | (index == 0), positions[index], state.z)
            energy, gradient = jax.value_and_grad(compute_potential)(z)
            state = state._replace(z=z, potential_energy=energy, z_grad=gradient)
            state = transition(state, model_args=(True,))
            return state, Chain(
                chain.points.at[index].set(bijector.forward(state.z)),
                chain.is_divergent.at[index].set(state.diverging),
            )

        state = initialize(
            positions[0],
            WARMUP_STEPS,
            step_size=0.5,
            adapt_mass_matrix=False,
            target_accept_prob=0.85,
            max_tree_depth=MAX_TREE_DEPTH,
            model_args=(False,),
            rng_key=jax.random.key(seed),
        )
        empty = Chain(jnp.asarray(points), jnp.zeros(len(points), bool))
        return jax.lax.fori_loop(0, step_count, advance_chain, (state, empty))[1]

    return batch_map(run_chain, chains)
