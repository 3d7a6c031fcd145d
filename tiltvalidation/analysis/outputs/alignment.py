"""The particle file of an alignment."""

from pathlib import Path

from tiltvalidation.core.matching.result import Alignment
from tiltvalidation.io.particles import write_particles

PARTICLES_FILE = "particles.star"


def write_files(result: Alignment, folder: Path) -> None:
    write_alignment(result, folder / PARTICLES_FILE)


def write_alignment(alignment: Alignment, path: Path) -> None:
    """A RELION STAR file with the angles and origins, and all the columns of the input if that was one."""
    write_particles(path, alignment.particles, alignment.particle_file)
