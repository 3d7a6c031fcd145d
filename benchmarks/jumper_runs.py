"""RELION classifications of simulated particles whose true states are known, for measuring the jumper analysis."""

import subprocess
import sys
from pathlib import Path
from typing import Dict, NamedTuple

import mrcfile
import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from tiltvalidation.core.density import DensityMap, downsample
from tiltvalidation.core.geometry import symmetry_operators

REGIMES = {
    "frozen": "--skip_align",
    "aligned": "--healpix_order 3 --sigma_ang 2.5 --offset_range 0.4 --offset_step 0.6 --strict_highres_exp 40",
    "commuting": "--healpix_order 2 --sigma_ang 5 --offset_range 0.4 --offset_step 0.6 --strict_highres_exp 55",
}
SOURCES = {  # file, pixel size in angstroms, symmetry
    "70S": ("states/state1.mrc", 9.0, "C1"),
    "80S": ("ribosome80S_4ug0_80.mrc", 4.0, "C1"),
    "GroEL": ("groel_D7_64.mrc", 4.0, "D7"),
    "apoferritin": ("apoferritin_O_64.mrc", 2.8, "O"),
}
# RELION takes the first --sym on its command line, so the tool's own C1 has to be replaced, not overridden.
LAUNCH = (
    "import sys; sys.path.insert(0, sys.argv.pop(1)); import make_class3d_run as tool;"
    " tool.REFINE = tool.REFINE.replace('--sym C1', '--sym ' + sys.argv.pop(1)); tool.main()"
)


class Scenario(NamedTuple):
    """A state is `whole`, `junk` (pure noise), or changes joined by +.

    `-A` and `-B` remove a part, `-side` removes nearly half, and `hinge8` turns that half by 8 degrees.
    """

    name: str
    source: str
    states: Dict[str, float]  # share of the particles
    classes: int
    regime: str = "frozen"
    box_px: int = 40
    particles: int = 2000
    iterations: int = 20
    snr: float = 0.15
    focus_mask: bool = False
    out_of_register: bool = False


def make_run(scenario: Scenario, seed: int, shared: Path, folder: Path) -> None:
    """Classify with RELION into `folder`, unless a finished run is there. The seed also picks the parts that change."""
    if (folder / "finished").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    file, pixel, symmetry = SOURCES[scenario.source]
    density = downsample(DensityMap(mrcfile.read(shared / "data/maps" / file), pixel), scenario.box_px)
    rng = np.random.default_rng(seed)
    parts = _pick_parts(density.data, symmetry, rng)
    words = []
    for number, (state, share) in enumerate(scenario.states.items(), 1):
        path = folder / f"state{number}.mrc"
        _write(path, _state_map(state, density.data, parts, symmetry, rng), density.pixel_angstrom)
        words += ["--state", str(path), str(share)]
    for name in ("classes", "particles", "iterations", "snr"):
        words += [f"--{name}", str(getattr(scenario, name))]
    words += ["--seed", str(seed), "--", *REGIMES[scenario.regime].split()]
    if scenario.focus_mask:
        _write(folder / "mask.mrc", _ball(density.box_px, parts["A"], 0.22, 0.02), density.pixel_angstrom)
        words += ["--solvent_mask", "mask.mrc"]
    subprocess.run([sys.executable, "-c", LAUNCH, str(shared / "tools"), symmetry, str(folder), *words], check=True)
    if scenario.out_of_register:
        for path in sorted(folder.glob(f"Class3D/job001/run_it{scenario.iterations:03d}_class???.mrc")):
            _write(path, _displaced(mrcfile.read(path), symmetry, rng), density.pixel_angstrom)
    (folder / "finished").touch()


def _pick_parts(data: np.ndarray, symmetry: str, rng: np.random.Generator) -> Dict[str, np.ndarray]:
    """Two dense places towards the particle's edge, far from each other; (x, y, z) as fractions of the box."""
    smooth = ndimage.gaussian_filter(data, len(data) / 25)
    dense = np.argwhere(smooth > 0.6 * smooth.max())[:, ::-1] / len(data) - 0.5
    radii = np.linalg.norm(dense, axis=1)
    outer = dense[radii > np.quantile(radii, 0.7)]
    first = rng.choice(outer)
    mates = symmetry_operators(symmetry) @ first
    gaps = np.linalg.norm(outer[:, None] - mates, axis=2).min(axis=1)
    return {"A": first, "B": rng.choice(outer[gaps > np.quantile(gaps, 0.7)])}


def _state_map(
    state: str, data: np.ndarray, parts: Dict[str, np.ndarray], symmetry: str, rng: np.random.Generator
) -> np.ndarray:
    if state == "junk":
        return np.zeros_like(data)
    operators = symmetry_operators(symmetry)
    for change in state.split("+"):
        if change == "-side":
            data = data * (1 - _side(len(data), parts["A"]))
        elif change.startswith("-"):
            radius = 0.16 if symmetry == "C1" else 0.06
            for centre in operators @ parts[change[1:]]:
                data = data * (1 - _ball(len(data), centre, radius, 0.012))
        elif change.startswith("hinge"):
            data = _hinged(data, parts["A"], float(change[len("hinge") :]))
    return data


def _hinged(data: np.ndarray, part: np.ndarray, angle_deg: float) -> np.ndarray:
    """Turn the side of the particle that holds `part` about an axis across the particle's middle."""
    axis, side = np.cross(part, np.eye(3)[np.abs(part).argmin()]), _side(len(data), part)
    turn = Rotation.from_rotvec(np.radians(angle_deg) * axis / np.linalg.norm(axis))
    return data * (1 - side) + _moved(data * side, turn, np.zeros(3))


def _side(box_px: int, part: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp((0.03 - _coordinates(box_px) @ part / np.linalg.norm(part)) / 0.015))


def _displaced(data: np.ndarray, symmetry: str, rng: np.random.Generator) -> np.ndarray:
    """A class map after a drift of about 5 degrees and 1.5 pixels; under Dn, the other setting of the two-folds."""
    if symmetry == "C1":
        return _moved(data, Rotation.from_rotvec(rng.normal(0, np.radians(3), 3)), rng.normal(0, 0.9, 3))
    return _moved(data, Rotation.from_rotvec([0, 0, np.pi * rng.integers(2)]), np.zeros(3))


def _moved(data: np.ndarray, turn: Rotation, shift_px: np.ndarray) -> np.ndarray:
    matrix, centre = turn.inv().as_matrix()[::-1, ::-1], np.full(3, len(data) // 2)
    return ndimage.affine_transform(data, matrix, centre - matrix @ (centre + shift_px), order=5)


def _ball(box_px: int, centre: np.ndarray, radius: float, edge: float) -> np.ndarray:
    return 1 / (1 + np.exp((np.linalg.norm(_coordinates(box_px) - centre, axis=-1) - radius) / edge))


def _coordinates(box_px: int) -> np.ndarray:
    return np.moveaxis(np.indices((box_px,) * 3)[::-1], 0, -1) / box_px - 0.5


def _write(path: Path, data: np.ndarray, pixel_angstrom: float) -> None:
    mrcfile.write(path, data.astype(np.float32), overwrite=True, voxel_size=pixel_angstrom)
