"""The files that let a user carry on from a jumper analysis."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Dict, Mapping

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.jumpers.job import Job
from tiltvalidation.core.jumpers.options import group_name
from tiltvalidation.core.jumpers.result import JumperResult
from tiltvalidation.io.cryosparc.job import split_dataset
from tiltvalidation.io.frealign.particles import split_parameters
from tiltvalidation.io.jobs.history import read_columns
from tiltvalidation.io.jobs.listing import IterationFiles
from tiltvalidation.io.output import final_folder
from tiltvalidation.io.star.edit import split_star
from tiltvalidation.io.text.number_table import write_number_table

MAX_PROBABILITY_COLUMNS = 20


def write_files(result: JumperResult, folder: Path) -> None:
    """Each state's particles and map, the stable and jumping ones, a table, and a next classification's input."""
    with ThreadPoolExecutor(1) as pool:  # copying the rows mostly waits for the disk, so the rest is done meanwhile
        if result.job.data_files:
            selections = particle_selections(result)
            copying = pool.submit(write_selections, result.job, result.particles.last_class, folder, selections)
            write_number_table(folder / "particles.csv", particle_columns(result))
        if result.maps and result.options.use_maps:
            from tiltvalidation.analysis.jumpers.class_maps import write_class_maps  # here, since it loads scipy

            write_class_maps(result.maps, result.groups, folder)
        if result.job.data_files:
            copying.result()
    if result.examined and result.unresolved:
        from tiltvalidation.analysis.outputs import next_classification as following  # here, since it loads scipy

        place = folder / following.NEXT_FOLDER
        place.mkdir()
        write_selections(
            result.job, result.particles.last_class, place, following.next_selections(result, result.examined)
        )
        following.write_next_maps(result, result.examined, place, final_folder(folder) / following.NEXT_FOLDER)


def write_selections(job: Job, classes: np.ndarray, folder: Path, selections: Mapping[str, np.ndarray]) -> None:
    """Write a particle file for each named mask, shape (N,), of the particles whose last `classes` these are."""
    _check_unchanged(job, classes)
    if job.program == "relion":
        split_star(job.data_files[0], {folder / f"{name}.star": rows for name, rows in selections.items()})
    elif job.program in ("frealign", "cistem"):
        _write_parameter_files(job, classes, folder, selections)
    else:
        _write_converted_files(job, folder, selections)


def particle_selections(result: JumperResult) -> Dict[str, np.ndarray]:
    """A mask of the particles in each group, in none, jumping and stable, by name. Empty ones are left out."""
    particles = result.particles
    chosen = {group_name(number): particles.group == number for number in range(1, len(result.groups) + 1)}
    chosen["ungrouped"] = particles.group == 0
    chosen["jumping"] = particles.jumping
    chosen["stable"] = ~particles.jumping & ~np.isnan(particles.stability)
    return {name: rows for name, rows in chosen.items() if rows.any()}


def particle_columns(result: JumperResult, probabilities: bool = True) -> Dict[str, np.ndarray]:
    """The table of particles, by heading. It has class probabilities only where the classes are few."""
    particles = result.particles
    columns = {
        "row": np.arange(1, result.n_particles + 1),
        **({} if particles.ids is None else {"id": particles.ids}),
        "class": particles.last_class,
        "group": particles.group,
        "stability": particles.stability,
        "jumping": particles.jumping,
    }
    if probabilities and result.n_classes <= MAX_PROBABILITY_COLUMNS:
        columns.update({f"probability_{k}": shares for k, shares in enumerate(result.class_probabilities().T, 1)})
    return columns


def _check_unchanged(job: Job, classes: np.ndarray) -> None:
    """Rows are picked by position, so the files must be those that were analysed, or true copies."""
    files = IterationFiles(job.last_iteration, [Path(name) for name in job.data_files])
    if files.stamps() == job.data_stamps[: len(files.data)]:
        return
    now = read_columns(job.program, files).classes
    if len(now) != len(classes) or ((now != classes) & (classes > 0)).any():
        raise InputError(f"{job.data_files[0]} has changed since it was analysed: analyse the job again.")


def _write_converted_files(job: Job, folder: Path, selections: Mapping[str, np.ndarray]) -> None:
    """Another program's particles are written as RELION's files. cryoSPARC's are also written in its own format."""
    from tiltvalidation.io.particles import read_particles, write_particles  # here, since it loads scipy

    source = Path(job.data_files[0])
    if job.program == "cryosparc":
        split_dataset(source, {folder / f"{name}.cs": rows for name, rows in selections.items()})
        if read_particles(source, poses=False).images is None:  # the passthrough file, which names them, is absent
            return
    particles = read_particles(source, poses=None, images=True)
    for name, rows in selections.items():
        write_particles(folder / f"{name}.star", particles.take(np.flatnonzero(rows)))


def _write_parameter_files(job: Job, classes: np.ndarray, folder: Path, selections: Mapping[str, np.ndarray]) -> None:
    """A particle's pose holds only for its own class's map, so its row is taken from that class's file."""
    for number, source in enumerate(map(Path, job.data_files), 1):
        members = classes == number
        targets = {
            folder / f"{name}_r{number}{source.suffix}": rows & members
            for name, rows in selections.items()
            if (rows & members).any()
        }
        split_parameters(source, targets)
