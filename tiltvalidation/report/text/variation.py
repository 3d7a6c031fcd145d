"""What the particle images showed, in words and tables."""

from typing import Iterator, List

from tiltvalidation.core.jumpers.images.result import ImageEvidence, State, Variation
from tiltvalidation.core.jumpers.result import JumperResult
from tiltvalidation.report.phrases import ABSENT, count, listing, number, percent, sentence, span, yes_no
from tiltvalidation.report.records import Table

CAUSES = {
    "optics_group": "the optics group",
    "defocus": "the defocus",
    "view": "the view",
    "micrograph": "the micrograph",
}
SKIPPED = {
    "turned_off": "",
    "no_particles": ", since no particle file names them",
    "two_dimensional": ", since 2D classes give them no poses in 3D",
    "helical": ", since the segments of a helix overlap",
    "no_2d_images": ", since the particles are subtomograms or name no images",
    "unreadable": ", since they could not be read",
    "no_signal": ", since too few of them show a common structure",
}
_MANY_POOR = 0.02  # of the examined images; the noise alone marks fewer than this as poor


def size_of(variation: Variation) -> str:
    if variation.magnification is not None:
        return f"{percent(variation.magnification)} in magnification"
    if variation.mass_share is not None:
        return f"{percent(variation.mass_share)} of the mass"
    return f"{number(variation.motion_angstrom, 2)} Å"


def place_of(variation: Variation) -> str:
    if variation.magnification is not None:
        return "the whole particle"
    return "x, y, z = {} Å".format(
        ", ".join(f"{round(value)}".replace("-", "−") for value in variation.centre_angstrom)
    )


def what_varies(variation: Variation) -> str:
    """A clause that says what changes, by how much and where."""
    if variation.magnification is not None:
        return f"the particles differ by about {size_of(variation)}"
    if variation.mass_share is None:
        return f"a part near {place_of(variation)} moves by about {size_of(variation)}"
    part = f"about {size_of(variation)}, near {place_of(variation)},"
    if variation.shares is None or len(variation.shares) > 2:
        return f"{part} is present to varying degrees"
    return f"{part} is missing from {percent(variation.shares[0])} of the particles"


def unresolved_clause(result: JumperResult, images: ImageEvidence) -> str:
    """What the strongest variation is that calls for another classification."""
    return what_varies(images.variations[result.unresolved[0]])


def has_continuum(result: JumperResult) -> bool:
    return any(each.continuous and each.kind != "artefact" for each in result.variation or [])


def may_be_continuum(result: JumperResult) -> bool:
    return any(each.continuous is None and each.kind != "artefact" for each in result.variation or [])


def detection_limit(images: ImageEvidence) -> str:
    return (
        f"a missing part of about {percent(images.detectable_mass_share)} of the mass, or a domain's motion of about "
        f"{number(images.detectable_motion_angstrom, 1)} Å, in half of the particles"
    )


def findings(result: JumperResult, images: ImageEvidence) -> str:
    """Sentences on each real variation that the headline does not name, and on what would have shown."""
    told = [index for index in images.real() if index not in result.unresolved[:1]]
    clauses = "; ".join(what_varies(images.variations[index]) for index in told)
    found = f"The images {'also ' * bool(result.unresolved)}show that {clauses}. " if told else ""
    nothing = f"{'They' if told else 'The images'} show {'nothing more' if images.real() else 'no real variation'}"
    return f"{found}{nothing}, though {detection_limit(images)} would have shown."


def cautions(result: JumperResult) -> Iterator[str]:
    images, skipped = result.examined, result.images_skipped
    if images is None:
        why = SKIPPED[skipped.code] if skipped else ""
        yield (
            f"The particle images were not examined{why}. So a class may hide more states, and a difference between "
            f"classes may be junk, an artefact or the two ends of a continuum. {skipped.detail if skipped else ''}"
        ).strip()
        return
    for variation in images.variations:
        if variation.kind == "artefact":
            follows = f", and this follows {CAUSES[variation.follows]}" if variation.follows else ""
            yield f"{sentence(what_varies(variation) + follows)} That is an artefact, and not a state."
    if may_be_continuum(result):
        yield "The images are too noisy to tell separate states from a continuum. The populations assume states."
    if images.n_outside_focus:
        yield f"{sentence(count(images.n_outside_focus, 'variation') + ' outside the focus mask is not counted')}"
    if images.n_good < (1 - _MANY_POOR) * images.n_examined:
        poor = percent(1 - images.n_good / images.n_examined)
        yield f"{poor} of the examined images are junk or have lost their pose. The populations leave them out."


def population_of(state: State, images: ImageEvidence) -> str:
    """As in "41% (38% to 44%)"."""
    if state.population is None:
        return ABSENT
    found = images.populations[state.population]
    return percent(found.share) + (f" ({span(*found.interval, percent)})" if len(images.populations) > 1 else "")


def methods(result: JumperResult, images: ImageEvidence) -> str:
    sample = "a random sample of " if images.n_examined < result.n_particles else ""
    text = (
        f"The residuals of {sample}{count(images.n_examined, 'particle image')} from their consensus map were tested "
        f"for variation to {number(images.resolution_angstrom, 2)} Å, without the class labels and against a null of "
        f"other particles' residuals; {images.n_examined - images.n_good:,} poorly fitting images were left out."
    )
    clauses = [what_varies(images.variations[index]) for index in images.real()]
    if not clauses:
        return f"{text} No variation was found, where {detection_limit(images)} would have been."
    text += f" They showed that {'; '.join(clauses)}."
    if has_continuum(result):
        return f"{text} With the noise deconvolved, the particles formed a continuum."
    populations = listing(population_of(state, images) for state in result.states if state.population is not None)
    return f"{text} Corrected for misassignment, the populations and their 95% intervals were {populations}."


def table(result: JumperResult) -> List[Table]:
    rows = [
        (
            each.kind + (f", following {CAUSES[each.follows]}" if each.follows else ""),
            size_of(each),
            place_of(each),
            {True: "continuum", False: "separate positions", None: "cannot be told"}[each.continuous],
            listing(map(percent, each.shares)) if each.shares else ABSENT,
            yes_no(each.separated),
            number(each.variance_ratio, 2),
        )
        for each in result.variation or []
    ]
    columns = ("Kind", "Size", "Where", "Shape", "Shares", "Divided by the classes", "Variance ratio")
    note = (
        "Places are measured from the centre of the box. Sizes are rough, and err on the small side. The variance "
        "ratio is that of the particles over that of the noise: from about 3, single particles can be sorted well."
    )
    return [Table("How the particles differ", columns, rows, [note])] if rows else []
