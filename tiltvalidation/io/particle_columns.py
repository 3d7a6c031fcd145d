"""Columns and checks that the particle files of several programs have in common."""

from typing import Callable, Mapping, Optional, Sequence

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.particles import Ctf, Images
from tiltvalidation.io.text.cells import decode_cells, parse_numbers, split_cells
from tiltvalidation.io.text.table import Table

MAX_ANGLE_DEG = 1e6
_CTF_DEFAULTS = {"defocus_angle_deg": 0.0, "amplitude_contrast": 0.0, "phase_shift_deg": 0.0, "phase_flipped": 0.0}


class NoOrientationsError(InputError):
    """A file whose particles were not aligned in 3D."""


def no_orientations(source: str, finding: str) -> NoOrientationsError:
    """The error that says what was found in place of 3D orientations."""
    return NoOrientationsError(
        f"{source} {finding}, and 3D orientations are needed: give the output of a 3D refinement, "
        "or give a map, so that the images are aligned to it."
    )


def read_angles(table: Table, labels: Sequence[str]) -> np.ndarray:
    """(rot, tilt, psi) in degrees, shape (n, 3), from the columns with these labels."""
    missing = [label for label in labels if label not in table]
    if missing:
        finding = "holds 2D alignments only" if labels[2] in table and len(missing) == 2 else "holds no alignments"
        raise no_orientations(table.source, f"{finding} (it has no {', '.join(missing)})")
    angles = np.column_stack([table.numbers(label) for label in labels])
    for label, column in zip(labels, angles.T):
        table.check(label, np.abs(column) < MAX_ANGLE_DEG, "an angle in degrees")
    if not angles[:, :2].any():
        finding = "holds 2D alignments only" if angles.any() else "holds no alignments"
        raise no_orientations(table.source, f"{finding} ({labels[0]} and {labels[1]} are 0 in every row)")
    return angles


def read_image_names(table: Table, label: str) -> Optional[Images]:
    """Images named as `000012@stack.mrcs`, counted from 1, or by a file that holds just one."""
    if label not in table:
        return None
    names = table.column(label)
    before, after = split_cells(names, b"@")
    numbers = parse_numbers(np.where(before == b"", b"nan", before))
    is_numbered = np.abs(numbers) < 2**31
    stacks = after if is_numbered.all() else np.where(is_numbered, after, names)
    return Images(decode_cells(stacks), np.where(is_numbered, numbers, 1).astype(np.int64) - 1)


def read_ctf(table: Table, labels: Mapping[str, str], lookup: Callable[[str], Optional[np.ndarray]]) -> Optional[Ctf]:
    """The CTF, or None without a defocus. `labels` maps `Ctf`'s fields to what `lookup` takes."""
    found = {field: values for field, label in labels.items() if (values := lookup(label)) is not None}
    if "defocus_u_angstrom" not in found:
        return None
    fields = {field: np.full(len(table), default) for field, default in _CTF_DEFAULTS.items()}
    fields.update({"defocus_v_angstrom": found["defocus_u_angstrom"], **found})
    for field, label in labels.items():
        if field not in fields:
            raise InputError(f"{table.source} gives a defocus but no {label}: add it, since the CTF needs it.")
    fields["phase_flipped"] = fields["phase_flipped"] != 0
    return Ctf(**fields)


def usable_pixel(pixel_angstrom: Optional[np.ndarray]) -> Optional[np.ndarray]:
    """Pixel sizes, or None if any is unset, which programs write as 0 or less."""
    return pixel_angstrom if pixel_angstrom is not None and (pixel_angstrom > 0).all() else None
