"""Validates `start`, `start_scale` and `periodic`, and expresses them in free coordinates."""

import numbers
from typing import Any

import numpy as np

from jaxsurr import validation
from jaxsurr.domain import Parameterisation, make_element_names, order_columns


def validate_start(start: Any, parameterisation: Parameterisation) -> np.ndarray:
    """Return the distinct start points (k, d)."""
    domain = parameterisation.domain
    if start is None:
        return np.empty((0, domain.dim))
    points = parameterisation.parse_points(start, "start")
    outside = parameterisation.to_parameters(points)[~domain.contains(points)]
    if len(outside):
        raise ValueError(f"start must lie inside the prior, but {outside[0].tolist()} does not")
    return np.unique(points, axis=0)


def validate_start_scale(
    start_scale: Any, starts: np.ndarray, parameterisation: Parameterisation
) -> np.ndarray | None:
    """Return the covariance (d, d) around `starts` (k, d). Fixed parameters' entries are unused."""
    if start_scale is None:
        return None
    if not len(starts):
        raise ValueError("start_scale is a width around start, so it needs start= too")
    names, is_free = list(parameterisation.names), np.isnan(parameterisation.fixed_values)
    if set(names) <= set(getattr(start_scale, "columns", ())) & set(_get_row_labels(start_scale)):
        start_scale = start_scale.loc[names]
    ordered = order_columns(parameterisation.complete_points(start_scale), (*names,), "start_scale")
    scale, count = validation.as_finite_array(ordered, "start_scale"), len(names)
    if scale.shape == (count, count):
        covariance = scale[np.ix_(is_free, is_free)]
    elif scale.ndim == 0 or scale.size == max(scale.shape) == count:
        widths = np.broadcast_to(scale.ravel(), count)[is_free]
        if (widths <= 0).any():
            raise ValueError(f"start_scale must hold positive widths, not {widths.min()}")
        covariance = np.diag(widths**2)
    else:
        raise ValueError(
            f"start_scale must be one width, {count} widths or a covariance of shape "
            f"({count}, {count}), but has shape {scale.shape}"
        )
    inverse = np.linalg.pinv(parameterisation.compute_jacobians(starts[:1])[0][is_free])
    covariance = inverse @ covariance @ inverse.T
    stds = np.sqrt(np.maximum(np.diag(covariance), 1e-150))
    correlation = covariance / np.outer(stds, stds)
    if np.abs(correlation - correlation.T).max() > 1e-5 or np.linalg.eigvalsh(correlation)[0] <= 0:
        raise ValueError("start_scale as a covariance must be symmetric and positive definite")
    return covariance


def _get_row_labels(table: Any) -> list[Any]:
    return list(table.index) if hasattr(table, "loc") else []


def validate_periodic(periodic: Any, parameterisation: Parameterisation) -> tuple[int, ...]:
    """Return the ascending indices of the periodic coordinates. Fixed parameters are skipped."""
    if periodic is None:
        return ()
    domain, indices = parameterisation.domain, set()
    keys = periodic if np.iterable(periodic) and not isinstance(periodic, str) else [periodic]
    for index in (each for key in keys for each in _find_indices(key, parameterisation)):
        name, source = parameterisation.names[index], int(parameterisation.source_indices[index])
        if not np.isnan(parameterisation.fixed_values[index]):
            continue
        if source < 0 or not np.isfinite(domain.high[source] - domain.low[source]):
            raise ValueError(
                f"periodic parameter {name!r} needs a prior of its own with finite bounds, "
                "which are one period apart"
            )
        indices.add(source)
    return tuple(sorted(indices))


def _find_indices(key: Any, parameterisation: Parameterisation) -> list[int]:
    """Return the parameters that one entry of `periodic` refers to."""
    names, shapes = parameterisation.names, parameterisation.shapes
    if isinstance(key, str):
        if key not in names and key not in shapes:
            raise ValueError(f"periodic holds {key!r}, but the prior's parameters are {names}")
        elements = [key] if key in names else make_element_names(key, shapes[key])
        return [names.index(element) for element in elements]
    if not isinstance(key, numbers.Integral) or isinstance(key, bool):
        raise TypeError(f"periodic must hold names or indices of parameters, not {key!r}")
    if not -len(names) <= int(key) < len(names):
        raise ValueError(f"periodic holds the index {key}, but there are {len(names)} parameters")
    return [int(key)]
