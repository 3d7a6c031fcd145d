"""Scipion's volumes, to and from maps and their files."""

import numpy as np
from pwem.objects import Volume
from scipy import ndimage

from tiltvalidation.convert.paths import projectPath
from tiltvalidation.core.density import DensityMap
from tiltvalidation.io.images.mrc import read_map, write_map
from tiltvalidation.io.output import AnyPath


def readVolume(volume: Volume, label: str) -> DensityMap:
    """The volume's map, with the pixel size that Scipion holds, whatever its header says."""
    return DensityMap(read_map(volume.getFileName(), volume.getSamplingRate()).data, volume.getSamplingRate(), label)


def writeMask(mask: Volume, path: AnyPath, boxPx: int, pixelAngstrom: float) -> None:
    """Write a mask on the grid of other maps, centre on centre and from 0 to 1, as RELION's plugin does."""
    given = readVolume(mask, "mask")
    step = pixelAngstrom / given.pixel_angstrom
    corner = given.box_px // 2 - step * (boxPx // 2)
    data = ndimage.affine_transform(given.data, step * np.eye(3), corner, (boxPx,) * 3, order=1)
    write_map(path, DensityMap(data.clip(0, 1), pixelAngstrom))


def newVolume(path: AnyPath, pixelAngstrom: float) -> Volume:
    """A volume for an MRC file."""
    volume = Volume(location=projectPath(path))
    volume.setSamplingRate(pixelAngstrom)
    return volume
