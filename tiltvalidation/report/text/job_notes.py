"""Words for the state of a classification job, and for what was noticed in reading it."""

from pathlib import PurePath
from typing import List

from tiltvalidation.core.jumpers.result import JumperResult
from tiltvalidation.report.phrases import count

PROGRAMS = {"relion": "RELION", "frealign": "FREALIGN", "cistem": "cisTEM"}
STATUSES = {
    "finished": "",
    "unknown": "",
    "unfinished": "The job had not reached its end: this is its state at iteration {iteration}.",
    "failed": "The job failed after iteration {iteration}.",
    "aborted": "The job was aborted after iteration {iteration}.",
    "stopped": "The job was stopped after iteration {iteration}, once it had converged, which saved {saved}.",
}
NOTES = {
    "only_last_iteration": "Only iteration {iteration} is left, as after a gentle clean, so there is no migration to "
    "count.",
    "early_iterations_missing": "The files start at iteration {iteration}, so the run may have converged before that.",
    "incomplete_iteration": "Iteration {iteration} is half written, and was left out ({file}).",
    "stale_iterations": "The files from iteration {iteration} on belong to an earlier run, and were left out ({file}).",
    "continued": "The job was continued from iteration {iteration}; its parts are read as one history.",
    "later_iterations": "A file of iteration {iteration} was named, but the whole job was analysed. Set the last "
    "iteration to stop earlier.",
    "subsets": "Up to iteration {iteration}, some iterations visited only some particles. The others do not count as "
    "stayers.",
    "sparse_iterations": "Not every iteration was saved, so one step here spans several iterations.",
    "end_not_confirmed": "Nothing shows that {file} was written to its end, so particles may be missing.",
    "reordered_copies": "Iteration {iteration} has repeated image names in a new row order. They were matched in turn, "
    "which can mistake one copy for another.",
    "moves_disagree": "At iteration {iteration} the share of particles that moved is not the one that RELION recorded. "
    "If the files were edited, do not trust the migration.",
    "mask_missing": "The job's mask, {file}, was not found, so the maps were compared without it.",
    "maps_missing": "The class maps of iteration {iteration} are not there, so they could not be compared.",
    "cannot_stop": "The job could not be stopped, since it was not started with --pipeline_control.",
    "gave_up_waiting": "Nothing new appeared for too long after iteration {iteration}, so the watch ended.",
}


def job_notes(result: JumperResult) -> List[str]:
    job = result.job
    notes = [
        NOTES[note.code].format(iteration=note.iteration, file=PurePath(note.file or "").name) for note in result.notes
    ]
    status = STATUSES[job.status].format(iteration=job.last_iteration, saved=count(job.iterations_saved, "iteration"))
    return [status, *notes] if status else notes
