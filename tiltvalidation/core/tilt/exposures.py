"""From the particles that the user gives to two exposures and the partners between them."""

from typing import Optional, Tuple

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.particles import Particles
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.core.tilt.pairing import pair_particles
from tiltvalidation.core.tilt.result import Partners


def pair_exposures(
    untilted: Particles, tilted: Optional[Particles], options: TiltOptions
) -> Tuple[Particles, Particles, Partners]:
    """The untilted particles, the tilted ones, and which are partners."""
    if tilted is None:
        raise InputError(f"{untilted.source} holds one exposure: give the tilted particles too.")
    return untilted, tilted, Partners(*pair_particles(untilted, tilted, options.pairing))
