"""Moves the branch cuts of periodic inputs, and carries the regions over to new coordinates."""

from dataclasses import replace

import numpy as np

from jaxsurr.inference import constants
from jaxsurr.inference.models.subspace import InformedSubspace
from jaxsurr.inference.models.whitening import fit_whitening
from jaxsurr.inference.observations import Observations
from jaxsurr.inference.regions.merging import detach_parent
from jaxsurr.inference.regions.update import RegionUpdate, move_region
from jaxsurr.inference.state import ModelState, Region


def move_branch_cuts(
    model: ModelState, observations: Observations, rng: np.random.Generator
) -> InformedSubspace:
    """Return `model.subspace` itself unless the particles, or the first best row, near a cut."""
    subspace, regions = model.subspace, model.regions
    if subspace.cuts is None:
        return subspace
    points, weights = observations.u[[np.nanargmax(observations.values)]], np.ones(1)
    if regions:
        masses = model.region_weights + constants.MIN_CUT_REGION_WEIGHT / len(regions)
        points = subspace.lift(np.concatenate([r.population.points for r in regions]), rng)[0]
        weights = (masses[:, None] * [r.population.adaptation_weights for r in regions]).ravel()
    cuts = subspace.cuts.move_from_mass(points, weights)
    return subspace if cuts is subspace.cuts else subspace._replace(cuts=cuts)


def change_coordinates(
    region: Region, old: InformedSubspace, new: InformedSubspace, rng: np.random.Generator
) -> RegionUpdate:
    """Return the update that expresses `region`, which is in the `old` coordinates, in `new`."""
    whitening = region.whitening if old.basis is None else new.change_basis(region.whitening, old)
    if new.cuts is not old.cuts:
        points = new.project(old.lift(region.population.points, rng)[0])
        whitening = fit_whitening(
            points, region.population.adaptation_weights, whitening.covariance
        )
    shape = replace(region.approximation, whitening=whitening)
    return move_region(replace(region, origin=detach_parent(region.origin)), shape)
