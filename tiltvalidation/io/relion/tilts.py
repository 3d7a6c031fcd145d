"""The EPS plot of relion_tiltpair_plot, which is that program's only output."""

from typing import Optional

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.tilt.directions import Directions
from tiltvalidation.io.files import TruncatedError, read_whole
from tiltvalidation.io.output import AnyPath
from tiltvalidation.io.text.table import Table, check_row
from tiltvalidation.io.whole_rotations import directions_from_rotations

_CENTRE, _RADIUS = complex(300, 400), 250
_SPOT_FIELDS = {"x": 0, "y": 1, "red": 7, "blue": 9}
_SPOT_LENGTH = 13


def read_relion_tilts(path: AnyPath, max_tilt_deg: Optional[float]) -> Directions:
    """One pair for each spot: its place gives the rotation and its azimuth, and its colour how far the axis leans."""
    spots = _read_spots(path)
    if max_tilt_deg is None:
        raise InputError(
            f"{path} does not store its scale: state the --max_tilt that relion_tiltpair_plot was given "
            "(90 if it was given none) as the plot's largest tilt."
        )
    if not 1 <= max_tilt_deg <= 180:
        raise InputError(f"The plot's largest tilt is {max_tilt_deg:g}: give a number from 1 to 180.")
    places = spots.numbers("x") + 1j * spots.numbers("y") - _CENTRE
    angle_deg = np.abs(places) / _RADIUS * max_tilt_deg
    spots.check("x", angle_deg < 180.1, f"on a plot whose largest tilt is {max_tilt_deg:g}")
    red, blue = spots.numbers("red"), spots.numbers("blue")
    spots.check("red", (np.abs(red - 0.5) <= 0.5) & (np.abs(blue - 0.5) <= 0.5), "part of a colour")
    return directions_from_rotations(str(path), angle_deg, 180 - np.angle(places, deg=True), 45 * (1 + red - blue))


def _read_spots(path: AnyPath) -> Table:
    raw = read_whole(path)
    spots = {number: line.split() for number, line in enumerate(raw.splitlines(), 1) if b"setrgbcolor" in line}
    if b"Tilt pair analysis" not in raw[:200] or not spots:
        raise InputError(f"{path} holds no pairs: give the EPS file as relion_tiltpair_plot wrote it.")
    if not raw.rstrip().endswith(b"showpage"):
        raise TruncatedError(f"{path} is truncated, since it does not end with showpage: make or copy it again.")
    for number, words in spots.items():
        check_row(f"{path}, line {number}", len(words), _SPOT_LENGTH, has_newline=True)
    cells = {label: np.array([words[i] for words in spots.values()], "S32") for label, i in _SPOT_FIELDS.items()}
    return Table(str(path), "", tuple(cells), cells, np.array(list(spots)))
