"""From tilt-pair images and one or more maps to the verdict, the ranking, and the best map with the right hand."""

import dataclasses
from typing import Optional, Sequence

import numpy as np

from tiltvalidation.analysis.compare import compare_results, short_labels
from tiltvalidation.analysis.images import MapInput, ParticleInput, load_map, open_images
from tiltvalidation.analysis.tilt.angles import validate_tilt
from tiltvalidation.analysis.tilt.pair_alignment import Preparation, Share, align_share, join_shares, prepare_pairs
from tiltvalidation.analysis.workers import workers
from tiltvalidation.core.density import mirror
from tiltvalidation.core.matching.calibrate import Mapper
from tiltvalidation.core.matching.hand import mirror_poses, withhold_doubtful_hand
from tiltvalidation.core.matching.landscape import score_trial_tilts, trial_tilts_deg
from tiltvalidation.core.matching.matcher import in_batches
from tiltvalidation.core.matching.options import AlignOptions
from tiltvalidation.core.matching.projector import Projector
from tiltvalidation.core.matching.result import Alignment, Landscape, MapScore, MapValidation
from tiltvalidation.core.tilt.options import CompareOptions, TiltOptions
from tiltvalidation.core.tilt.result import TiltResult

_DEFAULTS = AlignOptions()
_LANDSCAPE_PAIRS = 96  # the picture hardly changes with more


def validate_maps(
    untilted: ParticleInput,
    tilted: ParticleInput,
    maps: Sequence[MapInput],
    options: TiltOptions,
    align_options: AlignOptions = _DEFAULTS,
    threads: Optional[int] = None,
    progress: bool = False,
) -> MapValidation:
    """Align the images of both exposures to each map, test every map, and rank them."""
    with workers(threads) as run:
        prepared = prepare_pairs([untilted, tilted], maps, options, align_options, run, progress)
        return judge_maps(prepared, [align_share(prepared, run, progress=progress)], maps, run)


def judge_maps(prepared: Preparation, shares: Sequence[Share], maps: Sequence[MapInput], run: Mapper) -> MapValidation:
    """The last stage of `validate_maps`, once all the images are aligned."""
    alignments = join_shares(prepared, shares)
    results = [validate_alignments(pair, prepared.options) for pair in alignments]
    sources = [reference.density.source for reference in prepared.references]
    labels, comparison, order = short_labels(sources), None, [0]
    if len(results) > 1:
        comparison = compare_results(results, labels, CompareOptions(prepared.options.significance))
        comparison = dataclasses.replace(comparison, inputs=dict(zip(labels, sources)))
        order = [ranked.index for ranked in comparison.ranking]

    best = order[0]
    result, pair, density = results[best], alignments[best], load_map(maps[best], prepared.align_options)
    landscape = _landscape(prepared, best, pair, result, run)
    mirrored = result.verdict == "opposite_hand"
    if mirrored:
        pair = [dataclasses.replace(each, particles=mirror_poses(each.particles)) for each in pair]
    inputs = {"untilted": pair[0].inputs["particles"], "tilted": pair[1].inputs["particles"], "map": sources[best]}
    inputs.update({f"map_{index + 1}": source for index, source in enumerate(sources) if index != best})
    return MapValidation(
        **{**{field.name: getattr(result, field.name) for field in dataclasses.fields(result)}, "inputs": inputs},
        align_options=prepared.align_options,
        ranking=[score_of(results[index], labels[index], sources[index]) for index in order],
        best_index=best,
        comparison=comparison,
        landscape=landscape,
        mirrored=mirrored,
        best_map=mirror(density) if mirrored else density,
        untilted_alignment=pair[0],
        tilted_alignment=pair[1],
    )


def validate_alignments(pair: Sequence[Alignment], options: TiltOptions) -> TiltResult:
    """The tilt-pair test of two alignments to one map, with the symmetry and the diameter that the map has."""
    summary = pair[0].summary
    options = dataclasses.replace(options, symmetry=summary.symmetry, diameter_angstrom=summary.diameter_angstrom)
    return withhold_doubtful_hand(validate_tilt(pair[0].particles, pair[1].particles, options), pair)


def score_of(result: TiltResult, label: str, source: str) -> MapScore:
    return MapScore(
        label=label,
        source=source,
        verdict=result.verdict,
        tilt_deg=result.tilt_deg,
        axis_deg=result.axis_deg,
        kappa=result.kappa,
        outlier_fraction=result.outlier_fraction,
        p_value=result.p_value,
        angular_accuracy_deg=result.angular_accuracy_deg,
        b_factor_angstrom2=np.nan if result.b_factor_angstrom2 is None else result.b_factor_angstrom2,
    )


def _landscape(
    prepared: Preparation, index: int, pair: Sequence[Alignment], result: TiltResult, run: Mapper
) -> Landscape:
    reference, calibration = prepared.references[index], prepared.exposures[1].findings[index].calibration
    projector, tilts_deg = Projector(reference), trial_tilts_deg(result.options.tilt_deg)
    images = open_images(pair[1].particles, prepared.align_options)
    chosen = np.unique(np.linspace(0, result.n_pairs - 1, _LANDSCAPE_PAIRS).astype(int))
    turn_deg = float(np.nan_to_num(result.in_plane_rotation_deg))

    def score(pairs: np.ndarray) -> np.ndarray:
        untilted = pair[0].particles.take(result.pairs.untilted_row[pairs])
        tilted = pair[1].particles.take(result.pairs.tilted_row[pairs])
        assert not (untilted.rotations is None or tilted.rotations is None or tilted.origins_angstrom is None)
        spectra = images.read(result.pairs.tilted_row[pairs]).spectra(calibration.grid)
        origins = tilted.origins_angstrom - reference.centre_in_images(tilted.rotations)
        return score_trial_tilts(projector, calibration, spectra, origins, untilted.rotations, tilts_deg, turn_deg)

    return Landscape(tilts_deg, np.concatenate(list(run(score, in_batches(chosen)))).mean(axis=0), len(chosen))
