"""Separate positions or a continuum, from coordinates whose noise is known."""

import numpy as np
import pytest

from tiltvalidation.core.jumpers.images.positions import Axis, interval


def measure(true, rng):
    noise = np.exp(rng.normal(0, 0.2, len(true)))
    return Axis(true + noise * rng.normal(size=len(true)), noise, len(true)).positions


@pytest.mark.parametrize("shares", [(0.5, 0.5), (0.1, 0.9), (0.3, 0.45, 0.25)])
def test_positions_and_their_shares_are_recovered(shares):
    rng = np.random.default_rng(0)
    found = measure(3.5 * rng.choice(len(shares), 6000, p=shares), rng)
    assert found.continuous is False
    assert found.shares == pytest.approx(shares, abs=0.025)
    assert np.diff(found.places) == pytest.approx(3.5, abs=0.25)


@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (2, 6)])
def test_even_peaked_and_skewed_spreads_are_continuous(shape):
    rng = np.random.default_rng(0)
    true = rng.beta(*shape, 6000)
    assert measure(1.7 * true / true.std(), rng).continuous is True


@pytest.mark.parametrize("levels", [2, 100])
def test_a_weak_variation_is_left_undecided(levels):
    rng = np.random.default_rng(0)
    true = rng.integers(levels, size=3000)
    assert measure(0.6 * true / true.std(), rng).continuous is None


def test_intervals_cover_the_true_share():
    rng = np.random.default_rng(0)
    fits = [measure(2.5 * (rng.random(2000) > 0.3), rng) for _ in range(20)]
    bounds = np.array([interval(each.shares[0], each.errors[0]) for each in fits])
    assert np.count_nonzero((bounds[:, 0] < 0.3) & (bounds[:, 1] > 0.3)) >= 18
    assert np.ptp(bounds, axis=1).max() < 0.15
