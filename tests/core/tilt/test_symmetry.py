"""Symmetry never makes a verdict wrong: not through top views, nor by being left out or set otherwise."""

import numpy as np
import pytest

import tiltvalidation as tv
from benchmarks.tilt_scenes import AxisScene, Scene
from benchmarks.tilt_symmetry import axis_verdicts, folded_table

STAGE = tv.TiltOptions(10, 35)


@pytest.mark.parametrize("stated", [True, False])
def test_views_along_an_axis_give_no_wrong_verdict(stated):
    counts = axis_verdicts(0, stated, None, trials=4)
    assert counts["wrong"] == 0 and counts["inconclusive"] >= 30


def test_a_known_turn_or_views_off_the_axis_decide_the_hand():
    for counts in (axis_verdicts(0, True, 0, trials=4), axis_verdicts(10, True, None, trials=4)):
        assert counts["right"] >= 24 and counts["wrong"] == 0


def test_top_views_that_cannot_beat_chance_do_not_blame_the_map():
    reasons = {AxisScene("C12", 0, True).run(np.random.default_rng(seed), False).reason for seed in range(8)}
    assert "top_views" in reasons and "chance" not in reasons


def test_top_views_of_another_program_leave_the_hand_open_until_the_turn_is_stated(shared):
    files = [shared / f"data/faults/top_views_C2_{side}.star" for side in ("untilted", "tilted")]
    assert tv.validate_tilt(*files, tv.TiltOptions(10, 35, "C2")).reason == "free_twist"
    assert tv.validate_tilt(*files, tv.TiltOptions(10, 35, "C2", turn_deg=0)).reason == "matches_tilt"
    size_only = tv.validate_tilt(*files, tv.TiltOptions(10, None, "C2"))
    assert (size_only.reason, size_only.warnings) == ("matches_size", ["axis_open"])
    assert "calibrates" not in " ".join(tv.explain(size_only).next_steps)


@pytest.mark.parametrize("axis", [35, None])
@pytest.mark.parametrize(
    ("true", "stated", "warning"),
    [
        ("C2", "C1", "other_symmetry"),
        ("D7", "C7", "other_symmetry"),
        ("O", "C1", "other_symmetry"),
        ("I", "C1", "other_symmetry"),
        ("I1", "I", "other_setting"),
        ("D7y", "D7", "other_setting"),
    ],
)
def test_the_group_and_its_setting_are_found_from_the_pairs(true, stated, warning, axis):
    pairs = Scene(true, n_pairs=100, outliers=0.1).draw(np.random.default_rng(0))
    result = tv.validate_tilt(*pairs, tv.TiltOptions(10, axis, stated))
    assert (result.verdict, result.symmetry_setting, result.warnings) == ("validated", true, [warning])
    assert result.outlier_fraction < 0.2 and f"with {true} symmetry" in tv.methods(result)


def test_true_outliers_show_no_symmetry():
    for seed in range(10):
        assert Scene(outliers=0.6).run(np.random.default_rng(seed)).symmetry_setting == "C1"


@pytest.mark.parametrize("group", ["C12", "O", "I"])
def test_folded_noise_is_not_validated_but_a_tight_cluster_is(group):
    rng = np.random.default_rng(0)
    for n_pairs in (50, 200, 2000):
        noise = folded_table(Scene(group, n_pairs=n_pairs, outliers=1), rng)
        assert tv.validate_directions(noise, STAGE).verdict in ("inconclusive", "no_signal")
    assert tv.validate_directions(folded_table(Scene(group, outliers=0.2), rng), STAGE).verdict == "validated"
