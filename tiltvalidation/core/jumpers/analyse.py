"""From a history, and the evidence of the class maps and the images where there is any, to the result."""

import dataclasses
import math
from typing import Dict, List, Optional, Union

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.jumpers.convergence import find_convergence
from tiltvalidation.core.jumpers.decision import decide
from tiltvalidation.core.jumpers.fates import follow_particles
from tiltvalidation.core.jumpers.history import History
from tiltvalidation.core.jumpers.images.result import ImageEvidence, Skipped
from tiltvalidation.core.jumpers.images.states import decide_from_images, divided_by, name_states
from tiltvalidation.core.jumpers.job import Job, Note
from tiltvalidation.core.jumpers.maps.result import MapEvidence
from tiltvalidation.core.jumpers.migration import choose_counted_iterations, measure_migration
from tiltvalidation.core.jumpers.options import JumperOptions, parse_groups
from tiltvalidation.core.jumpers.paper import apply_paper_recipe
from tiltvalidation.core.jumpers.result import JumperResult


def analyse_history(
    history: History,
    maps: Optional[MapEvidence],
    options: JumperOptions,
    *,
    images: Union[ImageEvidence, Skipped, None] = None,
    ids: Optional[np.ndarray],
    job: Job,
    notes: List[Note],
    inputs: Dict[str, str],
) -> JumperResult:
    """`ids`, `job`, `notes` and `inputs` only describe the job, and pass into the result."""
    steps = history.step_counts()
    convergence = find_convergence(history, steps)
    rows = choose_counted_iterations(history, convergence.iteration, options.window)
    migration = measure_migration(history, steps, rows, options.cutoff) if len(rows) > 1 else None
    evidence = images if isinstance(images, ImageEvidence) else None
    examined, compared = evidence if options.use_images else None, maps if options.use_maps else None
    if examined and options.groups is None:
        decision = decide_from_images(history.sizes[-1], examined, compared)
    else:
        decision = decide(history.sizes[-1], migration, compared, own_groups(options, history))
    if not rows and options.groups is None:  # classes that were only just seeded are alike, whatever the sample holds
        decision = dataclasses.replace(decision, n_states=None, fewest_states=None)
    return JumperResult(
        inputs=inputs,
        options=options,
        n_particles=history.n_particles,
        n_classes=history.n_classes,
        convergence_iteration=convergence.iteration,
        groups=decision.groups,
        n_states=decision.n_states,
        provisional=convergence.iteration is None,
        moved_fraction={
            str(number): moved for number, moved in zip(history.iterations, history.moved) if not math.isnan(moved)
        },
        notes=notes,
        job=job,
        convergence=convergence,
        decision=decision,
        migration=migration,
        maps=maps,
        paper=apply_paper_recipe(history, steps, options),
        particles=follow_particles(history, rows, decision.groups, options.min_stability, ids),
        history=history,
        variation=divided_by(decision.groups, examined) if examined else None,
        states=name_states(decision.groups, examined) if examined else [],
        images=evidence,
        images_skipped=images if isinstance(images, Skipped) else None,
    )


def own_groups(options: JumperOptions, history: History) -> Optional[List[List[int]]]:
    """The user's groups, if any, checked against the job's classes."""
    if options.groups is None:
        return None
    groups = parse_groups(options.groups)
    highest = max(map(max, groups))
    if highest > history.n_classes:
        raise InputError(
            f"The groups {options.groups!r} name class {highest}: use the job's classes, 1 to {history.n_classes}."
        )
    return groups
