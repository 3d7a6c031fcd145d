"""Tilt pairs and directions with a known answer."""

from typing import Tuple

import numpy as np

from tiltvalidation.core.particles import Particles
from tiltvalidation.core.sphere.vectors import vectors_as_angles
from tiltvalidation.core.tilt.directions import Directions
from tiltvalidation.core.tilt.options import SimulateOptions
from tiltvalidation.core.tilt.simulate import random_directions, random_pairs

_DEFAULTS = SimulateOptions()


def simulate_pairs(options: SimulateOptions = _DEFAULTS) -> Tuple[Particles, Particles]:
    """The untilted and the tilted particles, in the same order: orientations as an aligner might find them.

    Parameters
    ----------
    options : SimulateOptions
        The number of pairs, the true tilt and axis in degrees, kappa, the outlier fraction and the symmetry.

    Returns
    -------
    untilted, tilted : Particles
        Particles with orientations, but with no images.
    """
    untilted, tilted = random_pairs(options, np.random.default_rng(options.seed))
    return (
        Particles("simulated untilted", options.n_pairs, rotations=untilted),
        Particles("simulated tilted", options.n_pairs, rotations=tilted),
    )


def simulate_directions(options: SimulateOptions = _DEFAULTS) -> Directions:
    """Directions from a Fisher distribution about the tilt. The symmetry has no part in them.

    Parameters
    ----------
    options : SimulateOptions
        The number of directions, the true tilt and axis in degrees, kappa and the outlier fraction.

    Returns
    -------
    Directions
        The tilt and axis of each, in degrees.
    """
    vectors = random_directions(options, np.random.default_rng(options.seed))
    return Directions("simulated directions", *vectors_as_angles(vectors))
