"""A job's class maps: reads and compares them, and writes the merged maps and the difference maps."""

from pathlib import Path
from typing import Callable, Dict, Iterable, List, Optional, Sequence, Tuple

import numpy as np
from scipy import ndimage
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from tiltvalidation.analysis.workers import workers
from tiltvalidation.core.density import DensityMap, downsample
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.jumpers.maps.evidence import compare, plain_difference, weigh_maps
from tiltvalidation.core.jumpers.maps.frame import Frame, build_frame, largest_box
from tiltvalidation.core.jumpers.maps.group_register import motion_of, motions_within
from tiltvalidation.core.jumpers.maps.registration import Motion, move
from tiltvalidation.core.jumpers.maps.result import MapEvidence, MapSource
from tiltvalidation.core.jumpers.maps.window import SMALLEST_BOX_PX, choose_window
from tiltvalidation.core.jumpers.options import group_name
from tiltvalidation.io.images.mrc import read_map, write_map

DIFFERENCE_FOLDER = "differences"
LARGEST_DIFFERENCE_PX = 200


def weigh_class_maps(
    source: MapSource, sizes: np.ndarray, threads: Optional[int] = None, progress: bool = False
) -> Optional[MapEvidence]:
    """Compare the maps of the classes that have particles; None if there is none. `sizes` (K,) counts the particles."""
    particles = {number: int(sizes[number - 1]) for number in source.paths if sizes[number - 1]}
    if not particles:
        return None
    with workers(threads) as parallel:

        def each(work: Callable, items: Sequence) -> Iterable:
            shown = progress and len(items) > 100
            return tqdm(parallel(work, items), "Comparing maps", len(items), unit="pair", disable=not shown)

        return weigh_maps(source, *_read_frame(source, particles), each)


def group_map_name(number: int) -> str:
    """The file of the merged map of a group, counted from 1."""
    return f"{group_name(number)}.mrc"


def write_class_maps(maps: MapEvidence, groups: List[List[int]], folder: Path) -> None:
    """Write each group's merged map, and the difference maps of the pairs that the report shows."""
    for number, group in enumerate(groups, 1):
        if motions_within(maps, group):
            write_map(folder / group_map_name(number), _merged_map(maps, group))
    if not maps.differences:
        return
    particles = {each.number: each.particles for each in maps.classes}
    (folder / DIFFERENCE_FOLDER).mkdir()
    with threadpool_limits(1):
        frame, plain = _read_frame(maps.source, particles, {each.number: motion_of(each) for each in maps.classes})
        for first, second in (shown.classes for shown in maps.differences):
            stem = folder / DIFFERENCE_FOLDER / f"class_{first:02d}_minus_{second:02d}"
            published = plain_difference(plain[first].data, plain[second].data)
            write_map(f"{stem}_paper.mrc", DensityMap(published, plain[first].pixel_angstrom))
            write_map(f"{stem}.mrc", _difference_map(frame, (first, second), plain[first]))


def _read_frame(
    source: MapSource, particles: Dict[int, int], known: Optional[Dict[int, Motion]] = None
) -> Tuple[Frame, Dict[int, DensityMap]]:
    """The working maps, and each class's whole map on a small box. Only two maps are held at full size at a time."""
    numbers = sorted(particles, key=lambda number: (-particles[number], number))
    first = read_map(source.paths[numbers[0]], source.pixel_angstrom)
    if first.box_px < SMALLEST_BOX_PX:
        raise InputError(
            f"{first.source} is only {first.box_px} pixels wide, and comparing maps needs {SMALLEST_BOX_PX}: "
            "turn off the comparison of class maps."
        )
    window = choose_window(source, first, _read_mask(source.mask_path, first) if source.mask_path else None)
    box, cut, plain = largest_box(len(numbers)), {}, {}
    for number in numbers:
        density = first if number == numbers[0] else _read_like(source.paths[number], first)
        cut[number] = plain[number] = downsample(density, box)
        if window.width_px < density.box_px:
            cut[number] = downsample(DensityMap(window.cut(density.data), first.pixel_angstrom), box)
    return build_frame(source, window, cut, particles, known), plain


def _read_like(path: str, first: DensityMap) -> DensityMap:
    density = read_map(path, first.pixel_angstrom)
    if density.box_px != first.box_px:
        raise InputError(
            f"{path} is {density.box_px} pixels wide, but {first.source} is {first.box_px}: "
            "give class maps and a mask of one box size."
        )
    return density


def _read_mask(path: str, first: DensityMap) -> np.ndarray:
    mask = _read_like(path, first).data
    if mask.min() < -0.1 or not 0.5 < mask.max() < 1.1:
        raise InputError(f"{path} runs from {mask.min():.3g} to {mask.max():.3g}: give a mask that runs from 0 to 1.")
    return mask


def _merged_map(maps: MapEvidence, group: List[int]) -> DensityMap:
    """The mean of the members' maps, weighted by particles, in the register of the largest and on the job's box."""
    motions = motions_within(maps, group)
    particles = {each.number: each.particles for each in maps.classes if each.number in motions}
    total, pixel = np.zeros((), np.float32), maps.source.pixel_angstrom
    for number, motion in motions.items():
        density = read_map(maps.source.paths[number], pixel)
        pixel = density.pixel_angstrom
        moved = move(density.data, motion.scaled(1 / (density.box_px * pixel)))
        total = total + moved * (particles[number] / sum(particles.values()))
    return DensityMap(total, density.pixel_angstrom)


def _difference_map(frame: Frame, pair: Tuple[int, int], whole: DensityMap) -> DensityMap:
    """In standard deviations of its noise, and laid over the job's box so that it fits the first class's own map."""
    difference, scores = compare(frame, pair)
    sigma = move(scores.peak.sigma * difference.inside, difference.first.motion.inverse())
    width = whole.box_px * whole.pixel_angstrom
    if np.isclose(width, frame.width_angstrom):
        return DensityMap(sigma, frame.pixel_angstrom)
    box = min(2 * round(width / frame.pixel_angstrom / 2), LARGEST_DIFFERENCE_PX)
    step = width / box / frame.pixel_angstrom
    corner = frame.box_px // 2 - frame.centre_angstrom[::-1] / frame.pixel_angstrom - step * (box // 2)
    return DensityMap(ndimage.affine_transform(sigma, step * np.eye(3), corner, (box,) * 3), width / box)
