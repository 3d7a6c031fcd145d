"""States are matched across runs whose true states are known."""

import itertools

import numpy as np
import pytest

from tiltvalidation.core.runs.identity import Identity, shared_rows
from tiltvalidation.core.runs.matching import Matching, Run

N = 6000
TRUTH = np.random.default_rng(0).choice(3, N, p=[0.4, 0.35, 0.25])


def run(own_states, seed, misplaced=0.1, in_doubt=()):
    """`own_states` gives, for each true state, the run's own states among which its particles are dealt."""
    rng, n_states = np.random.default_rng(seed), max(map(max, own_states))
    labels = np.zeros(N, int)
    for state, choices in enumerate(own_states):
        labels[state == TRUTH] = rng.choice(choices, np.count_nonzero(state == TRUTH))
    return Run(n_states, np.where(rng.random(N) < misplaced, rng.integers(1, n_states + 1, N), labels), set(in_doubt))


def finders(*runs, likeness=None):
    matching = Matching(runs, likeness or {})
    return sorted((matching.finders(place) for place in range(len(matching.sets))), key=lambda found: [*found.items()])


GOOD, RENUMBERED = run([[1], [2], [3]], 1), run([[3], [1], [2]], 2)
MATCHED = [{0: [1], 1: [3]}, {0: [2], 1: [1]}, {0: [3], 1: [2]}]


@pytest.mark.parametrize("misplaced", [0, 0.1, 0.35])
def test_renumbered_states_are_matched(misplaced):
    assert finders(GOOD, run([[3], [1], [2]], 2, misplaced)) == MATCHED


def test_a_run_that_merged_two_states_found_neither():
    assert finders(GOOD, RENUMBERED, run([[1], [2], [2]], 3)) == [{**MATCHED[0], 2: [1]}, *MATCHED[1:]]


def test_a_run_that_dealt_a_state_among_the_others_found_only_those():
    found = finders(GOOD, RENUMBERED, run([[1], [2], [1, 2]], 3, misplaced=0))
    assert found == [{**MATCHED[0], 2: [1]}, {**MATCHED[1], 2: [2]}, MATCHED[2]]


def test_a_wholly_collapsed_run_found_nothing_and_two_of_them_do_not_outvote_a_good_one():
    collapsed = [run([[1], [1], [1]], seed) for seed in (3, 4)]
    assert finders(GOOD, *collapsed) == [{0: [1]}, {0: [2]}, {0: [3]}]
    assert finders(*collapsed) == [{0: [1], 1: [1]}]


def test_a_large_class_of_everything_is_a_mixture_and_not_one_more_state():
    nearly_collapsed = run([[1], [1], [1, 2]], 3, misplaced=0.05)
    matching = Matching([GOOD, nearly_collapsed], {})
    assert len(matching.sets) == 3
    assert (1, 1) in matching.guests


def test_runs_that_split_at_random_confirm_nothing():
    assert [len(found) for found in finders(*(run([[1, 2]] * 3, seed) for seed in (3, 4)))] == [1, 1, 1, 1]


def test_a_split_that_its_own_run_doubts_and_no_other_repeats_is_one_state():
    doubtful = run([[1, 4], [2], [3]], 3, in_doubt=[(1, 4)])
    assert finders(GOOD, doubtful) == [{0: [1], 1: [1, 4]}, {0: [2], 1: [2]}, {0: [3], 1: [3]}]


def test_the_order_of_the_runs_does_not_matter():
    runs = [GOOD, RENUMBERED, run([[1], [2], [2]], 3)]
    assert {tuple(sorted(map(len, finders(*order)))) for order in itertools.permutations(runs)} == {(2, 2, 3)}


def test_the_agreed_particles_are_purer_than_either_run_and_a_collapsed_run_does_not_cost_them():
    matching = Matching([GOOD, RENUMBERED, run([[1], [1], [1]], 3)], {})
    agreed = matching.agreed(N)
    assert 0.85 < np.mean(agreed > 0) < 0.9
    for position in (1, 2, 3):
        assert np.bincount(TRUTH[agreed == position]).max() > 0.99 * np.count_nonzero(agreed == position)


def test_maps_alone_match_a_state_only_if_it_is_closer_than_the_other_states_of_its_run():
    places = {(0, 1): (0, 0), (0, 2): (1, 0), (1, 1): (0.1, 0), (1, 2): (1, 1.2)}
    likeness = {(a, b): 1 - 0.1 * np.hypot(*np.subtract(places[a], places[b])) for a in places for b in places}
    unknown = Run(2, None, set())
    assert finders(unknown, unknown, likeness=likeness) == [{0: [1], 1: [1]}, {0: [2]}, {1: [2]}]


def test_particles_are_found_by_name_or_id_in_any_order_but_not_with_another_defocus():
    rng = np.random.default_rng(0)
    names, ids, defocus = rng.integers(2**63, size=100, dtype=np.uint64), np.arange(100), rng.uniform(1e4, 3e4, 100)
    kept, first = rng.permutation(100)[:70], Identity(names, ids, defocus)
    expected = np.full(100, -1)
    expected[kept] = np.arange(70)

    refined = defocus[kept] + rng.normal(0, 200, 70)
    assert np.array_equal(shared_rows(first, Identity(names[kept], None, refined)), expected)
    assert np.array_equal(shared_rows(first, Identity(names[kept] + np.uint64(1), ids[kept], refined)), expected)
    assert shared_rows(first, Identity(names, ids, rng.uniform(1e4, 3e4, 100))) is None
    assert shared_rows(first, Identity(names + np.uint64(1), None, defocus)) is None


def test_the_copies_of_symmetry_expansion_are_matched_in_turn():
    first, second = (Identity(np.array(names, np.uint64), None, None) for names in ([7, 7, 9, 9], [9, 7, 9, 7]))
    assert shared_rows(first, second).tolist() == [1, 3, 0, 2]
