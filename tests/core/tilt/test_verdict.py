"""Verdicts and estimates on simulated orientations."""

import dataclasses

import numpy as np
import pytest

from benchmarks.tilt_scenes import Scene, turn
from tiltvalidation.analysis.tilt.angles import validate_tilt
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.geometry import random_rotations, stage_rotation
from tiltvalidation.core.particles import Particles
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.core.tilt.simulate import random_errors


def run(seed=0, axis_deg=35, **scene):
    return Scene(**scene).run(np.random.default_rng(seed), axis_deg)


def draw(**scene):
    return Scene(**scene).draw(np.random.default_rng(0))


def validate(untilted, tilted, options):
    sets = (Particles(name, len(poses), rotations=poses) for name, poses in (("u", untilted), ("t", tilted)))
    return validate_tilt(*sets, options)


@pytest.mark.parametrize("symmetry", ["C1", "C3", "C12", "D2", "D7", "T", "O", "I1", "I2", "I3", "I4", "D500"])
def test_tilt_axis_kappa_and_outliers_are_recovered(symmetry):
    result = run(symmetry=symmetry, tilt_deg=30, kappa=1000, outliers=0.2)
    assert (result.verdict, result.reason) == ("validated", "matches_tilt")
    assert (result.tilt_deg, result.axis_deg) == pytest.approx((30, 35), abs=1)
    assert result.kappa == pytest.approx(1000, rel=0.25)
    assert result.outlier_fraction == pytest.approx(0.2, abs=0.08)


def test_the_measurement_does_not_depend_on_the_stated_tilt():
    pairs = draw(symmetry="I", tilt_deg=45, outliers=0.3)
    right, wrong = (validate_tilt(*pairs, TiltOptions(*stage, "I")) for stage in ((45, 35), (10, 200)))
    assert (right.verdict, wrong.reason) == ("validated", "other_tilt")
    assert (right.tilt_deg, right.kappa, right.p_value) == (wrong.tilt_deg, wrong.kappa, wrong.p_value)
    assert np.array_equal(right.pairs.tilt_deg, wrong.pairs.tilt_deg)


def test_a_mirrored_map_has_the_opposite_hand_unless_no_axis_is_stated():
    mirrored = [turn(180) @ particles.rotations for particles in draw(symmetry="D7")]
    assert validate(*mirrored, TiltOptions(10, 35, "D7")).verdict == "opposite_hand"
    result = validate(*mirrored, TiltOptions(10, symmetry="D7"))
    assert (result.reason, result.expected) == ("matches_size", None)
    assert result.axis_deg == pytest.approx(215, abs=6)


def test_a_negative_tilt_is_a_positive_one_about_the_opposite_axis():
    result = run(tilt_deg=-10)
    assert (result.verdict, result.expected.tilt_deg, result.expected.axis_deg) == ("validated", 10, 215)
    assert validate_tilt(*draw(), TiltOptions(-10, 35)).verdict == "opposite_hand"


@pytest.mark.parametrize(
    "tilt, axis, reason",
    [(10.8, 39, "matches_tilt"), (10, 391, "matches_tilt"), (11.5, 35, "other_tilt"), (10, 45, "other_axis")],
)
def test_the_stage_may_be_off_by_its_tolerance_and_no_more(tilt, axis, reason):
    stated = TiltOptions(tilt, (axis + 180) % 360 - 180)
    assert validate_tilt(*draw(n_pairs=1000, kappa=2661), stated).reason == reason


def test_a_small_stage_error_fails_the_published_test_but_not_ours():
    result = run(n_pairs=500, kappa=2661, true_tilt_deg=10.3)
    assert (result.verdict, result.paper.passed, result.paper.failed_checks) == ("validated", False, ["misses_tilt"])


@pytest.mark.parametrize("axis", [35, None])
def test_pairs_that_agree_on_zero_have_a_wrong_tilt(axis):
    assert run(axis_deg=axis, true_tilt_deg=0).reason == "no_tilt"


@pytest.mark.parametrize("angle", [3, 90, 180, -120])
def test_exposures_may_be_turned_against_each_other(angle):
    result = run(symmetry="O", in_plane_deg=angle, outliers=0.2)
    assert result.verdict == "validated"
    assert (result.in_plane_rotation_deg - angle + 180) % 360 == pytest.approx(180, abs=1)
    assert ("in_plane_rotation" in result.warnings) == (angle != 3)


@pytest.mark.parametrize("n", [10, 200])
@pytest.mark.parametrize("symmetry", ["C1", "I"])
def test_exact_pairs_give_the_exact_tilt_and_a_warning(n, symmetry):
    untilted = random_rotations(n, np.random.default_rng(0))
    result = validate(untilted, stage_rotation(10, 35) @ untilted, TiltOptions(10, 35, symmetry))
    assert (result.verdict, result.warnings) == ("validated", ["no_scatter"])
    assert (result.tilt_deg, result.axis_deg) == pytest.approx((10, 35))
    assert result.pairs.out_of_plane_deg == pytest.approx(0, abs=1e-6)


def test_each_pairs_probability_marks_the_misaligned_ones():
    untilted, tilted = draw(symmetry="D2")
    tilted.rotations[::5] = random_rotations(40, np.random.default_rng(1))
    consistent = validate_tilt(untilted, tilted, TiltOptions(10, 35, "D2")).pairs.consistent
    assert np.mean(consistent == (np.arange(200) % 5 > 0)) > 0.98


def test_a_weak_cluster_is_found_beyond_the_sampled_pairs():
    result = run(symmetry="O", n_pairs=8000, kappa=500, outliers=0.95)
    assert result.verdict == "validated"
    assert result.outlier_fraction == pytest.approx(0.95, abs=0.01)
    assert "many_outliers" in result.warnings


@pytest.mark.parametrize(
    "scene, reason",
    [({"n_pairs": 3}, "too_few_pairs"), ({"n_pairs": 6}, "too_few_pairs"), ({"kappa": 19, "tilt_deg": 3}, "wide_cone")],
)
def test_an_inconclusive_verdict_asks_for_enough_further_pairs(scene, reason):
    result = run(**scene)
    assert (result.verdict, result.reason) == ("inconclusive", reason)
    assert run(**{**scene, "n_pairs": result.n_pairs + result.more_pairs_needed}).verdict == "validated"


def test_a_kappa_under_ten_validates_nothing_however_many_pairs_there_are():
    result = run(kappa=5, n_pairs=3000)
    assert (result.reason, result.more_pairs_needed) == ("low_kappa", None)


@pytest.mark.parametrize("tilt", [10, 45])
def test_a_map_that_only_tracks_the_in_plane_angle_is_not_validated(tilt):
    """Each exposure is stuck at its own view, the stated tilt apart, so the pairs lie on a ring of that size."""
    rng = np.random.default_rng(0)
    spins = random_errors(300, 1e7, 0, rng)
    untilted, tilted = (
        random_errors(300, 3000, 3000, rng) @ spins @ view for view in (np.eye(3), stage_rotation(tilt, 0))
    )
    for symmetry in ("C1", "C4", "I"):
        assert validate(untilted, tilted, TiltOptions(tilt, None, symmetry)).verdict in ("wrong_tilt", "inconclusive")


def test_the_data_choose_an_ambiguous_symmetry_setting():
    for truth, setting, warnings in (("I1", "I1", ["other_setting"]), ("I2", "I", [])):
        pairs = [dataclasses.replace(particles, program="cistem") for particles in draw(symmetry=truth)]
        result = validate_tilt(*pairs, TiltOptions(10, 35, "I"))
        assert (result.verdict, result.symmetry_setting, result.warnings) == ("validated", setting, warnings)
        assert result.outlier_fraction < 0.05


def test_the_published_recipe_can_reject_pairs_that_are_out_of_plane():
    pairs = draw(kappa=2661, outliers=0.2)
    plain, strict = (validate_tilt(*pairs, TiltOptions(10, 35, "C1", 265, max_out_of_plane_deg=x)) for x in (None, 15))
    assert strict.paper.n_rejected == np.count_nonzero(plain.pairs.out_of_plane_deg > 15) == 200 - strict.paper.n > 20
    assert strict.paper.kappa_winsorized > 100 * plain.paper.kappa_winsorized
    assert strict.kappa == plain.kappa
    assert strict.b_factor_angstrom2 == pytest.approx(39, rel=0.2)
    with pytest.raises(InputError, match="Only 0 pairs are within 0 degrees"):
        validate_tilt(*pairs, TiltOptions(10, max_out_of_plane_deg=0))


def test_the_published_recipe_lists_what_authors_should_report():
    result = run(n_pairs=50)
    paper, mean = result.paper, result.paper.mean
    x, y = (
        np.radians(result.pairs.tilt_deg) * f(np.radians(result.pairs.axis_deg - mean.axis_deg))
        for f in (np.cos, np.sin)
    )
    assert paper.n_in_cone == np.count_nonzero(np.degrees(np.hypot(x - np.radians(mean.tilt_deg), y)) < paper.alpha_deg)
    assert (paper.passed, paper.n, paper.n_winsorized, paper.n_rejected) == (True, 50, 5, 0)
    assert paper.kappa == pytest.approx(49 / (50 - paper.resultant))
    assert paper.p_untilted < 1e-20


@pytest.mark.parametrize("tilt", [0, 0.5, -1])
def test_a_stated_tilt_of_zero_is_refused(tilt):
    with pytest.raises(InputError, match="is zero within the tolerance"):
        TiltOptions(tilt)
