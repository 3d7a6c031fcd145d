"""cryoSPARC's particle files (.cs), which are numpy record arrays."""

import dataclasses
import re
import tokenize
import warnings
from typing import Optional, Tuple

import numpy as np
from scipy.spatial.transform import Rotation

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.particles import Ctf, Images, Particles
from tiltvalidation.io.output import AnyPath
from tiltvalidation.io.particle_columns import no_orientations, usable_pixel
from tiltvalidation.io.text.cells import decode_cells

_MAX_HEADER_BYTES = 1 << 20


def read_cryosparc(path: AnyPath, poses: bool, images: bool) -> Particles:
    """The particles of a .cs file. Their uids are random, so tilt partners never share one."""
    records = _Records(path)
    alignment = _find_alignment(records) if poses else None
    stacks = records.paths("blob/path")
    particles = Particles(
        source=records.source,
        count=len(records.array),
        program="cryosparc",
        rotations=_read_rotations(records, alignment) if alignment else None,
        micrographs=records.paths("location/micrograph_path"),
        images=None if stacks is None else Images(stacks, records.numbers("blob/idx").astype(np.int64)),
    )
    return _add_imaging(particles, records, alignment) if images else particles


class _Records:
    """The fields of a .cs file, checked as they are taken."""

    def __init__(self, path: AnyPath) -> None:
        self.source = str(path)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about headers that Python 2 wrote, as cryoSPARC 2 did
                self.array = np.load(path, mmap_mode="r", allow_pickle=False, max_header_size=_MAX_HEADER_BYTES)
        except (ValueError, TypeError, OverflowError, EOFError, SyntaxError, tokenize.TokenError) as error:
            raise InputError(f"{path} is not a whole cryoSPARC file ({error}): export or copy it again.") from None
        self.names: Tuple[str, ...] = self.array.dtype.names or ()
        if self.array.ndim != 1 or not self.names or not len(self.array):
            raise InputError(f"{path} holds no particles: give the particles' .cs file of a cryoSPARC job.")

    def numbers(self, name: str, shape: Tuple[int, ...] = ()) -> np.ndarray:
        if name not in self.names or self.array[name].dtype.kind not in "iuf" or self.array[name].shape[1:] != shape:
            raise InputError(f"{self.source} has no usable field {name}: export the particles with all their results.")
        with np.errstate(invalid="ignore"):
            values = np.array(self.array[name], np.float64)
        bad = np.flatnonzero(~(np.abs(values) < 2**31).reshape(len(values), -1).all(axis=1))
        if len(bad):
            raise InputError(
                f"{self.source}, particle {bad[0] + 1}: {name} is {values[bad[0]]}, not a usable number. "
                "Remove the particle, or refine again."
            )
        return values

    def paths(self, name: str) -> Optional[np.ndarray]:
        if name not in self.names or self.array[name].dtype.kind != "S" or self.array[name].ndim != 1:
            return None
        return decode_cells(np.char.lstrip(self.array[name], b">"))  # exported paths start with >


def _find_alignment(records: _Records) -> str:
    """The group of fields that holds the 3D poses."""
    if "alignments3D/pose" in records.names:
        return "alignments3D"
    classes = [name for name in records.names if re.fullmatch(r"alignments_class_\d+/pose", name)]
    if len(classes) == 1:
        return classes[0].split("/")[0]
    if classes:
        raise no_orientations(records.source, f"holds poses on {len(classes)} different maps")
    finding = "holds 2D alignments only" if "alignments2D/pose" in records.names else "holds no alignments"
    raise no_orientations(records.source, f"{finding} (it has no alignments3D/pose)")


def _read_rotations(records: _Records, alignment: str) -> np.ndarray:
    vectors = records.numbers(f"{alignment}/pose", (3,))
    if not vectors.any():
        raise no_orientations(records.source, f"holds no alignments ({alignment}/pose is 0 for every particle)")
    return Rotation.from_rotvec(-vectors).as_matrix()


def _add_imaging(particles: Particles, records: _Records, alignment: Optional[str]) -> Particles:
    origins = None
    if alignment:
        origins = records.numbers(f"{alignment}/shift", (2,)) * records.numbers(f"{alignment}/psize_A")[:, None]
    return dataclasses.replace(
        particles,
        pixel_angstrom=usable_pixel(records.numbers("blob/psize_A")),
        origins_angstrom=origins,
        ctf=_read_ctf(records),
    )


def _read_ctf(records: _Records) -> Ctf:
    """Demanded, since cryoSPARC always has a CTF: a file without one has left it in its passthrough file."""
    return Ctf(
        defocus_u_angstrom=records.numbers("ctf/df1_A"),
        defocus_v_angstrom=records.numbers("ctf/df2_A"),
        defocus_angle_deg=np.degrees(records.numbers("ctf/df_angle_rad")),
        voltage_kv=records.numbers("ctf/accel_kv"),
        spherical_aberration_mm=records.numbers("ctf/cs_mm"),
        amplitude_contrast=records.numbers("ctf/amp_contrast"),
        phase_shift_deg=np.degrees(records.numbers("ctf/phase_shift_rad")),
        phase_flipped=np.zeros(len(records.array), bool),
    )
