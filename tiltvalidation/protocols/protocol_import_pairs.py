"""Two particle files as a ParticlesTiltPair."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
from pwem.objects import ParticlesTiltPair, SetOfParticles
from pyworkflow.protocol import LEVEL_ADVANCED, Form, params

from tiltvalidation.convert.new_sets import writeParticles
from tiltvalidation.convert.pairs import SIDES, PairSets, newSet, writePairs
from tiltvalidation.convert.relion_files import writeRelionParticles
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.matching.options import AlignOptions
from tiltvalidation.core.particles import Images, Particles
from tiltvalidation.core.tilt.exposures import pair_exposures
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.io.images.stacks import open_stacks
from tiltvalidation.io.particles import read_particles
from tiltvalidation.protocols.forms import addOption, readFile, readOptions
from tiltvalidation.protocols.protocol_base import ProtTiltValBase
from tiltvalidation.report.text.tilt_pairing import PAIRED_BY

_USUAL_TILT_DEG = 10.0  # the matching of picks tries this first, and then any other


class ProtTiltValImportPairs(ProtTiltValBase):
    """Imports two particle files, one for each stage angle, as a set of tilt pairs.

    Partners are taken from shared ids or from row order. If the files are independent picks, they are found from the
    coordinates.

    Images, CTF, optics groups and any 3D alignments are kept. Later forms offer the untilted and the tilted half as
    ordinary sets of particles. Both particles of a pair get the same id, and particles with no partner are left out.
    """

    _label = "pair import"
    _references = []
    _possibleOutputs = {"outputPairs": ParticlesTiltPair}

    def _defineParams(self, form: Form) -> None:
        form.addSection("Input")
        for side, which in zip(SIDES, ["first", "second"]):
            form.addParam(
                f"{side}File",
                params.FileParam,
                important=True,
                label=f"{side.capitalize()} particles",
                help=f"The exposures at the {which} stage angle: a particle file of RELION, Xmipp, cryoSPARC, cisTEM "
                "or EMAN2 that names its images. Exchanging the two files reverses the hand.",
            )
        addOption(form, "pixelSize", AlignOptions, "pixel_angstrom", expertLevel=LEVEL_ADVANCED)
        addOption(form, "pairing", TiltOptions, "pairing", expertLevel=LEVEL_ADVANCED)
        form.addParam(
            "copyFiles",
            params.BooleanParam,
            default=False,
            expertLevel=LEVEL_ADVANCED,
            label="Copy the images",
            help="Into the project. Otherwise it holds links, and the stacks must stay where they are.",
        )

    def _insertAllSteps(self) -> None:
        self._insertStep(self.importStep)

    def importStep(self) -> None:
        given = [self._read(side) for side in SIDES]
        options = TiltOptions(_USUAL_TILT_DEG, pairing=self.getEnumText("pairing"))
        *_, partners = pair_exposures(given[0], given[1], options)
        rows = partners.untilted_row, partners.tilted_row
        untilted, tilted = (self._writeAll(*half) for half in zip(SIDES, given, rows))
        first = np.arange(len(rows[0]))
        pairs = writePairs(self._getPath("outputPairs"), PairSets((untilted, tilted), SIDES), [first] * 2, [{}] * 2)
        untilted.close()
        tilted.close()
        self.summaryVar.set(f"{len(first):,} pairs, matched by {PAIRED_BY[partners.pairing.method]}.")
        self.methodsVar.set(f"{len(first):,} tilt pairs of particle images were imported.")
        for side, particles in zip(SIDES, given):
            aligned = "without" if particles.rotations is None else "with"
            unpaired = particles.count - len(first)
            self._addToSummary(f"The {side} particles came {aligned} 3D alignments; {unpaired:,} had no partner.")
        pairs.setObjLabel("Imported pairs")
        self._publish(outputPairs=pairs)

    def _checkInputs(self) -> None:
        readOptions(self, AlignOptions)
        untilted, tilted = (readFile(self, f"{side}File") for side in SIDES)
        if untilted.samefile(tilted):
            raise InputError(f"{untilted} is given as both exposures: choose the file of each stage angle.")

    def _read(self, side: str) -> Particles:
        particles = read_particles(readFile(self, f"{side}File"), poses=None, images=True)
        pixel = readOptions(self, AlignOptions).pixel_angstrom
        if pixel is not None:
            return dataclasses.replace(particles, pixel_angstrom=np.full(particles.count, pixel), pixel_confirmed=True)
        if particles.pixel_angstrom is None:
            raise InputError(f"{particles.source} states no pixel size: give it in the form, under Advanced.")
        return particles

    def _writeAll(self, side: str, particles: Particles, pairedRows: np.ndarray) -> SetOfParticles:
        """A temporary set of all the file's particles, in which the paired ones are numbered first."""
        order = np.concatenate([pairedRows, np.setdiff1d(np.arange(particles.count), pairedRows)])
        target = newSet(SetOfParticles, self._getTmpPath(f"{side}.sqlite"))
        write = writeRelionParticles if particles.program == "relion" else writeParticles
        adopted = dataclasses.replace(particles, images=self._adoptImages(side, particles))
        write(target, adopted, order.argsort() + 1, {})
        target.write()
        return target

    def _adoptImages(self, side: str, particles: Particles) -> Images:
        """Link or copy the stacks into the project. Their names stay, as a refinement knows its images by them."""
        stacks = open_stacks(particles)
        folder = Path(self._getExtraPath(side))
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        adopted = []
        for number, layout in enumerate(stacks.layouts):
            path = folder / layout.path.name
            if path.exists():
                path = path.with_name(f"{number}_{path.name}")
            if self.copyFiles:
                shutil.copyfile(layout.path, path)
            else:
                path.symlink_to(layout.path.resolve())
            adopted.append(str(path))
        return Images(np.array(adopted, object)[stacks.stack_numbers], stacks.indices)
