"""Scipion's volumes, to and from maps and their files."""

from pwem.objects import Volume

from tiltvalidation.convert.paths import projectPath
from tiltvalidation.core.density import DensityMap, resample
from tiltvalidation.io.images.mrc import read_map, write_map
from tiltvalidation.io.output import AnyPath


def readVolume(volume: Volume, label: str) -> DensityMap:
    """The volume's map, with the pixel size that Scipion holds, whatever its header says."""
    return DensityMap(read_map(volume.getFileName(), volume.getSamplingRate()).data, volume.getSamplingRate(), label)


def writeMask(mask: Volume, path: AnyPath, boxPx: int, pixelAngstrom: float) -> None:
    """Write a mask on the grid of other maps, centre on centre and from 0 to 1, as RELION's plugin does."""
    data = resample(readVolume(mask, "mask"), boxPx, pixelAngstrom)
    write_map(path, DensityMap(data.clip(0, 1), pixelAngstrom))


def newVolume(path: AnyPath, pixelAngstrom: float, kind: type = Volume) -> Volume:
    """A volume, or a `kind` of volume such as a mask, for an MRC file."""
    volume = kind(location=projectPath(path))
    volume.setSamplingRate(pixelAngstrom)
    return volume
