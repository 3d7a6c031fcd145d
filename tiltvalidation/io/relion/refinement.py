"""The maps and particle files that a RELION refinement or 3D classification wrote at each iteration."""

import contextlib
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import List, Optional, Sequence

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.io.files import TruncatedError
from tiltvalidation.io.jobs.listing import names_in
from tiltvalidation.io.particles import read_particles
from tiltvalidation.io.relion.iteration import read_settings, sibling
from tiltvalidation.io.relion.job import find_root, list_job
from tiltvalidation.io.star.read import read_star

_MAP_ENDING = re.compile(r"(?:half([12])_)?class([0-9]{3,})\.mrc")

# The final pass starts from converged poses, and turns them by a few degrees. Unrelated poses differ by 90 or more.
_LARGEST_FINAL_TURN_DEG = 30


@dataclass(frozen=True)
class IterationMap:
    path: Path
    series: str  # "half 1", "class 2", or "all" for the only map
    resolution_angstrom: float  # RELION's estimate; NaN if it gives none


@dataclass(frozen=True)
class Iteration:
    number: int
    data_file: Path
    maps: List[IterationMap]  # without those of empty classes


@dataclass(frozen=True)
class Refinement:
    root: Path
    symmetry: str
    iterations: List[Iteration]  # a converged refinement's final files count as one more


def read_refinement(paths: Sequence[Path]) -> Refinement:
    """A job, given by its folder, its root name or one of its files. Several paths continue one another."""
    roots = [_root_of(path.absolute()) for path in paths]
    listing = list_job(roots, None)
    numbered = [(files.number, files.data[0]) for files in listing.iterations]
    number, last = numbered[-1]
    final = roots[-1].with_name(f"{roots[-1].name}_data.star")
    is_rerun = any(note.code == "stale_iterations" for note in listing.notes)
    if final.is_file() and not is_rerun and _is_final_pass(final, last):
        numbered.append((number + 1, final))
    symmetry = read_settings(last, "sampling").text("rlnSymmetryGroup") or "C1"
    return Refinement(roots[-1], symmetry, [Iteration(number, data, _find_maps(data)) for number, data in numbered])


def _is_final_pass(final: Path, last: Path) -> bool:
    """Whether the files without an iteration number follow from the last iteration, and not from an earlier run.

    Only auto-refinement writes them, and only once the resolution has stopped improving or the user forces it.
    Before RELION 4 they have no optimiser file whose seed could be compared, so the poses are compared too.
    """
    before, after = (read_settings(path, "optimiser") for path in (last, final))
    is_improving = before.number("rlnNumberOfIterWithoutResolutionGain") == 0
    if before.number("rlnDoAutoRefine") == 0 or (is_improving and "--force_converge" not in before.command):
        return False
    if len({before.text("rlnRandomSeed"), after.text("rlnRandomSeed")} - {None}) > 1:
        return False
    try:
        old, new = (read_particles(path).rotations for path in (last, final))
    except TruncatedError:
        return False
    if old is None or new is None or len(old) != len(new):
        return False
    cosines = (np.einsum("nij,nij->n", old, new) - 1) / 2
    return bool(np.median(cosines) > math.cos(math.radians(_LARGEST_FINAL_TURN_DEG)))


def _root_of(path: Path) -> Path:
    root = find_root(path)
    if root is None:
        raise InputError(
            f"{path} holds no RELION iterations, such as run_it001_data.star: "
            "give the folder of a 3D refinement or classification that has not been cleaned."
        )
    return root


def _find_maps(data_file: Path) -> List[IterationMap]:
    prefix = sibling(data_file, "").name
    names = [name[len(prefix) :] for name in names_in(data_file.parent) if name.startswith(prefix)]
    found = list(filter(None, map(_MAP_ENDING.fullmatch, names)))
    several = len({match[2] for match in found}) > 1
    maps = []
    for match in found:
        half, number = match[1], int(match[2])
        resolution = _class_resolution(sibling(data_file, f"half{half}_model.star" if half else "model.star"), number)
        series = ", ".join([f"class {number}"] * several + [f"half {half}"] * bool(half)) or "all"
        if resolution is not None:
            maps.append(IterationMap(sibling(data_file, match[0]), series, resolution))
    return maps


def _class_resolution(model_file: Path, number: int) -> Optional[float]:
    """None for an empty class."""
    classes = None
    with contextlib.suppress(TruncatedError):
        classes = read_star(model_file, until="model_classes").find("model_classes") if model_file.is_file() else None
    if classes is None or len(classes) < number:
        return math.nan
    if classes.numbers("rlnClassDistribution")[number - 1] == 0:
        return None
    stated = "rlnEstimatedResolution" in classes
    resolution = float(classes.numbers("rlnEstimatedResolution", finite=False)[number - 1]) if stated else math.nan
    return resolution if 0 < resolution < 999 else math.nan  # RELION writes 999 or inf where it has no estimate
