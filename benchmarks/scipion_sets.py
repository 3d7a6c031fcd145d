"""Times Scipion sets beside Scipion's own API, and the viewers on large results. Needs Scipion and Xvfb.

python -m benchmarks.scipion_sets [--particles 100000] [--viewer-particles 1000000]
"""

import tests.scipion.conftest  # noqa: F401  # isort: skip  # gives Scipion a temporary home, so it comes first

import argparse
import dataclasses
import json
import logging
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Iterator, List, Tuple

import mrcfile
import numpy as np
from pwem.objects import SetOfClasses3D, SetOfParticles
from pyworkflow.object import Float

from benchmarks.measure import markdown_table, work_folder
from tests.scipion import windows
from tests.scipion.projects import new_project
from tiltvalidation.analysis.jumpers.classification import analyse_jumpers, regroup
from tiltvalidation.analysis.simulate.classification import simulate_classification
from tiltvalidation.analysis.simulate.pairs import simulate_directions
from tiltvalidation.analysis.tilt.angles import validate_directions
from tiltvalidation.convert.new_sets import writeParticles
from tiltvalidation.convert.poses import MATRIX, poseAttributes
from tiltvalidation.convert.read_sets import readParticles
from tiltvalidation.convert.write_sets import writeClasses, writeSubset
from tiltvalidation.core.geometry import random_rotations
from tiltvalidation.core.jumpers.options import ClassificationOptions
from tiltvalidation.core.particles import Ctf, Images, Particles
from tiltvalidation.core.tilt.options import SimulateOptions, TiltOptions
from tiltvalidation.protocols import ProtTiltValImportDirections, ProtTiltValJumpers
from tiltvalidation.report.save import save_result

N_CLASSES = 4
PER_MICROGRAPH = 200
SIMULATED_PARTICLES = 4000  # a jumper result is these, repeated; a multiple of 8, as the history packs bits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--particles", type=int, default=100_000)
    parser.add_argument("--viewer-particles", type=int, default=1_000_000)
    parser.add_argument("--work", type=Path, help="where to make the project, which is removed again")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    with work_folder(arguments.work) as work, tempfile.TemporaryDirectory(dir=work) as folder:  # noqa: SIM117
        with new_project(folder) as project:
            sets = [(*row, row[2] / row[3]) for row in time_sets(arguments.particles)]
            viewers = list(time_viewers(project, arguments.viewer_particles))
    print(markdown_table([f"{arguments.particles:,} particles", "Scipion's API", "API (s)", "Ours (s)", "Ratio"], sets))
    print()
    print(markdown_table([f"Viewer, {arguments.viewer_particles:,} particles or pairs", "Seconds"], viewers))


def seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_sets(count: int) -> Iterator[Tuple[str, str, float, float]]:
    rng = np.random.default_rng(0)
    source, ids = make_set(count, rng), np.arange(1, count + 1)
    class_ids, stability = rng.integers(1, N_CLASSES + 1, count), rng.random(count)
    extras = {"_stability": stability}
    rotations, origins = random_rotations(count, rng), rng.normal(0, 3, (count, 2))

    def update(particle: Any, _: None) -> None:
        particle.setClassId(int(class_ids[particle.getObjId() - 1]))
        particle._stability = Float(stability[particle.getObjId() - 1])

    def api_classes() -> None:
        classes = SetOfClasses3D(filename="Runs/1_sets/api_classes.sqlite")
        classes.setImages(source)
        classes.classifyItems(update, doClone=False)
        classes.write()

    def api_subset() -> None:
        subset = SetOfParticles(filename="Runs/1_sets/api_subset.sqlite")
        subset.copyInfo(source)
        subset.copyItems(source, update, doClone=False)
        subset.write()

    def our_classes(name: str, attributes: Any) -> None:
        classes = SetOfClasses3D(filename=name)
        writeClasses(classes, source, ids, class_ids, attributes, lambda members: None)
        classes.write()

    reading = seconds(lambda: [particle.getTransform().getMatrix() for particle in source.iterItems()])
    yield "Read poses", "`iterItems`", reading, seconds(lambda: readParticles(source, images=False))
    yield "Read poses, images and CTF", "`iterItems`", reading, seconds(lambda: readParticles(source))
    classifying = seconds(api_classes)
    yield (
        "Write classes",
        "`classifyItems`",
        classifying,
        seconds(lambda: our_classes("Runs/1_sets/classes.sqlite", extras)),
    )
    posing = seconds(
        lambda: our_classes("Runs/1_sets/posed.sqlite", {**extras, **poseAttributes(rotations, origins, 1.0)})
    )
    yield "Write classes with new poses", "`classifyItems`, keeping the old", classifying, posing
    copying = seconds(lambda: writeSubset(SetOfParticles(filename="Runs/1_sets/subset.sqlite"), source, ids, extras))
    yield "Write a subset of all", "`copyItems`", seconds(api_subset), copying


def make_set(count: int, rng: np.random.Generator) -> SetOfParticles:
    """With CTF, coordinates, and transforms to all 17 digits, as Scipion stores them."""
    Path("Runs/1_sets").mkdir(parents=True)
    mrcfile.write("particles.mrcs", np.zeros((1, 8, 8), np.float32))
    rows, ones = np.arange(count), np.ones(count)
    defocus = rng.uniform(8000, 25000, count)
    particles = Particles(
        "particles",
        count,
        rotations=random_rotations(count, rng),
        micrographs=np.array([f"FoilHole_{row // PER_MICROGRAPH:08d}_Data_fractions.mrc" for row in rows]),
        pixel_angstrom=ones,
        images=Images(np.full(count, "particles.mrcs"), rows),
        ctf=Ctf(defocus, defocus - 300, 30 * ones, 300 * ones, 2.7 * ones, 0.1 * ones, 0 * ones, ones == 0),
    )
    matrices = np.tile(np.eye(4), (count, 1, 1))
    matrices[:, :3, :3], matrices[:, :3, 3] = particles.rotations, rng.normal(0, 3, (count, 3))
    made = SetOfParticles(filename="Runs/1_sets/source.sqlite")
    writeParticles(made, particles, rows + 1, {MATRIX: np.array(list(map(json.dumps, matrices.tolist())), object)})
    made.write()
    return made


def time_viewers(project: Any, count: int) -> Iterator[Tuple[str, float]]:
    windows.open_form(project.newProtocol(ProtTiltValJumpers))  # Scipion's window is up before any viewer is
    opened: List[Any] = []
    run = saved_run(project, ProtTiltValJumpers, jumper_result(count))
    yield "Jumpers: open", seconds(lambda: opened.append(windows.open_viewer(run)))
    windows.type_into(opened[0].formWindow, "window", "5")
    for label, entry in [("another window", "tryChoice"), ("flow figure", "figure_flow"), ("table", "table")]:
        yield f"Jumpers: {label}", seconds(lambda: windows.press(opened[0], entry))  # noqa: B023
    pairs = validate_directions(simulate_directions(SimulateOptions(n_pairs=count)), TiltOptions(10, 35))
    run = saved_run(project, ProtTiltValImportDirections, pairs)
    yield "Tilt pairs: open", seconds(lambda: opened.append(windows.open_viewer(run)))
    yield "Tilt pairs: equal-area figure", seconds(lambda: windows.press(opened[1], "figure_equal_area"))


def jumper_result(count: int) -> Any:
    small = analyse_jumpers(simulate_classification("job", ClassificationOptions(n_particles=SIMULATED_PARTICLES)))
    copies, history = max(count // SIMULATED_PARTICLES, 1), small.history
    history = dataclasses.replace(
        history,
        classes=np.tile(history.classes, copies),
        visited_bits=np.tile(history.visited_bits, copies),
        sizes=history.sizes * copies,
    )
    fates = dataclasses.replace(small.particles, ids=np.arange(1, history.n_particles + 1))
    return regroup(dataclasses.replace(small, history=history, particles=fates), small.options)


def saved_run(project: Any, protocol_class: type, result: Any) -> Any:
    run = project.newProtocol(protocol_class)
    project.saveProtocol(run)
    save_result(result, run.getResultFolder(), report=False, data_files=False)
    return run


if __name__ == "__main__":
    main()
