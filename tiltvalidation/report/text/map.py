"""A validation from images and maps in words: the best map's verdict and resolution, and the ranking behind it."""

import dataclasses
from typing import List, Optional

from tiltvalidation.core.matching.result import Confirmation, MapValidation
from tiltvalidation.core.tilt.result import Comparison
from tiltvalidation.report.phrases import ABSENT, count, with_unit
from tiltvalidation.report.records import Explanation, KeyNumber, Table
from tiltvalidation.report.text import alignment, comparison, tilt

TITLE = tilt.TITLE
_ACCEPTED = ("validated", "opposite_hand")
_LOWER_BOUND = (
    "The confirmed resolution is a lower bound: finer detail is {finer}. It holds only if these images did not help "
    "to make the map."
)
_MADE_MAP = (
    "The map's solvent holds the noise of these very images, so they helped to make it. They would match even detail "
    "that is pure noise."
)
_NO_SHELL = "The images match the map no better than chance in the shells that their alignment did not use."
_PIXEL_TRIED = "The map was tried at a pixel size of {used} in place of {given}, as it fitted better, but to no avail."


def explain(result: MapValidation) -> Explanation:
    told = tilt.explain(result)
    told = dataclasses.replace(told, cautions=[*_alignment_notes(result), *told.cautions])
    if result.confirmation:
        told = _with_resolution(told, result, result.confirmation)
    if result.comparison:
        told = dataclasses.replace(told, reason=f"{told.reason} {_rank(result.comparison)}")
    steps = []
    if result.mirrored:
        steps.append("The output map and orientations are already mirrored to the correct hand.")
    if _was_resized(result):
        steps.append(
            f"The output map already has the corrected pixel size, {_angstrom(result.best_map.pixel_angstrom)}."
        )
    return dataclasses.replace(told, next_steps=[*told.next_steps, *steps])


def key_numbers(result: MapValidation) -> List[KeyNumber]:
    numbers, pixel = tilt.key_numbers(result), result.untilted_alignment.summary.map_pixel
    if result.confirmed_to_angstrom:
        numbers.insert(0, KeyNumber("Confirmed to", _angstrom(result.confirmed_to_angstrom), "a lower bound"))
    if pixel and _was_resized(result):
        given = f"given as {_angstrom(pixel.given_angstrom)}"
        numbers.append(KeyNumber("Fitted pixel size", _angstrom(result.fitted_map_pixel_angstrom), given))
    return numbers


def tables(result: MapValidation) -> List[Table]:
    summaries = {"Untilted": result.untilted_alignment.summary, "Tilted": result.tilted_alignment.summary}
    ranking = comparison.tables(result.comparison) if result.comparison else []
    return [*(table._replace(summary=False) for table in ranking), *tilt.tables(result), alignment.settings(summaries)]


def methods(result: MapValidation) -> str:
    summaries = result.untilted_alignment.summary, result.tilted_alignment.summary
    sentences = [
        tilt.methods(result),
        f"With no knowledge of its partner or of the tilt, each image had been {alignment.procedure(*summaries)}.",
    ]
    if _was_resized(result):
        sizes = alignment.pixel_facts(summaries[0].map_pixel)
        sentences.append(
            "The map's pixel size was fitted to the images, and changed from {given} to {used}.".format(**sizes)
        )
    if result.confirmation and result.confirmed_to_angstrom:
        sentences.append(
            f"In Fourier shells withheld from their alignment, {count(result.confirmation.n_images, 'image')} "
            f"correlated significantly with the map to {_angstrom(result.confirmed_to_angstrom)}."
        )
    elif result.confirmation:
        why = ", as the images had contributed to the map" if result.confirmation.images_made_map else ""
        sentences.append(f"No resolution was confirmed{why}.")
    if result.comparison:
        sentences.append(f"The map ranked first of {len(result.ranking)} that were tested with the same pairs.")
    return " ".join(sentences)


def _with_resolution(told: Explanation, result: MapValidation, curve: Confirmation) -> Explanation:
    """The confirmed resolution joins the headline of a map that passes, and the notes of one that does not."""
    cautions, steps = [each for each in told.cautions if each != tilt.SCOPE], told.next_steps
    accepted, resolution = result.verdict in _ACCEPTED, _angstrom(result.confirmed_to_angstrom)
    if curve.images_made_map:
        found, caution = "No resolution is confirmed, because these images helped to make the map.", _MADE_MAP
        steps = [*steps, "To confirm a resolution, test a map that was made without these images."]
    elif resolution == ABSENT:
        found, caution = "Only its overall shape is tested: no resolution is confirmed.", _NO_SHELL
    else:
        at_end = (curve.resolution_angstrom < result.confirmed_to_angstrom).sum() == 1
        found = f"The images confirm {'its mirror image' if result.mirrored else 'the map'} to {resolution}."
        caution = _LOWER_BOUND.format(finer="beyond what was tested" if at_end else "noise, or too faint in the images")
    if accepted:
        return Explanation(told.tone, f"{told.headline} {found}", told.reason, [caution, *cautions], steps)
    if curve.images_made_map:
        cautions.insert(0, caution)
    elif resolution != ABSENT:
        cautions.insert(0, f"The images do confirm the map, or its mirror image, to {resolution}.")
    return dataclasses.replace(told, cautions=cautions)


def _alignment_notes(result: MapValidation) -> List[str]:
    """Each note once. A fitted pixel size means nothing for a map that the images do not bear out."""
    first, second = result.untilted_alignment.summary, result.tilted_alignment.summary
    notes = {"untilted": first.notes, "tilted": [note for note in second.notes if note not in first.notes]}
    tried = []
    if result.fitted_map_pixel_angstrom is None:
        tried = [_PIXEL_TRIED.format(**alignment.pixel_facts(first.map_pixel))] * ("pixel_mended" in first.notes)
        notes = {side: [code for code in codes if not code.startswith("pixel_")] for side, codes in notes.items()}
    summaries = [dataclasses.replace(each, notes=codes) for each, codes in zip((first, second), notes.values())]
    return [*dict.fromkeys(note for each in summaries for note in alignment.cautions(each)), *tried]


def _was_resized(result: MapValidation) -> bool:
    return "pixel_mended" in result.untilted_alignment.summary.notes and bool(result.fitted_map_pixel_angstrom)


def _angstrom(length: Optional[float]) -> str:
    return with_unit(length, " Å")


def _rank(ranking: Comparison) -> str:
    rivals = comparison.rivals(ranking)
    lead = f", though it is not shown to be better than {rivals}" if rivals else ""
    return (
        f"This is the verdict on “{ranking.ranking[0].label}”, which ranks first of {len(ranking.ranking)} maps{lead}. "
        f"{comparison.verdicts(ranking.ranking[1:])}"
    )
