"""Checks partners that ids or row order propose, against their micrographs and the places where they were picked."""

from typing import List, Optional, Sequence, Tuple

import numpy as np

from tiltvalidation.core.particles import Particles, number_names
from tiltvalidation.core.tilt.picks.fields import Field, rows_by_number
from tiltvalidation.core.tilt.picks.geometry import Area
from tiltvalidation.core.tilt.picks.search import MIN_PICKS

_LARGEST_RESIDUAL = 0.15  # in widths of a micrograph: twice what thick ice gives at 45 degrees, and a third of chance
_MOSTLY = 0.8  # the share of the pairs that must agree, for micrographs to count as partners


def same_micrographs(untilted: Particles, tilted: Particles, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair, whether each of its two micrographs is the usual partner of the other."""
    assert untilted.micrographs is not None and tilted.micrographs is not None
    own, other = number_names(untilted.micrographs[first])[1], number_names(tilted.micrographs[second])[1]
    _, examples, couple, counts = np.unique(own * len(first) + other, True, True, True)
    usual = np.ones(len(counts), bool)
    for micrograph in (own[examples], other[examples]):
        order = np.argsort(-counts, kind="stable")
        usual &= np.isin(np.arange(len(counts)), order[np.unique(micrograph[order], return_index=True)[1]])
    return usual[couple]


def mend_by_micrographs(untilted: Particles, tilted: Particles) -> Optional[Tuple[np.ndarray, np.ndarray]]:
    """New partners for rows that have slipped against each other, as when each file has lost another row.

    Micrographs with equal counts are paired in row order, and the others are left out. None if no row has slipped,
    or if the names do not tell.
    """
    if untilted.micrographs is None or tilted.micrographs is None:
        return None
    rows = np.arange(untilted.count)
    usual = same_micrographs(untilted, tilted, rows, rows)
    if usual.all() or usual.mean() < _MOSTLY:
        return None
    own, other = number_names(untilted.micrographs)[1], number_names(tilted.micrographs)[1]
    own_rows, other_rows = rows_by_number(own), rows_by_number(other)
    couples = [(own_rows[i], other_rows[j]) for i, j in np.unique(np.column_stack([own, other])[usual], axis=0)]
    whole = [couple for couple in couples if len(couple[0]) == len(couple[1])]
    if 2 * sum(len(first) for first, _ in whole) < len(rows):
        return None
    first, second = (np.concatenate(side) for side in zip(*whole))
    return np.sort(first), second[np.argsort(first)]


def check_places(
    sets: Sequence[Particles], fields: Sequence[Field], first: np.ndarray, second: np.ndarray
) -> Tuple[np.ndarray, List[Area]]:
    """For each pair, whether its two picks can be one particle; and the areas that have enough pairs to show it."""
    field_of, pick_of = ([np.empty(one.count, int) for one in sets] for _ in range(2))
    for index, field in enumerate(fields):
        field_of[field.side][field.rows], pick_of[field.side][field.rows] = index, np.arange(len(field.rows))
    fits, areas = same_micrographs(sets[0], sets[1], first, second), []
    usual = np.flatnonzero(fits)
    for pairs in (usual[rows] for rows in rows_by_number(field_of[0][first[usual]]) if len(rows) >= MIN_PICKS):
        own, other = first[pairs], second[pairs]
        couple = fields[field_of[0][own[0]]], fields[field_of[1][other[0]]]
        area = Area(*couple, pick_of[0][own], pick_of[1][other], np.ones(len(pairs)))
        near = np.hypot(*area.residuals.T) < _LARGEST_RESIDUAL
        fits[pairs] = near & (near.mean() >= _MOSTLY)
        if near.all() and np.linalg.det(area.affine[1:]) > 0:
            areas.append(area)
    return fits, areas
