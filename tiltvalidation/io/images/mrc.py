"""Reads maps from MRC and SPIDER files, and writes maps and stacks as MRC."""

from typing import Optional, Tuple

import mrcfile
import numpy as np

from tiltvalidation.core.density import DensityMap
from tiltvalidation.core.errors import InputError
from tiltvalidation.io.images.layout import ImageLayout, read_layout
from tiltvalidation.io.output import AnyPath


def read_map(path: AnyPath, pixel_angstrom: Optional[float] = None) -> DensityMap:
    """A cubic map, indexed [z, y, x] whatever the file's axis order. `pixel_angstrom` overrides the header's."""
    layout = read_layout(path)
    path = layout.path
    if len(set(layout.shape)) > 1 or layout.gap:
        size = " by ".join(map(str, layout.shape[::-1]))
        raise InputError(f"{path} is {size} voxels, not a cube: give a 3D map, padded or cropped to a cubic box.")
    if pixel_angstrom is None and layout.pixel_angstrom and not layout.has_cubic_voxels:
        raise InputError(f"{path} has voxels that are not cubes: resample it, or state its true pixel size.")
    pixel_angstrom = pixel_angstrom or layout.pixel_angstrom
    if pixel_angstrom is None:
        raise InputError(
            f"{path} has no pixel size in its header: state the map's pixel size, "
            "or set it with relion_image_handler --force_header_angpix."
        )
    data = np.fromfile(path, layout.dtype, layout.shape[0] ** 3, offset=layout.offset).reshape(layout.shape)
    data = np.ascontiguousarray(data.transpose(_axis_order(layout)), np.float32)
    if not np.isfinite(data).all():
        raise InputError(f"{path} holds NaN or infinite values: give a map without them.")
    return DensityMap(data, pixel_angstrom, str(path))


def write_map(path: AnyPath, density: DensityMap) -> None:
    """Write a map as 32-bit floats, with its pixel size in the header."""
    _write(path, density.data, density.pixel_angstrom, is_stack=False)


def write_stack(path: AnyPath, images: np.ndarray, pixel_angstrom: float) -> None:
    """Write images, shape (n, box, box), as 32-bit floats."""
    _write(path, images, pixel_angstrom, is_stack=True)


def _write(path: AnyPath, data: np.ndarray, pixel_angstrom: float, is_stack: bool) -> None:
    with mrcfile.new(path, np.asarray(data, np.float32), overwrite=True) as mrc:
        if is_stack:
            mrc.set_image_stack()
        mrc.voxel_size = pixel_angstrom
        mrc.header.label[0] = b"tiltvalidation"  # in place of the time of writing, so that equal maps are equal files


def _axis_order(layout: ImageLayout) -> Tuple[int, ...]:
    if layout.axes == (0, 0, 0):  # left unset by some programs
        return 0, 1, 2
    if sorted(layout.axes) != [1, 2, 3]:
        raise InputError(
            f"{layout.path} gives its axis order as {layout.axes[::-1]}, so its hand is unknown: "
            "set MAPC, MAPR and MAPS in its header (usually 1, 2, 3)."
        )
    return tuple(layout.axes.index(axis) for axis in (3, 2, 1))
