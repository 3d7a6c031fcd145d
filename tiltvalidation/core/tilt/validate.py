"""Tilt-pair validation from end to end: pair, measure, judge and describe."""

import dataclasses
from typing import Dict, Optional

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.geometry import symmetry_operators
from tiltvalidation.core.particles import Particles
from tiltvalidation.core.sphere.fisher import MIN_DIRECTIONS, check_directions
from tiltvalidation.core.sphere.vectors import POLE, vector_from_direction, vectors_from_angles
from tiltvalidation.core.symmetry_names import possible_settings
from tiltvalidation.core.tilt.describe import Origin, describe
from tiltvalidation.core.tilt.directions import Directions
from tiltvalidation.core.tilt.measure import measure
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.core.tilt.pairing import distinct_directions, distinct_pairs, pair_keys
from tiltvalidation.core.tilt.result import Pairing, Partners, TiltResult
from tiltvalidation.core.tilt.sources import PosePairs, TablePairs
from tiltvalidation.core.tilt.verdict import expected_direction


def validate_particles(
    untilted: Particles, tilted: Particles, partners: Partners, options: TiltOptions, inputs: Dict[str, str]
) -> TiltResult:
    """From two sets whose orientations were found independently, against the same map."""
    first, second, pairing = partners.untilted_row, partners.tilted_row, partners.pairing
    before, after = _orientations(untilted)[first], _orientations(tilted)[second]
    names = f"{untilted.source} and {tilted.source}"
    if np.abs(before - after).max() < 1e-6:
        raise InputError(
            f"{names} hold identical orientations, as if one file were given twice: give the untilted and the tilted "
            "particles, each aligned on its own."
        )
    programs = (untilted.program, tilted.program)
    settings = list(dict.fromkeys(name for one in programs for name in possible_settings(options.symmetry, one)))
    keys = pair_keys(untilted.images, tilted.images, first, second)
    kept = distinct_pairs(before, after, [symmetry_operators(name) for name in settings], keys)
    if len(kept) < MIN_DIRECTIONS:
        raise InputError(
            f"The {len(first)} pairs of {names} are identical copies of only {len(kept)}: at least {MIN_DIRECTIONS} "
            "different pairs are needed. Check that the particles were aligned."
        )
    sources = [PosePairs(before[kept], after[kept], symmetry_operators(name)) for name in settings]
    named, rows = (tilted, second) if untilted.micrographs is None else (untilted, first)
    origin = Origin(
        inputs=inputs,
        pairing=dataclasses.replace(pairing, n_duplicates=len(first) - len(kept)),
        untilted_row=first[kept],
        tilted_row=second[kept],
        micrographs=_take(named.micrographs, rows[kept]),
        settings=settings,
        keys=_take(keys, kept),
        beams=before[kept, 2],
    )
    return describe(measure(sources, origin.micrograph, options.significance, options.seed), origin, options)


def validate_table(directions: Directions, options: TiltOptions, inputs: Dict[str, str]) -> TiltResult:
    """From the tilts that another program found. Its twists are passed on, but are not used as evidence."""
    vectors = vectors_from_angles(directions.tilt_deg, directions.axis_deg)
    check_directions(vectors, directions.source)
    kept = distinct_directions(vectors)
    check_directions(vectors[kept], f"{directions.source}, without its repeated rows,")
    expected = expected_direction(options)
    favoured = POLE if expected is None else vector_from_direction(expected)
    source = TablePairs(vectors[kept], len(symmetry_operators(options.symmetry)), favoured)
    origin = Origin(
        inputs=inputs,
        pairing=Pairing("table", 0, 0, n_duplicates=len(vectors) - len(kept)),
        untilted_row=kept,
        tilted_row=kept,
        micrographs=_take(directions.micrographs, kept),
        settings=[options.symmetry],
        twist_deg=_take(directions.twist_deg, kept),
        out_of_plane_deg=_take(directions.out_of_plane_deg, kept),
    )
    return describe(measure([source], origin.micrograph, options.significance, options.seed), origin, options)


def _orientations(particles: Particles) -> np.ndarray:
    if particles.rotations is None:
        raise InputError(f"{particles.source} holds no 3D orientations: align it first, or give a map to align it to.")
    if not np.isfinite(particles.rotations).all():
        raise InputError(f"{particles.source} holds an angle that is not a finite number: remove that particle.")
    return particles.rotations


def _take(values: Optional[np.ndarray], rows: np.ndarray) -> Optional[np.ndarray]:
    return None if values is None else values[rows]
