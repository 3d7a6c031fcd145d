"""The decision from the images, on evidence that is made up."""

import dataclasses

import numpy as np
import pytest

from tests.core.jumpers.test_decision import evidence
from tiltvalidation.core.jumpers.images.result import ClassImages, ImageEvidence, Population
from tiltvalidation.core.jumpers.images.states import decide_from_images, name_states

SIZES = np.array([500, 500])
NOTHING = np.zeros(0)


def one_state(quality="good", resolution_angstrom=12.0, detectable=0.02):
    classes = [ClassImages(number, 500, 500, quality, [1.0]) for number in (1, 2)]
    populations = [Population([], 1.0, (1.0, 1.0))]
    found = (1000, 1000, resolution_angstrom, [], [], 0, populations, classes, detectable, 5.0)
    return ImageEvidence(*found, 48, 5.0, 5.0, NOTHING, NOTHING, NOTHING)


def differing_maps(resolution_angstrom):
    maps = evidence(2, {(1, 2): "different"})
    pairs = [dataclasses.replace(pair, resolution_angstrom=resolution_angstrom) for pair in maps.pairs]
    return dataclasses.replace(maps, pairs=pairs)


def test_images_that_would_have_shown_a_difference_overrule_the_maps():
    decision = decide_from_images(SIZES, one_state(), differing_maps(12.0))
    assert (decision.groups, decision.pairs[0].reason) == ([[1, 2]], "same_particles")


@pytest.mark.parametrize(("images", "finest"), [(one_state(), 4.0), (one_state(detectable=0.2), 12.0)])
def test_images_too_coarse_or_too_noisy_leave_differing_maps_apart_in_doubt(images, finest):
    decision = decide_from_images(SIZES, images, differing_maps(finest))
    assert (decision.groups, decision.fewest_states, decision.n_states) == ([[1], [2]], 1, 2)
    assert decision.pairs[0].reason == "unconfirmed_maps"
    assert [state.population for state in name_states(decision.groups, images)] == [0, None]


def test_a_job_whose_classes_are_all_junk_has_no_count_of_states():
    decision = decide_from_images(SIZES, one_state("junk"), None)
    assert (decision.groups, decision.n_states) == ([], None)
    assert [state.classes for state in name_states(decision.groups, one_state("junk"))] == [[]]
