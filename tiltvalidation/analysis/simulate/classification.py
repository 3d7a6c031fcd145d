"""Writes a classification in RELION's format whose true states are known. No images are classified."""

from pathlib import Path
from typing import Iterable, Iterator, Optional

import numpy as np

from tiltvalidation.core.density import DensityMap
from tiltvalidation.core.jumpers.options import ClassificationOptions
from tiltvalidation.io.images.mrc import write_map
from tiltvalidation.io.output import AnyPath, staged_outputs
from tiltvalidation.io.star.write import write_star

BOX_PX = 40
PIXEL_ANGSTROM = 8.0
SORTING = 0.45  # the share of misplaced particles that find a class of their own state at each iteration
MISASSIGNED = 0.003  # the share of particles that land in a class at random


def simulate_classification(folder: AnyPath, options: Optional[ClassificationOptions] = None) -> Path:
    """Write a made-up 3D classification in RELION's format, whose true states are known.

    The classes of the particles are drawn at random. With ``options.images``, the last iteration also has poses and
    noisy images of a made-up particle, of which each state lacks another part.

    Parameters
    ----------
    folder : str or path
        Where to write the files ``run_it*``. It is made if it is not there.
    options : ClassificationOptions, optional
        The numbers of particles, classes, states and iterations, and how freely the copies of one state mix.
        ``options.groups`` lists the classes of each true state.

    Returns
    -------
    pathlib.Path
        The folder, which `analyse_jumpers` accepts as a job.

    Raises
    ------
    InputError
        If the folder cannot be used for output.
    """
    options = options or ClassificationOptions()
    rng = np.random.default_rng(options.seed)
    names = np.array([f"{row + 1:06d}@particles.mrcs" for row in range(options.n_particles)])
    with staged_outputs(folder) as staging:
        for number, classes in enumerate(simulate_classes(options, rng)):
            root = staging / f"run_it{number:03d}"
            image_size = min(BOX_PX, 28 + 2 * number)
            likelihood = 2.5 * image_size**2 - 30 * 0.6**number + rng.normal(0, 5, len(classes))
            particles = {"rlnImageName": names, "rlnClassNumber": classes, "rlnLogLikeliContribution": likelihood}
            optimiser = {"rlnCurrentIteration": number, "rlnNumberOfIterations": options.n_iterations}
            model = {"rlnCurrentImageSize": image_size, "rlnNrClasses": options.n_classes}
            write_star(f"{root}_optimiser.star", {"optimiser_general": optimiser})
            write_star(f"{root}_model.star", {"model_general": {**model, "rlnPixelSize": PIXEL_ANGSTROM}})
            write_star(f"{root}_data.star", {"particles": particles})
        maps: Iterable[DensityMap] = _class_maps(classes, options, rng)
        if options.images:
            from tiltvalidation.analysis.simulate.class_images import add_images  # here, since it loads scipy

            maps = add_images(root, particles, options, rng)
            write_star(f"{root}_model.star", {"model_general": model})
        if options.maps:
            for number, density in enumerate(maps, 1):
                write_map(f"{root}_class{number:03d}.mrc", density)
    return Path(folder)


def simulate_classes(options: ClassificationOptions, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """The classes at iterations 0, 1, ...: none, then random ones, then ever better sorted."""
    n, n_states = options.n_particles, options.n_states
    state = rng.integers(options.n_classes, size=n) % n_states
    n_copies = np.array([len(group) for group in options.groups])[state]
    yield np.zeros(n, int)
    index = rng.integers(options.n_classes, size=n)
    for _ in range(options.n_iterations):
        yield index + 1
        chooses = rng.random(n) < np.where(index % n_states == state, options.mixing, SORTING)
        index = np.where(chooses, state + n_states * rng.integers(n_copies), index)
        index = np.where(rng.random(n) < MISASSIGNED * options.mixing, rng.integers(options.n_classes, size=n), index)


def _class_maps(classes: np.ndarray, options: ClassificationOptions, rng: np.random.Generator) -> Iterator[DensityMap]:
    """A lumpy body, with a subunit of its own for each state, and noise that falls with the class's size."""
    grid = np.moveaxis(np.indices((BOX_PX,) * 3), 0, -1) - BOX_PX // 2

    def blob(centre: np.ndarray, width: float) -> np.ndarray:
        return np.exp(-((grid - centre) ** 2).sum(axis=-1) / (2 * width**2))

    body = sum(blob(centre, 1.6) for centre in rng.uniform(-7, 7, (40, 3)))
    for number, size in enumerate(np.bincount(classes, minlength=options.n_classes + 1)[1:]):
        angle = 2 * np.pi * (number % options.n_states) / options.n_states
        subunit = 1.5 * blob(np.array([2, 10 * np.sin(angle), 10 * np.cos(angle)]), 2.2)
        noise = rng.normal(0, 2 / np.sqrt(size + 1), (BOX_PX,) * 3)
        yield DensityMap((body + subunit + noise).astype(np.float32), PIXEL_ANGSTROM)
