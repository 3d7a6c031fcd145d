"""Validates a map from the orientations of its tilt pairs, or from a table of their tilts."""

import contextlib
import dataclasses
import os
from typing import Sequence, Tuple, Union

import numpy as np

from tiltvalidation.analysis.tilt.directions import as_directions, input_name, table_inputs
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.particles import Particles, number_names
from tiltvalidation.core.tilt.directions import Directions
from tiltvalidation.core.tilt.exposures import pair_exposures
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.core.tilt.result import Partners, TiltResult
from tiltvalidation.core.tilt.validate import validate_particles, validate_table
from tiltvalidation.io.images.stacks import find_file
from tiltvalidation.io.output import AnyPath
from tiltvalidation.io.particles import read_particles


def validate_tilt(
    untilted: Union[Particles, AnyPath], tilted: Union[Particles, AnyPath, None], options: TiltOptions
) -> TiltResult:
    """Test whether two sets of orientations, found independently against one map, differ by the stage's tilt.

    The particles are paired as `pair_exposures` pairs them. A symmetry that the orientations show is used, and
    reported as `symmetry_setting`, even if another was stated.

    Parameters
    ----------
    untilted : Particles or path
        The aligned particles of the untilted exposure or, if `tilted` is None, of both exposures.
    tilted : Particles, path or None
        The aligned particles of the tilted exposure.
    options : TiltOptions
        The stage's tilt and axis in degrees, the symmetry, and the tolerances.

    Returns
    -------
    TiltResult
        The verdict, the measured tilt and the values of each pair.

    Raises
    ------
    InputError
        If a file cannot be read or holds no orientations, or if the particles cannot be paired.
    """
    paired = _read_and_pair([untilted] if tilted is None else [untilted, tilted], options)
    return validate_partners(*paired, options, find_symmetry=True)


def validate_partners(
    untilted: Particles, tilted: Particles, partners: Partners, options: TiltOptions, find_symmetry: bool = False
) -> TiltResult:
    """Run the test of `validate_tilt` on particles that are paired already.

    Parameters
    ----------
    untilted, tilted : Particles
        The two sets that `pair_exposures` returned, with orientations.
    partners : Partners
        The pairs that it found.
    options : TiltOptions
        The stage's tilt and axis in degrees, the symmetry, and the tolerances.
    find_symmetry : bool
        Whether to look for a symmetry other than the stated one. There is no need if it was found on the map.

    Returns
    -------
    TiltResult
        The verdict, the measured tilt and the values of each pair.

    Raises
    ------
    InputError
        If a set holds no orientations, or both hold the same ones.
    """
    inputs = {"untilted": input_name(untilted.source), "tilted": input_name(tilted.source)}
    return validate_particles(
        _locate_stacks(untilted), _locate_stacks(tilted), partners, options, inputs, find_symmetry
    )


def validate_directions(
    directions: Union[Directions, AnyPath], options: TiltOptions, asymmetric: bool = False
) -> TiltResult:
    """Test whether the per-pair tilts that another program found agree with the stage's.

    Parameters
    ----------
    directions : Directions or path
        The tilt and axis of each pair, in degrees, or a file that holds them.
    options : TiltOptions
        The stage's tilt and axis in degrees, and the symmetry that the other program applied.
    asymmetric : bool
        True if the map is known to have no symmetry. Otherwise the default C1 may hide any symmetry, and only a
        cluster that is tighter than folded noise is validated.

    Returns
    -------
    TiltResult
        The verdict, the measured tilt and the values of each pair.

    Raises
    ------
    InputError
        If the file cannot be read, or holds fewer than three different directions.
    """
    table = as_directions(directions)
    return validate_table(table, options, table_inputs(table), asymmetric)


def _read_and_pair(
    given: Sequence[Union[Particles, AnyPath]], options: TiltOptions
) -> Tuple[Particles, Particles, Partners]:
    """The defocus helps to match picks. It takes time to read, so files that prove to be paired already go without."""
    sets = [each if isinstance(each, Particles) else read_particles(each) for each in given]
    if len(sets) == 2 and sets[0].count == sets[1].count:
        paired = pair_exposures(sets[0], sets[1], options)
        if paired[2].pairing.method != "coordinates":
            return paired
    for index, each in enumerate(given):
        if not isinstance(each, Particles) and sets[index].coordinates_px is not None:
            with contextlib.suppress(InputError):
                sets[index] = read_particles(each, images=True)
    return pair_exposures(sets[0], sets[1] if len(sets) == 2 else None, options)


def _locate_stacks(particles: Particles) -> Particles:
    """Name stacks by where they are, if they are there: two data sets often use the same relative names."""
    if particles.images is None:
        return particles
    names, index = number_names(particles.images.stacks)
    with contextlib.suppress(InputError, OSError):
        paths = np.array([os.path.realpath(find_file(str(name), particles.source)) for name in names], object)
        return dataclasses.replace(particles, images=dataclasses.replace(particles.images, stacks=paths[index]))
    return particles
