"""Validates the arguments of `fit` and `Surrogate.update`."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxsurr import gp, validation
from jaxsurr.emulation import tables
from jaxsurr.emulation.input_space import InputSpace, as_input_space
from jaxsurr.emulation.training_data import MAX_ROWS, FitConfig, TrainingData
from jaxsurr.evaluation import Failure
from jaxsurr.subspace import ActiveSubspace
from jaxsurr.subspace.active import validate_dim

_MIN_DEEP_ROWS = 12
OUTPUT_TRANSFORMS = ("auto", "log", None)


class Runs(NamedTuple):
    """The successful runs, and the failed ones, at numeric points."""

    points: np.ndarray  # (n, D)
    y: np.ndarray  # (n,) or (n, m)
    gradients: np.ndarray | None  # (n, m, D), in the user's units; NaN where missing
    failures: tuple[Failure, ...] = ()
    output_names: tuple[str, ...] | None = None

    def encode(self, inputs: InputSpace) -> TrainingData:
        u = validation.as_finite_array(inputs.encode(self.points), "x, mapped through the domain,")
        gradients = self.gradients
        gradients = None if gradients is None else inputs.encode_gradients(self.points, gradients)
        return TrainingData(u, self.y.reshape(len(u), -1), gradients)


def choose_inputs(x: Any, domain: Any, subspace: Any) -> InputSpace:
    """Return a given subspace's inputs, else those of `domain`, else those that `x` spans."""
    stated = None if domain is None else as_input_space(domain, "domain")
    if not isinstance(subspace, ActiveSubspace):
        return stated or tables.infer_input_space(x)
    own = subspace.domain
    if stated is not None:
        names, is_named = stated.domain.names, stated.domain.named
        if any(stated.kinds):
            raise ValueError("subspace cannot be an ActiveSubspace if domain has discrete inputs")
        if len(names) != own.dim or (is_named and own.named and names != own.names):
            raise ValueError(f"subspace has the inputs {own.names}, but domain has {names}")
        # The directions hold in the subspace's own normalisation, so only the names are taken.
        own = replace(own, names=names) if is_named else own
    return as_input_space(own, "subspace")


def parse_runs(
    inputs: InputSpace,
    x: Any,
    y: Any,
    gradients: Any = None,
    output_names: tuple[str, ...] | None = None,
    arguments: tuple[str, str] = ("x", "y"),
) -> Runs:
    """Return the user's data, with the rows whose output is NaN set aside as failures."""
    tables.require_same_index(**dict(zip(arguments, (x, y), strict=True)), gradients=gradients)
    points = inputs.parse(x, arguments[0])
    validate_row_count(len(points), arguments[0])
    values, names = tables.parse_outputs(y, len(points), arguments[1], output_names)
    gradients = None if gradients is None else tables.parse_gradients(gradients, inputs, values)
    has_value = ~np.isnan(values).reshape(len(values), -1).any(axis=1)
    failures = tuple(
        Failure(points[row], f"{arguments[1]} is NaN in row {row}")
        for row in np.flatnonzero(~has_value)
    )
    gradients = None if gradients is None else gradients[has_value]
    return Runs(points[has_value], values[has_value], gradients, failures, names)


def parse_low_fidelity(low_fidelity: Any, inputs: InputSpace, high: Runs) -> Runs:
    """Return the runs of the pair `(x_low, y_low)`, which must have the outputs of `high`."""
    if not isinstance(low_fidelity, tuple | list) or len(low_fidelity) != 2:
        raise TypeError("low_fidelity must be a pair (x_low, y_low)")
    arguments = "low_fidelity[0]", "low_fidelity[1]"
    runs = parse_runs(inputs, low_fidelity[0], low_fidelity[1], None, high.output_names, arguments)
    require_same_outputs(runs.y, high.y, arguments[1])
    return runs


def require_same_outputs(y: np.ndarray, expected: np.ndarray, argument: str) -> None:
    if y.shape[1:] != expected.shape[1:]:
        raise ValueError(f"{argument} must have {expected[0].size} output(s), not {y[0].size}")


def require_positive_outputs(runs: Runs, config: FitConfig, argument: str) -> None:
    """Raise if `output_transform="log"` meets an output that is not positive."""
    table = runs.y.reshape(len(runs.y), -1)
    if config.output_transform == "log" and (table <= 0).any():
        row, column = np.argwhere(table <= 0)[0]
        name = repr(runs.output_names[column]) if runs.output_names else f"column {column}"
        raise ValueError(
            f'output_transform="log" needs positive outputs, but {argument} holds '
            f"{table[row, column]:g} in {name}"
        )


def warn_of_failures(failures: tuple[Failure, ...]) -> None:
    if failures:
        message = f"{len(failures)} failed run(s) were left out; {failures[0].reason}"
        warnings.warn(f"{message}. See the model's failures", stacklevel=3)


def validate_row_count(count: int, argument: str) -> None:
    if count > MAX_ROWS:
        raise ValueError(
            f"{argument} has {count:,} rows, but fit takes at most {MAX_ROWS:,}: pass a subset"
        )


def validate_config(inputs: InputSpace, y: np.ndarray, config: tuple[Any, ...]) -> FitConfig:
    """Return the user's keywords `config`, in the order of `FitConfig`, validated."""
    subspace, dim, kernel, objective, noise, output_transform = config
    if not isinstance(subspace, ActiveSubspace):
        argument = "subspace, unless an ActiveSubspace,"
        validation.validate_option(subspace, argument, ("auto", "deep", None))
    if subspace == "deep" and len(y) < _MIN_DEEP_ROWS:
        raise ValueError(f'subspace="deep" needs at least {_MIN_DEEP_ROWS} rows, not {len(y)}')
    if subspace is None and dim is not None:
        raise ValueError("dim counts the directions of a subspace, but subspace is None")
    validation.validate_option(output_transform, "output_transform", OUTPUT_TRANSFORMS)
    noise = None if noise is None else _validate_noise(noise, y[0].size)
    if output_transform == "log" and noise is not None and noise.any():
        raise ValueError(
            'noise is in the units of y, but output_transform="log" models relative noise; '
            "leave noise out, so that it is learned"
        )
    return FitConfig(
        subspace,
        None if dim is None else validate_dim(dim, inputs.domain),
        None if kernel is None else gp.as_kernel(kernel),
        validation.validate_option(objective, "objective", gp.OBJECTIVES),
        noise,
        output_transform,
    )


def _validate_noise(noise: Any, output_count: int) -> np.ndarray:
    levels = validation.as_finite_array(noise, "noise")
    if levels.shape not in {(), (output_count,)} or (levels < 0).any():
        raise ValueError(
            "noise must be a standard deviation of at least 0, or one for each output, "
            f"not {noise!r}"
        )
    return levels * np.ones(output_count)
