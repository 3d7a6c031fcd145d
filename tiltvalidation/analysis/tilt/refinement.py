"""The tilt-pair test at every iteration of a RELION refinement."""

import dataclasses
import math
import os
from pathlib import Path
from typing import Dict, Iterator, List, Optional, Sequence, Tuple, Union

import numpy as np

from tiltvalidation.analysis.align import progress_bar, summarise
from tiltvalidation.analysis.images import ParticleInput, load_map
from tiltvalidation.analysis.tilt.angles import validate_tilt
from tiltvalidation.analysis.tilt.maps import score_of, validate_alignments
from tiltvalidation.analysis.tilt.pair_alignment import (
    Preparation,
    align_share,
    join_shares,
    pair_options,
    prepare_pairs,
)
from tiltvalidation.analysis.workers import workers
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.mapper import Mapper
from tiltvalidation.core.matching.options import AlignOptions
from tiltvalidation.core.matching.reference import estimate_diameter
from tiltvalidation.core.matching.result import REFINEMENT_SOURCES, RefinementProgress, RefinementStep
from tiltvalidation.core.particles import Particles, number_names
from tiltvalidation.core.tilt.exposures import pair_exposures
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.io.images.layout import strip_format
from tiltvalidation.io.images.stacks import find_file
from tiltvalidation.io.output import AnyPath
from tiltvalidation.io.particles import read_particles
from tiltvalidation.io.relion.refinement import IterationMap, Refinement, read_refinement

_DEFAULTS = AlignOptions()
_ENOUGH_PAIRS = 0.5  # the share that must have been in the refinement for its angles to stand for all


def follow_refinement(
    untilted: ParticleInput,
    tilted: Optional[ParticleInput],
    job: Union[AnyPath, Sequence[AnyPath]],
    options: TiltOptions,
    align_options: AlignOptions = _DEFAULTS,
    source: Optional[str] = None,
    threads: Optional[int] = None,
    progress: bool = False,
    job_symmetry: bool = True,
) -> RefinementProgress:
    """Repeat the tilt-pair test at each iteration of a RELION refinement.

    Parameters
    ----------
    untilted, tilted : Particles or path
        The two exposures. If `tilted` is None, `untilted` holds both.
    job : path or sequence of path
        The refinement's folder, or those of several jobs that continue one another.
    options : TiltOptions
        The stage's tilt and axis in degrees, and the tolerances.
    align_options : AlignOptions, optional
        Any setting of the alignment that should not come from the data.
    source : {"maps", "angles"}, optional
        Whether to align the pairs to each iteration's maps, or to take the angles that it gave their images. By
        default the angles are used if the pairs were in the refinement.
    threads : int, optional
        By default all cores are used.
    progress : bool, optional
        Whether to show progress bars.
    job_symmetry : bool, optional
        By default the job's symmetry applies where the options have C1. If False, C1 is meant as it stands.

    Returns
    -------
    RefinementProgress
        The verdict, kappa, angular accuracy in degrees and B-factor in A^2 at each iteration.

    Raises
    ------
    InputError
        If a file cannot be read, the particles cannot be paired, or the job holds nothing to test.
    """
    if source not in (None, *REFINEMENT_SOURCES):
        raise InputError(f"Source is {source!r}: choose one of {', '.join(REFINEMENT_SOURCES)}.")
    refinement = read_refinement([Path(job)] if isinstance(job, (str, os.PathLike)) else [Path(each) for each in job])
    stated = pair_options(options, align_options)
    symmetry = refinement.symmetry if job_symmetry and stated.symmetry == "C1" else stated.symmetry
    options = dataclasses.replace(options, symmetry=symmetry, diameter_angstrom=stated.diameter_angstrom)
    maps = [(iteration.number, each) for iteration in refinement.iterations for each in iteration.maps]
    named = None if tilted is None else _read_names(tilted)
    first, second, partners = pair_exposures(_read_names(untilted), named, options)
    pair, n_pairs = [first.take(partners.untilted_row), second.take(partners.tilted_row)], len(partners.untilted_row)

    n_refined = 0 if source == "maps" else _refined_pair(pair, refinement.iterations[-1].data_file)[0].count
    source = source or ("angles" if n_refined >= _ENOUGH_PAIRS * n_pairs else "maps")
    steps: List[RefinementStep] = []
    pixel = None
    # The last map's diameter and pixel size serve all iterations, so that their B-factors can be compared.
    if source == "angles":
        if not n_refined:
            raise InputError(f"{refinement.root} refined no pair of {first.source}: follow it by its maps instead.")
        if maps and not options.diameter_angstrom:
            diameter = estimate_diameter(load_map(maps[-1][1].path, stated))
            options = dataclasses.replace(options, diameter_angstrom=diameter)
        steps, n_pairs = list(_from_angles(pair, refinement, options, progress)), n_refined
    elif maps:
        with workers(threads) as run:
            last = prepare_pairs(untilted, tilted, [maps[-1][1].path], options, align_options, run)
            [reference], [given], [findings] = last.references, last.given_pixels_angstrom, last.exposures[0].findings
            pixel = summarise(first, reference, given, findings, stated).map_pixel
            options = dataclasses.replace(options, diameter_angstrom=reference.diameter_angstrom)
            fixed = dataclasses.replace(align_options, map_pixel_angstrom=reference.pixel_angstrom)
            prepared = prepare_pairs(untilted, tilted, [each.path for _, each in maps], options, fixed, run, progress)
            steps = list(_from_maps(prepared, maps, run, progress))
    if not steps:
        raise InputError(f"{refinement.root} has written no {source} yet, or they were removed: give a fuller job.")
    inputs = {"untilted": first.source, "tilted": second.source, "job": str(refinement.root)}
    return RefinementProgress(inputs, options, pair_options(options, align_options), source, n_pairs, steps, pixel)


def _read_names(given: ParticleInput) -> Particles:
    return given if isinstance(given, Particles) else read_particles(Path(given).absolute(), poses=False)


def _from_maps(
    prepared: Preparation, maps: Sequence[Tuple[int, IterationMap]], run: Mapper, progress: bool
) -> Iterator[RefinementStep]:
    alignments = join_shares(prepared, [align_share(prepared, run, progress=progress)])
    for (number, each), aligned in zip(maps, alignments):
        result = validate_alignments(aligned, prepared.partners, prepared.options)
        score = score_of(result, each.path.name, str(each.path))
        yield RefinementStep(number, each.series, each.resolution_angstrom, score)


def _from_angles(
    pair: Sequence[Particles], refinement: Refinement, options: TiltOptions, progress: bool
) -> Iterator[RefinementStep]:
    """Iteration 0 is left out: its angles are the input's."""
    iterations = [iteration for iteration in refinement.iterations if iteration.number]
    options = dataclasses.replace(options, pairing="rows")
    with progress_bar(len(iterations), progress, "Testing", "iteration") as bar:
        for iteration in iterations:
            first, second = _refined_pair(pair, iteration.data_file)
            score = score_of(validate_tilt(first, second, options), iteration.data_file.name, str(iteration.data_file))
            resolution = min((each.resolution_angstrom for each in iteration.maps), default=math.nan)
            yield RefinementStep(iteration.number, "all", resolution, score)
            bar.update()


def _refined_pair(pair: Sequence[Particles], data_file: Path) -> List[Particles]:
    """Those pairs of which both images are in the data file, with its orientations."""
    refined = read_particles(data_file, poses=None)
    if refined.rotations is None or any(each.images is None for each in (refined, *pair)):
        return [each.take(np.arange(0)) for each in pair]
    numbers: Dict[str, int] = {}
    wanted = [_image_keys(each, numbers, add=True) for each in pair]
    keys, first_rows = np.unique(_image_keys(refined, numbers, add=False), return_index=True)
    both = np.flatnonzero(np.isin(wanted, keys).all(axis=0))
    return [
        dataclasses.replace(
            each.take(both), program="relion", rotations=refined.rotations[first_rows[np.searchsorted(keys, own[both])]]
        )
        for each, own in zip(pair, wanted)
    ]


def _image_keys(particles: Particles, numbers: Dict[str, int], add: bool) -> np.ndarray:
    """A number for each image, from its stack's number among the known files; negative for any other stack."""
    assert particles.images is not None
    names, index = number_names(particles.images.stacks)
    paths = [_locate(str(name), particles.source) for name in names]
    stacks = [numbers.setdefault(path, len(numbers)) if add else _recognise(path, numbers) for path in paths]
    return np.array(stacks, np.int64)[index] * 2**32 + particles.images.indices


def _locate(name: str, source: str) -> str:
    try:
        return os.path.realpath(find_file(name, source))
    except InputError:
        return str(strip_format(name))


def _recognise(path: str, numbers: Dict[str, int]) -> int:
    """Scipion refines through links that it then removes, so a stack that is gone is known by its name, if unique."""
    if path in numbers or Path(path).exists():
        return numbers.get(path, -1)
    namesakes = [number for known, number in numbers.items() if Path(known).stem == Path(path).stem]
    return namesakes[0] if len(namesakes) == 1 else -1
