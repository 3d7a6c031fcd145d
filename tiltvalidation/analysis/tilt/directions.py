"""Fisher statistics of a table of directions."""

import os
from typing import Dict, Union

from tiltvalidation.core.sphere.fisher import check_directions, fisher_statistics
from tiltvalidation.core.sphere.options import DirectionOptions
from tiltvalidation.core.sphere.result import Direction, DirectionStatistics
from tiltvalidation.core.sphere.vectors import rotate_to_pole, vectors_as_angles, vectors_from_angles
from tiltvalidation.core.tilt.directions import Directions
from tiltvalidation.io.directions import read_directions
from tiltvalidation.io.output import AnyPath

_DEFAULTS = DirectionOptions()


def describe_directions(
    directions: Union[Directions, AnyPath], options: DirectionOptions = _DEFAULTS
) -> DirectionStatistics:
    """Mean, median, kappa and cone, plain and Winsorized, after the rotation that the options ask for.

    Parameters
    ----------
    directions : Directions or path
        The tilt and axis of each direction, in degrees, or a file that holds them.
    options : DirectionOptions
        The significance level, the share to Winsorize, and any direction to turn to the pole.

    Returns
    -------
    DirectionStatistics
        The statistics, and the directions after that rotation.

    Raises
    ------
    InputError
        If the file cannot be read, or holds fewer than three different directions.
    """
    table = as_directions(directions)
    vectors = vectors_from_angles(table.tilt_deg, table.axis_deg)
    check_directions(vectors, table.source)
    vectors = rotate_to_pole(vectors, Direction(options.pole_tilt_deg, options.pole_axis_deg))
    statistics = fisher_statistics(vectors, options.significance, options.winsorize_fraction)
    return DirectionStatistics(table_inputs(table), options, statistics, *vectors_as_angles(vectors))


def as_directions(directions: Union[Directions, AnyPath]) -> Directions:
    """The record itself, or the one in this file."""
    return directions if isinstance(directions, Directions) else read_directions(directions)


def table_inputs(table: Directions) -> Dict[str, str]:
    """A table as results list it among their inputs."""
    return {"directions": input_name(table.source), **table.reading}


def input_name(source: str) -> str:
    """A record's source as results list it: an absolute path if it is a file, and else the label that it is."""
    return os.path.abspath(source) if os.path.isfile(source) else source  # noqa: PTH100, PTH113 (Path refuses long labels)
