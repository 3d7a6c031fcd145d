"""Whether two classifications are of the same particles, and which row of one is which row of the other."""

from typing import NamedTuple, Optional

import numpy as np

from tiltvalidation.core.runs.matching import ABSENT

SHARED_SHARE = 0.5  # of the smaller run's particles, which the other must hold too
# Refining the CTF moves a defocus by a few hundred angstroms; those of unrelated micrographs differ by thousands.
SAME_DEFOCUS_ANGSTROM = 1000.0
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying by it keeps different numbers apart


class Identity(NamedTuple):
    """What tells a run's particles from others. Arrays are (N,), in the order of the run's result."""

    names: np.ndarray  # uint64, made from each image's name
    ids: Optional[np.ndarray]
    defocus_angstrom: Optional[np.ndarray]


def shared_rows(reference: Identity, other: Identity) -> Optional[np.ndarray]:
    """The other run's row for each particle of the reference, or ABSENT; None if the particles are different ones.

    Particles are matched by image name, or else by id, since Scipion gives the images new names for each run.
    Unrelated data sets can share both, so the defocus must agree too, where both runs give it.
    """
    keys = [(reference.names, other.names)] if reference.names.any() and other.names.any() else []
    if reference.ids is not None and other.ids is not None:
        keys.append((reference.ids, other.ids))
    for wanted, present in keys:
        rows = _find(_numbered(wanted), _numbered(present))
        shared = rows != ABSENT
        if shared.sum() < SHARED_SHARE * min(len(wanted), len(present)):
            continue
        if reference.defocus_angstrom is None or other.defocus_angstrom is None:
            return rows
        if _same_defocus(reference.defocus_angstrom[shared], other.defocus_angstrom[rows[shared]]):
            return rows
    return None


def _same_defocus(first: np.ndarray, second: np.ndarray) -> bool:
    """The values must be close, and much closer than those of different particles."""
    unrelated = np.median(np.abs(first - np.roll(second, len(second) // 2)))
    return bool(np.median(np.abs(first - second)) <= min(SAME_DEFOCUS_ANGSTROM, unrelated / 2))


def _numbered(keys: np.ndarray) -> np.ndarray:
    """Keys that tell apart the copies which symmetry expansion makes of a particle, by their order."""
    order = np.argsort(keys, kind="stable")
    in_order = keys[order]
    copy = np.empty(len(keys), np.uint64)
    copy[order] = np.arange(len(keys)) - np.searchsorted(in_order, in_order)
    return keys.astype(np.uint64) + copy * _MIXER


def _find(wanted: np.ndarray, present: np.ndarray) -> np.ndarray:
    _, places, rows = np.intersect1d(wanted, present, return_indices=True)
    found = np.full(len(wanted), ABSENT)
    found[places] = rows
    return found
