"""Exploration points at the images of a mode under signed permutations of the inputs.

A second mode is often the first with its labels switched or a sign flipped. If a plateau
surrounds it, no space-filling point reveals it, but one evaluation at the image does.
"""

from collections import defaultdict
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np

from jaxsurr.domain import Domain
from jaxsurr.inference.constants import MAX_SYMMETRIES
from jaxsurr.inference.state import ModelState, Region


class Symmetry(NamedTuple):
    """An affine involution of the normalized inputs. Each attribute has shape (D,)."""

    permutation: np.ndarray
    signs: np.ndarray
    offsets: np.ndarray

    def __call__(self, u: np.ndarray) -> np.ndarray:
        return self.offsets + self.signs * u[..., self.permutation]


def list_symmetries(domain: Domain) -> list[Symmetry]:
    """Return swaps of inputs that share a prior, and sign flips; the most likely first."""
    independent = np.setdiff1d(np.arange(domain.dim), domain.correlated)
    swaps, flips = _list_swaps(domain, independent), _list_sign_flips(domain, independent)
    alternating = chain.from_iterable(zip_longest(swaps, flips))
    return list(islice(filter(None, alternating), 4 * MAX_SYMMETRIES))


def _list_swaps(domain: Domain, independent: np.ndarray) -> list[Symmetry]:
    quantiles = domain.denormalise(np.outer([-0.9, 0.1, 0.8], np.ones(domain.dim)))
    indices_by_prior = defaultdict(list)
    for index in independent:
        indices_by_prior[quantiles[:, index].tobytes()].append(index)
    groups = list(indices_by_prior.values())
    is_fraction = (domain.low >= 0) & (domain.high <= 1) & np.isclose(domain.low, 1 - domain.high)
    fractions = [group[0] for group in groups if len(group) == 1 and is_fraction[group[0]]]

    def make_swap(swapped: list[list[int]], position: int, reflected: list[int]) -> Symmetry:
        permutation, signs = np.arange(domain.dim), np.ones(domain.dim)
        for group in swapped:
            permutation[group[position : position + 2]] = group[position + 1], group[position]
        signs[reflected] = -1
        return Symmetry(permutation, signs, np.zeros(domain.dim))

    # Mixture components swap all their parameters at once, and two also swap p for 1 - p.
    pairs = [group for group in groups if len(group) == 2]
    swaps = [make_swap(pairs, 0, fractions)] if pairs and fractions else []
    for size in sorted({len(group) for group in groups}):
        same_size = [group for group in groups if len(group) == size]
        swaps += [make_swap(same_size, i, []) for i in range(min(size - 1, MAX_SYMMETRIES))]
    return swaps + [make_swap([pair], 0, []) for pair in pairs if len(pairs) > 1]


def _list_sign_flips(domain: Domain, independent: np.ndarray) -> list[Symmetry]:
    indices = np.arange(domain.dim)
    is_signed = (domain.low < 0) & (domain.high > 0) & np.isin(indices, independent)
    zero = domain.normalise(np.where(is_signed, 0.0, domain.denormalise(np.zeros(domain.dim))))
    is_signed &= np.abs(zero) < 1
    single_flips = [indices == index for index in np.flatnonzero(is_signed)[:MAX_SYMMETRIES]]
    return [
        Symmetry(indices, np.where(is_flipped, -1, 1), 2 * zero * is_flipped)
        for is_flipped in [is_signed] * (len(single_flips) > 1) + single_flips
    ]


def find_untested_symmetric_points(
    symmetries: list[Symmetry], model: ModelState, u: np.ndarray
) -> np.ndarray:
    """Return the images (k, D) of the best mode that are near none of the rows `u` (n, D).

    A symmetry that an evaluation has confirmed is applied to every mode.
    """
    subspace, best, observations = model.subspace, model.best_region, model.observations

    def is_near_image(symmetry: Symmetry, region: Region) -> np.ndarray:
        radii = region.whitening.compute_squared_radius(subspace.project(symmetry(u)))
        best_radius = region.whitening.compute_squared_radius(observations.u[region.best_index])
        return radii < max(region.squared_radius_quantile, 2 * best_radius)

    def is_in_support(point: np.ndarray) -> bool:
        return bool((np.abs(point[subspace.is_uniform_input]) <= 1).all())

    # A symmetry that maps the mode onto itself cannot reveal another.
    useful = (each for each in symmetries if is_in_support(each(u[best.best_index])))
    useful = (each for each in useful if not is_near_image(each, best)[best.best_index])
    is_typical = best.is_typical(observations.values)
    modes = [r for r in model.regions if is_typical[r.best_index] and not r.is_tempered]
    points: list[np.ndarray] = []
    for symmetry in islice(useful, MAX_SYMMETRIES // (1 if observations.gradients is None else 2)):
        is_confirmed = (is_near_image(symmetry, best) & is_typical).any()
        sources = modes if is_confirmed else [best]
        untested = [region for region in sources if not is_near_image(symmetry, region).any()]
        points += filter(is_in_support, (symmetry(u[region.best_index]) for region in untested))
    return np.reshape(points, (-1, u.shape[1]))
