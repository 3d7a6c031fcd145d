"""Simulated tilt pairs and maps, imported into a real project."""

import numpy as np
from pwem.protocols import ProtImportVolumes

from tests.scipion.projects import fill, launch, output, run
from tests.scipion.templates import load_template
from tiltvalidation.analysis.simulate.images import simulate_tilt_images
from tiltvalidation.core.density import DensityMap
from tiltvalidation.core.matching.options import TiltImageOptions
from tiltvalidation.io.images.mrc import read_map, write_map
from tiltvalidation.protocols import ProtTiltValImportPairs

TRUTH = TiltImageOptions(n_pairs=40, outlier_fraction=0.1)
STAGE = {"stageTilt": TRUTH.tilt_deg, "tiltAxis": TRUTH.axis_deg}
ONE_THREAD = {"numberOfThreads": 1}  # with more, Scipion sleeps between the steps


def write_pairs_and_maps(folder):
    """The simulated files, and in `maps/` the right map with the wrong hand, and a scrambled one."""
    files = simulate_tilt_images(folder, TRUTH)
    right = read_map(files.map)
    (folder / "maps").mkdir()
    flipped = np.roll(right.data[::-1], 1, axis=0)  # along z alone, which is not how the product mirrors
    write_map(folder / "maps/flipped.mrc", DensityMap(flipped, right.pixel_angstrom))
    quarter = right.box_px // 4
    scrambled = right.data.copy()
    middle = scrambled[quarter:-quarter, quarter:-quarter, quarter:-quarter]
    middle[...] = np.random.default_rng(0).permutation(middle.ravel()).reshape(middle.shape)
    write_map(folder / "maps/a_scrambled.mrc", DensityMap(scrambled, right.pixel_angstrom))
    return files


def import_pairs(project, untilted, tilted, **fields):
    imported = run(project, ProtTiltValImportPairs, untiltedFile=str(untilted), tiltedFile=str(tilted), **fields)
    return output(imported, "outputPairs")


def import_maps(project, *paths):
    """A pointer to one volume, or to the set of all the maps in the folder of several."""
    pattern = paths[0].name if len(paths) == 1 else "*.mrc"
    pixel = read_map(paths[0]).pixel_angstrom
    imported = run(project, ProtImportVolumes, filesPath=str(paths[0].parent), filesPattern=pattern, samplingRate=pixel)
    return output(imported, "outputVolume" if len(paths) == 1 else "outputVolumes")


def run_template(project, files, pattern):
    """Run the workflow template on the maps that match, and return its last run."""
    steps = load_template(
        project,
        "rank_and_validate",
        untilted=files.untilted,
        tilted=files.tilted,
        maps=files.map.parent / "maps",
        pattern=pattern,
        mapPixel=read_map(files.map).pixel_angstrom,
        tilt=TRUTH.tilt_deg,
        axis=TRUTH.axis_deg,
        sym="c1",
    )
    fill(steps[-1], **ONE_THREAD)
    for step in steps:
        assert launch(step).isFinished(), step.getErrorMessage()
    return steps[-1]


def half(pairs, side):
    """A pointer to the untilted or the tilted particles of a pointer to pairs, as the form offers it."""
    return output(pairs.getObjValue(), f"{pairs.getExtended()}._{side}")


def output_names(protocol):
    return {name for name, _ in protocol.iterOutputAttributes()}


def matrices(particles):
    """Scipion's transforms, by the particles' ids."""
    return {particle.getObjId(): particle.getTransform().getMatrix() for particle in particles}
