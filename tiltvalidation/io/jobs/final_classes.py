"""A classification of which only the outcome is known: each particle's class, the class maps, or both."""

from pathlib import Path
from typing import Optional

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.jumpers.job import Note
from tiltvalidation.io.cryosparc import job as cryosparc_job
from tiltvalidation.io.jobs.listing import Columns, IterationFiles, Listing
from tiltvalidation.io.star.read import read_star
from tiltvalidation.io.text.cells import hash_cells

_CLASS_LABELS = {"rlnClassNumber": "relion", "ref3d": "xmipp"}


def list_classes(path: Path) -> Optional[Listing]:
    """A cryoSPARC job's folder or a particle file, as a job of one iteration. None if the path is neither."""
    path = cryosparc_job.find_particle_file(path) or path
    if not path.is_file() or path.suffix.lower() not in (".cs", ".star", ".xmd"):
        return None
    program = "cryosparc" if path.suffix.lower() == ".cs" else _star_program(path)
    notes = [Note("no_history")] + [Note("counted_from_zero")] * (program == "cryosparc")
    return Listing(program, [IterationFiles(1, [path], subset_size=np.inf)], notes=notes, has_history=False)


def read_columns(files: IterationFiles) -> Columns:
    """The classes in a particle file of a program other than RELION."""
    from tiltvalidation.io.particles import read_particles  # here, since it loads scipy

    path = files.data[0]
    particles = read_particles(path, poses=False)
    if particles.classes is None:
        raise _no_classes(path)
    names = cryosparc_job.read_uids(path) if particles.program == "cryosparc" else None
    if names is None and particles.images is not None:
        located = zip(particles.images.indices.tolist(), particles.images.stacks.tolist())
        names = hash_cells(np.array([f"{index + 1:06d}@{stack}".encode(errors="replace") for index, stack in located]))
    if names is None:
        names = np.zeros(particles.count, np.uint64)
    return Columns(names, particles.ids, particles.classes, None, None, None, True)


def _star_program(path: Path) -> str:
    table = read_star(path, keep=()).particles()
    label = table.first(*_CLASS_LABELS)
    if label is None:
        raise _no_classes(path)
    return _CLASS_LABELS[label]


def _no_classes(path: Path) -> InputError:
    return InputError(
        f"{path} does not say which class each particle is in: give the particles as a classification wrote them, "
        "or only the class maps."
    )
