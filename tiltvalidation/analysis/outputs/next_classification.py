"""What the next classification needs when the images show a hidden state or a continuum."""

from pathlib import Path
from typing import Dict, Tuple

import numpy as np
from scipy import ndimage

from tiltvalidation.core.density import DensityMap, resample
from tiltvalidation.core.jumpers.images.patterns import region_of
from tiltvalidation.core.jumpers.images.result import ImageEvidence
from tiltvalidation.core.jumpers.result import JumperResult
from tiltvalidation.io.images.mrc import read_map, write_map
from tiltvalidation.io.star.write import write_star

NEXT_FOLDER = "next"
MASK_FILE, MAP_LIST_FILE, GOOD_PARTICLES = "focus_mask.mrc", "starting_maps.star", "particles"
_MASK_EDGE_VOXELS = 4  # of the working maps: about twice the finest detail that was examined


def state_name(number: int) -> str:
    """What the particles and the starting map of a state, counted from 1, are called."""
    return f"state_{number:02d}"


def next_states(result: JumperResult) -> Dict[int, int]:
    """The population of each state that the next classification should have, by the state's number."""
    return {number: each.population for number, each in enumerate(result.states, 1) if each.population is not None}


def next_selections(result: JumperResult, images: ImageEvidence) -> Dict[str, np.ndarray]:
    """Masks (N,) by name: the examined particles of each state, and all the particles that are not known to be poor."""
    assigned = np.full(result.n_particles, -1)
    assigned[images.rows] = images.assigned
    chosen = {state_name(number): assigned == index + 1 for number, index in next_states(result).items()}
    poor_classes = [0, *(each.number for each in images.classes if each.quality != "good")]
    unseen = (assigned < 0) & ~np.isin(result.particles.last_class, poor_classes)
    return {name: rows for name, rows in {**chosen, GOOD_PARTICLES: (assigned > 0) | unseen}.items() if rows.any()}


def write_next_maps(result: JumperResult, images: ImageEvidence, folder: Path, final: Path) -> None:
    """Write the focus mask and the starting maps, and their list, which names them where they will be: in `final`."""
    box, pixel, scale = _grid_and_scale(result, images)

    def write(name: str, data: np.ndarray, order: int) -> None:
        write_map(
            folder / name, DensityMap(resample(DensityMap(data, images.pixel_angstrom), box, pixel, order), pixel)
        )

    changing = np.any([region_of(images.profiles[index].difference) > 0.5 for index in images.real()], axis=0)
    edge = np.clip(ndimage.distance_transform_edt(~changing) / _MASK_EDGE_VOXELS, 0, 1)
    write(MASK_FILE, np.cos(np.pi / 2 * edge) ** 2, order=1)
    names = [f"{state_name(number)}.mrc" for number in next_states(result)]
    for name, index in zip(names, next_states(result).values()):
        write(name, scale * images.population_maps[index], order=3)
    write_star(folder / MAP_LIST_FILE, {"model_classes": {"rlnReferenceImage": [str(final / name) for name in names]}})


def _grid_and_scale(result: JumperResult, images: ImageEvidence) -> Tuple[int, float, float]:
    """The box and pixel size of the job's maps, and the factor that puts a working map on their grey scale."""
    if result.maps is None:
        return images.image_box_px, images.image_pixel_angstrom, 1.0
    source = result.maps.source
    largest = read_map(source.paths[result.maps.reference], source.pixel_angstrom)
    ours = np.average(images.population_maps, 0, [each.share for each in images.populations])
    theirs = resample(largest, len(ours), images.pixel_angstrom)
    inside = np.abs(theirs) > 0.2 * np.abs(theirs).max()  # a mask may have emptied the rest
    return largest.box_px, largest.pixel_angstrom, float(theirs[inside] @ ours[inside] / (ours[inside] @ ours[inside]))
