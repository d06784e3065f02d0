"""The rules of `gradient=`: whether to call the function directly or through JAX."""

import warnings

import numpy as np

from jaxsurr.evaluation.task import EvaluationResult, EvaluationTask, GradientMode

_MODES = {
    True: GradientMode.AUTODIFF_REQUIRED,
    False: GradientMode.VALUE_ONLY,
    "returned": GradientMode.RETURNED,
    "auto": GradientMode.VALUE_ONLY,
}


class GradientPolicy:
    """Resolves "auto" with one extra call, and with none for a black box.

    Calls are direct until one returns a finite value. If that is a JAX array, it is kept as
    `reference_result` while the compiled function is called at the same point; both make one row.
    """

    def __init__(self, gradient: bool | str) -> None:
        self.mode = _MODES[gradient]
        self.is_undecided = gradient == "auto"
        self.reference_result: EvaluationResult | None = None
        self._saw_zero_gradient = False

    def resume(self, check: EvaluationResult, gradients: np.ndarray | None) -> None:
        """Restore an earlier run's decision, given the direct call of the resume check."""
        if self.is_undecided and not check.from_jax:
            self.is_undecided = False
        elif self.is_undecided and gradients is not None:
            zero_row_count = np.all(gradients.reshape(len(gradients), -1) == 0, axis=1).sum()
            self._saw_zero_gradient = zero_row_count == 1 and not np.nan_to_num(gradients).any()
            if not self._saw_zero_gradient:
                self.mode, self.is_undecided = GradientMode.COMPILED, False

    def make_check_task(
        self, result: EvaluationResult, within_budget: bool
    ) -> EvaluationTask | None:
        """Return the compiled call to compare with this result, if one is due."""
        if not self.is_undecided or self.reference_result is not None or result.value is None:
            return None
        self.is_undecided = result.from_jax
        if not (result.from_jax and within_budget and np.isfinite(result.value).all()):
            return None
        self.reference_result = result
        return EvaluationTask(result.task.x, GradientMode.COMPILED)

    def compare_results(self, check: EvaluationResult) -> EvaluationResult:
        """Return the reference result, with the check's gradient if the check reproduced it."""
        reference, self.reference_result = self.reference_result, None
        assert reference is not None
        if not _results_agree(reference, check):
            self.disable_autodiff(
                check.trace_error or "compiled, it does not reproduce a direct call"
            )
            return reference
        # A trace that read a stale output file is constant, and only a second point shows that.
        if np.any(check.gradient != 0) or self._saw_zero_gradient:
            self.mode, self.is_undecided = GradientMode.COMPILED, False
        self._saw_zero_gradient = True
        return reference._replace(gradient=check.gradient)

    def disable_autodiff(self, cause: str) -> None:
        self.mode, self.is_undecided = GradientMode.VALUE_ONLY, False
        warnings.warn(
            f"the function returns a JAX array, but {cause}; continuing without jax.grad. "
            "Pass gradient=False to silence this.",
            stacklevel=2,
        )


def _results_agree(direct: EvaluationResult, compiled: EvaluationResult) -> bool:
    if direct.value is None or compiled.value is None or compiled.gradient is None:
        return False
    if direct.value.shape != compiled.value.shape:
        return False
    # A value near zero can be a difference of large terms, whose size the slope reveals.
    gradient = np.nan_to_num(compiled.gradient, posinf=0, neginf=0)
    terms = np.abs(gradient * direct.task.x).sum(axis=-1)
    tolerance = direct.precision * (np.abs(direct.value) + 1e-6 * terms)
    return bool(np.all(np.abs(compiled.value - direct.value) <= tolerance))
