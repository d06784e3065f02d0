"""Exports draws to ArviZ and GetDist, which are optional extras."""

import importlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

_MATH_ESCAPES = str.maketrans(
    {
        **{character: "\\" + character for character in "$_{}%# "},
        "\\": r"{\backslash}",
        "^": r"{\wedge}",
        "~": r"{\sim}",
        "'": r"{\prime}",
        '"': r"{\prime\prime}",
    }
)
# In its text files GetDist reads "#" as the start of a comment and "!" as a backslash, with no
# escape. These replacements, applied in order, look the same.
_GETDIST_REPLACEMENTS = {
    r"\#": r"{\sharp}",
    "#": r"{\sharp}",
    r"\!": "{}",
    "!": "\N{LATIN LETTER RETROFLEX CLICK}",
}


def to_arviz(
    variables: Mapping[str, np.ndarray],
    sample_stats: Mapping[str, np.ndarray] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """Return an `InferenceData` (ArviZ 0.23) or a `DataTree` (1.x).

    Each of `variables` has shape (chains, draws, ...), each of `sample_stats` has shape
    (chains, draws), and `attrs` go on the posterior group. A variable called "chain" or "draw"
    gains an underscore, and "/", which xarray takes for a path, becomes a division slash.
    """
    arviz = _import_extra("arviz")
    escaped = (name.replace("/", "\N{DIVISION SLASH}") for name in variables)
    keys = _deduplicate_names(escaped, {"chain", "draw"})
    groups = {"posterior": dict(zip(keys, map(np.array, variables.values()), strict=True))}
    if sample_stats:
        groups["sample_stats"] = {key: np.array(stat) for key, stat in sample_stats.items()}
    is_version_0 = arviz.__version__.startswith("0.")
    data = arviz.from_dict(**groups) if is_version_0 else arviz.from_dict(groups)
    for key, value in (attrs or {}).items():
        # NetCDF has no boolean attributes.
        data.posterior.attrs[key] = int(value) if isinstance(value, bool | np.bool_) else value
    return data


def to_getdist(
    names: Sequence[str],
    samples: np.ndarray,
    low: np.ndarray | None = None,
    high: np.ndarray | None = None,
    log_posterior: np.ndarray | None = None,
    *,
    derived: Collection[str] = (),
    periodic: Collection[str] = (),
) -> Any:
    """Return an `MCSamples` of equally weighted samples (n, D), within the bounds `low`, `high`.

    `derived` and `periodic` list the names of such parameters. GetDist allows no space, * or ?
    in a name, so those become underscores. Labels keep them, and a name between dollar signs is
    a LaTeX label.
    """
    getdist = _import_extra("getdist")
    keys = _deduplicate_names((re.sub(r"[\s*?]", "_", name) or "_" for name in names), set())
    bounds = [[None] * len(keys) if side is None else side for side in (low, high)]
    ranges = {
        key: [*(None if x is None or np.isinf(x) else float(x) for x in pair), name in periodic]
        for key, name, *pair in zip(keys, names, *bounds, strict=True)
    }
    return getdist.MCSamples(
        samples=np.array(samples),
        loglikes=None if log_posterior is None else -np.array(log_posterior),
        names=[key + "*" * (name in derived) for key, name in zip(keys, names, strict=True)],
        labels=[_format_math_label(name) for name in names],
        ranges=ranges,
        ignore_rows=0,
    )


def _format_math_label(name: str) -> str:
    """Return the label, which GetDist sets as mathematics, that reads as `name`."""
    name = re.sub(r"\s", " ", name or " ")
    latex = re.fullmatch(r"\$([^$]+)\$", name)
    label = latex[1] if latex else r"\mathrm{" + name.translate(_MATH_ESCAPES) + "}"
    for character, replacement in _GETDIST_REPLACEMENTS.items():
        label = label.replace(character, replacement)
    return label


def _deduplicate_names(names: Iterable[str], reserved: set[str]) -> list[str]:
    unique_names: list[str] = []
    for name in names:
        while name in reserved or name in unique_names:
            name += "_"
        unique_names.append(name)
    return unique_names


def _import_extra(name: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"to_{name}() needs the optional package {name}: pip install {name}", name=name
        ) from error
