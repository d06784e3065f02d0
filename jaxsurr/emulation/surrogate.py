"""`Surrogate`: a fitted emulator, in the user's units."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

import jax
import numpy as np

from jaxsurr import validation
from jaxsurr.domain import Domain
from jaxsurr.emulation import arguments
from jaxsurr.emulation.component import Component
from jaxsurr.emulation.cross_validation import CrossValidation, assign_folds
from jaxsurr.emulation.input_space import InputSpace
from jaxsurr.emulation.member import Member, condition_prior
from jaxsurr.emulation.multi_output import OutputBasis, fit_outputs
from jaxsurr.emulation.predictor import Predictor
from jaxsurr.emulation.sobol import SobolIndices, estimate_sobol_indices
from jaxsurr.emulation.subspace_summary import DeepSubspace, summarize_subspace
from jaxsurr.emulation.training_data import FitConfig, TrainingData, compute_output_scales
from jaxsurr.evaluation import Failure
from jaxsurr.io import archive
from jaxsurr.io.serialization import serialize_tree
from jaxsurr.subspace import ActiveSubspace
from jaxsurr.subspace.active import validate_level

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MIN_ROWS_FOR_ERROR = 5


@dataclass(frozen=True, eq=False, repr=False)
class Surrogate:
    """An emulator from `fit` or `emulate`.

    `predict`, `std` and `interval` map a point (D,) to a scalar and points (n, D) to (n,), with a
    last axis of m for several outputs. They, `covariance` and `sample` work under `jit`, `grad`
    and `vmap`. A model may also be an argument of a jitted function, which then sees these five
    methods only. A point outside the support of an input's distribution raises a ValueError, or
    gives NaN if it is traced.

    Attributes:
        y: The training outputs, (n,) or (n, m).
        output_names: The column names of y, or None.
        num_calls: The calls that `emulate` made.
    """

    inputs: InputSpace
    points: np.ndarray
    y: np.ndarray
    rows: TrainingData
    config: FitConfig
    components: tuple[Component, ...]
    output_basis: OutputBasis
    low_fidelity_rows: TrainingData | None
    output_names: tuple[str, ...] | None
    failed_points: tuple[Failure, ...]
    num_calls: int = 0

    def __repr__(self) -> str:
        outputs = "" if self.y.ndim == 1 else f", {self.y.shape[1]} outputs"
        failed = f", {len(self.failed_points)} failed calls" if self.failed_points else ""
        failed += f", {len(self.outliers)} outliers" if len(self.outliers) else ""
        return (
            f"Surrogate({len(self.y)} rows, {self.domain.dim} inputs{outputs}{failed}, "
            f"expected relative error {np.max(self.error):.2g})"
        )

    @property
    def domain(self) -> Domain:
        """The inputs' names and distributions."""
        return self.inputs.domain

    @property
    def x(self) -> np.ndarray:
        """The training inputs (n, D). With a discrete input, an object array that holds labels."""
        return self.inputs.decode(self.points)

    @property
    def failures(self) -> tuple[Failure, ...]:
        """The runs that gave no value, each with its input and the reason."""
        return tuple(each._replace(x=self.inputs.decode(each.x)) for each in self.failed_points)

    @property
    def outliers(self) -> np.ndarray:
        """The indices into `x` of the rows that any output's fit left out as gross outliers."""
        found = [each.outliers for each in self.components if each.outliers is not None]
        keys = {point.tobytes() for points in found for point in points}
        return np.flatnonzero([point.tobytes() in keys for point in self.rows.u])

    def predict(self, x: Any) -> jax.Array:
        """Return the median of the predictive distribution."""
        return self._predictor.predict(x)

    def std(self, x: Any) -> jax.Array:
        """Return the calibrated standard deviation of the function, without observation noise.

        The distribution may be skewed, so this is half the width of its central 68% interval.
        """
        return self._predictor.std(x)

    def interval(self, x: Any, level: float = 0.95) -> tuple[jax.Array, jax.Array]:
        """Return (low, high), which hold a new, noisy observation with probability `level`."""
        return self._predictor.interval(x, level)

    def covariance(self, x: Any) -> jax.Array:
        """Return the joint covariance of `predict(x)`, whose diagonal is `std(x)` squared.

        Its shape is that of the prediction, twice: (n, n) for n points, (m, m) for the m outputs
        at one point, and (n, m, n, m) for both.
        """
        return self._predictor.covariance(x)

    def sample(self, x: Any, num_samples: int, seed: int = 0) -> jax.Array:
        """Return joint draws of the function, (num_samples, n) or (num_samples, n, m).

        They hold no observation noise. Under `jit`, `num_samples` must be static.
        """
        return self._predictor.sample(x, num_samples, seed)

    @property
    def error(self) -> Any:
        """The expected RMS error over the standard deviation of y; (m,) for several outputs.

        It is estimated during the fit, and is NaN below five rows. Above 1,024 rows with
        gradients or an encoder it is too high. `cross_validate` measures it.
        """
        rmse = self.output_basis.compute_rmse(np.array([each.error for each in self.components]))
        if len(self.y) < _MIN_ROWS_FOR_ERROR:
            rmse *= np.nan
        return (rmse / compute_output_scales(self.rows.y)).reshape(self.y.shape[1:])[()]

    @cached_property
    def subspace(self) -> ActiveSubspace | DeepSubspace | None:
        """The model's active directions; None with `subspace=None` or a categorical input."""
        summary = summarize_subspace(
            self.components, self.output_basis, self.rows, self.config, self.inputs, self.points
        )
        is_given = isinstance(self.config.subspace, ActiveSubspace)
        if is_given or not isinstance(summary, ActiveSubspace):
            return summary
        return replace(summary, num_calls=self.num_calls, x=self.points, values=self.rows.y[:, 0])

    def sobol_indices(self, level: float = 0.95, seed: int = 0) -> SobolIndices:
        """Return each input's first-order and total Sobol index, under the domain's distribution.

        Their intervals have probability `level`, and include the emulator's error.
        """
        level, seed = validate_level(level), validation.validate_seed(seed)
        return estimate_sobol_indices(self._predictor, self.inputs, self.output_names, level, seed)

    def update(self, x: Any, y: Any, gradients: Any = None) -> "Surrogate":
        """Return a new model, fitted with the same options to these rows and the earlier ones."""
        if self.y.ndim == 2 and np.ndim(y) == 1:  # The outputs of one run.
            y = [y] if not hasattr(y, "keys") else dict(y)
        runs = arguments.parse_runs(self.inputs, x, y, gradients, self.output_names)
        arguments.require_same_outputs(runs.y, self.y, "y")
        arguments.require_positive_outputs(runs, self.config, "y")
        arguments.validate_row_count(len(self.y) + len(runs.y), "x, with the earlier rows,")
        arguments.warn_of_failures(runs.failures)
        return replace(
            self._refit(self.rows.append(runs.encode(self.inputs))),
            points=np.concatenate([self.points, runs.points]),
            y=np.concatenate([self.y, runs.y]),
            failed_points=self.failed_points + runs.failures,
        )

    def cross_validate(
        self, folds: int | str = 5, level: float = 0.95, seed: int = 0
    ) -> CrossValidation:
        """Return the error and the coverage over k `folds`, or by leave-one-out with "loo".

        Each fold costs a whole fit, since the subspace and the hyperparameters are learned anew.
        """
        level, labels = validate_level(level), assign_folds(self.rows.u, folds, seed)
        predicted, low, high = np.empty((3, *self.y.shape))
        for label in np.unique(labels):
            is_test = labels == label
            model, x = self._refit(self.rows.take(~is_test)), self.x[is_test]
            predicted[is_test] = model.predict(x)
            low[is_test], high[is_test] = model.interval(x, level)
        return CrossValidation(self.y, predicted, low, high, level)

    def plot(self) -> "Figure":
        """Plot cross-validated predictions against the actual outputs."""
        return self.cross_validate().plot()

    def save(self, path: archive.PathLike) -> None:
        """Write one file, atomically, which `jaxsurr.load` reads."""

        # A conditioned GP can take gigabytes, and is recomputed from its prior and its data.
        def keep_prior(member: Member) -> Member:
            return member._replace(process=cast(Any, member.process.model))

        nodes = {field.name: getattr(self, field.name) for field in fields(self)}
        nodes["components"] = [component.map_members(keep_prior) for component in self.components]
        archive.write_archive(path, "surrogate", serialize_tree(nodes))

    @classmethod
    def from_saved_fields(cls, saved: dict[str, Any]) -> "Surrogate":
        """Return the model whose fields `save` stored."""

        def condition(member: Member) -> Member:
            return member._replace(process=condition_prior(cast(Any, member.process), member.data))

        components = tuple(component.map_members(condition) for component in saved["components"])
        return cls(**{**saved, "components": components})

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _refit(self, rows: TrainingData) -> "Surrogate":
        reference = self.inputs.reference
        components, basis = fit_outputs(rows, self.config, reference, (), self.low_fidelity_rows)
        return replace(self, rows=rows, components=components, output_basis=basis)

    @cached_property
    def _predictor(self) -> Predictor:
        predictor = Predictor(
            self.y.shape[1:],
            self.config.output_transform == "log",
            self.inputs.traced,
            tuple(component.strip_data() for component in self.components),
            self.output_basis,
        )
        with jax.ensure_compile_time_eval():  # The first prediction may come under a trace.
            return jax.device_put(predictor)


def fit_runs(
    inputs: InputSpace,
    runs: arguments.Runs,
    config: FitConfig,
    previous: tuple[Component, ...] = (),
    low_fidelity_rows: TrainingData | None = None,
) -> Surrogate:
    """`fit` for arguments that are already validated."""
    rows = runs.encode(inputs)
    components, basis = fit_outputs(rows, config, inputs.reference, previous, low_fidelity_rows)
    return Surrogate(
        inputs,
        runs.points,
        runs.y,
        rows,
        config,
        components,
        basis,
        low_fidelity_rows,
        runs.output_names,
        runs.failures,
    )


jax.tree_util.register_pytree_node(
    Surrogate, lambda model: ((model._predictor,), None), lambda _, children: next(iter(children))
)
