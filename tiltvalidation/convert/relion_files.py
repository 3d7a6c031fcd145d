"""RELION's particle files, with what a later RELION job in Scipion should get back from them."""

import tempfile
from pathlib import Path
from typing import Tuple

import numpy as np
from pwem.objects import SetOfParticles

from tiltvalidation.convert.new_sets import writeParticles
from tiltvalidation.convert.set_tables import Attributes
from tiltvalidation.core.geometry import rotations_from_euler
from tiltvalidation.core.particles import Particles
from tiltvalidation.io.relion.particles import ANGLES
from tiltvalidation.io.star.read import read_star
from tiltvalidation.io.star.write import write_star
from tiltvalidation.io.text.table import Table

_ORIGINS = ("rlnOriginX", "rlnOriginY")  # in pixels; from RELION 3.1 on, in angstroms with Angst appended
_KEPT = {  # label: the attribute in which scipion-em-relion looks for it, and how its column is read
    "rlnOpticsGroup": ("_rlnOpticsGroup", Table.integers),
    "rlnRandomSubset": ("_rlnRandomSubset", Table.integers),
    "rlnGroupName": ("_rlnGroupName", Table.text),
    "rlnCtfBfactor": ("_rlnCtfBfactor", Table.numbers),
    "rlnCtfScalefactor": ("_rlnCtfScalefactor", Table.numbers),
    "rlnCoordinateX": ("_coordinate._x", lambda table, label: table.numbers(label).astype(int)),
    "rlnCoordinateY": ("_coordinate._y", lambda table, label: table.numbers(label).astype(int)),
}


def readPoses(path: str, pixelAngstrom: float) -> Tuple[np.ndarray, np.ndarray]:
    """Every row's orientation (n, 3, 3) and origin in angstroms (n, 2). What a 2D classification lacks is 0."""
    table = read_star(path, keep=(*ANGLES, *_ORIGINS, *(f"{label}Angst" for label in _ORIGINS))).particles()

    def column(label: str) -> np.ndarray:
        return table.numbers(label) if label in table else np.zeros(len(table))

    origins = [column(f"{name}Angst") if f"{name}Angst" in table else column(name) * pixelAngstrom for name in _ORIGINS]
    return rotations_from_euler(np.column_stack([column(label) for label in ANGLES])), np.column_stack(origins)


def writeRelionParticles(target: SetOfParticles, particles: Particles, ids: np.ndarray, attributes: Attributes) -> None:
    """`writeParticles` for all the rows of a RELION file, keeping its optics groups, coordinates and half sets."""
    optics = read_star(particles.source, until="optics").find("optics")
    if optics is not None:
        target.getAcquisition().opticsGroupInfo.set(_asText(optics))
    table = read_star(particles.source, keep=_KEPT).particles()
    kept = {name: read(table, label) for label, (name, read) in _KEPT.items() if label in table}
    writeParticles(target, particles, ids, {**kept, **attributes})


def _asText(optics: Table) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "optics.star")
        write_star(path, {"optics": {label: optics.text(label) for label in optics.labels}})
        return path.read_text(encoding="utf-8", errors="replace")
