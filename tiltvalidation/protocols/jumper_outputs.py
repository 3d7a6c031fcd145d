"""The classes, particles and maps that a jumper analysis hands to the next protocol."""

from pathlib import Path
from typing import Any, Dict, List, Mapping, Optional, Tuple

import numpy as np
from pwem.constants import ALIGN_2D, ALIGN_PROJ, NO_INDEX
from pwem.objects import SetOfParticles, SetOfVolumes
from pyworkflow.object import Boolean, Integer, Pointer, String

from tiltvalidation.analysis.jumpers.class_maps import group_map_name
from tiltvalidation.analysis.outputs.jumpers import particle_selections
from tiltvalidation.analysis.outputs.next_classification import (
    GOOD_PARTICLES,
    MASK_FILE,
    NEXT_FOLDER,
    next_selections,
    next_states,
    state_name,
)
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
from tiltvalidation.io.output import AnyPath
from tiltvalidation.io.particles import read_particles
from tiltvalidation.io.relion.particles import read_poses
from tiltvalidation.objects import TiltValFocusMask
from tiltvalidation.protocols.protocol_base import ProtTiltValBase


class JumperOutputs:
    """Output class k is state k. The job's classes that are in no state follow, so that no particle is lost."""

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
        # The states that get outputs of their own. The hundreds of a 2D classification would bury the others.
        self.states = range(1, (result.n_states or 0) + 1 if result.job.dimensions == 3 else 0)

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
            raise InputError(f"The job's own files for each state are in {self.protocol.getResultFolder()}.")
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
        subsets = [
            ("Stable", "stable particles", "stable"),
            ("Jumping", "jumping particles", "jumping"),
            ("LargestState", "largest state: particles", group_name(self.largest)),
            *((f"State{number:02d}", f"state {number}: particles", group_name(number)) for number in self.states),
        ]
        for name, label, selection in subsets:
            if selection in selections:
                outputs.update(self._subset(name, label, source, selections[selection], ids, attributes))
        return {**outputs, **self._nextParticles(source, pointer, ids, attributes)}

    def _subset(
        self, name: str, label: str, source: SetOfParticles, rows: np.ndarray, ids: np.ndarray, attributes: Attributes
    ) -> Dict[str, SetOfParticles]:
        subset = self.protocol._createSetOfParticles(name)
        writeSubset(subset, source, ids[rows], takeAttributes(attributes, rows), self.alignment)
        return {f"output{name}": _labelled(subset, label)}

    def _nextParticles(
        self, source: SetOfParticles, pointer: Pointer, ids: np.ndarray, attributes: Attributes
    ) -> Dict[str, Any]:
        """The good particles, and the examined ones divided by state, if another classification is called for."""
        images = self.result.examined
        if not images or not self.result.unresolved:
            return {}
        selections, states = next_selections(self.result, images), np.zeros(len(ids), int)
        for number in next_states(self.result):
            states[selections.get(state_name(number), [])] = number

        def describe(members: SetOfParticles) -> None:
            members.getRepresentative().setLocation(
                projectPath(self._nextFile(f"{state_name(members.getObjId())}.mrc"))
            )
            members.getRepresentative().setSamplingRate(members.getSamplingRate())

        divided, rows = self.protocol._createSetOfClasses3D(pointer, "Divided"), states > 0
        marked = takeAttributes({**attributes, "_classId": states}, rows)
        writeClasses(divided, source, ids[rows], states[rows], marked, describe, self.alignment)
        divided.setObjLabel("examined particles, divided by state")
        good = self._subset(
            "GoodParticles", "particles to classify again", source, selections[GOOD_PARTICLES], ids, attributes
        )
        return {**good, "outputDivided": divided}

    def _nextMaps(self) -> Dict[str, Any]:
        if not self.result.unresolved:
            return {}
        pixel = read_layout(self._nextFile(MASK_FILE)).pixel_angstrom or 1
        paths = {number: self._nextFile(f"{state_name(number)}.mrc") for number in next_states(self.result)}
        labels = {number: f"state {number}" for number in paths}
        return {
            "outputStartingMaps": self._volumeSet("Starting", "starting maps", paths, labels, pixel),
            "outputFocusMask": _labelled(newVolume(self._nextFile(MASK_FILE), pixel, TiltValFocusMask), "focus mask"),
            "numberOfClasses": Integer(len(paths)),
        }

    def _nextFile(self, name: str) -> Path:
        return Path(self.protocol.getResultFolder(), NEXT_FOLDER, name)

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
            return self._nextMaps()
        labels = {classId: f"classes {format_groups([self.members[classId - 1]])}" for classId in paths}
        return {
            "outputVolumes": self._volumeSet("", "maps of the states", paths, labels, pixel),
            "outputLargestVolume": _labelled(newVolume(paths[self.largest], pixel), "largest state: map"),
            **{
                f"outputState{number:02d}Volume": _labelled(newVolume(path, pixel), f"state {number}: map")
                for number, path in paths.items()
                if number in self.states
            },
            **self._nextMaps(),
        }

    def _volumeSet(
        self, suffix: str, label: str, paths: Mapping[int, AnyPath], labels: Mapping[int, str], pixel: float
    ) -> SetOfVolumes:
        volumes = self.protocol._createSetOfVolumes(suffix)
        volumes.setSamplingRate(pixel)
        for number, path in paths.items():
            volume = _labelled(newVolume(path, pixel), labels[number])
            volume.setObjId(number)
            volumes.append(volume)
        return _labelled(volumes, label)


def _labelled(output: Any, label: str) -> Any:
    output.setObjLabel(label)
    return output
