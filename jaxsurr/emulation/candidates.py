"""The candidate GPs for one output: which projections, kernels and transforms are tried."""

from collections.abc import Iterator

import numpy as np

from jaxsurr.emulation.design_structure import DesignStructure
from jaxsurr.emulation.priors import (
    MAX_ANOVA_INPUTS,
    ModelSpec,
    can_transform_output,
    get_linear_widths,
    get_polynomial_widths,
)
from jaxsurr.emulation.projection import (
    InputProjection,
    make_axis_projection,
    make_eigenprojection,
)
from jaxsurr.emulation.training_data import FitConfig, TrainingData
from jaxsurr.subspace import ActiveSubspace, compute_spectrum, count_components

_MAX_DERIVATIVE_DIRECTIONS = 12
_MAX_ANOVA_ROWS = 2048
_MIN_ROWS_PER_INPUT = 2  # For input warps and ANOVA kernels, which add parameters for each input.
_END_WIDTH, _MIN_END_FRACTION = 0.1, 0.12  # A logit needs such a fraction of y near each extreme.


def generate_candidates(
    rows: TrainingData, config: FitConfig, design: DesignStructure, total_count: int
) -> Iterator[tuple[InputProjection, ModelSpec]]:
    """Yield the candidates, the most promising first, for a subset `rows` of `total_count` rows.

    Those that ignore the gradients guard against wrong ones, and one always leaves y as it is.
    """
    is_automatic, rank = config.subspace == "auto", config.dim
    source = "gradients" if is_automatic else "axes" if config.subspace is None else "given"
    output_map = "log" if can_transform_output(rows.y, config) else "identity"
    has_axis_candidates = source == "axes" or (is_automatic and rank is None)
    if rows.gradients is not None or source == "given":
        projection = make_projection(source, rows, config)
        spec = ModelSpec(source, rank, 0, _get_trend_widths(projection, design), output_map)
        if rows.gradients is not None:
            eigenvalues = compute_spectrum(rows.gradients[rows.has_gradient])[0]
            count = min(count_components(eigenvalues, 1 - 1e-4), _MAX_DERIVATIVE_DIRECTIONS)
            yield projection, spec._replace(derivative_count=min(count, rank or count))
        if is_automatic:
            spec = spec._replace(trend_widths=get_linear_widths(projection))
        if source != "axes":
            yield projection, spec
        if not has_axis_candidates and output_map != "identity":
            yield projection, spec._replace(output_map="identity")
    if has_axis_candidates:
        projection = make_projection("axes", rows, config)
        plain = ModelSpec("axes", None, 0, _get_trend_widths(projection, design), "identity")
        for spec in _generate_axis_specs(plain, rows, config, design, total_count):
            yield projection, spec


def make_projection(source: str, rows: TrainingData, config: FitConfig) -> InputProjection:
    """Return the projection of this `ModelSpec.basis_source`, which must need no fitting."""
    if source == "gradients" and rows.gradients is not None:
        spectrum = compute_spectrum(rows.gradients[rows.has_gradient])
        return make_eigenprojection(*spectrum, config.dim)
    if source == "given" and isinstance(config.subspace, ActiveSubspace):
        return make_eigenprojection(*config.subspace.in_domain_coordinates(), config.dim)
    return make_axis_projection(rows.u.shape[1])


def _generate_axis_specs(
    plain: ModelSpec,
    rows: TrainingData,
    config: FitConfig,
    design: DesignStructure,
    total_count: int,
) -> Iterator[ModelSpec]:
    count, dim = rows.u.shape
    output_map = "log" if can_transform_output(rows.y, config) else "identity"
    if output_map == "log":
        yield plain._replace(output_map=output_map)
    yield plain
    if output_map == "log" and _saturates_at_both_ends(rows.y):
        output_map = "logit"
        yield plain._replace(output_map=output_map)
    if config.subspace != "auto" or design.is_sweep or count < _MIN_ROWS_PER_INPUT * dim:
        return
    warped = plain._replace(output_map=output_map, warps_inputs=True)
    yield warped
    if config.kernel is None and dim <= MAX_ANOVA_INPUTS and total_count <= _MAX_ANOVA_ROWS:
        linear = plain.trend_widths[:1]
        yield plain._replace(kernel_form="additive", trend_widths=linear)
        yield warped._replace(kernel_form="product", trend_widths=linear)


def _get_trend_widths(projection: InputProjection, design: DesignStructure) -> tuple[int, ...]:
    return get_polynomial_widths(projection)[: design.max_degree]


def _saturates_at_both_ends(y: np.ndarray) -> bool:
    width = _END_WIDTH * np.ptp(y)
    return bool(min(np.mean(y < y.min() + width), np.mean(y > y.max() - width)) > _MIN_END_FRACTION)
