"""Multimodal posteriors with closed forms."""

import numpy as np
import pytest
from likelihoods import assert_evidence, assert_mode_weight, infer
from scipy import special, stats

from jaxsurr.domain import as_domain
from jaxsurr.inference.design.symmetries import list_symmetries


@pytest.mark.slow
def test_an_angle_and_its_supplement_are_both_found():
    def sine(x):
        return -0.5 * ((np.sin(x[0]) - 0.5) / 0.01) ** 2 - 0.5 * ((x[1] - 1) / 0.02) ** 2

    posterior = infer(sine, [(0.1, 3), (-2, 3)], start=[0.52, 1.0], max_calls=150)
    assert_mode_weight(posterior, posterior.samples[:, 0] > 1.5, 0.5)
    each = 2 * np.pi * 0.02 * 0.01 / np.cos(np.pi / 6)
    assert_evidence(posterior, np.log(2 * each / (2.9 * 5)), 0.1)


@pytest.mark.slow
def test_three_modes_are_found_with_gradients():
    centres, weights = np.array([[-3, -3], [3.5, 0], [-2, 3.5]]), np.array([0.5, 0.3, 0.2])

    def mixture(x):
        parts = np.log(weights) + stats.norm.logpdf(x, centres, 0.4).sum(1)
        return special.logsumexp(parts), special.softmax(parts) @ (centres - x) / 0.4**2

    posterior = infer(mixture, gradient="returned")
    nearest = np.linalg.norm(posterior.samples[:, None] - centres, axis=2).argmin(1)
    assert_evidence(posterior, -np.log(144))
    for index, weight in enumerate(weights):
        assert_mode_weight(posterior, nearest == index, weight)


def list_images(prior, x):
    domain = as_domain(prior, "prior")
    images = [
        domain.denormalise(symmetry(domain.normalise(x))) for symmetry in list_symmetries(domain)
    ]
    return np.round(images, 6).tolist()


def test_symmetries_switch_labels_and_flip_signs():
    mixture = [stats.uniform(1, 9), stats.gamma(2), (1, 10), stats.gamma(2), (0, 1)]
    assert list_images(mixture, [2, 0.5, 7, 3, 0.2])[:2] == [
        [7, 3, 2, 0.5, 0.8],
        [7, 3, 2, 0.5, 0.2],
    ]
    signed = [(-3, 5), stats.norm(0, 2), (1, 2)]
    assert list_images(signed, [1, 3, 1.5]) == [[-1, -3, 1.5], [-1, 3, 1.5], [1, -3, 1.5]]
    assert list_images([(0, 1), (0, 2)], [0.3, 0.4]) == []


@pytest.mark.slow
def test_narrow_mode_on_a_plateau_is_found_by_symmetry():
    peak = np.array([4.2, 1.5])

    def log_likelihood(x):
        radius = min(np.linalg.norm(x - peak), np.linalg.norm(x - peak[::-1]))
        return np.logaddexp(-0.5 * (radius / 0.02) ** 2, -40 - 0.1 * np.sum((x - peak) ** 2))

    posterior = infer(log_likelihood, [(0.5, 6)] * 2, start=peak + 0.01)
    assert_evidence(posterior, np.log(4 * np.pi * 4e-4 / 5.5**2), 0.1)
    assert_mode_weight(posterior, posterior.samples[:, 0] > 3, 0.5)


@pytest.mark.slow
def test_swapped_mode_with_another_amplitude_is_found():
    def log_likelihood(x):
        first, second, amplitude = x
        residuals = np.array(
            [min(first, second) - 1, max(first, second) - 4, amplitude * first - 4]
        )
        return -0.5 * np.sum((residuals / 0.05) ** 2)

    prior = [(0.5, 5), (0.5, 5), (0.2, 6)]
    posterior = infer(log_likelihood, prior, start=[1, 4, 4], start_scale=0.05)
    # Integrating over the amplitude leaves a factor of E[1 / first] for each mode.
    masses = (2 * np.pi * 0.05**2) ** 1.5 * np.array([1.0025, 0.25])
    assert_evidence(posterior, np.log(masses.sum() / (4.5**2 * 5.8)), 0.1)
    assert_mode_weight(posterior, posterior.samples[:, 0] > 2.5, masses[1] / masses.sum())
