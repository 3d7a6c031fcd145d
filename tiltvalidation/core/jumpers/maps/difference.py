"""The difference between two class maps, matched in scale and filtering and whitened by its own spectrum."""

from typing import Optional

import numpy as np
from scipy import ndimage

from tiltvalidation.core.geometry import symmetry_operators
from tiltvalidation.core.jumpers.maps.frame import FEWEST_SHELLS, FIRST_SHELL, Frame, WorkingMap, last_above
from tiltvalidation.core.jumpers.maps.registration import rigid_fields
from tiltvalidation.core.jumpers.maps.shells import Shells, shells_of

MAX_GAIN = 2.0  # of scale, and again of filtering: where a Wiener filter passes less than half, it follows the views
FLOOR = 0.03  # share of the density by which copies may differ, however many particles they hold
CLAIM_MARGIN = 3.5  # the claim is measured on masked images, and leaves out errors of pose and uneven defocus
POSE_ERROR = 0.15  # share of the resolution by which sorting on errors of fixed poses can displace a class
LEAST_WIENER = 0.1
PARTICLE_LEVEL = 0.15  # of the highest local power


class Difference:
    """First minus second. Its maps are whitened and cut to the band; its spectra and curves are not."""

    def __init__(self, frame: Frame, first: WorkingMap, second: WorkingMap) -> None:
        self.frame, self.first, self.second = frame, first, second
        self.shells = shells = shells_of(len(first.inside))
        overlap = first.inside & second.inside
        self.inside = overlap if overlap.any() else first.inside | second.inside
        self.order = len(symmetry_operators(frame.symmetry))
        self.weight = first.particles / (first.particles + second.particles)
        self.particles = self.weight * second.particles  # as many as would give one map this much noise

        gains = matching_gains(shells, first.spectrum, second.spectrum, self.weight)
        self.scale = float(np.median(gains[FIRST_SHELL : FEWEST_SHELLS + 1]))
        damping = np.minimum(gains / (self.scale + 1e-30), self.scale / (gains + 1e-30))
        self.shell = max(min(first.shell, second.shell, last_above(damping, 1 / MAX_GAIN)), FEWEST_SHELLS)
        self.band = (shells.numbers >= FIRST_SHELL) & (shells.numbers <= self.shell)
        gains = _limited(gains)
        half = 1 + shells.spread(np.sqrt(gains) - 1)
        one, other = first.spectrum / half, second.spectrum * half
        # Weighted by particles, so that its noise is independent of the difference's.
        self.mean_spectrum = self.weight * one + (1 - self.weight) * other
        self.signal_power = shells.power(self.mean_spectrum, self.mean_spectrum)
        self.particle = _particle(shells, self.mean_spectrum, self.inside)

        spectrum = one - other
        self.noise_power = shells.power(spectrum, spectrum)
        self.noise_limit = self._noise_limit(gains)
        if self.noise_limit is not None:  # a large real difference must not pass for noise
            self.noise_power = np.minimum(self.noise_power, self.noise_limit)
        self.whitening = self.band / np.sqrt(self.noise_power + FLOOR**2 * self.signal_power + 1e-30)
        self._white = shells.spread(self.whitening)
        # A Wiener filter keeps the mean's own noise out of the patterns that the difference is searched for.
        mean_noise = self.weight * (1 - self.weight) * self.noise_power
        wiener = np.clip(1 - mean_noise / (self.signal_power + 1e-30), LEAST_WIENER, 1)
        clean = self.mean_spectrum * shells.spread(self.whitening * wiener)
        self.mean, self.gradient = shells.to_map(clean), shells.gradient(clean)
        self._rigid = rigid_fields(self.gradient)[frame.freedom.axes]
        self.values = self._whiten(spectrum)

    @property
    def wavelength_px(self) -> float:
        return self.shells.box_px / self.shell

    @property
    def fullness(self) -> float:
        """Under a focus mask, the pair's power over that of the fullest class; both may lack all that it covers."""
        if not self.frame.fixed:
            return 1.0
        weights = self.shells.counts * self.whitening**2
        fullest = max(weights @ each.power for each in self.frame.maps)
        return float(max(weights @ self.first.power, weights @ self.second.power) / (fullest + 1e-30))

    def towards(self, third: WorkingMap) -> np.ndarray:
        """A third class minus this pair's mean, treated as the pair's own difference was."""
        weight = 1 - third.particles / (third.particles + self.first.particles + self.second.particles)
        gains = matching_gains(self.shells, self.mean_spectrum, third.spectrum, weight)
        return self._whiten(third.spectrum * self.shells.spread(_limited(gains)) - self.mean_spectrum)

    def _noise_limit(self, gains: np.ndarray) -> Optional[np.ndarray]:
        """The most noise power that copies can differ by, given the noise that the job claims.

        Each class gathers the particles whose noise resembles it. Sorting N particles in D dimensions can raise the
        power of the difference by a factor of (1 + sqrt(N / D))^2 at most, the edge of the Marchenko-Pastur law.
        The claim also takes Fourier space to be evenly filled, which needs many more views than pi times the shell.
        Symmetry helps only in part, since it adds views but no defocus values.
        """
        if self.first.noise is None or self.second.noise is None:
            return None
        dimensions = self.shells.counts[self.band].sum() * self.inside.mean() / self.order
        sorting = (1 + np.sqrt(4 * self.particles / dimensions)) ** 2
        gaps = 1 + np.pi * self.shell / (self.particles * np.sqrt(self.order))
        return CLAIM_MARGIN * sorting * gaps * (self.first.noise / gains + self.second.noise * gains)

    def _whiten(self, spectrum: np.ndarray) -> np.ndarray:
        """Also takes out what registration left of a drift or, in a fixed frame, what pose errors can explain."""
        values = self.shells.to_map(spectrum * self._white)
        if not len(self._rigid):
            return values
        fields = self._rigid[:, self.inside]
        weights = np.linalg.lstsq(fields @ fields.T, fields @ values[self.inside], rcond=1e-6)[0]
        drift = np.tensordot(weights, self._rigid, 1)
        if self.frame.fixed:
            allowed = POSE_ERROR * self.wavelength_px * np.linalg.norm(self.gradient[:, self.inside]) / np.sqrt(3)
            drift *= allowed / max(np.linalg.norm(drift[self.inside]), allowed, 1e-30)
        return values - drift


def matching_gains(shells: Shells, first: np.ndarray, second: np.ndarray, weight: float) -> np.ndarray:
    """The curve to multiply the second spectrum by. `weight` is the first's share of their particles.

    Both are noisy, so this is a Deming regression, with noise variances that fall with the number of particles.
    """
    own, cross, other = shells.power(first, first), shells.power(first, second), shells.power(second, second)
    linear, square = (1 - 2 * weight) * cross, (1 - weight) * other + 1e-30
    return (linear + np.sqrt(linear**2 + 4 * square * weight * own)) / (2 * square)


def _limited(gains: np.ndarray) -> np.ndarray:
    return np.clip(gains, MAX_GAIN**-2, MAX_GAIN**2)


def _particle(shells: Shells, spectrum: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Where the map has structure. Local power does not depend on the sign of the contrast or on the background."""
    structure = shells.to_map(spectrum * shells.spread(shells.numbers >= FIRST_SHELL))
    power = ndimage.gaussian_filter(structure**2, shells.box_px / 20, truncate=2.5)
    return inside & (power >= PARTICLE_LEVEL * np.quantile(power[inside], 0.99))
