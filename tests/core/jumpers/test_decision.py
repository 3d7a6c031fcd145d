import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.core.jumpers.histories import both_ways, chain, history_of, walk
from tiltvalidation.core.jumpers.decision import decide
from tiltvalidation.core.jumpers.maps.result import MAP_VERDICTS, Blend, MapEvidence, MapPair, MapSource
from tiltvalidation.core.jumpers.migration import measure_migration
from tiltvalidation.core.jumpers.result import DOUBT_REASONS, MERGE_REASONS, REFUSAL_REASONS

SCORES = {"different": 3.0, "doubtful": 1.1, "weak": 0.7, "same": 0.7}


def evidence(n_classes, verdicts, blends=(), scores=()):
    """Pairs that `verdicts` leaves out are different."""
    pairs = []
    for pair in itertools.combinations(range(1, n_classes + 1), 2):
        verdict = verdicts.get(pair, "different")
        score = dict(scores).get(pair, SCORES[verdict])
        pairs.append(MapPair(pair, verdict, "local", score, {}, 20, 4, 5, [0, 0, 0], 0.01, 0, 0, 4))
    return MapEvidence(MapSource({}), 1, [], pairs, list(blends), np.zeros(0), 1, [])


def migration(n_classes, shares):
    history = history_of(walk([chain(n_classes, both_ways(shares))] * 10, [1] * n_classes, 6000))
    return measure_migration(history, history.step_counts(), range(11), 1 / 3)


def equal(n_classes):
    return np.full(n_classes, 1000)


def reasons(decision):
    return {pair.classes: pair.reason for pair in decision.pairs}


@pytest.mark.parametrize(
    ("verdict", "share", "reason", "n_states", "fewest"),
    [
        ("same", 0.45, "same_maps_and_exchange", 2, 2),
        ("same", 0.001, "same_maps", 2, 2),
        ("different", 0.45, "different_maps", 3, 3),
        ("doubtful", 0.45, "exchange", 2, 2),
        ("doubtful", 0.3, "doubtful_maps", 3, 2),
        ("weak", 0.45, "exchange", 2, 2),
        ("weak", 0.001, "weak_maps", 3, 2),
    ],
)
def test_the_maps_rule_and_only_free_exchange_settles_their_doubts(verdict, share, reason, n_states, fewest):
    decision = decide(equal(3), migration(3, {(1, 2): share}), evidence(3, {(1, 2): verdict}))
    assert (reasons(decision)[1, 2], decision.n_states, decision.fewest_states) == (reason, n_states, fewest)


def test_a_class_that_agrees_with_two_different_ones_joins_the_closer_and_does_not_bridge_them():
    maps = evidence(3, {(1, 2): "same", (2, 3): "same"}, scores={(1, 2): 0.95})
    decision = decide(equal(3), None, maps)
    assert (decision.groups, reasons(decision)[1, 2], decision.basis) == ([[1], [2, 3]], "would_chain", "maps")


@pytest.mark.parametrize("verdicts", [{(1, 3): "same", (2, 3): "same"}, {(1, 3): "weak"}])
def test_a_small_class_whose_state_is_lost_in_its_noise_is_flagged(verdicts):
    decision = decide(np.array([1000, 1000, 60]), None, evidence(3, verdicts))
    assert (decision.groups, decision.flagged[0].flag, decision.n_states) == ([[1], [2]], "small", 2)


def test_a_noisy_class_with_a_tenth_of_the_particles_stays_in_the_count_as_a_doubt():
    decision = decide(np.array([1000, 1000, 220]), None, evidence(3, {(1, 3): "weak"}))
    assert (decision.n_states, decision.fewest_states) == (3, 2)


def test_a_class_of_a_few_particles_is_no_state_even_if_its_map_differs():
    assert decide(np.array([1000, 1000, 15]), None, evidence(3, {})).groups == [[1], [2]]


def test_a_blend_of_maps_is_in_no_group_and_is_no_state():
    decision = decide(equal(3), None, evidence(3, {(1, 3): "same"}, [Blend(3, (1, 2), 0.6)]))
    assert (decision.groups, decision.flagged[0].between, reasons(decision)[1, 3]) == ([[1], [2]], [1, 2], "flagged")


def test_without_maps_copies_just_under_the_cutoff_merge_and_a_blend_that_shares_as_much_does_not():
    shares = {(1, 2): 0.28, (3, 4): 0.29, (1, 5): 0.24, (3, 5): 0.11}
    decision = decide(equal(5), migration(5, shares), None)
    assert (decision.groups, decision.n_states, decision.basis) == ([[1, 2], [3, 4]], 2, "migration")
    assert reasons(decision)[3, 4] == "nearly_free_exchange"
    assert (decision.flagged[0].number, decision.flagged[0].between) == (5, [1, 3])


def test_without_maps_a_pair_well_short_of_the_cutoff_stays_apart_in_doubt():
    decision = decide(equal(2), migration(2, {(1, 2): 0.28}), None)
    assert (decision.groups, decision.n_states, reasons(decision)[1, 2]) == ([[1], [2]], None, "doubtful_exchange")


@pytest.mark.parametrize("moving", [None, {(1, 2): 0.002}, {(1, 2): 0.15}], ids=["no history", "frozen", "sluggish"])
def test_without_maps_or_a_pair_that_mixes_the_number_of_states_is_not_told(moving):
    decision = decide(equal(3), moving and migration(3, moving), None)
    assert (decision.groups, decision.n_states, decision.fewest_states) == ([[1], [2], [3]], None, None)


def test_the_users_groups_override_the_evidence_and_lose_only_their_empty_classes():
    decision = decide(np.array([50, 50, 0, 50, 0]), None, evidence(2, {}), [[3], [2, 1, 5]])
    assert (decision.groups, decision.n_states, decision.basis) == ([[1, 2]], 1, "user")
    assert reasons(decision) == {(1, 2): "user", (1, 4): "user_apart", (2, 4): "user_apart"}


@given(
    st.lists(st.sampled_from(MAP_VERDICTS), min_size=15, max_size=15),
    st.lists(st.sampled_from([0, 5, 100, 1000]), min_size=6, max_size=6).filter(any),
)
def test_every_class_is_grouped_or_flagged_and_every_pair_in_a_group_agrees(drawn, sizes):
    verdicts = dict(zip(itertools.combinations(range(1, 7), 2), drawn))
    decision = decide(np.array(sizes), None, evidence(6, verdicts))
    assert sorted([*itertools.chain(*decision.groups), *(each.number for each in decision.flagged)]) == [*range(1, 7)]
    together = {pair for group in decision.groups for pair in itertools.combinations(group, 2)}
    assert all(verdicts[pair] == "same" for pair in together)
    for pair in decision.pairs:
        assert pair.merged == (pair.classes in together)
        assert pair.reason in (MERGE_REASONS if pair.merged else REFUSAL_REASONS + DOUBT_REASONS)
    assert decision.n_states is None or 1 <= decision.fewest_states <= decision.n_states
