"""The distribution of the particles along one variation, with the noise taken out: a few positions, or a continuum."""

import functools
import warnings
from typing import NamedTuple, Optional, Tuple

import numpy as np
from scipy import optimize

# A peak is a position if it is narrower than this share of the gap to the next. Two such peaks hardly overlap.
_NARROW = 1 / 6
# Peaks that are at least this wide run into each other: two of them have the kurtosis of an even spread.
_WIDE = 1 / 4
# Twice the log-likelihood by which one model must beat the other: three standard deviations.
_DECISIVE = 9.0
# How well the null measures the noise, as a share of its standard deviation.
_NOISE_ERROR = 0.03
# At most this share of the particles are allowed to fit no peak: junk and lost poses that passed for good.
_OUTLIERS = 0.02
# The standard error of a share that no number of particles removes. On simulations a minority comes out up to two
# points too small, because its particles fit the consensus less well than the majority's.
_MODEL_ERROR = 0.01
# Two peaks that are so many standard deviations of the noise apart show a dip between them.
_RESOLVED = 2.5
# A power of a coordinate is damped if the noise leaves less than this share of it visible.
_RIDGE = 0.003
_MOST_PEAKS = 5
_GRID_POINTS = 61


class Positions(NamedTuple):
    """For a continuum, the two positions are the means of its halves."""

    continuous: Optional[bool]
    places: np.ndarray  # (k,), rising
    shares: np.ndarray  # (k,)
    errors: np.ndarray  # (k,), the standard errors of the shares
    likelihood: np.ndarray  # (n, k), of each particle at each position
    span: float  # between the outer positions, or across the middle nine tenths of a continuum


class Axis:
    """Measured coordinates (n,) of the particles, each with Gaussian noise of its own standard deviation."""

    def __init__(self, values: np.ndarray, noise: np.ndarray, n_independent: int) -> None:
        self.values, self.noise = values - np.average(values, weights=noise**-2), noise
        self.excess = float(np.mean(np.square(self.values / noise)) - 1)
        self.variance = max(self.excess, 1e-3) / float(np.mean(noise**-2))
        self._unit = float(np.median(noise))
        self._total = float(np.sqrt(self.variance + self._unit**2))
        self.grid = np.linspace(-3.5, 3.5, _GRID_POINTS) * self._total
        # Particles with nearly the same value and noise are fitted as one, so that the cost does not grow with n.
        levels = np.rint(np.log(noise / self._unit) / 0.15).astype(int)
        steps = np.rint(np.clip(self.values / self._unit, -100, 100) / 0.25).astype(int)
        _, self._bin, counts = np.unique(levels * 1000 + steps, return_inverse=True, return_counts=True)
        self._values, self._noise = (np.bincount(self._bin, x)[:, None] / counts[:, None] for x in (self.values, noise))
        self._counts = counts * (n_independent / len(values))
        self._on_grid = (
            _normal(self._values - self.grid, self._noise**2 + (self.grid[1] - self.grid[0]) ** 2 / 4) + 1e-300
        )
        start = _normal(self.grid, self.variance)
        self.density = mixture_shares(self._on_grid, start / start.sum(), self._counts)

    def fit_function(self, other: "Axis") -> Tuple[np.ndarray, float]:
        """Another true coordinate as a function of this one: its values, and the share of its variance explained.

        The function has a value for each position or, along a continuum, is a cubic with a value for each grid point.
        """
        if self.positions.continuous is False:
            likelihood, prior, basis = (
                self.positions.likelihood,
                self.positions.shares,
                np.eye(len(self.positions.shares)),
            )
        else:
            likelihood, prior, basis = self._on_grid[self._bin], self.density, np.vander(self.grid / self._total, 4)
        design = (likelihood * prior) @ basis / (likelihood @ prior * other.noise)[:, None]
        # The ridge keeps the powers that the noise hides from taking wild values.
        ridge = _RIDGE * np.diag(prior @ np.square(basis - prior @ basis)) * np.sum(other.noise**-2.0)
        values = basis @ np.linalg.solve(design.T @ design + ridge, design.T @ (other.values / other.noise))
        return values, float(np.square(values - values @ prior) @ prior) / other.variance

    @functools.cached_property
    def positions(self) -> Positions:
        """Compare mixtures of narrow peaks with mixtures of peaks so wide that they make a continuum."""
        two = self._fit(2, True)
        (narrow_cost, narrow), (wide_cost, _) = self._best(two, True), self._best(self._fit(2, False), False)
        if wide_cost - narrow_cost > _DECISIVE:
            return self._discrete(narrow, False)
        if two[0] - wide_cost > _DECISIVE and wide_cost - narrow_cost < _DECISIVE / 2:
            return self._continuum()
        return self._discrete(narrow, None)

    def _best(self, best: Tuple[float, np.ndarray], narrow: bool) -> Tuple[float, np.ndarray]:
        for count in range(3, _MOST_PEAKS + 1):
            tried = self._fit(count, narrow)
            if tried[0] >= best[0]:
                break
            best = tried
        return best

    def _fit(self, count: int, narrow: bool) -> Tuple[float, np.ndarray]:
        """The Bayesian information criterion of a mixture of so many peaks, and its parameters."""
        n = self._counts.sum()

        def cost(parameters: np.ndarray) -> float:
            log_density = self._log_density(parameters, narrow)
            return float(-2 * self._counts @ log_density + np.square(parameters[-1] / _NOISE_ERROR)) / n

        bounds: list = [(-5, 5)] + [(0.05, 10)] * (count - 1) + [(-3.5, 3.5)] * (count - 1)
        widths = [(0.0, _NARROW)] * count if narrow else [(0.0, 1.0)]
        bounds += [*widths, (0, _OUTLIERS), (-0.2, 0.2)]
        starts = [[*peaks, *[0.1] * len(widths), 0.01, 0] for peaks in self._starts(count)]
        start = min(map(np.array, starts), key=cost)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Values in x were outside bounds")  # by a rounding error
            found = optimize.minimize(cost, start, method="SLSQP", bounds=bounds, tol=1e-6)
        return found.fun * n + 2 * count * np.log(n), found.x

    def _starts(self, count: int) -> list:
        """First guesses of the places and weights: even steps, and equal shares, each settled by k-means."""
        cumulative, starts = np.cumsum(self.density), []
        low, high = (float(np.interp(share, cumulative, self.grid)) for share in (0.02, 0.98))
        for places in (
            np.linspace(low, high, count),
            np.interp((np.arange(count) + 0.5) / count, cumulative, self.grid),
        ):
            for _ in range(10):
                members = np.eye(count)[np.abs(self.grid[:, None] - places).argmin(axis=1)] * self.density[:, None]
                weights = members.sum(axis=0) + 1e-9
                places = (self.grid @ members + 1e-9 * places) / weights
            gaps = np.clip(np.diff(places) / self._total, 0.05, 10)
            starts.append([places[0] / self._total, *gaps, *np.clip(np.log(weights[1:] / weights[0]), -3.5, 3.5)])
        return starts

    def _peaks(self, parameters: np.ndarray, narrow: bool) -> Tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The peaks' places and weights, and the density of each at the measured values.

        The parameters are the first place and the gaps; the log weights after the first; a width for each narrow peak,
        or one for all wide ones; the share of outliers; and the error of the noise.
        """
        count = (len(parameters) - 1) // 3 if narrow else (len(parameters) - 2) // 2
        steps, width, noise_error = parameters[:count] * self._total, parameters[2 * count - 1 : -2], parameters[-1]
        places, weights = np.cumsum(steps), np.exp(np.append(0, parameters[count : 2 * count - 1]))
        weights /= weights.sum()
        width = width * steps[1:].min() if narrow else np.hypot(width * self._total, _WIDE * steps[1:].max())
        return places, weights, _normal(self._values - places, np.square(self._noise * (1 + noise_error)) + width**2)

    def _log_density(self, parameters: np.ndarray, narrow: bool) -> np.ndarray:
        _, weights, peaks = self._peaks(parameters, narrow)
        outliers = _normal(self._values[:, 0], 2 * (self.variance + self._noise[:, 0] ** 2))
        return np.log((1 - parameters[-2]) * peaks @ weights + parameters[-2] * outliers + 1e-300)

    def _discrete(self, parameters: np.ndarray, continuous: Optional[bool]) -> Positions:
        places, shares, peaks = self._peaks(parameters, True)
        steps = 1e-5 * np.eye(len(parameters))
        slopes = np.array([self._log_density(parameters + step, True) for step in steps])
        slopes = (slopes - self._log_density(parameters, True)) / 1e-5
        priors = np.array([3.0] * (2 * len(places) - 1) + [_NARROW] * len(places) + [_OUTLIERS, _NOISE_ERROR]) ** -2
        covariance = np.linalg.inv((slopes * self._counts) @ slopes.T + np.diag(priors))
        changes = (np.array([self._peaks(parameters + step, True)[1] for step in steps]) - shares) / 1e-5
        errors = np.sqrt(np.einsum("pk,pq,qk->k", changes, covariance, changes))
        return Positions(continuous, places, shares, errors, peaks[self._bin] + 1e-300, float(np.ptp(places)))

    def _continuum(self) -> Positions:
        cumulative = np.cumsum(self.density)
        lower = np.clip((0.5 - cumulative) / (self.density + 1e-300) + 1, 0, 1)
        halves = 2 * self.density[:, None] * np.stack([lower, 1 - lower], axis=1)
        span = float(np.ptp(np.interp([0.05, 0.95], cumulative, self.grid)))
        return Positions(
            True, self.grid @ halves, np.full(2, 0.5), np.zeros(2), (self._on_grid @ halves)[self._bin], span
        )


def three_states(first: Axis, second: Axis) -> Optional[np.ndarray]:
    """The places (3, 2) of three narrow, well separated peaks in the plane of two axes, if they fit the particles."""
    values, noise = np.column_stack([first.values, second.values]), np.column_stack([first.noise, second.noise])
    fits = []
    for turn in (0, 1 / 6):
        angles = 2 * np.pi * (np.arange(3) / 3 + turn)
        places = np.column_stack([np.cos(angles), np.sin(angles)]) * values.std(axis=0)
        shares, spread = np.full(3, 1 / 3), 1.0
        for _ in range(30):
            squares = np.square((values[:, None] - places) / noise[:, None]).sum(axis=2)
            members = shares * (np.exp(-squares / (2 * spread)) + 1e-30)
            members /= members.sum(axis=1, keepdims=True)
            places = members.T @ (values / noise**2) / (members.T @ noise**-2)
            shares, spread = members.mean(axis=0), (members * squares).sum() / values.size
        fits.append((spread, places))
    spread, places = min(fits, key=lambda fit: fit[0])
    gap = np.linalg.norm((places - np.roll(places, 1, axis=0)) / np.median(noise, axis=0), axis=1).min()
    return places if gap > _RESOLVED and spread < 1 + (_NARROW * gap) ** 2 else None


def mixture_shares(likelihood: np.ndarray, shares: np.ndarray, counts: Optional[np.ndarray] = None) -> np.ndarray:
    """The most likely shares (k,) of a mixture, from each observation's likelihood (n, k) under each component."""
    counts = np.ones(len(likelihood)) if counts is None else counts
    for _ in range(150):
        shares = shares * ((counts / (likelihood @ shares + 1e-300)) @ likelihood)
        shares /= shares.sum()
    return shares


def interval(share: float, error: float) -> Tuple[float, float]:
    """The 95% interval of a share with this standard error."""
    reach = 1.96 * np.hypot(error, _MODEL_ERROR)
    return max(float(share - reach), 0.0), min(float(share + reach), 1.0)


def _normal(offsets: np.ndarray, variance: "np.ndarray | float") -> np.ndarray:
    return np.exp(-0.5 * np.square(offsets) / variance) / np.sqrt(variance)
