"""A set of 3D classes or of volumes, from any program, as the files that the jumper analysis reads."""

import dataclasses
from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple, Union

import numpy as np
from pwem.objects import SetOfClasses3D, SetOfVolumes

from tiltvalidation.convert.read_sets import readParticles
from tiltvalidation.convert.set_tables import labelOf
from tiltvalidation.convert.volumes import readVolume
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.particles import Ctf, Particles
from tiltvalidation.io.images.mrc import write_map
from tiltvalidation.io.particles import write_particles


def exportClasses(classes: Union[SetOfClasses3D, SetOfVolumes], folder: Path) -> Tuple[Optional[Path], Dict[int, Path]]:
    """Write the enabled classes into `folder`. Returns their RELION particle file, if any, and their maps by class id.

    The maps are written again so that they carry the pixel size that Scipion holds, whatever their headers say.
    """
    folder.mkdir(parents=True, exist_ok=True)
    maps, members = {}, []
    for item in (item for item in classes if item.isEnabled()):
        number, volume = item.getObjId(), item
        if isinstance(classes, SetOfClasses3D):
            volume = item.getRepresentative()
            if item.getSize():
                own = readParticles(item)
                members.append(dataclasses.replace(own, classes=np.full(own.count, number)))
        if volume is not None and volume.getFileName():
            volume = volume.clone()
            volume.setSamplingRate(volume.getSamplingRate() or item.getSamplingRate() or classes.getSamplingRate())
            maps[number] = folder / f"class{number:03d}.mrc"
            write_map(maps[number], readVolume(volume, f"class {number}"))
    if not members:
        return None, maps
    particles = _joined(members)
    if len(np.unique(particles.ids)) < particles.count:
        raise InputError(f"{labelOf(classes)} has particles that are in several classes: choose other classes.")
    write_particles(folder / "particles.star", particles.take(np.argsort(particles.ids)))
    return folder / "particles.star", maps


def _joined(parts: List[Any]) -> Any:
    """Records of particles, or their fields, one after another. A field that any of them lacks is left out."""
    first = parts[0]
    if isinstance(first, Ctf) and any(part and part.premultiplied is not None for part in parts):
        # Here None does not mean "unknown", but that none of the images is premultiplied.
        parts = [
            dataclasses.replace(part, premultiplied=np.zeros_like(part.phase_flipped))
            if part and part.premultiplied is None
            else part
            for part in parts
        ]
    if any(part is None for part in parts):
        return None
    if isinstance(first, np.ndarray):
        return np.concatenate(parts)
    if not dataclasses.is_dataclass(first):
        return first
    fields = {name: _joined([getattr(part, name) for part in parts]) for name in vars(first)}
    if isinstance(first, Particles):
        fields["count"] = sum(part.count for part in parts)
    return dataclasses.replace(parts[0], **fields)
