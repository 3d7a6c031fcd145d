"""The classes, particles and maps that a jumper analysis hands to the next protocol."""

from pathlib import Path
from typing import Any, Dict, List, Optional, Tuple

import numpy as np
from pwem.constants import ALIGN_2D, ALIGN_PROJ, NO_INDEX
from pwem.objects import SetOfParticles
from pyworkflow.object import Boolean, Pointer, String

from tiltvalidation.analysis.jumpers.class_maps import group_map_name
from tiltvalidation.analysis.outputs.jumpers import particle_selections
from tiltvalidation.convert.new_sets import pixelSize
from tiltvalidation.convert.paths import projectPath
from tiltvalidation.convert.poses import poseAttributes
from tiltvalidation.convert.relion_files import writeRelionParticles
from tiltvalidation.convert.set_tables import Attributes
from tiltvalidation.convert.volumes import newVolume
from tiltvalidation.convert.write_sets import takeAttributes, writeClasses, writeSubset
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.jumpers.maps.group_register import registered_poses
from tiltvalidation.core.jumpers.options import format_groups, group_name
from tiltvalidation.core.jumpers.result import JumperResult
from tiltvalidation.io.images.layout import read_layout
from tiltvalidation.io.particles import read_particles
from tiltvalidation.io.relion.particles import read_poses
from tiltvalidation.protocols.protocol_base import ProtTiltValBase


class JumperOutputs:
    """Output class k is group k. The job's classes that are in no group follow, so that no particle is lost."""

    def __init__(self, protocol: ProtTiltValBase, result: JumperResult) -> None:
        self.protocol, self.result, self.dataFile = protocol, result, next(iter(result.job.data_files), "")
        grouped = {number for group in result.groups for number in group}
        occupied = np.flatnonzero(result.history.sizes[-1]) + 1
        self.members: List[List[int]] = result.groups + [[k] for k in occupied.tolist() if k not in grouped]
        classIdOf = np.zeros(result.n_classes + 1, int)
        for classId, numbers in enumerate(self.members, 1):
            classIdOf[numbers] = classId
        self.classIds = classIdOf[result.particles.last_class]
        self.largest = int(np.bincount(result.particles.group, minlength=2)[1:].argmax()) + 1
        self.alignment = ALIGN_2D if result.job.dimensions == 2 else ALIGN_PROJ

    def make(self, pointer: Optional[Pointer]) -> Dict[str, Any]:
        """The outputs by name. `pointer` leads to the classified particles, if they are a set of this project."""
        if not self.result.n_particles:
            return self._volumes()
        if pointer is not None:
            ids = self.result.particles.ids
            if ids is None:
                raise InputError(f"{self.dataFile} has no rlnImageId: analyse it as a job folder.")
            source = pointer.get()
            sets = self._sortParticles(source, pointer, ids, self._attributes(source.getSamplingRate()))
            return {**sets, **self._volumes()}
        try:
            source, ids = self._importParticles()
        except InputError as error:
            self.protocol._addToSummary(f"No sets of particles were made. {error}")
            return self._volumes()
        sets = self._sortParticles(source, Pointer(self.protocol, extended="outputParticles"), ids, {})
        return {**sets, **self._volumes(), "outputParticles": source}

    def _importParticles(self) -> Tuple[SetOfParticles, np.ndarray]:
        if self.result.job.program != "relion":
            raise InputError(f"The job's own files for each group are in {self.protocol.getResultFolder()}.")
        particles = read_particles(self.dataFile, poses=False, images=True)
        ids = particles.ids
        if ids is None or ids.min() < 1 or len(np.unique(ids)) < len(ids):
            ids = np.arange(1, particles.count + 1)
        imported = self.protocol._createSetOfParticles()
        writeRelionParticles(imported, particles, ids, self._attributes(pixelSize(particles)))
        imported.setAlignment(self.alignment)
        imported.write()
        return imported, ids

    def _attributes(self, pixelAngstrom: float) -> Attributes:
        """What the analysis adds to each particle, and its last pose, moved if need be to fit its merged map."""
        result, fates = self.result, self.result.particles
        added = {
            "_classId": self.classIds,
            "_tiltval_jobClass": fates.last_class,
            "_tiltval_stability": fates.stability.astype(float).round(6),
        }
        if not result.job.has_history and read_particles(self.dataFile, poses=None).rotations is None:
            return added
        rotations, origins = read_poses(self.dataFile, pixelAngstrom)
        if result.maps and result.options.use_maps:
            rotations, origins = registered_poses(result.maps, result.groups, fates.last_class, rotations, origins)
        return {**poseAttributes(rotations, origins, pixelAngstrom, inPlane=self.alignment == ALIGN_2D), **added}

    def _sortParticles(
        self, source: SetOfParticles, pointer: Pointer, ids: np.ndarray, attributes: Attributes
    ) -> Dict[str, Any]:
        create = (
            self.protocol._createSetOfClasses2D if self.alignment == ALIGN_2D else self.protocol._createSetOfClasses3D
        )
        outputs = {"outputClasses": create(pointer)}
        rows = self.classIds > 0  # a job that ends while it still works on subsets leaves particles without a class
        classified = (ids[rows], self.classIds[rows], takeAttributes(attributes, rows))
        writeClasses(outputs["outputClasses"], source, *classified, self._describeClass, self.alignment)
        selections = particle_selections(self.result)
        subsets = {"Stable": "stable", "Jumping": "jumping", "LargestState": group_name(self.largest)}
        for suffix, selection in subsets.items():
            if selection in selections:
                rows = selections[selection]
                subset = outputs[f"output{suffix}"] = self.protocol._createSetOfParticles(suffix)
                writeSubset(subset, source, ids[rows], takeAttributes(attributes, rows), self.alignment)
        return outputs

    def _describeClass(self, members: SetOfParticles) -> None:
        classId = members.getObjId()
        members._tiltval_jobClasses = String(format_groups([self.members[classId - 1]]))
        members._tiltval_isState = Boolean(classId <= len(self.result.groups))
        location = self._location(classId)
        if location:
            members.getRepresentative().setLocation(*location)
            members.getRepresentative().setSamplingRate(members.getSamplingRate())
        else:
            members.setRepresentative(None)

    def _location(self, classId: int) -> Optional[Tuple[int, str]]:
        """The merged map of an output class or, failing that, the map or average of its largest class in the job."""
        largest = max(self.members[classId - 1], key=lambda number: self.result.history.sizes[-1, number - 1])
        if self.alignment == ALIGN_2D:
            averages = Path(self.dataFile.replace("_data.star", "_classes.mrcs"))
            return (largest, projectPath(averages)) if averages.is_file() else None
        merged = Path(self.protocol.getResultFolder(), group_map_name(classId))
        path = merged if merged.is_file() else self.result.job.class_maps.get(largest)
        return (NO_INDEX, projectPath(path)) if path else None

    def _volumes(self) -> Dict[str, Any]:
        locations = {classId: self._location(classId) for classId in range(1, len(self.result.groups) + 1)}
        paths = {classId: location[1] for classId, location in locations.items() if location}
        pixel = read_layout(paths[self.largest]).pixel_angstrom if self.largest in paths else None
        if self.alignment == ALIGN_2D or pixel is None:
            return {}
        volumes = self.protocol._createSetOfVolumes()
        volumes.setSamplingRate(pixel)
        for classId, path in paths.items():
            volume = newVolume(path, pixel)
            volume.setObjId(classId)
            volume.setObjLabel(f"classes {format_groups([self.members[classId - 1]])}")
            volumes.append(volume)
        return {"outputVolumes": volumes, "outputLargestVolume": newVolume(paths[self.largest], pixel)}
