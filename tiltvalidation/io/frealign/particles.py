"""Particles of FREALIGN and cisTEM, from a parameter file or from cisTEM's STAR file."""

import dataclasses
from pathlib import Path
from typing import Collection, Mapping, Optional

import numpy as np

from tiltvalidation.core.geometry import rotations_from_euler
from tiltvalidation.core.particles import Images, Particles
from tiltvalidation.io.frealign.par import read_par
from tiltvalidation.io.output import AnyPath
from tiltvalidation.io.particle_columns import read_angles, read_coordinates, read_ctf, read_numbering, usable_pixel
from tiltvalidation.io.star.edit import copy_rows
from tiltvalidation.io.star.read import StarFile, read_star
from tiltvalidation.io.text.table import Table

ANGLES = ("cisTEMAnglePhi", "cisTEMAngleTheta", "cisTEMAnglePsi")
_PAR_ANGLES = ("PHI", "THETA", "PSI")
_POSITION, _STACK, _PIXEL = "cisTEMPositionInStack", "cisTEMStackFilename", "cisTEMPixelSize"
_MICROGRAPH = "cisTEMOriginalImageFilename"
_COORDINATES_ANGSTROM = ("cisTEMOriginalXPosition", "cisTEMOriginalYPosition")
_OPTICS_GROUP, _HALF_SET = "cisTEMBeamTiltGroup", "cisTEMAssignedSubset"
_SHIFTS = ("cisTEMXShift", "cisTEMYShift")
_CTF = {
    "defocus_u_angstrom": "cisTEMDefocus1",
    "defocus_v_angstrom": "cisTEMDefocus2",
    "defocus_angle_deg": "cisTEMDefocusAngle",
    "voltage_kv": "cisTEMMicroscopeVoltagekV",
    "spherical_aberration_mm": "cisTEMMicroscopeCsMM",
    "amplitude_contrast": "cisTEMAmplitudeContrast",
    "phase_shift_deg": "cisTEMPhaseShift",
}
_CLASSIFICATION = {_POSITION: "POSITION", "cisTEMOccupancy": "OCC", "cisTEMLogP": "LOGP", "cisTEMImageActivity": "FILM"}

POSE_LABELS = (*ANGLES, _MICROGRAPH, _POSITION, _STACK, *_COORDINATES_ANGSTROM, _PIXEL, _OPTICS_GROUP, _HALF_SET)
IMAGE_LABELS = (*_SHIFTS, *_CTF.values())


def read_parameters(path: AnyPath, keep: Collection[str] = tuple(_CLASSIFICATION.values())) -> Table:
    """POSITION, OCC, LOGP and FILM of one class of a classification, under these labels for both kinds of file.

    In FILM, cisTEM flags the rows that a cycle skipped.
    """
    if Path(path).suffix.lower() != ".star":
        return read_par(path, keep)
    table = read_star(path, [label for label, name in _CLASSIFICATION.items() if name in keep]).particles()
    labels = tuple(_CLASSIFICATION.get(label, label) for label in table.labels)
    cells = {_CLASSIFICATION[label]: column for label, column in table.cells.items()}
    return dataclasses.replace(table, labels=labels, cells=cells)


def split_parameters(source: AnyPath, targets: Mapping[Path, np.ndarray]) -> None:
    """Copy either kind of file to each target, with only the particles under that target's mask, shape (n,)."""
    copy_rows(read_parameters(source, keep=()), targets)


def read_frealign(path: AnyPath, poses: bool) -> Particles:
    """The particles of a parameter file, which names neither the stack nor the microscope's settings."""
    table = read_par(path, (*_PAR_ANGLES, "FILM"))
    films = table.integers("FILM")
    return Particles(
        source=table.source,
        count=len(table),
        program="cistem",
        rotations=rotations_from_euler(read_angles(table, _PAR_ANGLES)) if poses else None,
        micrographs=np.abs(films).astype(str) if films.max() > 1 else None,  # cisTEM keeps a flag in this column
    )


def read_cistem(star: StarFile, poses: bool, images: bool) -> Particles:
    """The particles of a STAR file that was read with `POSE_LABELS` and, for `images`, `IMAGE_LABELS`."""
    table = star.particles()
    particles = Particles(
        source=star.source,
        count=len(table),
        program="cistem",
        rotations=rotations_from_euler(read_angles(table, ANGLES)) if poses else None,
        micrographs=table.text(_MICROGRAPH) if _is_filled(table, _MICROGRAPH) else None,
        images=_read_images(table) if _is_filled(table, _STACK) else None,
        coordinates_px=_read_coordinates(table),
        optics_groups=read_numbering(table, _OPTICS_GROUP),
        half_sets=read_numbering(table, _HALF_SET),
    )
    return _add_imaging(particles, table) if images else particles


def _is_filled(table: Table, label: str) -> bool:
    return label in table and bool((table.column(label) != b"").all())


def _read_coordinates(table: Table) -> Optional[np.ndarray]:
    """cisTEM gives its picks in angstroms."""
    picks = read_coordinates(table, _COORDINATES_ANGSTROM)
    pixel = None if picks is None else usable_pixel(table.optional(_PIXEL))
    return None if picks is None or pixel is None else picks / pixel[:, None]


def _read_images(table: Table) -> Images:
    positions = table.integers(_POSITION)
    table.check(_POSITION, positions >= 1, "a position from 1")
    return Images(table.text(_STACK), positions - 1)


def _add_imaging(particles: Particles, table: Table) -> Particles:
    shifts = table.matrix(_SHIFTS)
    ctf = read_ctf(table, _CTF, table.optional)
    # cisTEM writes this column in radians and reads it in degrees. No phase plate shifts by 6 degrees at most.
    if ctf is not None and np.abs(ctf.phase_shift_deg).max() <= 2 * np.pi:
        ctf = dataclasses.replace(ctf, phase_shift_deg=np.degrees(ctf.phase_shift_deg))
    return dataclasses.replace(
        particles,
        pixel_angstrom=usable_pixel(table.optional(_PIXEL)),
        origins_angstrom=None if shifts is None else -shifts,
        ctf=ctf,
    )
