"""The text table of a posterior's parameters."""

from collections.abc import Sequence

import numpy as np


class PlainReprString(str):
    """A string that a prompt or a notebook shows as it would be printed."""

    def __repr__(self) -> str:
        return str(self)


def format_evidence(log_evidence: float, error: float, is_converged: bool) -> str:
    """Return the log-evidence with its error, which is incomplete unless the run has converged."""
    text = f"log-evidence {log_evidence:.3f} ± {error:.3f}"
    return text if is_converged else f"{text} or more (the run is not converged)"


def unwrap_periodic(draws: np.ndarray, low: float, high: float) -> np.ndarray:
    """Shift `draws` (n,) by whole periods to surround their circular mean, if that narrows them."""
    period = high - low
    angle = np.angle(np.exp(2j * np.pi * (draws - low) / period).mean()) % (2 * np.pi)
    centre = low + period * angle / (2 * np.pi)
    unwrapped = draws - period * np.round((draws - centre) / period)
    return unwrapped if unwrapped.std() < 0.9 * draws.std() else draws


def format_table(
    names: Sequence[str], samples: np.ndarray, ess: np.ndarray, r_hat: np.ndarray
) -> list[str]:
    """Return a header and one line for each column of `samples` (n, m).

    `ess` and `r_hat` cover the first D columns. The others are derived parameters.
    """
    rows = [["", "mean", "sd", "2.5%", "50%", "97.5%", "ess", "r_hat"]]
    for index, (name, column) in enumerate(zip(names, samples.T, strict=True)):
        label = name if name.isprintable() else repr(name)
        if len(column) > 1 and np.ptp(column) <= 1e-14 * abs(column[0]):
            rows.append([label, f"{column[0]:.12g}", "fixed", *[""] * 5])
            continue
        # Enough digits to show the spread of a parameter that is far from zero.
        digits = 3 + int(np.log10(1 + abs(column.mean()) / (column.std() or np.inf)))
        low, median, high = (f"{q:#.{digits}g}" for q in np.quantile(column, [0.025, 0.5, 0.975]))
        mean, sd = f"{column.mean():#.{digits}g}", f"{column.std():#.3g}"
        is_derived = index >= len(ess)
        mixing = ["derived", ""] if is_derived else [f"{ess[index]:.0f}", f"{r_hat[index]:.3f}"]
        rows.append([label, mean, sd, low, median, high, *mixing])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    ]
