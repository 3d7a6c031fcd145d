"""Tilt-pair images that RELION projects, maps that are changed in known ways, and the errors of an alignment."""

import dataclasses
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Dict, Tuple

import mrcfile
import numpy as np
from scipy import fft, ndimage

from benchmarks.measure import run
from tiltvalidation.core.density import DensityMap, downsample
from tiltvalidation.core.geometry import angular_distance_deg, symmetry_operators
from tiltvalidation.core.particles import Particles
from tiltvalidation.io.images.mrc import read_map, write_map, write_stack
from tiltvalidation.io.particles import read_particles

SHARED = Path(__file__).resolve().parents[2] / "shared"

Filter = Callable[[np.ndarray], Any]  # from the lengths of frequencies, in 1/A, to their factors


@dataclass(frozen=True)
class Specimen:
    name: str
    symmetry: str
    diameter_angstrom: float  # RELION's mask
    make: Callable[[], DensityMap]


@dataclass(frozen=True)
class Pairs:
    """A folder that `make_tilt_pairs.py` wrote."""

    specimen: Specimen
    folder: Path

    def path(self, name: str) -> Path:
        return self.folder / name

    def truth(self) -> Particles:
        return read_particles(self.path("untilted_truth.star"), images=True)


def tilt_pairs(work: Path, specimen: Specimen, snr: float, n_pairs: int, junk: float = 0) -> Pairs:
    """Pairs tilted by 10 degrees about an axis at 35. They are made only if the work folder lacks them."""
    folder = work / f"{specimen.name}_{snr:g}_{n_pairs}_{junk:g}".replace(" ", "_")
    if not (folder / "tilted.mrcs").exists():
        folder.mkdir(exist_ok=True)
        write_map(folder / "source.mrc", specimen.make())
        tool = SHARED / "tools/make_tilt_pairs.py"
        run([sys.executable, tool, folder / "source.mrc", folder, "--pairs", n_pairs, "--snr", snr, "--junk", junk])
    return Pairs(specimen, folder)


def experimental_pairs(work: Path) -> Pairs:
    """The constructed pairs of `make_betagal_set.py`, with the map of the other half of the images as map.mrc."""
    pairs = Pairs(BETAGAL, work / BETAGAL.name)
    if not pairs.folder.exists():
        sys.exit("This section needs the experimental images: give the folder of make_betagal_set.py as --betagal.")
    shutil.copyfile(pairs.path("half2.mrc"), pairs.path("map.mrc"))
    return pairs


def on_real_noise(work: Path, specimen: Specimen, snr: float, n_images: int) -> Pairs:
    """Untilted images in box 64, behind which lie experimental images whose own particles were subtracted."""
    noise, density = mrcfile.read(experimental_pairs(work).path("noise.mrcs"))[:n_images], specimen.make()
    small = dataclasses.replace(specimen, name=f"{specimen.name} 64", make=lambda: downsample(density, 64))
    clean = tilt_pairs(work, small, 1e6, n_images)
    pairs = Pairs(specimen, Path(shutil.copytree(clean.folder, f"{clean.folder}_real_{snr:g}", dirs_exist_ok=True)))
    images, density = mrcfile.read(clean.path("untilted.mrcs")), read_map(clean.path("map.mrc"))
    factor = np.sqrt(snr / images.var())
    write_stack(pairs.path("untilted.mrcs"), factor * images + noise / noise.std(), density.pixel_angstrom)
    write_map(pairs.path("map.mrc"), dataclasses.replace(density, data=factor * density.data))
    return pairs


def errors(found: Particles, truth: Particles, symmetry: str = "C1") -> Tuple[float, float, float]:
    """The median angular error in degrees, the share of images lost (over 15), and the median shift error in A."""
    assert found.rotations is not None and truth.rotations is not None
    angles = angular_distance_deg(found.rotations, truth.rotations, symmetry)
    assert found.origins_angstrom is not None and truth.origins_angstrom is not None
    shifts = np.linalg.norm(found.origins_angstrom - truth.origins_angstrom, axis=1)
    return float(np.median(angles)), float(np.mean(angles > 15)), float(np.median(shifts))


def filter_images(images: np.ndarray, pixel_angstrom: float, factor: Filter) -> np.ndarray:
    return fft.ifft2(fft.fft2(images) * factor(_frequency_lengths(images.shape[1:], pixel_angstrom))).real


def filtered(density: DensityMap, factor: Filter, source: str = "filtered") -> DensityMap:
    spectrum = fft.fftn(density.data) * factor(_frequency_lengths(density.data.shape, density.pixel_angstrom))
    return dataclasses.replace(density, data=fft.ifftn(spectrum).real.astype(np.float32), source=source)


def with_random_phases(density: DensityMap, beyond: float = 0, source: str = "randomized", seed: int = 0) -> DensityMap:
    """The map with its phases randomized beyond a frequency."""
    phases = np.angle(fft.fftn(np.random.default_rng(seed).normal(size=density.data.shape)))
    return filtered(density, lambda length: np.exp(1j * phases * (length > beyond)), source)


def overfitted(density: DensityMap, beyond: float, specimen: Specimen, seed: int = 0) -> DensityMap:
    """The map with noise of the same power beyond a frequency. As a refinement's, it is masked and symmetric."""
    box, middle = density.box_px, np.full(3, density.box_px // 2)
    white = np.random.default_rng(seed).normal(size=density.data.shape)
    turns = symmetry_operators(specimen.symmetry)[:, ::-1, ::-1]
    noise = sum(ndimage.affine_transform(white, turn, middle - turn @ middle, order=1) for turn in turns)
    noise *= (
        np.linalg.norm(np.indices(white.shape) - box // 2, axis=0) * density.pixel_angstrom
        < specimen.diameter_angstrom / 2
    )
    lengths = _frequency_lengths(white.shape, density.pixel_angstrom)
    shells = np.rint(lengths * box * density.pixel_angstrom).astype(int)
    true, false = fft.fftn(density.data), fft.fftn(noise)
    powers = [np.bincount(shells.ravel(), np.abs(each.ravel()) ** 2) for each in (true, false)]
    spectrum = np.where(lengths > beyond, false * np.sqrt(powers[0] / powers[1])[shells], true)
    return dataclasses.replace(density, data=fft.ifftn(spectrum).real.astype(np.float32), source="overfitted")


def resampled(density: DensityMap, box_px: int, pixel_angstrom: float) -> DensityMap:
    """The map on another grid, by cubic splines."""
    step = pixel_angstrom / density.pixel_angstrom
    offset = density.box_px // 2 - step * (box_px // 2)
    data = ndimage.affine_transform(density.data, step * np.eye(3), offset, (box_px,) * 3, mode="nearest")
    return DensityMap(data, pixel_angstrom, density.source)


def _frequency_lengths(shape: Tuple[int, ...], pixel_angstrom: float) -> np.ndarray:
    axes = np.meshgrid(*(fft.fftfreq(size, pixel_angstrom) for size in shape), indexing="ij", sparse=True)
    return np.asarray(sum(np.square(axis) for axis in axes)) ** 0.5


def _shared_map(name: str, pixel_angstrom: float) -> Callable[[], DensityMap]:
    return lambda: read_map(SHARED / "data/maps" / name, pixel_angstrom)


def _grains(
    box_px: int, pixel: float, symmetry: str, count: int, inside: Callable[..., Any]
) -> Callable[[], DensityMap]:
    """A map of random grains, two pixels wide, in the region where `inside(x, y, z)` holds, with lengths in A."""

    def make() -> DensityMap:
        points = np.random.default_rng(1).uniform(-0.5, 0.5, (400_000, 3)) * box_px * pixel
        points = np.concatenate(points[inside(*points.T)][:count] @ symmetry_operators(symmetry)) / pixel + box_px // 2
        data = np.zeros((box_px,) * 3, np.float32)
        for point in points[:, ::-1]:
            axes = [np.arange(int(at) - 3, int(at) + 5) for at in point]
            z, y, x = (np.exp(-0.5 * np.square(axis - at)) for axis, at in zip(axes, point))
            data[np.ix_(*axes)] += z[:, None, None] * y[:, None] * x
        return DensityMap(data, pixel)

    return make


BETAGAL = Specimen("beta-galactosidase", "D2", 200, NotImplemented)  # its maps come with its images
_RIBOSOME = _shared_map("ribosome80S_4ug0_80.mrc", 4.0)
_BACTERIAL = _shared_map("ribosome70S_65.mrc", 5.0)
SPECIMENS: Dict[str, Specimen] = {
    specimen.name: specimen
    for specimen in (
        Specimen("80S ribosome", "C1", 300, _RIBOSOME),
        Specimen("GroEL", "D7", 210, _shared_map("groel_D7_64.mrc", 4.0)),
        Specimen("apoferritin", "O", 140, _shared_map("apoferritin_O_64.mrc", 2.8)),
        Specimen("80S in box 256", "C1", 300, lambda: resampled(_RIBOSOME(), 256, 1.4)),
        Specimen("70S ribosome", "C1", 280, lambda: resampled(_BACTERIAL(), 66, 5.0)),
        Specimen("rod", "C1", 260, _grains(80, 4, "C1", 300, lambda x, y, z: (np.hypot(x, y) < 30) & (abs(z) < 120))),
        Specimen("small particle", "C2", 100, _grains(128, 1.5, "C2", 500, lambda *xyz: np.hypot.reduce(xyz) < 45)),
        Specimen("capsid", "I", 660, _grains(160, 5, "I", 150, lambda *xyz: abs(np.hypot.reduce(xyz) - 290) < 25)),
    )
}
