import dataclasses

import numpy as np
import pytest

from benchmarks.tilt_scenes import Scene, turn
from tests.core.tilt.test_pairing import STAGE, with_images
from tests.core.tilt.test_verdict import draw, run
from tiltvalidation.analysis.compare import compare_results
from tiltvalidation.analysis.tilt.angles import validate_tilt
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.tilt.simulate import random_errors
from tiltvalidation.report.wording import explain


def compare(**results):
    return compare_results(list(results.values()), list(results))


def realigned(pairs, change):
    return validate_tilt(*(dataclasses.replace(one, rotations=change() @ one.rotations) for one in pairs), STAGE)


def test_signal_and_the_right_tilt_rank_before_any_kappa():
    chance = run(n_pairs=4, kappa=1e6)
    comparison = compare(
        noise=run(outliers=1),
        chance=chance,
        stuck=run(true_tilt_deg=0, kappa=5000),
        poor=run(1, kappa=40),
        mirrored=run(2, mirrored=1, kappa=600),
        good=run(3),
    )
    assert [one.label for one in comparison.ranking][:4] == ["mirrored", "good", "poor", "stuck"]
    assert [one.index for one in comparison.ranking][:4] == [4, 5, 3, 2]
    assert [one.has_signal for one in comparison.ranking] == [True] * 4 + [False] * 2
    reasons = {(one.first, one.second): (one.reason, one.better) for one in comparison.differences}
    assert reasons["good", "poor"] == ("kappa", "good")
    assert reasons["poor", "stuck"] == ("verdict", "poor")
    assert reasons["poor", "chance"] == ("signal", "poor")
    assert reasons["noise", "chance"] == ("none", None)


@pytest.mark.parametrize(
    "kappa, reason, better", [(175, "outliers", "clean"), (50, "both", "clean"), (600, "trade_off", None)]
)
def test_outliers_count_against_a_result(kappa, reason, better):
    comparison = compare(dirty=run(1, kappa=kappa, outliers=0.6), clean=run())
    assert comparison.ranking[0].label == "clean"
    assert (comparison.differences[0].reason, comparison.differences[0].better) == (reason, better)


def test_a_map_and_its_mirror_image_differ_only_in_hand_and_the_right_one_leads():
    pairs = with_images(draw(outliers=0.1))
    comparison = compare(mirrored=realigned(pairs, lambda: turn(180)), right=validate_tilt(*pairs, STAGE))
    assert [one.verdict for one in comparison.ranking] == ["validated", "opposite_hand"]
    assert (comparison.differences[0].reason, comparison.differences[0].better) == ("hand", "right")
    told = explain(comparison)
    assert told.headline == "“right” ranks first of 2, and is better than the rest."
    assert "“right” is validated; “mirrored” has the opposite hand." in told.reason
    assert "more pairs" not in " ".join(told.next_steps)


@pytest.mark.parametrize("named", [True, False])
def test_shared_pairs_reveal_a_difference_that_separate_sets_would_hide(named):
    pairs, rng = with_images(draw()) if named else draw(), np.random.default_rng(1)
    sharp, blurred = validate_tilt(*pairs, STAGE), realigned(pairs, lambda: random_errors(200, 1700, 1700, rng))
    (paired,) = compare(sharp=sharp, blurred=blurred).differences
    assert (paired.n_shared_pairs, paired.better) == (200, "sharp")
    assert paired.paper_p_value > 0.01


def test_equally_good_maps_on_shared_pairs_seldom_differ():
    rng, found = np.random.default_rng(0), 0
    for _ in range(100):
        pairs = with_images(Scene(n_pairs=100, outliers=0.05, heavy_tails=True).draw(rng))
        first, second = (realigned(pairs, lambda: random_errors(100, 2000, 2000, rng)) for _ in range(2))
        found += compare(first=first, second=second).differences[0].real
    assert found <= 3


def test_partly_shared_pairs_are_found_in_any_order():
    pairs = with_images(draw())
    first, second = (
        validate_tilt(*(one.take(rows) for one in pairs), STAGE) for rows in (np.arange(150), np.arange(199, 99, -1))
    )
    assert compare(first=first, second=second).differences[0].n_shared_pairs == 50


def test_different_sets_of_equal_size_share_nothing():
    first, second = (validate_tilt(*with_images(draw(), folder), STAGE) for folder in ("a/", "b/"))
    assert compare(first=first, second=second).differences[0].n_shared_pairs == 0
    assert compare(first=run(0), second=run(1)).differences[0].n_shared_pairs == 0


def test_more_results_make_each_test_stricter():
    results = {"a": run(0, kappa=240), "b": run(1), "c": run(2), "d": run(3)}
    (alone,) = compare(a=results["a"], b=results["b"]).differences
    (among,) = [one for one in compare(**results).differences if {one.first, one.second} == {"a", "b"}]
    assert among.kappa_p_value == pytest.approx(6 * alone.kappa_p_value)


@pytest.mark.parametrize(
    "count, labels, message", [(1, None, "at least two"), (2, ["a", "a"], "its own"), (2, ["a"], "its own")]
)
def test_a_comparison_needs_two_results_with_their_own_labels(count, labels, message):
    with pytest.raises(InputError, match=message):
        compare_results([run()] * count, labels)
