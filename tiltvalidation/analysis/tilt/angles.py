"""Validates a map from the orientations of its tilt pairs, or from a table of their tilts."""

import contextlib
import dataclasses
import os
from typing import Union

import numpy as np

from tiltvalidation.analysis.tilt.directions import as_directions, input_name, table_inputs
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.particles import Images, Particles
from tiltvalidation.core.tilt.directions import Directions
from tiltvalidation.core.tilt.exposures import pair_exposures
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.core.tilt.pairing import number_names
from tiltvalidation.core.tilt.result import Partners, TiltResult
from tiltvalidation.core.tilt.validate import validate_particles, validate_table
from tiltvalidation.io.images.stacks import find_file
from tiltvalidation.io.output import AnyPath
from tiltvalidation.io.particles import read_particles


def validate_tilt(
    untilted: Union[Particles, AnyPath], tilted: Union[Particles, AnyPath], options: TiltOptions
) -> TiltResult:
    """Test whether two sets of orientations, found independently against one map, differ by the stage's tilt."""
    first, second = (given if isinstance(given, Particles) else read_particles(given) for given in (untilted, tilted))
    return validate_partners(*pair_exposures(first, second, options), options)


def validate_partners(untilted: Particles, tilted: Particles, partners: Partners, options: TiltOptions) -> TiltResult:
    """The test of `validate_tilt`, on particles that `pair_exposures` has paired already."""
    inputs = {"untilted": input_name(untilted.source), "tilted": input_name(tilted.source)}
    return validate_particles(_locate_stacks(untilted), _locate_stacks(tilted), partners, options, inputs)


def validate_directions(directions: Union[Directions, AnyPath], options: TiltOptions) -> TiltResult:
    """Test whether the per-pair tilts that another program found agree with the stage's."""
    table = as_directions(directions)
    return validate_table(table, options, table_inputs(table))


def _locate_stacks(particles: Particles) -> Particles:
    """Name stacks by where they are, if they are there: two data sets often use the same relative names."""
    if particles.images is None:
        return particles
    names, index = number_names(particles.images.stacks)
    with contextlib.suppress(InputError, OSError):
        paths = np.array([os.path.realpath(find_file(str(name), particles.source)) for name in names], object)
        return dataclasses.replace(particles, images=Images(paths[index], particles.images.indices))
    return particles
