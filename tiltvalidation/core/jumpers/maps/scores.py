"""Tests a difference against its own noise: for a local change, for a motion, and for its size as a whole."""

import functools
from itertools import combinations_with_replacement
from typing import Dict, List, NamedTuple, Tuple

import numpy as np
from scipy import fft, special

from tiltvalidation.core.geometry import symmetry_operators
from tiltvalidation.core.jumpers.maps.difference import FLOOR, Difference
from tiltvalidation.core.jumpers.maps.shells import voxel_axes

ALPHA = 1e-3  # chance that Gaussian noise passes one of the thresholds anywhere in the map
BEYOND_DOUBT = 1.2  # score from which two maps are different
PEAK_BLURS = (np.inf, 0.7, 0.4)  # low-pass filters, as shares of the band's edge
OVER_SOLVENT = 1.2  # how much noisier than its solvent the particle may be, through sorting and interpolation
POSE_NOISE = 0.2  # and through errors of pose, as a share of its density
# Errors that no number of particles removes. They put the least change that counts at about five times as much.
OCCUPANCY_ERROR = 0.03
MOTION_ERROR = 0.005  # share of the resolution
MOTION_ERROR_ANGSTROM = 0.1
BENDING_MODES = 24  # the 30 of a quadratic displacement, less the rigid ones
POSE_SORTING = 2.0  # sorting on errors of pose distorts copies, and about doubles the power in those modes
FOCUS_SCALE = 1.4  # ratio of densities under a focus mask that counts as a part gone, not as a change of contrast
NEARLY_EMPTY = 0.25  # power of two classes, against the fullest, under which their ratio means nothing


class Peak(NamedTuple):
    sigma: np.ndarray  # the difference over its noise, at the blur where its peak is highest against the threshold
    voxel: Tuple[int, ...]
    height: float
    threshold: float


class Scores(NamedTuple):
    by_test: Dict[str, float]  # statistic over threshold
    peak: Peak
    information: float  # turns a sum of squares over the voxels of a whitened map into a chi-square
    detectable_fraction: float
    shell: int  # the finest that was tested

    @property
    def best(self) -> float:
        return max(self.by_test.values())


def score(difference: Difference, values: np.ndarray) -> Scores:
    """`values` is the pair's difference, or what is left of it once part has been explained."""
    spectrum = fft.rfftn(values)
    power = difference.shells.power(spectrum, spectrum)
    density = float(np.sqrt(np.mean(difference.mean[difference.particle] ** 2)))
    noise, floor = _robust_noise(difference, values, density) ** 2, (FLOOR * density) ** 2
    peak = _highest_peak(difference, spectrum, power, noise, floor)
    independent = difference.shells.counts[difference.band].sum() / values.size  # values a voxel
    precision = independent / (noise + floor + 1e-30)
    occupancy, motion, threshold = _window_scores(difference, values, precision)
    by_test = {
        "local": max(peak.height / peak.threshold, occupancy),
        "motion": max(motion, _bending_score(difference, values, precision)),
        "overall": _overall_score(difference, power),
    }
    information = precision / difference.order
    signal = information * density**2 * int(difference.particle.sum()) / max(difference.fullness, 1e-6)
    return Scores(by_test, peak, information, min(1.0, 2 * threshold**2 / max(signal, 1e-30)), difference.shell)


def _robust_noise(difference: Difference, values: np.ndarray, density: float) -> float:
    """The standard deviation inside the particle. The solvent bounds it, since a wide change would inflate it."""

    def deviation(where: np.ndarray) -> float:
        return float(np.median(np.abs(values[where])) / special.ndtri(0.75))

    solvent, noise = difference.inside & ~difference.particle, deviation(difference.particle)
    if solvent.sum() < 0.2 * difference.inside.sum():
        return noise
    return float(np.clip(np.hypot(OVER_SOLVENT * deviation(solvent), POSE_NOISE * density), noise / 2, noise))


def _highest_peak(difference: Difference, spectrum: np.ndarray, power: np.ndarray, noise: float, floor: float) -> Peak:
    shells, searched = difference.shells, difference.inside & difference.frame.region
    noise_curve = shells.counts * np.minimum(power, difference.noise_power * difference.whitening**2) + 1e-30
    signal_curve = shells.counts * difference.signal_power * difference.whitening**2 + 1e-30
    peaks = []
    for share in PEAK_BLURS:
        blur = shells.low_pass(share * difference.shell)
        variance = noise * np.average(blur**2, weights=noise_curve) + floor * np.average(blur**2, weights=signal_curve)
        roughness = np.average((2 * np.pi * shells.numbers / shells.box_px) ** 2, weights=noise_curve * blur**2) / 3
        sigma = shells.to_map(spectrum * shells.spread(blur / np.sqrt(variance + 1e-30)))
        if difference.order > 1:
            sigma /= _axis_noise(shells.box_px, difference.frame.symmetry, round(2 * np.log2(roughness)))
        index = np.unravel_index(np.abs(sigma * searched).argmax(), sigma.shape)
        volume = searched.sum() / difference.order * roughness**1.5
        peaks.append(Peak(sigma, index, float(abs(sigma[index])), _peak_threshold(volume)))
    return max(peaks, key=lambda peak: peak.height / peak.threshold)


def _peak_threshold(volume: float) -> float:
    """The height that a smooth Gaussian field passes with chance ALPHA, by its expected Euler characteristic.

    `volume` is in units of the field's correlation length. Both signs and every blur are counted.
    """
    height = 5.0
    for _ in range(5):
        peaks = 2 * len(PEAK_BLURS) * max(volume * (height**2 - 1) / (2 * np.pi) ** 2, 1)
        height = np.sqrt(2 * np.log(peaks / ALPHA))
    return float(height)


@functools.lru_cache(maxsize=16)
def _axis_noise(box_px: int, symmetry: str, roughness_step: int) -> np.ndarray:
    """How much noisier a voxel is for lying near a symmetry axis, where its mates bring no new data."""
    points = np.stack(np.broadcast_arrays(*voxel_axes(box_px)), axis=-1)
    return np.sqrt(_mates_nearby(points, symmetry, 2 ** (-roughness_step / 4)))


def _mates_nearby(points: np.ndarray, symmetry: str, reach_px: float) -> np.ndarray:
    """For points (..., 3): a count of their symmetry mates, themselves included, weighted by a Gaussian."""
    gaps = (points @ (operator - np.eye(3)).astype(np.float32) for operator in symmetry_operators(symmetry))
    return np.asarray(sum(np.exp(np.einsum("...i,...i", gap, gap) / np.float32(-2 * reach_px**2)) for gap in gaps))


def _window_scores(difference: Difference, values: np.ndarray, precision: float) -> Tuple[float, float, float]:
    """The scores for a change of occupancy and for a motion, and the first one's threshold.

    In Gaussian windows over the particle, the difference is regressed on the density and on its gradient. That gathers
    a change which is too faint at any one voxel.
    """
    inside, motion_error = difference.inside, _motion_error_px(difference)
    widths, largest, count = _window_widths(difference), [], 0
    for fields, error in (
        (difference.mean[None] * inside, OCCUPANCY_ERROR),
        (difference.gradient * inside, motion_error),
    ):
        products, squares = fields * values, fields[:, None] * fields
        found = np.concatenate([_chi_squares(difference, products, squares, each, precision, error) for each in widths])
        count = max(len(found) // difference.order, 1)
        largest.append(found.max(initial=0))
    limits = special.chdtri([1, 3], ALPHA / count)
    occupancy, motion = np.sqrt(np.array(largest) / limits).tolist()
    return occupancy, motion, float(np.sqrt(limits[0]))


def _bending_score(difference: Difference, values: np.ndarray, precision: float) -> float:
    """The score for one smooth motion of the whole particle: a displacement that is quadratic in x, y and z."""
    where = difference.particle & difference.frame.region
    if where.sum() < 10 * BENDING_MODES:
        return 0.0
    points = np.argwhere(where).T.astype(np.float32)
    linear = np.vstack([np.ones_like(points[0]), (points - points.mean(axis=1, keepdims=True)) / points.std()])
    gradient = difference.gradient[:, where]
    fields = np.vstack([first * second * gradient for first, second in combinations_with_replacement(linear, 2)])
    found = fields @ values[where]
    explained = max(float(found @ np.linalg.lstsq(fields @ fields.T, found, rcond=1e-5)[0]), 0)
    limit = POSE_SORTING * special.chdtri(max(BENDING_MODES / difference.order, 3), ALPHA)
    displacement = np.sqrt(3 * explained / (np.sum(gradient**2, dtype=float) + 1e-30))
    chi_square = explained * precision / difference.order
    return float(min(np.sqrt(chi_square / limit), displacement / (5 * _motion_error_px(difference))))


def _motion_error_px(difference: Difference) -> float:
    return float(
        np.hypot(MOTION_ERROR * difference.wavelength_px, MOTION_ERROR_ANGSTROM / difference.frame.pixel_angstrom)
    )


def _window_widths(difference: Difference) -> List[float]:
    """From a third of the particle down to about the resolution."""
    widest = 0.4 * (3 * difference.particle.sum() / (4 * np.pi)) ** (1 / 3)
    narrowest = max(0.5 * difference.wavelength_px, difference.shells.box_px / 28)
    return [width for width in widest / 2 ** np.arange(3) if width >= narrowest] or [narrowest]


def _chi_squares(
    difference: Difference, products: np.ndarray, squares: np.ndarray, width: float, precision: float, error: float
) -> np.ndarray:
    """One for each window of this width. `products` is the fields times the difference, `squares` times each other."""
    box = difference.shells.box_px
    centres = np.unique(np.rint(np.arange(box // 2 % width, box - 0.5, width)).astype(int))
    weights = np.exp(-0.5 * ((np.arange(box) - centres[:, None]) / width) ** 2).astype(np.float32)
    kept = (difference.particle & difference.frame.region)[np.ix_(centres, centres, centres)]

    def sums(maps: np.ndarray, weights: np.ndarray) -> np.ndarray:
        planes = weights @ maps.reshape(*maps.shape[:-2], -1)
        cubes = weights @ planes.reshape(*planes.shape[:-1], box, box) @ weights.T
        return np.moveaxis(cubes[..., kept], -1, 0).astype(float)

    points = (centres[np.argwhere(kept)[:, ::-1]] - box // 2).astype(np.float32)
    mates = _mates_nearby(points, difference.frame.symmetry, np.sqrt(2) * width)
    response, found = sums(squares, weights), sums(products, weights)
    covariance = sums(squares, weights**2) * (mates / precision)[:, None, None] + error**2 * response @ response
    covariance += np.eye(len(products)) * (1e-6 * covariance.max(initial=0) + 1e-200)
    return np.einsum("wi,wi->w", found, np.linalg.solve(covariance, found[..., None])[..., 0])


def _overall_score(difference: Difference, power: np.ndarray) -> float:
    """The size of the difference against the most that copies can show."""
    scores = [0.0]
    if difference.noise_limit is not None:
        limit = (difference.noise_limit + FLOOR**2 * difference.signal_power) * difference.whitening**2
        band = difference.band & (limit > 0)
        scores.append(np.sqrt(np.sum(power[band] / limit[band]) / max(band.sum(), 1)))
    if difference.frame.fixed and difference.fullness > NEARLY_EMPTY:
        scores.append(abs(np.log(max(difference.scale, 1e-3))) / np.log(FOCUS_SCALE))
    return float(max(scores))
