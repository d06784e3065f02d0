"""Migrates the content of saved results from formats 1 and 2 to the current format."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxsurr.io.serialization import make_node


class TypeMigration(NamedTuple):
    """The changes to one saved type.

    Attributes:
        name: The current registered name.
        renamed: Current field names by their old names. A field that maps to None is dropped.
        defaults: Values, by current name, of fields that an old file may lack. Each reproduces
            the predictions of the release that wrote the file.
    """

    name: str
    renamed: Mapping[str, str | None] = {}
    defaults: Mapping[str, Any] = {}


def _make_constant(value: float) -> dict[str, Any]:
    fields = {"loc": np.array(value), "scale": np.array(0.0), "raw": np.array(0.0)}
    return make_node("Hyperparameter", fields)


# By the type's name in formats 1 and 2. A type that is not listed is unchanged.
TYPE_MIGRATIONS = {
    # domain
    "Domain": TypeMigration("Domain", {"bounded": "is_uniform"}),
    # gp
    "Blend": TypeMigration("MixtureKernel", {"roughness": "mixture_logit"}),
    "Data": TypeMigration("Data", {"slopes": "derivatives"}),
    "Hyper": TypeMigration("Hyperparameter", {"centre": "loc", "spread": "scale", "offset": "raw"}),
    "Model": TypeMigration("GPPrior"),
    "Process": TypeMigration("ConditionedGP"),
    "Sites": TypeMigration("TrainingInputs"),
    "Slopes": TypeMigration("DerivativeData"),
    "Solution": TypeMigration("Factorization"),
    "_PseudoObservations": TypeMigration("PseudoObservations"),
    "_Whitened": TypeMigration("ClassifierInputs"),
    # emulation
    "Frame": TypeMigration("InputProjection"),
    "Mixing": TypeMigration("OutputBasis", {"remainder": "residual_std"}),
    "Recipe": TypeMigration(
        "ModelSpec",
        {
            "source": "basis_source",
            "cut": "rank",
            "slopes": "derivative_count",
            "widths": "trend_widths",
        },
    ),
    "Rows": TypeMigration("TrainingData"),
    "Settings": TypeMigration("FitConfig"),
    "Stretch": TypeMigration("ARDTransform"),
    "Warp": TypeMigration(
        "ShiftedLogTransform",
        {"log_slope_noise": "log_derivative_noise", "log_slope_factors": "log_derivative_factors"},
        {
            "upper_skew": _make_constant(0.0),
            "max_curvature": np.array(1.0),
            "linear_beyond": np.array(np.inf),
        },
    ),
    # inference
    "Cells": TypeMigration(
        "Partition",
        {
            "centres": "means",
            "whiteners": "whitening_matrices",
            "bends": "tail_weights",
            "peaks": "max_log_densities",
        },
    ),
    "Chart": TypeMigration(
        "BoxBijector", {"centre": "mean", "whitener": "whitening_matrix", "bounded": "is_uniform"}
    ),
    "DepthWarp": TypeMigration(
        "BoxCoxTransform",
        {
            "bulk": "typical_depth",
            "remoteness": "half_squared_distance",
            "bend": "power_rate",
            "log_reach": "log_shift",
            "log_slope_noise": "log_derivative_noise",
        },
    ),
    "Envelope": TypeMigration(
        "Envelope",
        {"ceiling": "intercept", "taper": "slope", "horizon": "cutoff_depth"},
        {"cutoff_depth": np.array(np.inf)},
    ),
    "Mode": TypeMigration("Mode", {"top": "best_value"}),
    "Posterior": TypeMigration(
        "Posterior",
        {"concerns": "unmet_criteria", "diverged": "is_divergent", "held_out": "loo_predictions"},
    ),
    "Proposal": TypeMigration(
        "Proposal",
        {
            "chart": "bijector",
            "log_shares": "log_weights",
            "roots": "cholesky_factors",
            "whiteners": "whitening_matrices",
        },
    ),
    "Reduction": TypeMigration(
        "InformedSubspace",
        {"uniform": "is_uniform_input", "linear": "is_linear"},
        {"is_linear": np.array(False)},
    ),
    "Target": TypeMigration(
        "Target",
        {
            "process": "model",
            "boundary": "classifier",
            "cells": "partition",
            "index": "region_index",
            "bounded": "is_uniform",
            "claim": "expansion_level",
        },
    ),
    "WarpedInputs": TypeMigration(
        "SinhArcsinhTransform",
        {"centre": "mean", "deviations": "stds", "whitener": "whitening_matrix"},
        {"relevance": _make_constant(1.0)},
    ),
}


def migrate_content(kind: str, version: int, content: dict[str, Any]) -> dict[str, Any]:
    """Return the `content` of a file of this `kind` and format `version` in the current format."""
    if version >= 3:
        return content
    return _migrate_tree(
        {"posterior": _wrap_posterior, "surrogate": _wrap_surrogate}[kind](content)
    )


def _migrate_tree(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return [_migrate_tree(item) for item in tree] if isinstance(tree, list) else tree
    name, renamed, defaults = TYPE_MIGRATIONS.get(tree["type"], TypeMigration(tree["type"]))
    fields = {renamed.get(key, key): _migrate_tree(value) for key, value in tree["fields"].items()}
    fields.pop(None, None)
    return make_node(name, {**defaults, **fields})


# Formats 1 and 2 stored the outer objects as untyped dicts and lists. The functions below wrap
# those in typed nodes with the old field names, to which TYPE_MIGRATIONS then applies.


def _wrap_values(type_name: str, field_names: str, values: list[Any]) -> dict[str, Any]:
    return make_node(type_name, dict(zip(field_names.split(), values, strict=True)))


def _wrap_domain(domain: dict[str, Any]) -> dict[str, Any]:
    marginals = {
        index: _wrap_values(
            "Marginal",
            "transform spline",
            [
                _wrap_values("UnconstrainingTransform", "low high centre width", transform),
                _wrap_values("Spline", "t u slope", spline),
            ],
        )
        for index, transform, spline in domain["marginals"]
    }
    return make_node("Domain", {**domain, "marginals": make_node("dict", marginals)})


def _wrap_subspace(subspace: dict[str, Any] | None) -> dict[str, Any] | None:
    if subspace is None:
        return None
    return make_node("ActiveSubspace", {**subspace, "domain": _wrap_domain(subspace["domain"])})


def _wrap_posterior(content: dict[str, Any]) -> dict[str, Any]:
    fields = dict(content)
    surrogate: list[Any] = [_wrap_domain(fields.pop("domain")), *fields["surrogate"]]
    for mode in surrogate[2]:
        target = mode["fields"]["target"]["fields"]
        target["process"] = make_node("ScalarModel", {"process": target["process"]})
    summary_fields = "num_calls mean covariance log_evidence log_evidence_error drift"
    fields["surrogate"] = _wrap_values("LikelihoodSurrogate", "domain subspace modes", surrogate)
    fields["subspace"] = _wrap_subspace(fields["subspace"])
    fields["failures"] = [_wrap_values("Failure", "x reason", row) for row in fields["failures"]]
    fields["history"] = [
        _wrap_values("IterationSummary", summary_fields, row) for row in fields["history"]
    ]
    return make_node("Posterior", fields)


def _wrap_surrogate(content: dict[str, Any]) -> dict[str, Any]:
    old, domain = content["nodes"], _wrap_domain(content["domain"])
    if content["subspace"] is not None:
        old["settings"]["fields"]["subspace"] = _wrap_subspace(content["subspace"])
    component_count, output_count = old["mixing"]["fields"]["loadings"].shape
    old["mixing"]["fields"].update(
        residual_modes=np.zeros((0, output_count)),
        correlation=np.eye(component_count),
        error_scale=np.ones(output_count),
    )
    inputs = [domain, [None] * old["x"].shape[1], None]
    fields = {
        "inputs": _wrap_values("InputSpace", "domain kinds scaling", inputs),
        "points": old["x"],
        "y": old["y"],
        "rows": old["rows"],
        "config": old["settings"],
        "components": list(map(_wrap_component, old["components"], old["models"])),
        "output_basis": old["mixing"],
        "low_fidelity_rows": None,
        "output_names": None,
        "failed_points": old["failures"],
        "num_calls": old["num_calls"],
    }
    return make_node("dict", fields)


def _wrap_component(component: dict[str, Any], prior: dict[str, Any]) -> dict[str, Any]:
    """Return the single GP of formats 1 and 2 as an ensemble of one member."""
    old = component["fields"]
    parts = [old["recipe"], old["frame"], old["data"], prior]
    members = [_wrap_values("Member", "spec projection data process", parts)]
    values = [members, np.ones(1), old["calibration"], old["error"], np.array([-np.inf, np.inf])]
    return _wrap_values("Component", "members weights calibration error bounds", values)
