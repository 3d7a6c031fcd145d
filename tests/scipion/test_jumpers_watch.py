"""Jumper analysis beside a real RELION classification that is still running, each in its own process."""

import json
import os
from pathlib import Path

import psutil
import pytest
from relion.protocols import ProtRelionClassify3D

from tests.scipion.background import background, refreshed, wait_for_end, wait_until
from tests.scipion.projects import launch, new_protocol, run
from tests.scipion.relion_runs import STATE_SIZES, WITHOUT_ALIGNMENT, import_two_states, new_classification
from tests.scipion.slurm import QUEUE, job_states
from tiltvalidation.core.errors import InputError
from tiltvalidation.protocols import ProtTiltValJumpers, relion_run

pytestmark = [pytest.mark.relion, pytest.mark.slow]


@pytest.fixture(scope="module")
def imported(project, tmp_path_factory):
    return import_two_states(project, tmp_path_factory.mktemp("data"))[:2]


@pytest.fixture
def start():
    with background() as start:
        yield start


class Hold:
    """Keeps RELION from finishing an iteration: its first map is a pipe, which blocks whoever opens it."""

    def __init__(self, classification, iteration):
        classification.getProject().saveProtocol(classification)
        self.pipe = Path(classification._getExtraPath(f"relion_it{iteration:03d}_class001.mrc"))
        self.pipe.parent.mkdir(parents=True, exist_ok=True)
        os.mkfifo(self.pipe)

    def release(self, process):
        """A stop and a start make RELION open that name again, and the pipe is gone by then."""
        self.pipe.unlink()
        relion = relion_under(process)
        relion.suspend()
        wait_until(lambda: relion.status() == psutil.STATUS_STOPPED)
        relion.resume()


def relion_under(process):
    return next(child for child in process.children(recursive=True) if child.name() == "relion_refine")


def stored(analysis):
    path = Path(analysis.getResultFolder(), "result.json")
    return json.loads(path.read_text()) if path.exists() else {}


def wait_for_iteration(analysis, iteration):
    def reached():
        assert not refreshed(analysis).isFailed(), analysis.getErrorMessage()
        return stored(analysis).get("job", {}).get("last_iteration") == iteration

    wait_until(reached)


def classes_of(analysis):
    return {members.getObjId(): members.getIdSet() for members in analysis.outputClasses}


def test_a_watcher_started_first_then_killed_and_continued_equals_an_analysis_afterwards(project, imported, start):
    classification = new_classification(project, *imported)
    hold = Hold(classification, 7)
    watcher = new_protocol(project, ProtTiltValJumpers, inputProtocol=classification)
    start(watcher)
    wait_until(lambda: refreshed(watcher).isRunning())
    process = start(classification)
    wait_for_iteration(watcher, 6)
    wait_until(lambda: refreshed(watcher).summary()[0] == stored(watcher)["explanation"]["headline"])
    assert watcher.getOutputsSize() == 0

    project.stopProtocol(watcher)
    assert watcher.isAborted()
    Path(watcher.getResultFolder(), "result.json").unlink()  # to see when it is watching again
    start(watcher)
    wait_for_iteration(watcher, 6)
    hold.release(process)
    wait_for_end(watcher)

    assert refreshed(classification).isFinished()
    afterwards = run(project, ProtTiltValJumpers, inputProtocol=classification)
    assert stored(watcher) == stored(afterwards)  # the name of the array file is a checksum of the arrays
    assert classes_of(watcher) == classes_of(afterwards)
    assert watcher.numberOfStates.get() == 2


def test_the_stop_option_ends_relion_and_still_gives_the_classes(project, imported, start):
    classification = new_classification(project, *imported, numberOfIterations=50)
    Hold(classification, 19)
    process = start(classification)
    wait_until(Path(classification._getExtraPath("relion_it019_optimiser.star")).exists)
    relion = relion_under(process)

    watcher = run(project, ProtTiltValJumpers, inputProtocol=classification, stopWhenConverged=True)

    wait_until(lambda: not relion.is_running() or relion.status() == psutil.STATUS_ZOMBIE)
    assert refreshed(classification).isAborted()
    assert "Stopped by jumper analysis" in classification.getErrorMessage()
    assert classification.getOutputsSize() == 0
    job = watcher.outputResult.loadResult().job
    assert (job.status, job.last_iteration, job.iterations_saved) == ("stopped", 18, 32)
    assert "32" in "".join(watcher.summary())
    assert sorted(map(len, classes_of(watcher).values())) == sorted(STATE_SIZES)


@pytest.mark.slurm
def test_a_queued_run_is_reported_as_stopped_only_once_the_queue_has_ended_it(project, imported, slurm, monkeypatch):
    classification = new_classification(project, *imported, numberOfIterations=50, _useQueue=True)
    classification.setQueueParams([QUEUE, {"QUEUE_FOR_JOBS": "N"}])
    Hold(classification, 19)
    project.launchProtocol(classification, force=True)
    wait_until(Path(classification._getExtraPath("relion_it019_optimiser.star")).exists)
    fields = {"inputProtocol": classification, "stopWhenConverged": True, "useMaps": False, "useImages": False}

    hosts = Path(project.getLocalConfigHosts())
    working = hosts.read_text()
    hosts.write_text(working.replace("scancel", "scancel --state=PENDING"))  # which spares a running job
    with monkeypatch.context() as patch, pytest.raises(InputError, match="was still running"):
        patch.setattr(relion_run, "_STOP_TIMEOUT_S", 1)
        relion_run.RelionRun(project, classification).stop()
    assert list(job_states().values()) == ["RUNNING"]
    assert refreshed(classification).isRunning()

    hosts.write_text(working)
    job = run(project, ProtTiltValJumpers, **fields).outputResult.loadResult().job
    assert list(job_states().values()) == ["CANCELLED"]
    assert refreshed(classification).isAborted()
    assert (job.status, job.last_iteration, job.iterations_saved) == ("stopped", 18, 32)


@pytest.mark.parametrize("ending", ["aborted", "failed", "lost"])
def test_a_watcher_ends_with_the_last_whole_iteration_however_the_job_ends(project, imported, start, ending):
    classification = new_classification(project, *imported)
    Hold(classification, 5)
    process = start(classification)
    watcher = new_protocol(project, ProtTiltValJumpers, inputProtocol=classification, useMaps=False)
    start(watcher)
    wait_for_iteration(watcher, 4)

    relion = relion_under(process)
    if ending == "aborted":
        project.stopProtocol(classification)
    elif ending == "failed":
        relion.kill()
    else:  # as in a power cut, Scipion records nothing
        own = psutil.Process(refreshed(classification).getPid())
        for each in (own, relion):
            each.kill()
    wait_for_end(watcher)

    assert stored(watcher)["job"]["last_iteration"] == 4
    assert watcher.converged.get() is False
    assert sum(map(len, classes_of(watcher).values())) == sum(STATE_SIZES)


def test_the_files_of_a_run_that_is_just_making_its_outputs_count_as_its_own(project, imported):
    finished = launch(new_classification(project, *imported, numberOfIterations=2))
    first = Path(finished._getExtraPath("relion_it000_data.star")).stat().st_mtime

    assert 0 < first - relion_run.RelionRun(project, finished).startedAt() < 600


def test_a_continued_run_is_watched_from_before_its_start_up_to_the_last_iteration_asked_for(project, imported, start):
    parent = launch(new_classification(project, *imported, numberOfIterations=8))
    fields = {"doContinue": True, "continueRun": parent, "continueIter": "4", "numberOfIterations": 6}
    continued = new_protocol(project, ProtRelionClassify3D, **fields, **WITHOUT_ALIGNMENT)
    Hold(continued, 7)
    watcher = new_protocol(project, ProtTiltValJumpers, inputProtocol=continued, useMaps=False, lastIteration="6")
    start(watcher)
    wait_until(lambda: refreshed(watcher).isRunning() or not watcher.isActive())
    start(continued)
    wait_for_end(watcher)

    assert refreshed(continued).isRunning()
    assert stored(watcher)["job"]["data_files"] == [
        str(Path(continued._getExtraPath("relion_it006_data.star")).absolute())
    ]
