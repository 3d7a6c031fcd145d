from tiltvalidation.analysis.tilt.plan import plan_experiment
from tiltvalidation.core.tilt.options import PlanOptions


def plan(**specimen):
    return plan_experiment(PlanOptions(**specimen))


def test_a_larger_tilt_never_needs_more_pairs_without_symmetry():
    counts = [row.n_pairs for row in plan(kappa=19).by_tilt]
    assert counts == sorted(counts, reverse=True) and counts[0] > 10 * counts[-1]


def test_scatter_outliers_and_symmetry_each_cost_pairs():
    base = {"kappa": 40, "outlier_fraction": 0.2, "tilt_deg": 10}
    for change in ({"kappa": 20}, {"outlier_fraction": 0.5}, {"symmetry": "I"}):
        assert plan(**{**base, **change}).n_pairs > 1.3 * plan(**base).n_pairs


def test_a_virus_needs_less_tilt_than_a_small_protein():
    assert plan(kappa=8200, symmetry="I").recommended_tilt_deg < plan(kappa=19).recommended_tilt_deg


def test_a_stated_tilt_is_planned_for_whatever_its_sign():
    found = plan(tilt_deg=-12)
    assert (found.tilt_deg, found.n_pairs) in [(row.tilt_deg, row.n_pairs) for row in found.by_tilt]
    assert found.tilt_deg == 12


def test_kappa_to_ten_percent_takes_the_papers_hundred_good_pairs():
    assert [plan(outlier_fraction=share).n_pairs_for_kappa for share in (0, 0.5)] == [100, 200]
