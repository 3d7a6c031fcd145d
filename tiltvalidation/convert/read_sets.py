"""A SetOfParticles as the record that the analyses take."""

from typing import Any, Callable, Dict, List, Optional, Sequence

import numpy as np
from pwem.objects import SetOfParticles

from tiltvalidation.convert.poses import MATRIX, parseMatrices, posesOf
from tiltvalidation.convert.set_tables import labelOf, readBatches
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.particles import Ctf, Images, Particles
from tiltvalidation.io.images.layout import strip_format

_MICROGRAPH = ("_coordinate._micName", "_micId", "_coordinate._micId")  # the first that every particle has is used
_DEFOCUS = ("_ctfModel._defocusU", "_ctfModel._defocusV", "_ctfModel._defocusAngle")
_PHASE_SHIFT = "_ctfModel._phaseShift"
_OPTICS = ("_voltage", "_sphericalAberration", "_amplitudeContrast")
_IMAGING = ("_filename", "_index", *_DEFOCUS, _PHASE_SHIFT, *(f"_acquisition.{name}" for name in _OPTICS))
_ROTATION_TOLERANCE = 1e-3

_Columns = Dict[str, np.ndarray]


def readParticles(particles: SetOfParticles, images: bool = True) -> Particles:
    """The set's enabled particles, in the order of their ids.

    They have poses only if the set has projection alignments. Without `images`, their files and CTF are not read.
    """
    pixel = particles.getSamplingRate()
    names = [*_MICROGRAPH, *(_IMAGING if images else ()), *([MATRIX] if particles.hasAlignmentProj() else ())]
    columns = _readColumns(particles, names)
    count = len(columns["id"])
    rotations, origins = posesOf(_matrices(particles, columns), pixel) if MATRIX in columns else (None, None)
    return Particles(
        source=labelOf(particles),
        count=count,
        ids=columns["id"].astype(np.int64),
        rotations=rotations,
        origins_angstrom=origins,
        micrographs=_micrographs(columns),
        pixel_angstrom=np.full(count, pixel),
        images=_images(columns) if images else None,
        ctf=_ctf(particles, columns) if _DEFOCUS[0] in columns else None,
    )


def filePath(location: str) -> str:
    """The absolute path of an image or map, without the format that Scipion may append (`map.mrc:mrc`)."""
    return str(strip_format(location).absolute())


def _readColumns(particles: SetOfParticles, names: Sequence[str]) -> _Columns:
    parts: Dict[str, List[np.ndarray]] = {}
    for batch in readBatches(particles, names) if particles.getSize() else ():
        for name, values in batch.items():
            parts.setdefault(name, []).append(_asArray(name, values))
    if not parts:
        raise InputError(f"{labelOf(particles)} has no enabled particles: choose another set.")
    return {name: np.concatenate(arrays) for name, arrays in parts.items()}


def _asArray(name: str, values: Sequence[Any]) -> np.ndarray:
    if name == MATRIX:
        return parseMatrices([text or "nan," * 15 + "nan" for text in values])
    return np.array(values, dtype=object if name in ("_filename", *_MICROGRAPH) else float)


def _matrices(particles: SetOfParticles, columns: _Columns) -> np.ndarray:
    matrices = columns[MATRIX]
    x, y, z = matrices[:, :3, :3].transpose(1, 0, 2)
    errors = np.abs([np.cross(x, y) - z, np.cross(y, z) - x, np.cross(z, x) - y]).max(axis=(0, 2))
    proper = (errors < _ROTATION_TOLERANCE) & z.any(axis=1)
    valid = proper & np.isfinite(matrices).all(axis=(1, 2))
    _require(particles, columns, valid, "has a transform that is not a rotation and a shift", "align the set again")
    return matrices


def _micrographs(columns: _Columns) -> Optional[np.ndarray]:
    for name in _MICROGRAPH:
        if name in columns and None not in columns[name].tolist():
            return eachDistinct(str, columns[name])
    return None


def _images(columns: _Columns) -> Images:
    indices = np.maximum(np.nan_to_num(columns["_index"]).astype(np.int64) - 1, 0)  # 0 means the file's only image
    return Images(eachDistinct(filePath, columns["_filename"]), indices)


def _ctf(particles: SetOfParticles, columns: _Columns) -> Optional[Ctf]:
    defocus = np.array([columns[name] for name in _DEFOCUS])
    if np.isnan(defocus).all():
        return None
    values = np.array([*defocus, *(_optic(particles, columns, name) for name in _OPTICS)])
    known = np.isfinite(values.sum(axis=0))
    _require(particles, columns, known, "lacks a defocus, voltage, Cs or amplitude contrast", "assign its CTF again")
    phaseShift = np.nan_to_num(columns.get(_PHASE_SHIFT, np.zeros(len(known))))
    return Ctf(*[*values, phaseShift, np.full(len(known), bool(particles.isPhaseFlipped()))])


def _optic(particles: SetOfParticles, columns: _Columns, name: str) -> np.ndarray:
    """Each particle's own value where it has one, and else the set's."""
    own = columns.get(f"_acquisition.{name}", np.full(len(columns["id"]), np.nan))
    return np.where(np.isnan(own), particles.getAcquisition().getAttributeValue(name, np.nan), own).astype(float)


def eachDistinct(function: Callable[[Any], str], values: np.ndarray) -> np.ndarray:
    """The function's text for every value, calling it once for each distinct one."""
    codes: Dict[Any, int] = {}
    rows = [codes.setdefault(value, len(codes)) for value in values.tolist()]
    return np.array([function(value) for value in codes])[rows]


def _require(particles: SetOfParticles, columns: _Columns, valid: np.ndarray, fault: str, remedy: str) -> None:
    if not valid.all():
        first = int(columns["id"][~valid][0])
        raise InputError(f"{labelOf(particles)}: particle {first} {fault}: {remedy}, or leave that particle out.")
