"""A classification by FREALIGN or cisTEM: one parameter file for each cycle and class."""

import math
import re
from pathlib import Path
from typing import Dict, List, Optional, Tuple

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.io.files import TruncatedError
from tiltvalidation.io.frealign.particles import read_parameters
from tiltvalidation.io.jobs.listing import (
    Columns,
    IterationFiles,
    Listing,
    check_class_count,
    check_iteration_count,
    check_no_gaps,
    names_in,
    only_root,
)

_CLASS_FILE = re.compile(r"([^.].*)_([0-9]{1,9})_r?([1-9][0-9]{0,8})\.(par|star)")
_Cycles = Dict[int, Dict[int, Path]]


def find_root(path: Path) -> Optional[Path]:
    """The root of the files `<root>_<cycle>_r<class>.par`, given their folder, the root, or one of them."""
    match = _CLASS_FILE.fullmatch(path.name)
    if match and path.is_file():
        return path.with_name(match[1])
    roots = set(_roots_in(path))
    if {"input_par", "output_par"} <= roots:  # cisTEM's input to a round repeats the output of the round before
        roots.remove("input_par")
    if roots:
        return path / only_root(roots, path)
    return path if path.name in _roots_in(path.parent) else None


def list_job(root: Path, last_iteration: Optional[int]) -> Listing:
    """Cycles that only refined one class, before the classification began, are left out."""
    cycles = _roots_in(root.parent)[root.name]
    numbers = [number for number in sorted(cycles) if last_iteration is None or number <= last_iteration]
    numbers = numbers or sorted(cycles)
    n_classes = max(max(cycles[number]) for number in numbers)
    check_class_count(n_classes, root)
    while max(cycles[numbers[0]]) == 1 < n_classes:
        del numbers[0]
    iterations = [IterationFiles(n, _class_files(cycles[n], n_classes), subset_size=math.inf) for n in numbers]
    check_iteration_count(iterations)
    check_no_gaps(iterations)
    return Listing("frealign" if "_r" in iterations[0].data[0].name[len(root.name) :] else "cistem", iterations)


def read_columns(files: IterationFiles) -> Columns:
    """Each particle is in the class where its occupancy is highest; of equals, the one with the higher LogP."""
    positions, best = _read_class(files.data[0])
    classes = np.ones(len(positions), np.uint16)
    for number, path in enumerate(files.data[1:], 2):
        listed, (occupancy, likelihood) = _read_class(path)
        if not np.array_equal(listed, positions):
            error = InputError if len(listed) == len(positions) else TruncatedError
            raise error(
                f"{path} ({len(listed)} particles) and {files.data[0].name} ({len(positions)}) do not list the same "
                "particles in the same order: check that both are whole, and from one classification."
            )
        better = (occupancy > best[0]) | ((occupancy == best[0]) & (likelihood > best[1]))
        classes[better], best[:, better] = number, (occupancy[better], likelihood[better])
    classes[best[0] <= 0] = 0
    return Columns(positions.astype(np.uint64), None, classes, best[1], len(files.data), None, False)


def find_class_maps(files: IterationFiles) -> Dict[int, str]:
    """FREALIGN names each map as its parameter file."""
    paths = {number: path.with_suffix(".mrc") for number, path in enumerate(files.data, 1)}
    return {number: str(path) for number, path in paths.items() if path.is_file()}


def _read_class(path: Path) -> Tuple[np.ndarray, np.ndarray]:
    """Positions (N,), and occupancy and LogP (2, N)."""
    if not path.is_file():
        raise TruncatedError(f"{path} is missing: restore it, since every class has a file in every cycle.")
    table = read_parameters(path)
    return table.integers("POSITION"), np.array([table.numbers("OCC"), table.numbers("LOGP")])


def _roots_in(folder: Path) -> Dict[str, _Cycles]:
    roots: Dict[str, _Cycles] = {}
    for match in filter(None, map(_CLASS_FILE.fullmatch, names_in(folder))):
        roots.setdefault(match[1], {}).setdefault(int(match[2]), {})[int(match[3])] = folder / match[0]
    return roots


def _class_files(found: Dict[int, Path], n_classes: int) -> List[Path]:
    """The path of every class's file, whether or not it is there."""
    known = next(iter(found.values()))
    stem = known.stem.rstrip("0123456789")
    return [known.with_name(f"{stem}{number}{known.suffix}") for number in range(1, n_classes + 1)]
