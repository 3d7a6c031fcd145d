"""Validation from a table of directions, which has no partners to shuffle."""

import dataclasses

import numpy as np
import pytest

from tests.core.tilt.test_verdict import draw
from tiltvalidation.analysis.simulate.pairs import simulate_directions
from tiltvalidation.analysis.tilt.angles import validate_directions
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.geometry import symmetry_operators
from tiltvalidation.core.sphere.vectors import vectors_as_angles, vectors_from_angles
from tiltvalidation.core.tilt.directions import Directions
from tiltvalidation.core.tilt.mates import DIRECTION, mates_of_poses
from tiltvalidation.core.tilt.options import SimulateOptions, TiltOptions

STAGE = TiltOptions(10, 35)


def table(**truth):
    return simulate_directions(SimulateOptions(**truth))


def nearest_icosahedral_mates(**scene):
    untilted, tilted = draw(symmetry="I", **scene)
    mates = mates_of_poses(untilted.rotations, tilted.rotations, symmetry_operators("I")).features[DIRECTION].T
    nearest = (mates @ vectors_from_angles(10, 35)).argmax(axis=1)
    return Directions("table", *vectors_as_angles(mates[np.arange(len(mates)), nearest]))


@pytest.mark.parametrize(
    "truth, verdict",
    [
        ({"outlier_fraction": 0.4}, "validated"),
        ({"n_pairs": 6, "kappa": 3000}, "validated"),
        ({"n_pairs": 119, "kappa": 19, "outlier_fraction": 0.3}, "validated"),
        ({"axis_deg": 215}, "opposite_hand"),
        ({"tilt_deg": 0}, "wrong_tilt"),
        ({"kappa": 0}, "no_signal"),
    ],
)
def test_a_table_gets_each_verdict(truth, verdict):
    result = validate_directions(table(**truth), STAGE, asymmetric=True)
    assert (result.verdict, result.pairing.method, result.views) == (verdict, "table", [])
    assert ("not_shuffled" in result.warnings) == (verdict != "no_signal")


def test_noise_whose_mates_were_chosen_by_expectation_passes_only_the_published_test():
    result = validate_directions(nearest_icosahedral_mates(outliers=1), TiltOptions(10, 35, "I"))
    assert (result.paper.passed, result.verdict, result.warnings) == (True, "no_signal", ["mates_preselected"])


def test_a_tight_cluster_is_validated_although_its_mates_were_chosen():
    result = validate_directions(nearest_icosahedral_mates(kappa=2000, outliers=0.3), TiltOptions(10, 35, "I"))
    assert result.verdict == "validated"
    assert result.kappa == pytest.approx(2000, rel=0.25)


def test_a_table_that_repeats_every_row_is_no_surer():
    once = table()
    result = validate_directions(Directions("table", once.tilt_deg.repeat(7), once.axis_deg.repeat(7)), STAGE)
    assert (result.n_pairs, result.cone_deg) == (100, validate_directions(once, STAGE).cone_deg)


def test_one_row_repeated_among_noise_is_no_signal():
    noise = table(kappa=0)
    noise.tilt_deg[:20], noise.axis_deg[:20] = 10, 35
    assert validate_directions(noise, STAGE).verdict == "no_signal"


def test_angles_rounded_to_whole_degrees_lose_no_pair():
    exact = table(n_pairs=2000, kappa=2661)
    result = validate_directions(Directions("table", exact.tilt_deg.round(), exact.axis_deg.round()), STAGE)
    assert (result.verdict, result.n_pairs) == ("validated", 2000)
    assert result.kappa == pytest.approx(2661, rel=0.1)


@pytest.mark.parametrize(
    "tilts, message",
    [([10, 11], "holds 2 pairs: at least 3"), ([10] * 9, "are identical"), ([9, 10, np.nan], "finite")],
)
def test_a_table_without_statistics_is_refused(tilts, message):
    with pytest.raises(InputError, match=message):
        validate_directions(Directions("table", np.array(tilts), np.full(len(tilts), 35)), STAGE)


def test_rejection_out_of_plane_uses_the_tables_own_column():
    options = TiltOptions(10, 35, max_out_of_plane_deg=79.5)
    assert validate_directions(dataclasses.replace(table(), out_of_plane_deg=np.arange(100.0)), options).paper.n == 80
    with pytest.raises(InputError, match="holds no out-of-plane errors"):
        validate_directions(table(), options)
