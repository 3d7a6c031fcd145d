"""Rigid motions of maps, and the one that brings a class map into register with another."""

import functools
from typing import List, NamedTuple

import numpy as np
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from tiltvalidation.core.density import DensityMap, mirror
from tiltvalidation.core.geometry import angular_distance_deg, random_rotations, symmetry_operators
from tiltvalidation.core.jumpers.maps.shells import shells_of, voxel_axes

MAX_SHEAR_DEG = 30
MAX_STEPS = 12
SETTLED_PX = 0.03
SEARCH_BELOW = 0.85  # correlation under which two maps may be far out of register
SEARCH_ROTATIONS = 1000  # leaves most rotations within 20 degrees of one that was tried
SEARCH_STARTS = 3
SAME_FIT_DEG = 30
MARKEDLY = 0.8  # a distant register is taken only if it leaves this share of the misfit, or less


class Motion(NamedTuple):
    """Density at the point p, in (x, y, z) from the box centre, goes to `rotation @ p + shift`.

    Lengths are in box widths, where nothing else is said.
    """

    rotation: np.ndarray = np.eye(3)
    shift: np.ndarray = np.zeros(3)

    def then(self, other: "Motion") -> "Motion":
        return Motion(other.rotation @ self.rotation, other.rotation @ self.shift + other.shift)

    def inverse(self) -> "Motion":
        return Motion(self.rotation.T, -self.rotation.T @ self.shift)

    def about(self, point: np.ndarray) -> "Motion":
        """The same motion, with `point` as the origin."""
        return Motion(self.rotation, self.shift + self.rotation @ point - point)

    def scaled(self, factor: float) -> "Motion":
        """The same motion, with the shift in another unit."""
        return Motion(self.rotation, self.shift * factor)

    @property
    def mirrors(self) -> bool:
        return bool(np.linalg.det(self.rotation) < 0)

    @property
    def turn(self) -> np.ndarray:
        """The proper rotation: all of the motion's, or what follows an inversion through the centre."""
        return -self.rotation if self.mirrors else self.rotation

    @property
    def angle_deg(self) -> float:
        return float(np.degrees(Rotation.from_matrix(self.turn).magnitude()))


class Freedom(NamedTuple):
    """How a class can drift while its images fit it just as well."""

    axes: List[int]  # of the six: turns about x, y, z, then shifts along them
    settings: List[np.ndarray]  # motions that leave the symmetry axes where they are, the identity first


FIXED = Freedom([], [np.eye(3)])


def freedom_of(symmetry: str, helical: bool, aligned: bool = True) -> Freedom:
    """Where the axes are fixed, a class can also slip to the other hand, which images do not tell, if it is aligned."""
    operators = symmetry_operators(symmetry)
    if len(operators) == 1 and not helical:
        return Freedom(list(range(6)), [np.eye(3)])
    if np.allclose(operators[:, 2, 2], 1):
        return Freedom([2, 5], [np.eye(3), np.diag([1.0, -1.0, -1.0])])
    settings = _other_settings(operators)
    return Freedom([], settings + [-setting for setting in settings if aligned])


def move(data: np.ndarray, motion: Motion) -> np.ndarray:
    """The moved map. Each turn is three shears by Fourier phase shifts, so nothing is blurred by interpolation."""
    if motion.mirrors:
        data = mirror(DensityMap(data, 1.0)).data
    for axis, angle in enumerate(_turns_about_axes(motion.turn)):
        steps = int(np.ceil(abs(angle) / np.radians(MAX_SHEAR_DEG) - 1e-6))
        first, second = (axis + 1) % 3, (axis + 2) % 3
        lines = voxel_axes(len(data))
        for _ in range(steps):
            data = _slide(data, first, -np.tan(angle / steps / 2) * lines[second])
            data = _slide(data, second, np.sin(angle / steps) * lines[first])
            data = _slide(data, first, -np.tan(angle / steps / 2) * lines[second])
    for axis in np.flatnonzero(motion.shift).tolist():
        data = _slide(data, axis, motion.shift[axis] * len(data))
    return data


def rigid_fields(gradient: np.ndarray) -> np.ndarray:
    """How a map changes (6, n, n, n) as it turns by a radian about x, y, z and shifts by a pixel along them."""
    x, y, z = voxel_axes(gradient.shape[-1])
    along_x, along_y, along_z = gradient
    return -np.stack([y * along_z - z * along_y, z * along_x - x * along_z, x * along_y - y * along_x, *gradient])


class Target:
    """A map that others are registered to. All are small, and filtered alike to the band that they share."""

    def __init__(self, data: np.ndarray, freedom: Freedom) -> None:
        self._data, self._freedom = data, freedom
        self._stages = [_Stage(data, freedom.axes, len(data) / share) for share in (8, 2)]

    def register(self, data: np.ndarray) -> Motion:
        """The motion that lays `data` on this map: the nearest fit, unless a distant one is markedly better."""
        best = self.refine(data, Motion())
        correlation = self._correlation(data, best)
        starts = [Motion(setting) for setting in self._freedom.settings[1:]]
        if self._freedom.axes and correlation < SEARCH_BELOW:
            starts += self._search(data, best)
        needed = 1 - MARKEDLY * (1 - correlation)
        for start in starts:
            motion = self.refine(data, start)
            correlation = self._correlation(data, motion)
            if correlation > needed:
                best, needed = motion, correlation
        return best

    def refine(self, data: np.ndarray, motion: Motion) -> Motion:
        """The fit nearest to `motion`, by Gauss-Newton steps on blurred maps and then on sharp ones."""
        for stage in self._stages if self._freedom.axes else []:
            filtered = stage.filter(data)
            for _ in range(MAX_STEPS):
                step = stage.step(move(filtered, motion))
                motion = motion.then(Motion(Rotation.from_rotvec(step[:3]).as_matrix(), step[3:] / len(data)))
                if np.linalg.norm(step[:3]) * len(data) / 3 + np.linalg.norm(step[3:]) < stage.settled_px:
                    break
        return motion

    def _correlation(self, data: np.ndarray, motion: Motion) -> float:
        return float(correlations(np.stack([self._data, move(data, motion)]))[0, 1])

    def _search(self, data: np.ndarray, tried: Motion) -> List[Motion]:
        """The best few of many rotations, each with its best shift, unless they lead to the fit already tried."""
        blur = self._stages[0].filter
        fixed, moving = blur(self._data)[::2, ::2, ::2], blur(data)
        box, rotations = len(data), _trial_rotations(len(self._freedom.axes) == 6)
        points = 2.0 * np.indices(fixed.shape)[::-1].reshape(3, -1).T - box // 2
        ball = np.linalg.norm(points, axis=1) < 0.45 * box
        turned = np.zeros((len(rotations), fixed.size), np.float32)
        turned[:, ball] = ndimage.map_coordinates(moving, (points[ball] @ rotations + box // 2).T[::-1], order=0).T
        spectra = fft.rfftn(turned.reshape(-1, *fixed.shape), axes=(1, 2, 3))
        scores = fft.irfftn(fft.rfftn(fixed) * spectra.conj(), fixed.shape, axes=(1, 2, 3)).reshape(len(turned), -1)
        best = np.argsort(-scores.max(axis=1))[:SEARCH_STARTS]
        best = best[angular_distance_deg(rotations[best], tried.rotation[None]) > SAME_FIT_DEG]
        shifts = (points[scores[best].argmax(axis=1)] % box - box // 2) / box * np.isin([3, 4, 5], self._freedom.axes)
        return [Motion(rotation, shift) for rotation, shift in zip(rotations[best], shifts)]


def correlations(maps: np.ndarray) -> np.ndarray:
    """(K, K) for K maps with no mean. A map of zeros correlates with nothing."""
    rows = maps.reshape(len(maps), -1)
    products = (rows @ rows.T).astype(float)
    norms = np.sqrt(np.diag(products))
    return products / np.maximum(np.outer(norms, norms), 1e-300)


class _Stage:
    """The linear problem of one blur. It is set up on the fixed map, so that every step and class reuses it."""

    def __init__(self, data: np.ndarray, axes: List[int], shell: float) -> None:
        self._shells, self._axes = shells_of(len(data)), axes
        self._blur = self._shells.spread(self._shells.low_pass(shell))
        self.settled_px = SETTLED_PX * (len(data) / 2 / shell) ** 2
        spectrum = fft.rfftn(data) * self._blur
        self._fixed = self._shells.to_map(spectrum).ravel()
        fields = rigid_fields(self._shells.gradient(spectrum))[axes].reshape(len(axes), data.size)
        self._solver = np.linalg.pinv(fields @ fields.T, 1e-6) @ fields if axes else fields

    def filter(self, data: np.ndarray) -> np.ndarray:
        return self._shells.to_map(fft.rfftn(data) * self._blur)

    def step(self, moved: np.ndarray) -> np.ndarray:
        scale = np.linalg.norm(self._fixed) / max(float(np.linalg.norm(moved)), 1e-20)
        step = np.zeros(6)
        step[self._axes] = self._solver @ (self._fixed - scale * moved.ravel())
        return step


def _slide(data: np.ndarray, axis: int, distance_px: np.ndarray) -> np.ndarray:
    """Shift every line along x, y or z (`axis` 0, 1 or 2) by its own distance."""
    box = len(data)
    frequencies = fft.rfftfreq(box).reshape(-1, *[1] * axis)
    spectrum = fft.rfft(data, axis=2 - axis)
    phases = (-2 * np.pi * frequencies * distance_px).astype(np.float32)
    spectrum *= np.cos(phases) + 1j * np.sin(phases)
    return fft.irfft(spectrum, box, axis=2 - axis, overwrite_x=True)


def _turns_about_axes(rotation: np.ndarray) -> np.ndarray:
    """Radians about x, then y, then z. Written out since scipy warns where y is a quarter turn."""
    about_z = np.arctan2(rotation[1, 0], rotation[0, 0]) if np.hypot(*rotation[:2, 0]) > 1e-8 else 0.0
    rest = Rotation.from_rotvec([0, 0, -about_z]).as_matrix() @ rotation
    return np.array([np.arctan2(-rest[1, 2], rest[1, 1]), np.arctan2(-rest[2, 0], rest[0, 0]), about_z])


@functools.lru_cache(maxsize=None)
def _trial_rotations(any_axis: bool) -> np.ndarray:
    if any_axis:
        return random_rotations(SEARCH_ROTATIONS, np.random.default_rng(0))
    angles = [(flip, turn) for flip in (0, 180) for turn in range(0, 360, 5)]
    return Rotation.from_euler("xz", angles, degrees=True).as_matrix()


def _other_settings(operators: np.ndarray) -> List[np.ndarray]:
    """One rotation for each way to lay a group's axes on themselves: half of a symmetry turn, or two such halves."""

    def is_operator(rotations: np.ndarray) -> np.ndarray:
        return (rotations.reshape(-1, 9) @ operators.reshape(-1, 9).T).max(axis=1) > 3 - 1e-7

    halves = Rotation.from_rotvec(Rotation.from_matrix(operators.copy()).as_rotvec() / 2).as_matrix()
    settings = [np.eye(3)]
    for setting in settings:  # grows until no product is new
        for candidate in halves @ setting:
            new = not is_operator(np.array(settings).transpose(0, 2, 1) @ candidate).any()
            if new and is_operator(candidate @ operators @ candidate.T).all():
                settings.append(candidate)
    return settings
