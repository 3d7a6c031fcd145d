"""Which untilted particle goes with which tilted one, and which pairs only repeat another."""

import hashlib
from typing import Optional, Sequence, Tuple

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.particles import Images, Particles, number_names
from tiltvalidation.core.sphere.fisher import MIN_DIRECTIONS
from tiltvalidation.core.tilt.result import Pairing

_MIN_OVERLAP = 0.5  # of the smaller set; fewer shared ids look like two numberings that overlap by accident
_SAME_POSE = 2e-3  # radians: about 0.1 degrees, well above the rounding of angles in files
_MIXERS = np.random.default_rng(0).integers(2**63, size=12, dtype=np.uint64) * np.uint64(2) + np.uint64(1)
_PROBE = np.sin(np.arange(1, 10)).reshape(3, 3)  # any matrix that favours no symmetry mate


def pair_particles(
    untilted: Particles, tilted: Particles, method: str = "auto"
) -> Tuple[np.ndarray, np.ndarray, Pairing]:
    """The row of each pair in either set, in the untilted set's order. `method` is "auto", "ids" or "rows"."""
    if method == "auto":
        shared = untilted.ids is not None and tilted.ids is not None and np.isin(untilted.ids, tilted.ids).any()
        method = "ids" if shared else "rows"
    first, second = _by_rows(untilted, tilted) if method == "rows" else _by_ids(untilted, tilted)
    if len(first) < MIN_DIRECTIONS:
        raise InputError(
            f"{untilted.source} and {tilted.source} give {len(first)} pairs: at least {MIN_DIRECTIONS} are needed."
        )
    return first, second, Pairing(method, untilted.count - len(first), tilted.count - len(second), n_duplicates=0)


def pair_keys(
    untilted: Optional[Images], tilted: Optional[Images], first: np.ndarray, second: np.ndarray
) -> Optional[np.ndarray]:
    """A hash of each pair's two images; None if they are unknown, or the names do not tell particles apart."""
    if untilted is None or tilted is None:
        return None
    parts = [
        part[rows].astype(np.uint64)
        for images, rows in ((untilted, first), (tilted, second))
        for part in (_hash_names(images.stacks), images.indices)
    ]
    keys = _mix(np.column_stack(parts))
    return keys if (keys != keys[0]).any() else None


def distinct_pairs(
    untilted: np.ndarray, tilted: np.ndarray, groups: Sequence[np.ndarray], keys: Optional[np.ndarray]
) -> np.ndarray:
    """The rows that repeat no earlier one: in both images, or in both orientations under any of these symmetries."""
    rows = np.arange(len(untilted)) if keys is None else _first_rows(keys)
    for operators in groups:
        poses = np.column_stack([_canonical(rotations, operators) for rotations in (untilted, tilted)]) / _SAME_POSE
        for shift in (0.13, 0.38, 0.63, 0.88):  # rounding may part two copies in one grid, but hardly in all
            rows = rows[_first_rows(_mix(np.floor(poses[rows] + shift).astype(np.int64).view(np.uint64)))]
    return rows


def distinct_directions(vectors: np.ndarray) -> np.ndarray:
    """The rows to keep of a table in which every direction may be repeated, as after symmetry expansion.

    Directions that coincide here and there are kept, since rounding does that to independent pairs.
    """
    keys = _mix(np.rint(vectors * 1e9).astype(np.int64).view(np.uint64))
    copies = np.gcd.reduce(np.unique(keys, return_counts=True)[1])
    return np.sort(np.argsort(keys, kind="stable")[::copies])


def _by_rows(untilted: Particles, tilted: Particles) -> Tuple[np.ndarray, np.ndarray]:
    if untilted.count != tilted.count:
        raise InputError(
            f"{untilted.source} has {untilted.count} particles and {tilted.source} has {tilted.count}, so row order "
            "cannot pair them: give both the same particles in the same order, ids that partners share, or "
            "their micrographs and coordinates."
        )
    return np.arange(untilted.count), np.arange(tilted.count)


def _by_ids(untilted: Particles, tilted: Particles) -> Tuple[np.ndarray, np.ndarray]:
    _, first, second = np.intersect1d(_unique_ids(untilted), _unique_ids(tilted), True, return_indices=True)
    if len(first) < _MIN_OVERLAP * min(untilted.count, tilted.count):
        raise InputError(
            f"{untilted.source} ({untilted.count} particles) and {tilted.source} ({tilted.count}) share only "
            f"{len(first)} ids, so these may not mark partners: set the pairing to rows if the rows correspond, or "
            "keep only particles that have a partner."
        )
    order = np.argsort(first)
    return first[order], second[order]


def _unique_ids(particles: Particles) -> np.ndarray:
    if particles.ids is None:
        raise InputError(f"{particles.source} states no particle ids: set the pairing to rows if the rows correspond.")
    ids, counts = np.unique(particles.ids, return_counts=True)
    if (counts > 1).any():
        raise InputError(
            f"{particles.source} has the id {ids[counts.argmax()]} in {counts.max()} rows, so ids cannot pair it: "
            "keep one row a particle (undo any symmetry expansion), or set the pairing to rows if the rows correspond."
        )
    return particles.ids


def _canonical(rotations: np.ndarray, operators: np.ndarray) -> np.ndarray:
    """Six numbers for each orientation that are the same for all its mates."""
    probes = (_PROBE @ operators.transpose(0, 2, 1)).reshape(-1, 9).T
    chunks = np.array_split(rotations.reshape(-1, 9), 1 + len(rotations) // 2000)
    mates = np.concatenate([(chunk @ probes).argmax(axis=1) for chunk in chunks])
    return (rotations[:, 1:] @ operators[mates]).reshape(-1, 6)


def _first_rows(keys: np.ndarray) -> np.ndarray:
    ordered = np.sort(keys)
    if (ordered[1:] != ordered[:-1]).all():
        return np.arange(len(keys))
    return np.sort(np.unique(keys, return_index=True)[1])


def _mix(columns: np.ndarray) -> np.ndarray:
    return columns @ _MIXERS[: columns.shape[1]]


def _hash_names(names: np.ndarray) -> np.ndarray:
    distinct, index = number_names(names)
    digests = b"".join(hashlib.blake2b(ascii(str(name)).encode(), digest_size=8).digest() for name in distinct)
    return np.frombuffer(digests, "<u8")[index]
