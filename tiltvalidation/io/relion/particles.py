"""Particle STAR files of RELION 1 to 5."""

import dataclasses
import functools
from typing import Any, Dict, Mapping, Optional

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.geometry import rotations_as_euler, rotations_from_euler
from tiltvalidation.core.particles import Particles
from tiltvalidation.io.images.stacks import open_stacks
from tiltvalidation.io.output import AnyPath
from tiltvalidation.io.particle_columns import read_angles, read_ctf, read_image_names, usable_pixel
from tiltvalidation.io.star.edit import check_count, replace_columns
from tiltvalidation.io.star.read import StarFile
from tiltvalidation.io.star.write import write_star
from tiltvalidation.io.text.table import Table

ANGLES = ("rlnAngleRot", "rlnAngleTilt", "rlnAnglePsi")
_SUBTOMOGRAM_ANGLES = ("rlnTomoSubtomogramRot", "rlnTomoSubtomogramTilt", "rlnTomoSubtomogramPsi")
_ORIGINS_ANGSTROM = ("rlnOriginXAngst", "rlnOriginYAngst")
_ORIGINS_PX = ("rlnOriginX", "rlnOriginY")
_MICROGRAPHS = ("rlnMicrographName", "rlnMicrographId", "rlnTomoName")
_PREMULTIPLIED = "rlnCtfDataAreCtfPremultiplied"
_PARTICLE_CTF = {
    "defocus_u_angstrom": "rlnDefocusU",
    "defocus_v_angstrom": "rlnDefocusV",
    "defocus_angle_deg": "rlnDefocusAngle",
    "phase_shift_deg": "rlnPhaseShift",
}
_OPTICS_CTF = {
    "voltage_kv": "rlnVoltage",
    "spherical_aberration_mm": "rlnSphericalAberration",
    "amplitude_contrast": "rlnAmplitudeContrast",
    "phase_flipped": "rlnCtfDataArePhaseFlipped",
}
# RELION refuses a file without these, even where there is no CTF to use them.
_NO_CTF_OPTICS = {"rlnVoltage": 300.0, "rlnSphericalAberration": 2.7, "rlnAmplitudeContrast": 0.1}

POSE_LABELS = (*ANGLES, *_SUBTOMOGRAM_ANGLES, *_MICROGRAPHS, "rlnImageId", "rlnImageName")
IMAGE_LABELS = (
    *(*_ORIGINS_ANGSTROM, *_ORIGINS_PX, *_PARTICLE_CTF.values(), *_OPTICS_CTF.values(), _PREMULTIPLIED),
    *("rlnOpticsGroup", "rlnImagePixelSize", "rlnDetectorPixelSize", "rlnMagnification", "rlnImageDimensionality"),
)


def read_relion(star: StarFile, poses: bool, images: bool) -> Particles:
    """The particles of a file that was read with `POSE_LABELS` and, for `images`, `IMAGE_LABELS`."""
    table = star.particles()
    micrograph = table.first(*_MICROGRAPHS)
    particles = Particles(
        source=star.source,
        count=len(table),
        ids=table.integers("rlnImageId") if "rlnImageId" in table else None,
        rotations=_read_rotations(table) if poses else None,
        micrographs=table.text(micrograph) if micrograph else None,
        images=read_image_names(table, "rlnImageName"),
    )
    return _add_imaging(particles, star) if images else particles


def write_relion(path: AnyPath, particles: Particles, extra: Mapping[str, np.ndarray]) -> None:
    """Write a complete RELION 3.1 file. Stacks get absolute paths, so it can be used from any folder."""
    columns: Dict[str, Any] = {}
    optics: Dict[str, Any] = {"rlnImageDimensionality": 2, **_NO_CTF_OPTICS}
    if particles.images is not None:
        stacks = open_stacks(particles)
        # RELION takes a file named .mrc for one image, unless told otherwise.
        names = [f"{stack.path}{':mrcs' if stack.path.suffix == '.mrc' else ''}" for stack in stacks.layouts]
        columns["rlnImageName"] = [f"{i + 1:06d}@{names[k]}" for i, k in zip(stacks.indices, stacks.stack_numbers)]
        optics["rlnImageSize"] = stacks.box_px
    if particles.ctf is not None:
        columns.update({label: getattr(particles.ctf, field) for field, label in _PARTICLE_CTF.items()})
        optics.update({label: getattr(particles.ctf, field) for field, label in _OPTICS_CTF.items()})
    if particles.pixel_angstrom is not None:
        optics["rlnImagePixelSize"] = particles.pixel_angstrom
    if particles.rotations is not None:
        columns.update(zip(ANGLES, rotations_as_euler(particles.rotations).T))
    if particles.origins_angstrom is not None:
        columns.update(zip(_ORIGINS_ANGSTROM, particles.origins_angstrom.T))
    named = {"rlnImageId": particles.ids, "rlnMicrographName": particles.micrographs}
    columns.update({label: values for label, values in named.items() if values is not None})

    optics = {label: np.broadcast_to(values, particles.count) for label, values in optics.items()}
    _, firsts, groups = np.unique(np.column_stack([*optics.values()]), axis=0, return_index=True, return_inverse=True)
    numbers = np.arange(1, len(firsts) + 1)
    blocks = {
        "optics": {
            "rlnOpticsGroupName": [f"opticsGroup{number}" for number in numbers],
            "rlnOpticsGroup": numbers,
            **{label: values[firsts] for label, values in optics.items()},
        },
        "particles": {**columns, "rlnOpticsGroup": groups.ravel() + 1, **extra},
    }
    write_star(path, blocks)


def update_relion(star: StarFile, path: AnyPath, particles: Particles, extra: Mapping[str, np.ndarray]) -> None:
    """Write a file that was read whole again, with the angles and origins of `particles` in place of its own."""
    table, optics = star.particles(), star.find("optics")
    check_count(table, particles.count)
    # The file's own pixel size counts, even if it was overridden: RELION will divide the origins by it.
    pixel = _read_pixel(star)
    pixel = particles.pixel_angstrom if pixel is None else pixel
    columns: Dict[str, Any] = {}
    if particles.rotations is not None:
        columns.update(zip(ANGLES, rotations_as_euler(particles.rotations).T))
    if particles.origins_angstrom is not None and particles.pixel_angstrom is not None:
        origins_px = particles.origins_angstrom.T / particles.pixel_angstrom
        if optics is None or _ORIGINS_PX[0] in table:
            columns.update(zip(_ORIGINS_PX, origins_px))
        if optics is not None or _ORIGINS_ANGSTROM[0] in table:
            columns.update(zip(_ORIGINS_ANGSTROM, origins_px * pixel))
    changes = {table.name: {**columns, **extra}}
    holder = table if optics is None else optics
    changes.setdefault(holder.name, {}).update(_missing_optics(holder, pixel))
    replace_columns(star, path, changes)


def _missing_optics(table: Table, pixel_angstrom: Optional[np.ndarray]) -> Dict[str, Any]:
    """What RELION needs and does not find in an optics table or, before 3.1, in the particles' table."""
    needed: Dict[str, Any] = dict(_NO_CTF_OPTICS)
    if pixel_angstrom is not None and table.name == "optics":
        needed.update(rlnImagePixelSize=pixel_angstrom[0])
    elif pixel_angstrom is not None and "rlnMagnification" not in table:
        needed.update(rlnDetectorPixelSize=pixel_angstrom, rlnMagnification=1e4)
    return {label: value for label, value in needed.items() if label not in table}


def _read_rotations(table: Table) -> np.ndarray:
    rotations = rotations_from_euler(read_angles(table, ANGLES))
    subtomogram = table.matrix(_SUBTOMOGRAM_ANGLES)
    return rotations if subtomogram is None else rotations_from_euler(subtomogram) @ rotations


def _add_imaging(particles: Particles, star: StarFile) -> Particles:
    table = star.particles()
    dimensions = _lookup(star, "rlnImageDimensionality")
    if "rlnTomoName" in table or (dimensions is not None and (dimensions == 3).any()):
        raise InputError(f"{star.source} holds subtomograms, whose images cannot be aligned: give 2D particles.")
    pixel = _read_pixel(star)
    origins, origins_px = table.matrix(_ORIGINS_ANGSTROM), table.matrix(_ORIGINS_PX)
    if origins is None and origins_px is not None and pixel is not None:
        origins = origins_px * pixel[:, None]
    ctf = read_ctf(table, {**_PARTICLE_CTF, **_OPTICS_CTF}, functools.partial(_lookup, star))
    premultiplied = _lookup(star, _PREMULTIPLIED)
    if ctf is not None and premultiplied is not None:  # multiplying by the CTF flips the phases too
        ctf = dataclasses.replace(ctf, phase_flipped=ctf.phase_flipped | (premultiplied != 0))
    return dataclasses.replace(particles, pixel_angstrom=pixel, origins_angstrom=origins, ctf=ctf)


def _read_pixel(star: StarFile) -> Optional[np.ndarray]:
    pixel = usable_pixel(_lookup(star, "rlnImagePixelSize"))
    if pixel is not None:
        return pixel
    detector_um, magnification = (
        usable_pixel(_lookup(star, label)) for label in ("rlnDetectorPixelSize", "rlnMagnification")
    )
    return None if detector_um is None or magnification is None else 1e4 * detector_um / magnification


def _lookup(star: StarFile, label: str) -> Optional[np.ndarray]:
    """A value for each particle, from its optics group or else from its own row."""
    table, optics = star.particles(), star.find("optics")
    if optics is None or label not in optics or not len(optics):
        return table.optional(label)
    if "rlnOpticsGroup" not in table and len(optics) == 1:
        return optics.numbers(label).repeat(len(table))
    groups, wanted = optics.integers("rlnOpticsGroup"), table.integers("rlnOpticsGroup")
    order = np.argsort(groups)
    optics.take(order[1:]).check("rlnOpticsGroup", np.diff(groups[order]) > 0, "a number of its own")
    table.check("rlnOpticsGroup", np.isin(wanted, groups), "a group of the optics table")
    return optics.numbers(label)[order[np.searchsorted(groups[order], wanted)]]
