"""The fields that the tilt-pair protocols share."""

from pyworkflow.protocol import LEVEL_ADVANCED, Form, params

from tiltvalidation.core.matching.options import AlignOptions
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.protocols.forms import addOption

FROM_PAIRS, FROM_TWO_SETS, FROM_ONE_SET = 0, 1, 2


def addPairInput(form: Form, needs: str) -> None:
    """The particles: as pairs, as two sets or as one. `needs` says what they must have."""
    form.addParam(
        "source",
        params.EnumParam,
        choices=["a set of pairs", "two sets of particles", "one set with both exposures"],
        default=FROM_PAIRS,
        label="Take the pairs from",
        help="A set of pairs comes from _match picks_, _pair import_ or Xmipp's _extract particle pairs_. Sets of "
        "particles may be independent picks: partners are found from the coordinates, unless they share their ids.",
    )
    form.addParam(
        "inputPairs",
        params.PointerParam,
        pointerClass="ParticlesTiltPair",
        condition=f"source == {FROM_PAIRS}",
        important=True,
        label="Particle pairs",
        help=f"Two exposures of each particle, at two stage angles. {needs}",
    )
    twoSets = f"source == {FROM_TWO_SETS}"
    _addSets(form, needs, twoSets, f"source == {FROM_ONE_SET}")
    addOption(form, "pairing", TiltOptions, "pairing", condition=twoSets, expertLevel=LEVEL_ADVANCED)
    addOption(form, "exposureTurn", TiltOptions, "turn_deg", expertLevel=LEVEL_ADVANCED)


def addPickInput(form: Form) -> None:
    """Independent picks, as two sets or as one."""
    form.addParam(
        "oneSet",
        params.BooleanParam,
        default=False,
        label="Both exposures in one set",
        help="Choose Yes if all the micrographs were processed together.",
    )
    _addSets(form, "They must have coordinates.", "not oneSet", "oneSet")


def _addSets(form: Form, needs: str, twoSets: str, oneSet: str) -> None:
    exchanged = "Exchanging the two sets reverses the hand."
    for name, label, condition, text in [
        ("inputUntilted", "Untilted particles", twoSets, f"The exposures at the first stage angle. {exchanged}"),
        ("inputTilted", "Tilted particles", twoSets, f"The exposures at the second stage angle. {exchanged}"),
        ("inputBoth", "Particles", oneSet, "The particles of both exposures, with their micrographs and coordinates."),
    ]:
        form.addParam(
            name,
            params.PointerParam,
            pointerClass="SetOfParticles",
            condition=condition,
            important=True,
            label=label,
            help=f"{text} {needs}",
        )
    addOption(form, "untiltedPattern", TiltOptions, "untilted_pattern", condition=oneSet)


def addExperiment(form: Form, condition: str = "True") -> None:
    """What the stage did, and what the specimen is."""
    addOption(form, "stageTilt", TiltOptions, "tilt_deg", important=True, condition=condition)
    addOption(form, "tiltAxis", TiltOptions, "axis_deg", condition=condition)
    addOption(form, "symmetry", TiltOptions, "symmetry", condition=condition)
    addOption(form, "diameter", TiltOptions, "diameter_angstrom", condition=condition)


def addStatistics(form: Form, condition: str = "True") -> None:
    group = form.addGroup("Statistics", expertLevel=LEVEL_ADVANCED, condition=condition)
    for name, field in [
        ("tiltTolerance", "tilt_tolerance_deg"),
        ("axisTolerance", "axis_tolerance_deg"),
        ("significance", "significance"),
        ("winsorizeFraction", "winsorize_fraction"),
        ("maxOutOfPlane", "max_out_of_plane_deg"),
        ("seed", "seed"),
    ]:
        addOption(group, name, TiltOptions, field, condition=condition)


def addAlignment(form: Form) -> None:
    """The symmetry and the diameter are the experiment's, and the pixel sizes are those that Scipion holds."""
    group = form.addGroup("Alignment", expertLevel=LEVEL_ADVANCED)
    for name, field in [
        ("resolution", "resolution_angstrom"),
        ("sampling", "sampling_deg"),
        ("maxShift", "max_shift_angstrom"),
        ("contrast", "contrast"),
        ("ctf", "ctf"),
    ]:
        addOption(group, name, AlignOptions, field)


def addWithholding(form: Form) -> None:
    form.addParam(
        "withholdOutputs",
        params.BooleanParam,
        default=False,
        expertLevel=LEVEL_ADVANCED,
        label="Withhold outputs unless validated",
        help="With any other verdict, give only the result and its numbers, so that the protocols that wait for the "
        "map or the particles do not start.",
    )
    form.addParam(
        "acceptOppositeHand",
        params.BooleanParam,
        default=False,
        condition="withholdOutputs",
        expertLevel=LEVEL_ADVANCED,
        label="Accept the opposite hand",
        help="Withhold nothing if the hand is the map's only fault, since the output map is then mirrored.",
    )
