import numpy as np
import pytest

from tests.core.jumpers.histories import both_ways, chain, history_of, papers_figures, walk
from tiltvalidation.core.jumpers.fates import follow_particles
from tiltvalidation.core.jumpers.migration import choose_counted_iterations, measure_migration
from tiltvalidation.core.jumpers.paper import jumper_shares


def measure(classes, cutoff=1 / 3, window=100, **more):
    history = history_of(classes, **more)
    return measure_migration(history, history.step_counts(), history.last_rows(window), cutoff)


def test_the_papers_figures_give_its_four_groups():
    migration = measure(papers_figures()[0], window=37)
    assert migration.groups == [[1, 2], [3], [4, 6], [5]]
    assert [merge.share for merge in migration.transitions.tree[:2]] == pytest.approx([0.41, 0.36], abs=0.01)
    assert len(migration.transitions.tree) == 5


def test_free_mixing_scores_a_half_however_unequal_the_classes():
    migration = measure(walk([np.array([[0.9, 0.1]] * 2)] * 10, [9, 1], 5000))
    assert migration.exchange[0, 1] == pytest.approx(0.5, abs=0.01)
    assert jumper_shares(migration.transitions.counts)[0, 1] == pytest.approx(0.18, abs=0.01)
    assert migration.groups == [[1, 2]]


def test_a_one_way_flow_is_drift_and_not_exchange():
    migration = measure(walk([chain(2, {(1, 2): 0.6})] * 3, [99, 1], 5000))
    assert (migration.exchange[0, 1], migration.groups) == (0, [[1], [2]])
    assert migration.drift[0, 1] == -migration.drift[1, 0] > 0.1


def test_a_class_that_mixes_with_two_others_does_not_join_them():
    migration = measure(walk([chain(3, both_ways({(1, 2): 0.4, (2, 3): 0.35}))] * 10, [1] * 3, 6000))
    assert migration.mixed[0, 1] and migration.mixed[1, 2]
    assert migration.groups == [[1, 2], [3]]


def test_a_handful_of_particles_merges_nothing():
    migration = measure(np.array([[1, 1, 1, 2], [1, 1, 1, 2], [1, 1, 2, 1], [1, 1, 1, 2]]))
    assert migration.exchange[0, 1] > 0.5
    assert migration.groups == [[1], [2]]


def test_the_interval_covers_the_truth_when_the_same_particles_keep_jumping():
    def covers(seed):
        rng = np.random.default_rng(seed)
        restless = rng.random(300) < 0.4
        migration = measure(np.where(restless, rng.integers(2, size=(12, 300)), np.arange(300) % 2) + 1)
        return migration.exchange_low[0, 1] <= 0.2 <= migration.exchange_high[0, 1]

    assert 88 <= sum(map(covers, range(100))) <= 99


def test_the_sensitivity_table_is_what_each_window_and_cutoff_would_give():
    early, late = (chain(3, both_ways({pair: 0.42})) for pair in [(1, 2), (2, 3)])
    classes = walk([early] * 15 + [late] * 5, [1] * 3, 2000)
    table = measure(classes, window=8).sensitivity
    assert len({str(entry.groups) for entry in table}) >= 3
    for entry in table[::3]:
        assert measure(classes, entry.cutoff, entry.window).groups == entry.groups


def test_frozen_classes_are_called_so_and_empty_ones_are_left_out():
    migration = measure(walk([np.eye(3)] * 8, [1, 0, 1], 200), n_classes=4)
    assert migration.frozen
    assert (migration.groups, migration.transitions.order) == ([[1], [3]], [1, 3, 2, 4])
    assert 0 < migration.exchange_high[0, 2] < 0.01


def test_the_window_runs_from_convergence_and_never_into_the_seeding():
    classes = walk([np.eye(2)] * 19, [1, 1], 50)
    classes[0] = 1
    history = history_of(classes)
    windows = [choose_counted_iterations(history, *given) for given in [(12, None), (None, None), (12, 3), (12, 99)]]
    assert [history.iterations[rows[0]] for rows in windows] == [12, 15, 18, 3]


def test_moves_inside_a_group_are_no_jumps():
    history = history_of(np.array([[1, 1, 3, 4], [2, 3, 3, 3], [1, 1, 3, 4], [2, 1, 3, 4]]), first=5)
    fates = follow_particles(history, range(4), [[1, 2], [3]], 0.9, None)
    assert fates.group.tolist() == [1, 1, 2, 0]
    assert fates.stability.tolist() == [1, 0.75, 1, 0.75]
    assert fates.jumping.tolist() == [False, True, False, True]
