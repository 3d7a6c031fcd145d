"""Particles with the nuisances of experimental data and known states, and RELION's classifications of them."""

import subprocess
import sys
from pathlib import Path
from typing import Dict, List, NamedTuple, Optional

import mrcfile
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tiltvalidation.core.density import DensityMap, downsample
from tiltvalidation.core.geometry import symmetry_operators
from tiltvalidation.core.matching.phantom import phantom_blobs, phantom_map

SOURCES = {  # file, pixel size in angstroms, symmetry, and the box that the map is first padded to
    "80S": ("ribosome80S_4ug0_80.mrc", 4.0, "C1", 96),
    "70S": ("ribosome70S_65.mrc", 5.0, "C1", 69),
    "GroEL": ("groel_D7_64.mrc", 4.0, "D7", 68),
    "apoferritin": ("apoferritin_O_64.mrc", 2.8, "O", 64),
    "beta-galactosidase": ("full.mrc", 3.54, "D2", 64),
    "chain": ("", 5.0, "C1", 48),  # a random chain of blobs, which each seed draws anew
}
FIXED_POSES = "--skip_align"
LOCAL_SEARCH = "--healpix_order 3 --sigma_ang 2.5 --offset_range 0.4 --offset_step 0.6 --strict_highres_exp 30"
# The tool's own RELION command is edited, because RELION takes the first of two equal flags.
LAUNCH = """
import sys
sys.path.insert(0, sys.argv.pop(1))
import make_rough_class3d_run as tool
symmetry, classify, noise = sys.argv.pop(1), sys.argv.pop(1), sys.argv.pop(1)
tool.REFINE = tool.REFINE.replace("--sym C1", "--sym " + symmetry) if classify else "true"
if noise:
    import mrcfile
    real = mrcfile.read(noise)
    turned = [tool.np.rot90(side, k, (1, 2)) for side in (real, real[:, ::-1]) for k in range(4)]
    real = tool.np.concatenate(turned) / real.std()
    tool.roughen = lambda rng, images, strength, *_: strength[:, None, None] * images + real[: len(images)]
tool.main()
"""


class Scene(NamedTuple):
    """A state is `whole`, or changes joined by +.

    `A3` and `B3` remove 3% of the mass from one of two places. `hinge8` turns a third of the mass by 8 degrees; under
    symmetry, it turns the outer third of every subunit.
    """

    name: str
    source: str
    states: Dict[str, float]  # share of the particles
    classes: int = 4
    particles: int = 6000
    box_px: int = 48
    snr: float = 0.1
    junk: float = 0.0
    magnified: Optional[float] = None  # half the micrographs, by this factor
    search: str = FIXED_POSES
    iterations: int = 15
    focus_mask: bool = False  # around place A
    real_noise: bool = False  # the residuals of the experimental images, each in eight orientations; needs box 64


def even_continuum(largest_deg: float) -> Dict[str, float]:
    return {f"hinge{angle:.2f}": 1.0 for angle in np.linspace(0, largest_deg, 13)}


def make_scene(scene: Scene, seed: int, shared: Path, experimental: Path, folder: Path, classify: bool = True) -> None:
    """Write the images and `truth.csv` into `folder`, unless they are there. The seed also picks what changes."""
    if (folder / "finished").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    file, pixel, symmetry, padded = SOURCES[scene.source]
    place = experimental if file == "full.mrc" else shared / "data/maps"
    data = mrcfile.read(place / file) if file else phantom_map(phantom_blobs(seed)).data
    data = np.pad(data - np.median(data), (max(padded, scene.box_px) - len(data)) // 2)
    density = downsample(DensityMap(data, pixel), scene.box_px)
    body = _Body(density.data, symmetry, np.random.default_rng(seed))
    words: List[str] = []
    for number, (state, share) in enumerate(scene.states.items(), 1):
        path = folder / f"state{number}.mrc"
        mrcfile.write(path, body.changed(state), overwrite=True, voxel_size=density.pixel_angstrom)
        words += ["--state", str(path), str(share)]
    for name in ("classes", "particles", "iterations", "snr", "junk"):
        words += [f"--{name}", str(getattr(scene, name))]
    words += ["--second-dataset", str(scene.magnified)] if scene.magnified else []
    words += ["--seed", str(seed), "--relion-seed", str(seed), "--", *scene.search.split()]
    if scene.focus_mask:
        mrcfile.write(folder / "mask.mrc", body.part("A", 20), overwrite=True, voxel_size=density.pixel_angstrom)
        words += ["--solvent_mask", "mask.mrc"]
    settings = [symmetry, "yes" if classify else "", str(experimental / "noise.mrcs") if scene.real_noise else ""]
    subprocess.run([sys.executable, "-c", LAUNCH, str(shared / "tools"), *settings, str(folder), *words], check=True)
    (folder / "finished").touch()


class _Body:
    """A map, with two dense places towards its edge that lie far from each other."""

    def __init__(self, data: np.ndarray, symmetry: str, rng: np.random.Generator) -> None:
        self.data, self.operators = data, symmetry_operators(symmetry)
        self.points = np.moveaxis(np.indices(data.shape)[::-1], 0, -1) - len(data) // 2
        smooth = ndimage.gaussian_filter(data, 1.5)
        self.mass = np.where(smooth > 0.2 * smooth.max(), data, 0)
        dense = self.points[smooth > 0.5 * smooth.max()]
        radii = np.linalg.norm(dense, axis=1)
        outer = dense[radii >= np.quantile(radii, 0.6)]
        first = rng.choice(outer)
        gaps = np.linalg.norm(outer[:, None] - self.operators @ first, axis=2).min(axis=1)
        self.places = {"A": first, "B": rng.choice(outer[gaps >= np.quantile(gaps, 0.7)])}
        axis = np.cross(self.places["B"], rng.normal(size=3))
        self.axis = axis / np.linalg.norm(axis)

    def part(self, place: str, percent: float) -> np.ndarray:
        """A soft mask around a place and its symmetry mates that holds this share of the mass."""
        away = np.min([np.linalg.norm(self.points - mate, axis=-1) for mate in self.operators @ self.places[place]], 0)
        order = away.argsort(axis=None)
        held = self.mass.ravel()[order].cumsum() / self.mass.sum()
        radius = away.ravel()[order][(held >= percent / 100).argmax()]
        return np.clip((radius - away) / 1.5 + 0.5, 0, 1).astype(np.float32)

    def changed(self, state: str) -> np.ndarray:
        data = self.data
        for change in state.split("+"):
            if change.startswith("hinge"):
                data = self._hinged(data, float(change[len("hinge") :]))
            elif change != "whole":
                data = data * (1 - self.part(change[0], float(change[1:])))
        return data.astype(np.float32)

    def _hinged(self, data: np.ndarray, angle_deg: float) -> np.ndarray:
        """Each copy of the part around place B turns about its own copy of an axis through the centre."""
        moving, centre = self.part("B", 33), np.full(3, len(data) // 2)
        nearness = self.points @ (self.operators @ self.places["B"]).T / np.linalg.norm(self.places["B"])
        shares = np.exp(2 * (nearness - nearness.max(axis=-1, keepdims=True)))
        turned = data * (1 - moving)
        for operator, share in zip(self.operators, np.moveaxis(shares / shares.sum(axis=-1, keepdims=True), -1, 0)):
            matrix = Rotation.from_rotvec(-np.radians(angle_deg) * operator @ self.axis).as_matrix()[::-1, ::-1]
            turned = turned + ndimage.affine_transform(data * moving * share, matrix, centre - matrix @ centre)
        return turned
