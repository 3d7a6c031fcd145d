"""A watcher and the real RELION, in a folder that more than one run writes to."""

import json
import os
import shutil
import signal
import time

import pytest

from tests.analysis import relion_jobs
from tests.analysis.test_watch import between_looks, codes  # noqa: F401 (a fixture)
from tiltvalidation.analysis.jumpers import watch
from tiltvalidation.analysis.jumpers.watch import watch_jumpers
from tiltvalidation.cli.main import main
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.jumpers.options import JumperOptions
from tiltvalidation.io.files import TruncatedError
from tiltvalidation.io.star.scan import Line, scan_star

pytestmark = [pytest.mark.relion, pytest.mark.usefixtures("between_looks")]

LONG_RUN = f"--o job/run --iter 300 --pipeline_control job/ {relion_jobs.START}"
OPTIONS = JumperOptions(window=6)


@pytest.fixture
def play(request):
    return request.getfixturevalue("between_looks")


@pytest.fixture(scope="module")
def killed_project(tmp_path_factory):
    """A run that was killed, long after it had converged."""
    project = tmp_path_factory.mktemp("killed")
    relion_jobs.write_particles(project, 300)
    run_and_kill(project, LONG_RUN)
    return project


@pytest.fixture
def job(killed_project, tmp_path):
    return shutil.copytree(killed_project, tmp_path / "project") / "job"


def run_and_kill(project, words, last=20):
    """RELION is held after iteration `last` by a pipe in the place of its next file."""
    (project / "job").mkdir(exist_ok=True)
    pipe, final = (project / f"job/run_it{name}.star" for name in (f"{last + 1:03d}_optimiser", f"{last:03d}_sampling"))
    aside = pipe.rename(project / "aside") if pipe.exists() else None
    final.unlink(missing_ok=True)
    os.mkfifo(pipe)
    with relion_jobs.start(project, words) as process:
        while not final.exists() and process.poll() is None:
            time.sleep(0.02)
        assert process.poll() is None
        process.kill()
    pipe.unlink()
    if aside:
        aside.rename(pipe)


def check(job, *words):
    """The exit status of a watch with --check, and its result."""
    out = job.parent / "out"
    status = main(["jumpers", str(job), "--watch", "--check", "--no-report", "--out", str(out), *words])
    return status, json.loads((out / "result.json").read_text())


def idle(job, looks=10):
    for _ in range(looks):
        assert not (job / "RELION_JOB_ABORT_NOW").exists()
        yield


@pytest.mark.parametrize("seed", [1, 2], ids=["same seed", "another seed"])
def test_a_resubmitted_run_is_judged_by_its_own_iterations_and_not_aborted_at_its_start(job, play, seed):
    def resubmit():
        yield from idle(job)
        run_and_kill(job.parent, LONG_RUN.replace("seed 1", f"seed {seed}"), last=3)
        yield from idle(job, 1000)

    play(resubmit())
    status, result = check(job, "--stop-when-converged", "--window", "6")
    assert (status, result["job"]["last_iteration"], result["convergence_iteration"]) == (1, 3, None)
    assert [note["code"] for note in result["notes"]] == ["stale_iterations", "gave_up_waiting"]


def test_old_files_never_pass_the_check_while_their_run_is_not_seen_alive(job, play):
    play(idle(job, 1000))
    status, result = check(job, "--stop-when-converged", "--idle-seconds", "60")
    assert (status, result["convergence_iteration"] is None) == (1, False)
    assert [note["code"] for note in result["notes"]] == ["not_seen_running", "gave_up_waiting"]


def test_a_finished_run_whose_marker_is_gone_is_not_taken_for_the_queued_rerun(job, play):
    shutil.rmtree(job)
    short_run = LONG_RUN.replace("300", "8")
    relion_jobs.run(job.parent, short_run)
    play([])
    assert [codes(result) for result in watch_jumpers(job)] == [["ended_before_watch"]]

    def rerun():
        yield from range(500)
        relion_jobs.run(job.parent, short_run.replace("seed 1", "seed 2") + " --tau2_fudge 1 --ini_high 60")

    old_moves = relion_jobs.reported_moves(job)
    (job / "RELION_JOB_EXIT_SUCCESS").unlink()
    play(rerun())
    (result,) = watch_jumpers(job)
    assert old_moves != relion_jobs.reported_moves(job) == pytest.approx(result.moved_fraction, abs=1e-6)
    assert (result.job.status, codes(result)) == ("finished", [])


def test_a_rerun_that_fails_at_its_start_does_not_pass_on_the_old_files(job, play):
    play(relion_jobs.start(job.parent, LONG_RUN.replace("particles.star", "absent.star")).wait() for _ in range(1))
    status, result = check(job)
    assert (status, [note["code"] for note in result["notes"]]) == (1, ["not_seen_running"])


def arrive(job, source):
    """Plays a job whose files all arrive between two looks, and which is dead by then. Notes each abort file seen."""
    seen = []

    def script():
        shutil.copytree(source, job, dirs_exist_ok=True)
        while True:
            yield seen.append(sorted(path.parent for path in job.parent.glob("*/RELION_JOB_ABORT_NOW")))

    return script(), seen


def test_the_abort_file_of_a_dead_job_is_taken_away_so_that_it_can_be_continued(job, play):
    script, seen = arrive(job, job.rename(job.parent / "source"))
    play(script)
    *_, final = watch_jumpers(job, OPTIONS, stop_when_converged=True)
    assert (final.job.status, final.job.iterations_saved, codes(final)) == ("unfinished", 0, ["gave_up_waiting"])
    assert 0 < seen.count([job]) < len(seen) / 5
    again = f"--continue job/run_it019_optimiser.star --o job/run --iter 21 {relion_jobs.COMMON}"
    relion_jobs.run(job.parent, f"{again} --pipeline_control job/")


def test_a_watcher_that_is_terminated_takes_its_abort_file_away(job, play):
    script, seen = arrive(job, job.rename(job.parent / "source"))
    play(None if not seen[-1] else signal.raise_signal(signal.SIGTERM) for _ in script)
    assert check(job, "--stop-when-converged", "--window", "6")[0] == 130
    assert (seen[-1], list(job.glob("RELION*"))) == ([job], [])


def test_watching_a_copy_never_aborts_the_original(job, play):
    shutil.rmtree(job)
    run_and_kill(job.parent, LONG_RUN.replace("control job/", f"control {job}/"))
    script, seen = arrive(job.parent / "copy", job)
    play(script)
    *_, final = watch_jumpers(job.parent / "copy", OPTIONS, stop_when_converged=True)
    assert (watch._has_enough(final), any(seen), codes(final)) == (True, False, ["cannot_stop", "gave_up_waiting"])


def test_a_stop_that_fails_is_not_reported_as_one(job, play):
    def refuse():
        raise InputError("The queue is down.")

    play(arrive(job, job.rename(job.parent / "source"))[0])
    *_, final = watch_jumpers(job, OPTIONS, stop_when_converged=True, stop=refuse)
    assert (final.job.status, final.job.iterations_saved) == ("unfinished", 0)
    assert (final.notes[0].code, final.notes[0].detail) == ("stop_failed", "The queue is down.")


def test_only_the_last_result_examines_the_images(job, play):
    play(arrive(job, job.rename(job.parent / "source"))[0])
    assert [result.options.use_images for result in watch_jumpers(job)] == [False, True]


def test_a_data_file_that_relion_starts_to_rewrite_while_it_is_read_counts_as_half_written(job):
    path = job / "run_it005_data.star"
    last_label = [line for line in path.read_bytes().splitlines(keepends=True) if line.startswith(b"_")][-1]
    with pytest.raises(TruncatedError, match="changed while it was read"):
        for piece in scan_star(path):
            if isinstance(piece, Line) and piece.raw == last_label:
                path.write_bytes(b"")
