"""perparticletilts.json, which EMAN2's e2tiltvalidate.py writes."""

import json

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.tilt.directions import Directions
from tiltvalidation.io.files import read_whole
from tiltvalidation.io.output import AnyPath
from tiltvalidation.io.whole_rotations import directions_from_rotations


def read_eman2_tilts(path: AnyPath) -> Directions:
    """The pairs that EMAN2 kept. Its axis points the other way from ours."""
    _, tilt_deg, axis_deg, error = _read_rows(path).T
    if _is_quaternion_mode(tilt_deg, axis_deg, error):
        return directions_from_rotations(str(path), tilt_deg, axis_deg + 180, np.degrees(np.arcsin(error)))
    half_tilt, half_twist = np.radians(tilt_deg) / 2, np.radians(error) / 2
    out_of_plane = np.arctan2(np.abs(np.sin(half_twist) * np.cos(half_tilt)), np.abs(np.sin(half_tilt)))
    return Directions(str(path), tilt_deg, (axis_deg + 180) % 360, error, np.degrees(out_of_plane))


def _read_rows(path: AnyPath) -> np.ndarray:
    """Each pair's number, tilt, axis and error, shape (n, 4)."""
    raw = read_whole(path)
    try:
        rows = np.array(json.loads(raw)["particletilt_list"], np.float64)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: the JSON is damaged or cut short. Copy it again.") from None
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        rows = np.empty(0)
    if rows.shape[1:] != (4,):
        raise InputError(
            f"{path} has no particletilt_list with rows of number, tilt, axis and error: "
            "give the perparticletilts.json of an e2tiltvalidate.py run that kept some pairs."
        )
    is_good = (np.abs(rows[:, 1:]) <= 720).all(axis=1) & (rows[:, 3] >= 0)
    if not is_good.all():
        row = int(np.argmin(is_good))
        raise InputError(f"{path}: row {row + 1} of particletilt_list is {rows[row].tolist()}, not angles. Remove it.")
    return rows


def _is_quaternion_mode(tilt_deg: np.ndarray, axis_deg: np.ndarray, error: np.ndarray) -> bool:
    """Whether the error is the z of the rotation's axis (--quaternion) or a twist in degrees. The file does not say.

    The ranges mostly tell. Otherwise the scatter of the directions does: it is about twice a typical twist, and so
    about twice the tilt (in degrees, 5 or more) times a typical z.
    """
    if error.max() > 1 or axis_deg.max() > 180:
        return False
    if axis_deg.min() < -1:
        return True
    points = tilt_deg * np.exp(1j * np.radians(axis_deg))
    scatter_deg = np.median(np.abs(points - np.median(points.real) - 1j * np.median(points.imag)))
    return bool(scatter_deg > 4 * np.median(error))
