import collections
import time

import numpy as np
import pytest

from tests.analysis import relion_jobs
from tests.analysis.job_files import make_older, mixing_classes, moves, write_cycle, write_iteration, write_job
from tests.analysis.test_jumpers import stored
from tiltvalidation.analysis.jumpers import watch
from tiltvalidation.analysis.jumpers.classification import analyse_jumpers
from tiltvalidation.analysis.jumpers.watch import watch_jumpers
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.jumpers.options import JumperOptions
from tiltvalidation.io.relion import iteration as relion_iteration

CLASSES = mixing_classes(16)


@pytest.fixture
def root(tmp_path):
    return tmp_path / "job" / "run"


@pytest.fixture
def between_looks(monkeypatch):
    """Runs a generator, which plays the job, one step each time the watcher would sleep. Time passes as if it had."""

    def install(script):
        clock, steps = [0.0], iter(script)

        def sleep(seconds):
            next(steps, None)
            clock[0] += seconds
            assert clock[0] < 1e6, "the watcher never ended"

        monkeypatch.setattr(watch, "time", type("Time", (), {"sleep": sleep, "monotonic": lambda: clock[0]}))
        return clock

    return install


def iterate(root, numbers, **settings):
    for number in numbers:
        yield write_iteration(root, number, CLASSES[number], **{"rlnNumberOfIterations": 16, **settings})


def codes(result):
    return [note.code for note in result.notes if note.code != "maps_missing"]


def test_each_iteration_is_read_once_and_the_end_equals_an_analysis(root, tmp_path, between_looks, monkeypatch):
    reads, read_columns = collections.Counter(), relion_iteration.read_columns
    monkeypatch.setattr(relion_iteration, "read_columns", lambda f: reads.update([f.number]) or read_columns(f))
    between_looks(iterate(root, range(17)))
    results = list(watch_jumpers(root.parent))
    assert [result.job.last_iteration for result in results] == list(range(1, 17))
    assert reads == dict.fromkeys(range(17), 1)
    assert stored(results[-1], tmp_path / "watched") == stored(analyse_jumpers(root.parent), tmp_path / "after")


def test_a_half_written_file_is_never_used(root, between_looks):
    def slowly():
        for path in iterate(root, range(4), rlnNumberOfIterations=3):
            text = path.read_text()
            for end in (0, 70, text.index("\n200@") + 1, len(text) - 8, len(text)):
                yield path.write_text(text[:end])

    between_looks(slowly())
    results = list(watch_jumpers(root))
    assert [result.moved_fraction for result in results] == [moves(CLASSES[:n]) for n in (2, 3, 4)]


@pytest.mark.parametrize(("word", "status"), [("FAILURE", "failed"), ("ABORTED", "aborted")])
def test_the_watch_ends_when_the_job_leaves_word(root, between_looks, word, status):
    def job():
        yield from iterate(root, range(6))
        (root.parent / "run_it006_data.star").write_text("data_opt")
        for kind in ("model", "sampling"):  # as under MPI, where another process writes these
            (root.parent / f"run_it006_{kind}.star").touch()
        yield (root.parent / f"RELION_JOB_EXIT_{word}").touch()

    clock = between_looks(job())
    *_, final = watch_jumpers(root.parent)
    assert (final.job.status, final.job.last_iteration, codes(final)) == (status, 5, ["incomplete_iteration"])
    assert clock[0] < 60


def test_a_job_that_fails_before_its_first_iteration_is_an_error(tmp_path, between_looks):
    (tmp_path / "RELION_JOB_EXIT_FAILURE").touch()
    between_looks([])
    with pytest.raises(InputError, match="has no iterations"):
        list(watch_jumpers(tmp_path))


def test_bad_input_ends_the_watch_at_once(root, between_looks):
    write_iteration(root, 1, CLASSES[1])
    write_iteration(root, 2, CLASSES[2, 1:])
    clock = between_looks([])
    with pytest.raises(InputError, match="different particles"):
        list(watch_jumpers(root))
    assert clock[0] < 60


def test_a_job_killed_without_a_word_is_given_up_after_a_long_silence(root, between_looks):
    clock = between_looks(iterate(root, range(6)))
    *_, final = watch_jumpers(root)
    assert (final.job.status, codes(final)) == ("unfinished", ["gave_up_waiting"])
    assert watch.MIN_WAIT_S < clock[0] < watch.MIN_WAIT_S + 60


def test_a_job_that_is_killed_and_continued_is_followed_to_its_end(root, between_looks):
    def job():
        yield from iterate(root, range(8))
        write_iteration(root, 8, CLASSES[0] + 1)
        yield from range(20)
        yield from iterate(root.with_name("run_ct6"), range(6, 17))

    between_looks(job())
    *_, final = watch_jumpers(root.parent)
    assert (final.moved_fraction, final.job.status) == (moves(CLASSES), "finished")


def test_an_earlier_runs_word_of_failure_does_not_end_the_watch(root, between_looks):
    write_job(root, CLASSES[:6], rlnNumberOfIterations=16)
    (root.parent / "RELION_JOB_EXIT_FAILURE").touch()
    make_older(root.parent)
    steps = iterate(root, range(5, 17))
    next(steps)
    between_looks(step for _ in steps for step in range(3))
    assert list(watch_jumpers(root.parent))[-1].job.last_iteration == 16


def test_frealigns_rewritten_occupancies_are_read_again(tmp_path, between_looks):
    def job():
        for cycle in range(1, 6):
            yield write_cycle(tmp_path, cycle, CLASSES[max(cycle - 1, 1)])
            time.sleep(0.005)
            yield write_cycle(tmp_path, cycle, CLASSES[cycle])

    between_looks(job())
    assert list(watch_jumpers(tmp_path, idle_seconds=20))[-1].moved_fraction == moves(CLASSES[1:6], 1)


def test_the_caller_can_say_when_the_job_is_over_and_how_to_stop_it(root, between_looks):
    stops = []
    between_looks(iterate(root, (number for number in range(17) if not stops)))
    *_, final = watch_jumpers(root, stop_when_converged=True, stop=lambda: stops.append(1), is_active=lambda: not stops)
    assert (stops, final.job.status, final.convergence_iteration) == ([1], "stopped", 2)
    assert (final.job.last_iteration, final.job.iterations_saved, final.groups) == (11, 5, [[1, 2], [3]])


def test_a_job_is_not_stopped_unless_that_is_asked_for(root, between_looks):
    between_looks(iterate(root, range(17), command="--o job/run --pipeline_control job/"))
    assert list(watch_jumpers(root))[-1].job.status == "finished"
    assert not list(root.parent.glob("RELION*"))


def test_the_user_is_told_at_once_if_the_job_cannot_be_stopped(root, between_looks):
    between_looks(iterate(root, range(17), command="--o job/run"))
    results = list(watch_jumpers(root, stop_when_converged=True))
    assert codes(results[0]) == codes(results[-1]) == ["cannot_stop"]
    assert results[-1].job.status == "finished"


@pytest.mark.relion
def test_watching_relion_from_before_its_start_and_again_midway_equals_an_analysis(tmp_path):
    relion_jobs.write_particles(tmp_path, 400)
    job, started = tmp_path / "job", []

    def is_active():
        if not started:
            started.append(relion_jobs.start(tmp_path, f"--o job/run --iter 12 {relion_jobs.START}"))
        return started[0].poll() is None

    next(watch_jumpers(job, is_active=is_active, poll_seconds=0.02))
    *_, final = watch_jumpers(job, poll_seconds=0.1)
    assert started[0].wait() == 0
    assert final.moved_fraction == pytest.approx(relion_jobs.reported_moves(job), abs=1e-6)
    assert stored(final, tmp_path / "watched") == stored(analyse_jumpers(job), tmp_path / "after")


@pytest.mark.relion
def test_the_stop_option_stops_relion(tmp_path):
    relion_jobs.write_particles(tmp_path, 500)
    process = relion_jobs.start(tmp_path, f"--o job/run --iter 300 --pipeline_control job/ {relion_jobs.START}")
    try:
        *_, final = watch_jumpers(tmp_path / "job", JumperOptions(window=6), stop_when_converged=True, poll_seconds=0.2)
        assert process.wait(30) != 0
    finally:
        process.kill()
    assert (final.job.status, final.provisional) == ("stopped", False)
    assert final.job.iterations_saved == 300 - final.job.last_iteration > 100
    assert np.mean(final.particles.last_class == 3) == pytest.approx(0.5, abs=0.1)
    assert [path.name for path in (tmp_path / "job").glob("RELION*")] == ["RELION_JOB_EXIT_ABORTED"]
