"""Puts the class maps of a job on one small grid, in one register."""

from dataclasses import dataclass
from typing import Dict, List, NamedTuple, Optional

import numpy as np
from scipy import fft

from tiltvalidation.core.density import DensityMap, downsample
from tiltvalidation.core.jumpers.maps.registration import (
    FIXED,
    MARKEDLY,
    Freedom,
    Motion,
    Target,
    correlations,
    freedom_of,
    move,
)
from tiltvalidation.core.jumpers.maps.result import MapSource
from tiltvalidation.core.jumpers.maps.shells import shells_of
from tiltvalidation.core.jumpers.maps.window import Window

FIRST_SHELL = 2  # below it lie the background level and the ice gradient
FEWEST_SHELLS = 5
SHARED_FSC = 0.5
BOX_PER_SHELL = 2.5  # leaves room above the band, so that peaks are sampled well
REGISTRATION_BOX_PX = 24
WHOLE = 0.8  # where the job's mask is lower, the noise is too


@dataclass(frozen=True)
class WorkingMap:
    """A class map on the working grid, in the reference's register."""

    number: int
    particles: int
    spectrum: np.ndarray
    power: np.ndarray  # its curve
    inside: np.ndarray  # bool: where the job's mask left it whole
    shell: int  # the finest that it supports
    noise: Optional[np.ndarray]  # the curve of noise power that the job claims for it
    motion: Motion


class Frame(NamedTuple):
    """The working maps, with the largest class first, and what they have in common."""

    maps: List[WorkingMap]
    similarity: np.ndarray  # (K, K) correlations at low resolution
    region: np.ndarray  # bool
    freedom: Freedom
    fixed: bool
    symmetry: str
    width_angstrom: float
    centre_angstrom: np.ndarray  # from the centre of the job's box

    @property
    def box_px(self) -> int:
        return len(self.region)

    @property
    def pixel_angstrom(self) -> float:
        return self.width_angstrom / self.box_px

    def map_of(self, number: int) -> WorkingMap:
        return self.maps[self._place(number)]

    def alike(self, first: int, second: int) -> float:
        return float(self.similarity[self._place(first), self._place(second)])

    def best_similarity(self, number: int) -> float:
        """A class's highest correlation with another; 1 if it is alone."""
        others = np.delete(self.similarity[self._place(number)], self._place(number))
        return float(others.max()) if len(others) else 1.0

    def motion_angstrom(self, working: WorkingMap) -> Motion:
        """Its motion into register, about the centre of the job's box and with the shift in angstroms."""
        return working.motion.scaled(self.width_angstrom).about(-self.centre_angstrom)

    def _place(self, number: int) -> int:
        return [each.number for each in self.maps].index(number)


def largest_box(n_classes: int) -> int:
    """The finest grid that keeps the work of comparing every pair within bounds."""
    return next(box for most, box in ((12, 96), (24, 64), (48, 48), (np.inf, 32)) if n_classes <= most)


def shrink(data: np.ndarray, box_px: int) -> np.ndarray:
    return downsample(DensityMap(data, 1.0), box_px).data


def build_frame(
    source: MapSource,
    window: Window,
    maps: Dict[int, DensityMap],
    particles: Dict[int, int],
    known: Optional[Dict[int, Motion]] = None,
) -> Frame:
    """`maps` have been cut to the window and shrunk, and come with the largest class first.

    `known` holds what `Frame.motion_angstrom` gave before, and spares the registration.
    """
    first = next(iter(maps.values()))
    support, freedom = shrink(window.support, first.box_px), freedom_of(source.symmetry, source.helical, source.aligned)
    width = first.box_px * first.pixel_angstrom
    centre = window.centre_px * width / window.width_px
    coarse = _for_registration([each.data for each in maps.values()], support)
    if known:
        motions = [known[number].about(centre).scaled(1 / width) for number in maps]
    else:
        motions = _register_all(coarse, FIXED if window.fixed else freedom)
    moved = [move(each.data, motion) for each, motion in zip(maps.values(), motions)]
    claims = [_claimed_snr(source, window, number, first.box_px) for number in maps]
    finest = _finest_shells(moved, claims)
    box = min(first.box_px, 4 * int(np.ceil(BOX_PER_SHELL * max(finest) / 4)))
    working, support = [], shrink(support, box)
    for number, data, motion, shell, snr in zip(maps, moved, motions, finest, claims):
        spectrum = fft.rfftn(shrink(data, box))
        power = shells_of(box).power(spectrum, spectrum)
        noise = None if snr is None else power / snr[: len(power)]
        inside = _top(move(support, motion), WHOLE)
        working.append(WorkingMap(number, particles[number], spectrum, power, inside, shell, noise, motion))
    similarity = correlations(np.array([move(data, motion) for data, motion in zip(coarse, motions)]))
    region = _top(shrink(window.region, box), 0.5)
    return Frame(working, similarity, region, freedom, window.fixed, source.symmetry, width, centre)


def registered_correlations(maps: List[np.ndarray], symmetry: str) -> np.ndarray:
    """The (K, K) correlations at low resolution of K maps in one box, after bringing them into one register."""
    coarse = _for_registration(maps, np.ones_like(maps[0]))
    motions = _register_all(coarse, freedom_of(symmetry, False))
    return correlations(np.array([move(data, motion) for data, motion in zip(coarse, motions)]))


def _top(mask: np.ndarray, share: float) -> np.ndarray:
    """Measured from its highest value, which shrinking lowers if the mask is small."""
    return mask > share * mask.max()


def _register_all(maps: np.ndarray, freedom: Freedom) -> List[Motion]:
    """Each class is laid on the first, then on the larger class most like it in any setting of the symmetry.

    Copies of one state are then in register with each other, however ill they fit the first class.
    """
    target = Target(maps[0], freedom)
    motions, placed = [Motion()], maps.copy()
    for index, data in enumerate(maps[1:], 1):
        found = target.register(data)
        tried = [found.then(Motion(setting)) for setting in freedom.settings]
        likeness = correlations(np.array([*placed[:index], *(move(data, each) for each in tried)]))[index:, :index]
        misfit = (1 - likeness) / np.where(np.arange(len(tried)), MARKEDLY, 1)[:, None]
        setting, nearest = np.unravel_index(misfit.argmin(), misfit.shape)
        motion = Target(placed[nearest], freedom).refine(data, tried[setting]) if nearest else found
        placed[index] = move(data, motion)
        motions.append(motion)
    return motions


def _for_registration(maps: List[np.ndarray], support: np.ndarray) -> np.ndarray:
    """Small maps with one flattened spectrum: fine detail then fixes the register, and a missing part hardly does."""
    box = min(REGISTRATION_BOX_PX, len(support))
    shells = shells_of(box)
    spectra = [fft.rfftn(shrink(data - _background(data, support) * support, box)) for data in maps]
    power = shells.power(spectra[0], spectra[0])
    band = (shells.numbers >= FIRST_SHELL) & (shells.numbers < box // 2 - 1)
    flatten = band / np.sqrt(power + 1e-2 * power[band].max() + 1e-30)
    return shells.to_map(np.array(spectra) * shells.spread(flatten))


def _background(data: np.ndarray, support: np.ndarray) -> float:
    """The level at the mask's edge, where a step would hold two maps in the mask's register."""
    edge = (support > 0.3) & (support < 0.9)
    return float(np.median(data[edge] / support[edge])) if edge.any() else 0.0


def _finest_shells(maps: List[np.ndarray], claims: List[Optional[np.ndarray]]) -> List[int]:
    """For each map, the finest shell with more signal than noise by its claim or in common with another."""
    shells = shells_of(len(maps[0]))
    products = shells.cross_powers(np.array([fft.rfftn(data) for data in maps]))
    power = np.einsum("kks->ks", products)
    fsc = products / np.sqrt(power[:, None] * power + 1e-60) * (1 - np.eye(len(maps)))[..., None]
    finest = [
        max(last_above(shared, SHARED_FSC), 0 if snr is None else last_above(snr, 1))
        for shared, snr in zip(fsc.max(axis=1), claims)
    ]
    return np.clip(finest, FEWEST_SHELLS, shells.numbers[-2]).tolist()


def last_above(curve: np.ndarray, level: float) -> int:
    """The last shell before two in a row fall under `level`. One alone may be a zero of the CTF."""
    under = np.append(curve[FIRST_SHELL:] < level, [True, True])
    return int((under[:-1] & under[1:]).argmax()) + FIRST_SHELL - 1


def _claimed_snr(source: MapSource, window: Window, number: int, box_px: int) -> Optional[np.ndarray]:
    """A map's power over its noise's, by the job's own account. The job gives the noise before masking."""
    if source.signal_power is None or source.noise_power is None or not source.noise_power[number - 1].any():
        return None
    kept = np.square(window.support).sum() / window.box_px**3
    signal, noise = source.signal_power[number - 1], source.noise_power[number - 1] * kept
    snr = np.divide(signal, noise, out=np.zeros(len(noise)), where=noise > 0)
    wanted = shells_of(box_px).numbers * window.box_px / window.width_px
    return np.maximum(np.interp(wanted, np.arange(len(snr)), snr), 1e-6)
