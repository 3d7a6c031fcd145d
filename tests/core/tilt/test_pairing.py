"""Partners are never guessed, and a repeated pair counts once."""

import dataclasses

import numpy as np
import pytest

from tests.core.tilt.test_verdict import draw
from tiltvalidation.analysis.tilt.angles import validate_tilt
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.geometry import rotations_as_euler, rotations_from_euler, symmetry_operators
from tiltvalidation.core.particles import Images, Particles
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.core.tilt.pairing import pair_particles
from tiltvalidation.core.tilt.result import Pairing

STAGE = TiltOptions(10, 35)


def with_ids(name, ids):
    return Particles(name, len(ids), ids=np.array(ids))


def with_images(pairs, folder=""):
    return [
        dataclasses.replace(one, images=Images(np.full(one.count, f"{folder}{one.source}.mrcs"), np.arange(one.count)))
        for one in pairs
    ]


def test_ids_pair_rows_in_any_order_and_the_unpaired_are_counted():
    untilted, tilted = (dataclasses.replace(one, ids=np.arange(200) + 7) for one in draw())
    order = np.random.default_rng(0).permutation(np.arange(10, 200))
    result = validate_tilt(untilted.take(np.arange(195)), tilted.take(order), STAGE)
    assert (result.verdict, result.warnings, result.pairing) == ("validated", ["unpaired"], Pairing("ids", 10, 5, 0))
    assert np.array_equal(order[result.pairs.tilted_row], result.pairs.untilted_row)


@pytest.mark.parametrize("tilted, method", [([4, 5, 6], "auto"), ([3, 2, 1], "rows")])
def test_rows_pair_sets_that_share_no_id_or_when_asked_to(tilted, method):
    first, second, pairing = pair_particles(with_ids("u", [1, 2, 3]), with_ids("t", tilted), method)
    assert (first.tolist(), second.tolist(), pairing.method) == ([0, 1, 2], [0, 1, 2], "rows")


@pytest.mark.parametrize(
    "untilted, tilted, method, message",
    [
        (Particles("u", 5), Particles("t", 6), "auto", "u has 5 particles and t has 6"),
        (with_ids("u", range(10)), with_ids("t", range(7, 17)), "auto", "share only 3 ids"),
        (with_ids("u", range(4)), with_ids("t", [0, 1, 1, 2]), "auto", "t has the id 1 in 2 rows"),
        (with_ids("u", range(4)), Particles("t", 4), "ids", "t states no particle ids"),
        (Particles("u", 2), Particles("t", 2), "auto", "give 2 pairs: at least 3"),
        (Particles("u", 4), Particles("t", 4), "auto", "u holds no 3D orientations"),
    ],
)
def test_sets_that_cannot_be_paired_are_refused_with_the_cause(untilted, tilted, method, message):
    with pytest.raises(InputError, match=message):
        validate_tilt(untilted, tilted, TiltOptions(10, pairing=method))


def test_one_set_given_twice_is_refused():
    untilted, _ = draw()
    with pytest.raises(InputError, match="identical orientations"):
        validate_tilt(untilted, untilted, STAGE)


def test_copies_of_one_pair_are_refused():
    with pytest.raises(InputError, match="identical copies of only 1"):
        validate_tilt(*(one.take(np.zeros(50, int)) for one in draw()), STAGE)


@pytest.mark.parametrize("outliers", [0.2, 1])
def test_symmetry_expanded_rows_count_once_even_when_rounded(outliers):
    pairs, options = draw(symmetry="O", n_pairs=40, outliers=outliers), TiltOptions(10, 35, "O")
    mates = [(one.rotations[:, None] @ symmetry_operators("O")).reshape(-1, 3, 3) for one in pairs]
    expanded = [
        Particles("expanded", 960, rotations=rotations_from_euler(rotations_as_euler(x).round(2))) for x in mates
    ]
    plain, result = validate_tilt(*pairs, options), validate_tilt(*expanded, options)
    assert (result.n_pairs, result.pairing.n_duplicates, result.verdict) == (40, 920, plain.verdict)
    assert result.cone_deg == pytest.approx(plain.cone_deg, rel=0.01, nan_ok=True)
    assert "duplicates" in result.warnings


def test_rows_with_the_same_two_images_count_once_whatever_their_angles():
    pairs = [dataclasses.replace(one, images=one.take(np.arange(200) // 4).images) for one in with_images(draw())]
    assert validate_tilt(*pairs, STAGE).n_pairs == 50
