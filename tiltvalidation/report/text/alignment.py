"""An alignment of images to a map in words."""

from typing import Dict, List, Optional

from tiltvalidation import __version__
from tiltvalidation.core.matching.calibrate import WEAK_SIGNAL
from tiltvalidation.core.matching.result import Alignment, AlignmentSummary, MapPixel
from tiltvalidation.report.phrases import count, listing, number, with_unit
from tiltvalidation.report.records import DOUBT, NEUTRAL, Explanation, KeyNumber, Table
from tiltvalidation.report.text.tilt_reasons import SETTLE_CONTRAST

TITLE = "Alignment to a map"
NOTES = {
    "contrast_inverted": "The images have the opposite contrast to the map's, and were aligned as such.",
    "contrast_undecided": "The images do not favour the contrast that was used. The wrong one mimics the other hand.",
    "no_ctf": "The particles state no CTF, so none was applied.",
    "map_off_centre": "The particle is off the middle of the map's box, and was centred for the search.",
    "other_setting": "The map has the stated symmetry in another setting, {symmetry}, which was used instead.",
    "symmetry_missing": "The map lacks the stated symmetry, so all orientations were searched.",
    "higher_symmetry": "The map has more symmetry than was stated, {symmetry}, which was used instead.",
    "pixel_mended": "The map's header gives a pixel size of {given}, but the map fits the images at {used}, which was "
    "used instead. That takes the images' pixel size to be right: check both.",
    "pixel_contradicted": "The map was used at a pixel size of {used}, but fits the images better at {fitted}.",
}


def explain(result: Alignment) -> Explanation:
    summary = result.summary
    undecided = "contrast_undecided" in summary.notes
    use = "Use the angles and origins in particles.star. To test the map, align a tilted exposure too and validate."
    return Explanation(
        DOUBT if undecided or summary.signal < WEAK_SIGNAL else NEUTRAL,
        f"Orientations were found for {count(result.n_particles, 'image')}.",
        f"Each image was {procedure(summary)}.",
        [*cautions(summary), "Any image has a best orientation, even pure noise, so this does not validate the map."],
        [SETTLE_CONTRAST if undecided else use],
    )


def key_numbers(result: Alignment) -> List[KeyNumber]:
    summary = result.summary
    return [
        KeyNumber("Images", f"{result.n_particles:,}"),
        KeyNumber("Symmetry", summary.symmetry),
        KeyNumber("Resolution used", with_unit(summary.resolution_angstrom, " Å")),
        KeyNumber("Signal", number(summary.signal, 2), f"many images are lost under about {WEAK_SIGNAL}"),
    ]


def tables(result: Alignment) -> List[Table]:
    return [settings({"Used": result.summary})]


def methods(result: Alignment) -> str:
    images = count(result.n_particles, "image")
    return f"In tiltvalidation {__version__}, each of {images} was {procedure(result.summary)}."


def procedure(*summaries: AlignmentSummary) -> str:
    """How the images were aligned, with the values that were really used for each set of them."""
    steps = listing(dict.fromkeys(with_unit(each.sampling_deg, "°", 2) for each in summaries))
    limits = listing(dict.fromkeys(with_unit(each.resolution_angstrom, " Å") for each in summaries))
    return (
        f"aligned on its own by projection matching: a global search in steps of {steps} "
        f"with {summaries[0].symmetry} symmetry, then continuous refinement with data to {limits}"
    )


def pixel_facts(pixel: Optional[MapPixel]) -> Dict[str, str]:
    """The map's given, used and fitted pixel size."""
    sizes = (pixel.given_angstrom, pixel.used_angstrom, pixel.fitted_angstrom) if pixel else (None, None, None)
    return {name: with_unit(size, " Å") for name, size in zip(("given", "used", "fitted"), sizes)}


def cautions(summary: AlignmentSummary) -> List[str]:
    notes = [NOTES[code].format(symmetry=summary.symmetry, **pixel_facts(summary.map_pixel)) for code in summary.notes]
    weak = "The images hold little signal that matches this map, so many orientations will be wrong."
    return [weak, *notes] if summary.signal < WEAK_SIGNAL else notes


def settings(summaries: Dict[str, AlignmentSummary]) -> Table:
    """A column for each set of images."""
    columns = [
        {
            "Symmetry": each.symmetry,
            "Particle diameter": with_unit(each.diameter_angstrom, " Å"),
            "Pixel size of the map, as used": pixel_facts(each.map_pixel)["used"],
            "Pixel size of the map, as fitted": pixel_facts(each.map_pixel)["fitted"],
            "Resolution of the global search": with_unit(each.search_resolution_angstrom, " Å"),
            "Resolution of the refinement": with_unit(each.resolution_angstrom, " Å"),
            "Angular sampling": with_unit(each.sampling_deg, "°", 2),
            "Largest shift": with_unit(each.max_shift_angstrom, " Å", 2),
            "Contrast, against the map's": each.contrast,
            "Signal in a typical image, in σ": number(each.signal, 2),
        }
        for each in summaries.values()
    ]
    rows = [(label, *(column[label] for column in columns)) for label in columns[0]]
    return Table("Settings of the alignment", ("", *summaries), rows)
