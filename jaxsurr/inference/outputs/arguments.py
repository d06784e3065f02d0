"""Validates the arguments that describe a calibration's likelihood."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from jaxsurr import validation
from jaxsurr.domain import Domain, Parameterisation, as_domain
from jaxsurr.inference.constants import MAX_NUISANCE_PARAMETERS, MAX_OUTPUTS
from jaxsurr.inference.outputs.likelihoods import (
    CustomLikelihood,
    GaussianLikelihood,
    OutputLikelihood,
    wrap_likelihood,
)

_NOISE_PRIOR_RANGE = 1e-6, 10.0  # Log-uniform, relative to the RMS of the observed values.
_DOMAIN_COLUMNS = "is_uniform", "low", "high", "centre", "scale"
_SYMMETRY_TOLERANCE = 1e-5  # Of a correlation, which admits float32 and six printed digits.


def validate_likelihood(
    observed: Any, sigma: Any, log_likelihood: Any, nuisance: Any, names: tuple[str, ...]
) -> tuple[OutputLikelihood, Domain | None, np.ndarray | None]:
    """Return the likelihood, the prior of its nuisance parameters, and `observed` as (m,)."""
    data = None if observed is None else _validate_observed(observed)
    domain = _validate_nuisance(nuisance, names)
    if log_likelihood is not None:
        if sigma is not None:
            raise ValueError("give sigma or log_likelihood, not both")
        return (
            CustomLikelihood(wrap_likelihood(log_likelihood, domain.dim if domain else 0)),
            domain,
            data,
        )
    if data is None:
        raise ValueError("give observed=, or log_likelihood= as a function of the outputs")
    if domain is not None and (sigma is not None or domain.dim != 1 or domain.low[0] < 0):
        raise ValueError(
            "without log_likelihood, nuisance can only be the prior of one positive noise level, "
            "in place of sigma"
        )
    if sigma is None and domain is None:
        from scipy import stats

        limits = np.multiply(_NOISE_PRIOR_RANGE, np.sqrt(np.nanmean(data**2)) or 1.0)
        name = next(
            name for name in ("sigma" + "_" * i for i in range(len(names) + 1)) if name not in names
        )
        domain = as_domain({name: stats.loguniform(*limits)}, "nuisance")
    return (
        _make_gaussian(data, 1.0 if sigma is None else _align_sigma(sigma, observed)),
        domain,
        data,
    )


def _validate_observed(observed: Any) -> np.ndarray:
    data = np.atleast_1d(validation.as_float_array(observed, "observed").squeeze())
    if data.ndim > 1:
        raise ValueError(
            f"observed must be a vector, not shape {data.shape}; flatten it, and the simulator's "
            "outputs in the same order"
        )
    if len(data) > MAX_OUTPUTS:
        raise ValueError(f"observed has {len(data):,} values; the limit is {MAX_OUTPUTS:,}")
    if np.isinf(data).any():
        raise ValueError(
            f"observed is infinite at index {np.isinf(data).argmax()}; use NaN if it is missing"
        )
    if np.isnan(data).all():
        raise ValueError("observed must hold at least one value that is not NaN")
    return data


def _validate_nuisance(nuisance: Any, names: tuple[str, ...]) -> Domain | None:
    if nuisance is None or (isinstance(nuisance, dict | list | tuple) and not nuisance):
        return None
    domain = as_domain(nuisance, "nuisance")
    if domain.dim > MAX_NUISANCE_PARAMETERS:
        raise ValueError(
            f"nuisance has {domain.dim} parameters; the limit is {MAX_NUISANCE_PARAMETERS}"
        )
    if not domain.named:
        domain = replace(domain, names=tuple(f"nuisance{index}" for index in range(domain.dim)))
    if shared := sorted(set(domain.names) & set(names)):
        raise ValueError(f"prior and nuisance both use the names {shared}")
    return domain


def _align_sigma(sigma: Any, observed: Any) -> Any:
    """Refuse a pandas `sigma` whose labels are those of `observed` in another order."""
    is_pandas = hasattr(sigma, "iloc") and hasattr(observed, "iloc")
    is_permuted = is_pandas and set(sigma.index) == set(observed.index)
    if is_permuted and not sigma.index.equals(observed.index):
        raise ValueError("sigma has the index of observed in another order; reindex it")
    return sigma


def _make_gaussian(data: np.ndarray, sigma: Any) -> GaussianLikelihood:
    array, size, is_known = (
        validation.as_float_array(sigma, "sigma").squeeze(),
        len(data),
        ~np.isnan(data),
    )
    if array.shape not in {(), (size,), (size, size)}:
        raise ValueError(
            f"sigma must be a number, {size} standard deviations or a ({size}, {size}) covariance, "
            f"to match observed, but has shape {array.shape}"
        )
    whitening: np.ndarray
    if array.ndim == 2:
        factor = _factorize_covariance(array[np.ix_(is_known, is_known)])
        stds, whitening = np.diag(factor), np.zeros((size, len(factor)))
        whitening[is_known] = linalg.solve_triangular(factor, np.eye(len(factor)), lower=True).T
    else:
        stds, whitening = np.broadcast_to(array, size)[is_known], np.zeros(size)
        if not (is_valid := np.isfinite(stds) & (stds > 0)).all():
            raise ValueError(
                f"sigma must be positive and finite, but holds {stds[is_valid.argmin()]}"
            )
        whitening[is_known] = 1 / stds
    log_normalization = -np.log(np.sqrt(2 * np.pi) * stds).sum()
    count = np.array(len(stds), float)
    return GaussianLikelihood(np.nan_to_num(data), whitening, np.array(log_normalization), count)


def _factorize_covariance(covariance: np.ndarray) -> np.ndarray:
    stds = np.sqrt(np.abs(np.diag(validation.as_finite_array(covariance, "sigma"))))
    if (np.abs(covariance - covariance.T) > _SYMMETRY_TOLERANCE * np.outer(stds, stds)).any():
        raise ValueError("sigma, as a covariance matrix, must be symmetric")
    try:
        return np.linalg.cholesky(covariance)
    except np.linalg.LinAlgError:
        raise ValueError("sigma, as a covariance matrix, must be positive definite") from None


def append_nuisance(
    parameterisation: Parameterisation, nuisance: Domain | None
) -> Parameterisation:
    """Return the parameterisation of the simulator's parameters followed by the nuisance ones."""
    if nuisance is None:
        return parameterisation
    first, dim = parameterisation.domain, parameterisation.domain.dim
    domain = replace(
        first,
        names=first.names + nuisance.names,
        correlated=np.append(first.correlated, dim + nuisance.correlated),
        factor=linalg.block_diag(first.factor, nuisance.factor),
        marginals={**first.marginals, **{dim + i: each for i, each in nuisance.marginals.items()}},
        **{
            name: np.append(getattr(first, name), getattr(nuisance, name))
            for name in _DOMAIN_COLUMNS
        },
    )
    return replace(
        parameterisation,
        domain=domain,
        names=parameterisation.names + nuisance.names,
        source_indices=np.append(parameterisation.source_indices, dim + np.arange(nuisance.dim)),
        fixed_values=np.append(parameterisation.fixed_values, np.full(nuisance.dim, np.nan)),
    )


def drop_nuisance(parameterisation: Parameterisation, count: int) -> Parameterisation:
    """Invert `append_nuisance` for `count` nuisance parameters."""
    if not count:
        return parameterisation
    full, dim = parameterisation.domain, parameterisation.domain.dim - count
    is_kept = full.correlated < dim
    domain = replace(
        full,
        correlated=full.correlated[is_kept],
        factor=full.factor[np.ix_(is_kept, is_kept)],
        marginals={index: each for index, each in full.marginals.items() if index < dim},
        **{name: getattr(full, name)[:dim] for name in ("names", *_DOMAIN_COLUMNS)},
    )
    columns = "names", "source_indices", "fixed_values"
    truncated = {name: getattr(parameterisation, name)[:-count] for name in columns}
    return replace(parameterisation, domain=domain, **truncated)
