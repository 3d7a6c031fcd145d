"""The part of a job's box that holds data: its sphere, or what its mask leaves."""

from dataclasses import dataclass
from typing import Optional, Tuple

import numpy as np
from scipy import ndimage

from tiltvalidation.core.density import DensityMap
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.jumpers.maps.result import MapSource
from tiltvalidation.core.jumpers.maps.shells import voxel_axes

SPHERE_EDGE_PX = 5  # RELION's default
MASK_REACH = 0.01  # a mask's soft edge ends at this value
MARGIN = 1.2  # of the cube over the mask's extent
SMALLEST_BOX_PX = 16
# Either marks a focus mask: its centre's distance over the particle's radius; the density at its rim over the highest.
OFF_CENTRE = 0.25
DENSE_RIM = 0.4


@dataclass(frozen=True)
class Window:
    """The cube of the job's box that is analysed. Its arrays cover that cube."""

    corner_px: Tuple[int, ...]  # z, y, x
    box_px: int  # of the job
    support: np.ndarray  # what the job multiplied its maps by
    region: np.ndarray  # where to look for differences
    fixed: bool  # the rest of the particle holds the frame still, so that a turn of what is seen is a real change

    @property
    def width_px(self) -> int:
        return len(self.support)

    @property
    def centre_px(self) -> np.ndarray:
        """(x, y, z) from the centre of the job's box."""
        return np.array(self.corner_px[::-1]) + self.width_px // 2 - self.box_px // 2

    def cut(self, data: np.ndarray) -> np.ndarray:
        return data[tuple(slice(start, start + self.width_px) for start in self.corner_px)].copy()


def choose_window(source: MapSource, example: DensityMap, mask: Optional[np.ndarray]) -> Window:
    """`example` is one of the class maps. A mask that was not applied to it only limits where to look."""
    box = example.box_px
    radius = min((source.diameter_angstrom or np.inf) / example.pixel_angstrom, 0.9 * box) / 2
    sphere: np.ndarray = np.clip(
        1 - (np.sqrt(sum(axis**2 for axis in voxel_axes(box))) - radius) / SPHERE_EDGE_PX, 0, 1
    )
    applied = mask if mask is not None and _was_applied(mask, example.data) else _trace_of_mask(example.data, sphere)
    if mask is not None and (mask * (sphere if applied is None else applied)).max() < 0.5:
        raise InputError(f"{source.mask_path} leaves out all of the class maps: give a mask that covers part of them.")
    if applied is None:
        return Window((0, 0, 0), box, sphere, sphere if mask is None else mask, False)
    corner, width = _cube_around(applied > MASK_REACH, centred=source.symmetry != "C1" or source.helical)
    cube = tuple(slice(start, start + width) for start in corner)
    off_centre = np.linalg.norm(np.array(ndimage.center_of_mass(applied)) - box // 2) > OFF_CENTRE * radius
    fixed = not source.aligned or bool(off_centre) or _cuts_density(applied[cube], example.data[cube])
    return Window(corner, box, applied[cube], (applied if mask is None else mask)[cube], fixed)


def _was_applied(mask: np.ndarray, data: np.ndarray) -> bool:
    power = data**2
    return bool(power[mask < MASK_REACH].sum() <= 1e-3 * power.sum() and np.mean(data[mask > 0.5] == 0) < 0.01)


def _trace_of_mask(data: np.ndarray, sphere: np.ndarray) -> Optional[np.ndarray]:
    """A mask whose file is not at hand still shows as zeros in the map. Its soft edge has to be guessed."""
    kept = data != 0
    if not 0 < kept[sphere == 1].mean() < 0.95:
        return None
    return np.clip(2 * ndimage.uniform_filter(kept.astype(np.float32), 5) - 0.9, 0.02, 1) * kept


def _cube_around(kept: np.ndarray, centred: bool) -> Tuple[Tuple[int, ...], int]:
    """Its corner and width. `centred` keeps symmetry axes in the middle."""
    box = len(kept)
    low, high = np.array([(part.start, part.stop) for part in ndimage.find_objects(kept.view(np.int8))[0]]).T
    if centred:
        low, high = np.minimum(low, box // 2 * 2 - high), np.maximum(high, box // 2 * 2 - low)
    width = min(box, max(2 * int(MARGIN * (high - low).max() / 2), SMALLEST_BOX_PX))
    return tuple(np.clip((low + high) // 2 - width // 2, 0, box - width).tolist()), width


def _cuts_density(mask: np.ndarray, data: np.ndarray) -> bool:
    core = mask > 0.5
    rim = core & ~ndimage.binary_erosion(core)
    solvent, dense = np.quantile(data[core] / mask[core], [0.25, 0.98])
    return bool(np.quantile(data[rim] / mask[rim], 0.95) - solvent > DENSE_RIM * (dense - solvent))
