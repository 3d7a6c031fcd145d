"""From the particles that the user gives to two exposures and the partners between them."""

import contextlib
import dataclasses
import fnmatch
from typing import List, Optional, Sequence, Tuple

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.particles import Particles, number_names
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.core.tilt.pairing import pair_particles
from tiltvalidation.core.tilt.picks.check import check_places, mend_by_micrographs, same_micrographs
from tiltvalidation.core.tilt.picks.describe import describe_geometry
from tiltvalidation.core.tilt.picks.fields import Field, has_places, split_fields
from tiltvalidation.core.tilt.picks.geometry import Area, measure_motion
from tiltvalidation.core.tilt.picks.order import contradicts, put_in_order
from tiltvalidation.core.tilt.picks.search import MIN_PICKS, find_areas
from tiltvalidation.core.tilt.result import Pairing, Partners

_NEARLY_ALL = 0.98  # of proposed pairs must fit their picks. The rest can then do no harm, as outliers
_MORE_THAN_CHANCE = 0.15  # rows that only follow the micrographs get one pair right on each


def pair_exposures(
    untilted: Particles, tilted: Optional[Particles], options: TiltOptions
) -> Tuple[Particles, Particles, Partners]:
    """Find which particles of two exposures are the same. Their images and orientations play no part.

    Partners are taken from shared ids or from row order if the coordinates bear that out, and else are found from
    the coordinates.

    Parameters
    ----------
    untilted : Particles
        The particles of the untilted exposure or, if `tilted` is None, of both.
    tilted : Particles or None
        The particles of the tilted exposure.
    options : TiltOptions
        `pairing` and `untilted_pattern` apply. The stated tilt and axis, in degrees, are tried first.

    Returns
    -------
    untilted, tilted : Particles
        The two sets as they were given, or the two parts of one set.
    partners : Partners
        The rows of each pair in those two, and how they were found.

    Raises
    ------
    InputError
        If no partners can be found, as when the exposures show different areas.
    """
    pattern = options.untilted_pattern
    if tilted is not None:
        if pattern and not (_matches(untilted, pattern).all() and not _matches(tilted, pattern).any()):
            raise InputError(
                f"The pattern {pattern!r} must match every micrograph of {untilted.source} and none of "
                f"{tilted.source}: give the untilted particles first, or leave the pattern out."
            )
        return untilted, tilted, _pair_two(untilted, tilted, options)
    if not pattern:
        return _pair_one(untilted, options)
    chosen = _matches(untilted, pattern)
    if chosen.all() or not chosen.any():
        raise InputError(
            f"The pattern {pattern!r} matches {'every' if chosen.any() else 'no'} micrograph of {untilted.source}: "
            "give a part of the name that only the untilted ones have, such as _0deg."
        )
    rows = [np.flatnonzero(chosen), np.flatnonzero(~chosen)]
    first, second = (untilted.take(own) for own in rows)
    partners = _pair_two(first, second, options)
    order = "pattern" if partners.pairing.order == "given" else partners.pairing.order
    return first, second, _amended(partners, order=order, input_rows=rows)


def _matches(particles: Particles, pattern: str) -> np.ndarray:
    """For each particle, whether the pattern is found in its micrograph's name."""
    if particles.micrographs is None:
        raise InputError(f"{particles.source} names no micrographs, so the pattern {pattern!r} cannot be applied.")
    names, index = number_names(particles.micrographs)
    return np.array([fnmatch.fnmatchcase(name, f"*{pattern}*") for name in names])[index]


def _amended(partners: Partners, **changes: object) -> Partners:
    return dataclasses.replace(partners, pairing=dataclasses.replace(partners.pairing, **changes))  # type: ignore[arg-type]


def _pair_two(untilted: Particles, tilted: Particles, options: TiltOptions) -> Partners:
    sets = untilted, tilted
    if options.pairing != "coordinates" and not all(map(has_places, sets)):
        return _pair_without_places(untilted, tilted, options)
    fields, width_px = _fields(sets)
    proposed = None
    if options.pairing in ("ids", "rows"):
        proposed = Partners(*pair_particles(untilted, tilted, options.pairing))
    elif options.pairing == "auto":
        with contextlib.suppress(InputError):
            proposed = Partners(*pair_particles(untilted, tilted))
    if proposed is not None:
        fits, areas = check_places(sets, fields, proposed.untilted_row, proposed.tilted_row)
        if fits.mean() >= _NEARLY_ALL:
            return _with_geometry(proposed, areas, fields, width_px, options)
        if options.pairing != "auto":
            return _amended(proposed, n_misplaced=int((~fits).sum()))

    areas = find_areas(fields, options.tilt_deg, options.axis_deg)
    if areas:
        areas = [area.exchanged() if area.first.side else area for area in areas]
        partners = _with_geometry(_partners(areas, sets), areas, fields, width_px, options)
        # Rows that are right in part have slipped. If none is right, they were never meant to pair the particles.
        slipped = proposed is not None and _share_in_common(proposed, partners, untilted.count) > _MORE_THAN_CHANCE
        return _amended(partners, mended=bool(slipped))
    if proposed is not None and same_micrographs(*sets, proposed.untilted_row, proposed.tilted_row).all():
        return _amended(proposed, n_misplaced=int((~fits).sum()))
    raise _unrelated(f"{untilted.source} and {tilted.source}", fields)


def _pair_without_places(untilted: Particles, tilted: Particles, options: TiltOptions) -> Partners:
    partners = Partners(*pair_particles(untilted, tilted, options.pairing))
    rows = mend_by_micrographs(untilted, tilted) if partners.pairing.method == "rows" else None
    if rows is None:
        return partners
    lost = untilted.count - len(rows[0])
    return Partners(*rows, Pairing("micrographs", lost, lost, n_duplicates=0, mended=True))


def _pair_one(both: Particles, options: TiltOptions) -> Tuple[Particles, Particles, Partners]:
    if options.pairing in ("ids", "rows"):
        raise InputError(f"To pair {both.source} by {options.pairing}, give the pattern of its untilted micrographs.")
    fields, width_px = _fields([both])
    areas = find_areas(fields, options.tilt_deg, options.axis_deg)
    if not areas:
        raise _unrelated(both.source, fields)
    areas, sure = put_in_order(areas, options.tilt_deg)
    rows = [np.sort(np.concatenate(own)) for own in zip(*((area.first.rows, area.second.rows) for area in areas))]
    untilted, tilted = (both.take(own) for own in rows)
    found = _partners(areas, (untilted, tilted))
    partners = Partners(rows[0].searchsorted(found.untilted_row), rows[1].searchsorted(found.tilted_row), found.pairing)
    geometry = describe_geometry(areas, measure_motion(areas), len(fields), width_px)
    order = "geometry" if sure else "unknown"
    return untilted, tilted, _amended(partners, order=order, geometry=geometry, input_rows=rows)


def _fields(sets: Sequence[Particles]) -> Tuple[List[Field], float]:
    for one in sets:
        if not has_places(one):
            raise InputError(
                f"{one.source} does not say on which micrograph and where each particle was picked, so partners "
                "cannot be found in it: give a file with micrograph names and coordinates, or two files in which "
                "partners share a row or an id."
            )
    return split_fields(sets)


def _partners(areas: Sequence[Area], sets: Sequence[Particles]) -> Partners:
    first = np.concatenate([area.first.rows[area.first_picks] for area in areas])
    second = np.concatenate([area.second.rows[area.second_picks] for area in areas])
    pairing = Pairing("coordinates", sets[0].count - len(first), sets[1].count - len(first), n_duplicates=0)
    return Partners(np.sort(first), second[np.argsort(first)], pairing)


def _with_geometry(
    partners: Partners, areas: Sequence[Area], fields: Sequence[Field], width_px: float, options: TiltOptions
) -> Partners:
    if not areas:
        return partners
    motion = measure_motion(areas)
    order = "contradicted" if contradicts(motion, options.tilt_deg) else "given"
    return _amended(partners, order=order, geometry=describe_geometry(areas, motion, len(fields), width_px))


def _share_in_common(proposed: Partners, found: Partners, n_untilted: int) -> float:
    partner = np.full(n_untilted, -1)
    partner[proposed.untilted_row] = proposed.tilted_row
    return float((partner[found.untilted_row] == found.tilted_row).mean())


def _unrelated(source: str, fields: Sequence[Field]) -> InputError:
    usable = sum(len(field.rows) >= MIN_PICKS for field in fields)
    return InputError(
        f"No two of the {len(fields):,} micrographs of {source} show the same area: their picks do not match at any "
        f"tilt ({usable:,} have the {MIN_PICKS} picks that a match needs). Check that both exposures of each area are "
        "there, with coordinates at the same binning and not flipped or turned. If partners share a row or an id, set "
        "the pairing to rows or ids."
    )
