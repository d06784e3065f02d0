"""The inference problems, by name. A number after a lower-case name is its count of inputs."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.inference.problems import (
    astronomy,
    held_out,
    high_dimensional,
    multimodal,
    nist,
    posteriordb,
    published,
    sciences,
    synthetic,
)
from benchmarks.inference.problems.problem import Problem

_SIMULATED: dict[str, dict[str, Callable[[], Problem]]] = {
    "suite": {
        "gauss4": synthetic.gauss4,
        "gauss10": partial(synthetic.make_gaussian, 10),
        "gauss20": partial(synthetic.make_gaussian, 20),
        "rosenbrock2": synthetic.rosenbrock2,
        "shells2": synthetic.shells2,
        "mixture4": synthetic.mixture4,
        "student6": synthetic.student6,
    },
    "held-out": {
        "parallax1": held_out.parallax1,
        "enzyme2": held_out.enzyme2,
        "sonar3": held_out.sonar3,
        "correlations3": held_out.correlations3,
        "limit4": held_out.limit4,
        "hill5": held_out.hill5,
        "clinics7": held_out.clinics7,
        "cooling8": held_out.cooling8,
        "line9": held_out.line9,
        "logistic15": held_out.logistic15,
    },
    "multimodal": {
        "dose3": multimodal.dose3,
        "alias3": multimodal.alias3,
        "labels4": multimodal.labels4,
        "launch4": multimodal.launch4,
        "schools10": multimodal.schools10,
    },
    "sciences": {
        "arrhenius2": sciences.arrhenius2,
        "horton3": sciences.horton3,
        "voce4": sciences.voce4,
        "randles4": sciences.randles4,
        "yields4": sciences.yields4,
        "mogi5": sciences.mogi5,
    },
    "high-dimensional": {
        "ridge50": high_dimensional.ridge50,
        "diffusion100": high_dimensional.diffusion100,
    },
    "high-dimensional-held-out": {
        "tolerances40": high_dimensional.tolerances40,
        "counts60": high_dimensional.counts60,
        "plume500": high_dimensional.plume500,
    },
    "published": {"rosenbrock_gaussian6": published.rosenbrock_gaussian6},
}
# These read their data from a directory.
_REAL: dict[str, dict[str, Callable[[Path], Problem]]] = {
    "suite": {"garch4": posteriordb.garch4, "lotka8": posteriordb.lotka8},
    "calibration": {
        **{name: partial(nist.load_regression, name) for name in nist.MODELS},
        "lynx_hare": posteriordb.lynx_hare,
    },
    "published": {
        "slcp5": published.slcp5,
        "multisensory6": published.multisensory6,
        "bruno13": published.bruno13,
    },
    "astronomy": {
        "period3": astronomy.period3,
        "desi4": astronomy.desi4,
        "orbits8": astronomy.orbits8,
    },
}
BUILDERS = {name: build for group in _SIMULATED.values() for name, build in group.items()}
LOADERS = {name: load for group in _REAL.values() for name, load in group.items()}
GROUPS = {
    group: [*_SIMULATED.get(group, ()), *_REAL.get(group, ())] for group in _SIMULATED | _REAL
}
NAMES = [name for members in GROUPS.values() for name in members]
# The groups whose references `references` can compute, from at most posteriordb's two files.
BASIC_GROUPS = [group for group in _SIMULATED if group != "published"]
GROUPS["traps"] = GROUPS["multimodal"]  # Its name in the docs of 0.3.0.


def load_problem(name: str, data_directory: Path | None = None) -> Problem:
    if name in BUILDERS:
        return BUILDERS[name]()
    if data_directory is None:
        raise ValueError(f"{name} needs the directory that holds its data: pass --data.")
    return LOADERS[name](data_directory)


def add_arguments(parser: argparse.ArgumentParser, default: list[str]) -> None:
    parser.add_argument(
        "--problems",
        nargs="+",
        default=default,
        choices=[*GROUPS, *NAMES],
        metavar="NAME",
        help=f"groups ({', '.join(GROUPS)}) or problems ({', '.join(NAMES)})",
    )
    parser.add_argument(
        "--data",
        type=lambda text: Path(text).resolve(),
        help=f"the directory with the data of {', '.join(LOADERS)}; without it, groups omit these",
    )


def select_problems(args: argparse.Namespace) -> dict[str, Problem]:
    """Return the problems that the command line names."""
    names = [name for word in args.problems for name in GROUPS.get(word, [word])]
    usable = [name for name in names if args.data or name in BUILDERS or name in args.problems]
    return {name: load_problem(name, args.data) for name in usable or names}
