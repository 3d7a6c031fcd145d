"""The tilt-pair test at every iteration of a RELION refinement."""

import dataclasses
import math
import os
from pathlib import Path
from typing import Dict, Iterator, List, Optional, Sequence, Union

import numpy as np

from tiltvalidation.analysis.align import progress_bar
from tiltvalidation.analysis.images import ParticleInput, load_map
from tiltvalidation.analysis.tilt.angles import validate_tilt
from tiltvalidation.analysis.tilt.maps import score_of, validate_alignments
from tiltvalidation.analysis.tilt.pair_alignment import align_share, join_shares, pair_options, prepare_pairs
from tiltvalidation.analysis.workers import workers
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.matching.options import AlignOptions
from tiltvalidation.core.matching.reference import estimate_diameter
from tiltvalidation.core.matching.result import REFINEMENT_SOURCES, RefinementProgress, RefinementStep
from tiltvalidation.core.particles import Particles
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.core.tilt.pairing import number_names, pair_particles
from tiltvalidation.io.images.layout import strip_format
from tiltvalidation.io.images.stacks import find_file
from tiltvalidation.io.output import AnyPath
from tiltvalidation.io.particles import read_particles
from tiltvalidation.io.relion.refinement import Refinement, read_refinement

_DEFAULTS = AlignOptions()
_ENOUGH_PAIRS = 0.5  # the share that must have been in the refinement for its angles to stand for all


def follow_refinement(
    untilted: ParticleInput,
    tilted: ParticleInput,
    job: Union[AnyPath, Sequence[AnyPath]],
    options: TiltOptions,
    align_options: AlignOptions = _DEFAULTS,
    source: Optional[str] = None,
    threads: Optional[int] = None,
    progress: bool = False,
) -> RefinementProgress:
    """Test each iteration by aligning the pairs to its "maps", or by the "angles" that it gave their images.

    By default the angles are used if the pairs were in the refinement. Several jobs continue one another. The
    job's symmetry applies unless the options state one.
    """
    if source not in (None, *REFINEMENT_SOURCES):
        raise InputError(f"Source is {source!r}: choose one of {', '.join(REFINEMENT_SOURCES)}.")
    refinement = read_refinement([Path(job)] if isinstance(job, (str, os.PathLike)) else [Path(each) for each in job])
    options = _with_job_defaults(options, align_options, refinement)
    first, second = (each if isinstance(each, Particles) else _read_names(each) for each in (untilted, tilted))
    first_rows, second_rows, _ = pair_particles(first, second, options.pairing)
    pair, n_pairs = [first.take(first_rows), second.take(second_rows)], len(first_rows)

    n_refined = 0 if source == "maps" else _refined_pair(pair, refinement.iterations[-1].data_file)[0].count
    source = source or ("angles" if n_refined >= _ENOUGH_PAIRS * n_pairs else "maps")
    if source == "maps":
        steps = _from_maps([untilted, tilted], refinement, options, align_options, threads, progress)
    elif n_refined:
        steps, n_pairs = list(_from_angles(pair, refinement, options, progress)), n_refined
    else:
        raise InputError(f"{refinement.root} refined no pair of {first.source}: follow it by its maps instead.")
    if not steps:
        raise InputError(f"{refinement.root} has written no {source} yet, or they were removed: give a fuller job.")
    inputs = {"untilted": first.source, "tilted": second.source, "job": str(refinement.root)}
    return RefinementProgress(inputs, options, pair_options(options, align_options), source, n_pairs, steps)


def _read_names(path: AnyPath) -> Particles:
    return read_particles(Path(path).absolute(), poses=False)


def _with_job_defaults(options: TiltOptions, align_options: AlignOptions, refinement: Refinement) -> TiltOptions:
    """One diameter, the last map's, serves all iterations, so that their B-factors can be compared."""
    stated = pair_options(options, align_options)
    maps = [each.path for iteration in refinement.iterations for each in iteration.maps]
    diameter = stated.diameter_angstrom or (estimate_diameter(load_map(maps[-1], stated)) if maps else None)
    symmetry = refinement.symmetry if stated.symmetry == "C1" else stated.symmetry
    return dataclasses.replace(options, symmetry=symmetry, diameter_angstrom=diameter)


def _from_maps(
    pair: Sequence[ParticleInput],
    refinement: Refinement,
    options: TiltOptions,
    align_options: AlignOptions,
    threads: Optional[int],
    progress: bool,
) -> List[RefinementStep]:
    maps = [(iteration.number, each) for iteration in refinement.iterations for each in iteration.maps]
    if not maps:
        return []
    with workers(threads) as run:
        prepared = prepare_pairs(pair, [each.path for _, each in maps], options, align_options, run, progress)
        alignments = join_shares(prepared, [align_share(prepared, run, progress=progress)])
    return [
        RefinementStep(
            number,
            each.series,
            each.resolution_angstrom,
            score_of(validate_alignments(aligned, options), each.path.name, str(each.path)),
        )
        for (number, each), aligned in zip(maps, alignments)
    ]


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
