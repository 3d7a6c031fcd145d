"""EMAN2's particle lists (.lst)."""

import ast
import json
import sys
from typing import List, Tuple

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.geometry import rotations_from_euler
from tiltvalidation.core.particles import Images, Particles
from tiltvalidation.io.files import open_text
from tiltvalidation.io.output import AnyPath
from tiltvalidation.io.particle_columns import MAX_ANGLE_DEG, no_orientations

_POSE = "xform.projection"


def read_eman2(path: AnyPath, poses: bool) -> Particles:
    """The particles of a list. EMAN2 keeps CTF and pixel size in the images' own headers, so a list gives neither."""
    numbers, indices, stacks, matrices = [], [], [], []
    with open_text(path) as stream:
        for number, raw in enumerate(stream, 1):
            line = raw.decode("utf-8", "surrogateescape").strip()
            if line and not line.startswith("#"):
                index, stack, comment = _split_record(line, f"{path}, line {number}")
                numbers.append(number)
                indices.append(index)
                stacks.append(sys.intern(stack))
                if poses:
                    matrices.append(_read_matrix(comment, f"{path}, line {number}"))
    if not numbers:
        raise InputError(f"{path} holds no particles: check that it is the right file, and whole.")
    return Particles(
        source=str(path),
        count=len(numbers),
        program="eman2",
        rotations=_as_rotations(np.array(matrices), numbers, str(path)) if poses else None,
        images=Images(np.array(stacks, object), np.array(indices)),
    )


def _split_record(line: str, place: str) -> Tuple[int, str, str]:
    index, stack, comment = (*line.split("\t", 2), "", "")[:3]
    if not (index.isascii() and index.isdigit() and len(index) < 10 and stack):
        raise InputError(f"{place}: {line[:40]!r} is not an image's number, a tab and a file. Mend or remove the line.")
    return int(index), stack, comment


def _read_matrix(comment: str, place: str) -> List[float]:
    """Three rows of rotation and shift. EMAN2 writes them as JSON inside a JSON string."""
    try:
        if comment.startswith(("{'", "{u'")):
            return _matrix_of_angles(comment, place)
        fields = json.loads(comment) if comment.startswith('{"') else {}
        if _POSE not in fields:
            finding = "holds 2D alignments only" if "xform.align2d" in fields else "holds no alignment"
            raise no_orientations(f"{place}:", f"the particle {finding} (it has no {_POSE})")
        matrix = fields[_POSE]["matrix"]
        values = [float(value) for value in (matrix.strip("[] ").split(",") if isinstance(matrix, str) else matrix)]
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError, SyntaxError):
        values = []
    if len(values) != 12:
        raise InputError(f"{place}: {_POSE} is damaged or cut short. Copy the list again, or remove the line.")
    return values


def _matrix_of_angles(comment: str, place: str) -> List[float]:
    """Older lists give a pose as a Python dictionary of EMAN's angles. It is parsed, and never run."""
    if "};" in comment.rstrip(";"):
        raise InputError(f"{place}: the particle has a pose on each of several maps. Give the list of one class.")
    fields = dict(ast.literal_eval(comment.rstrip(";")))
    if "alt" not in fields:
        finding = "holds 2D alignments only" if "alpha" in fields else "holds no alignment"
        raise no_orientations(f"{place}:", f"the particle {finding} (it has no az, alt and phi)")
    az, alt, phi = (float(fields[name]) for name in ("az", "alt", "phi"))
    if not np.abs([az, alt, phi]).max() < MAX_ANGLE_DEG:
        raise ValueError
    rotation = rotations_from_euler(np.array([[az - 90, alt, phi + 90]]))[0]
    rotation[0] *= -1 if fields.get("mirror") else 1
    return np.pad(rotation, ((0, 0), (0, 1))).ravel().tolist()


def _as_rotations(matrices: np.ndarray, numbers: List[int], source: str) -> np.ndarray:
    """Drop the scale. The first two rows fix the image, so a mirror becomes the view from behind."""
    with np.errstate(all="ignore"):
        rows = matrices.reshape(-1, 3, 4)[:, :2, :3]
        rows = rows / np.linalg.norm(rows[:, 0], axis=1)[:, None, None]
        is_rotation = np.abs(rows @ rows.transpose(0, 2, 1) - np.eye(2)).max(axis=(1, 2)) < 1e-2
    if not is_rotation.all():
        raise InputError(
            f"{source}, line {numbers[int(np.argmin(is_rotation))]}: {_POSE} is not a rotation. "
            "Remove the line, or refine again."
        )
    return np.concatenate((rows, np.cross(rows[:, 0], rows[:, 1])[:, None]), axis=1)
