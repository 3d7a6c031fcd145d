"""A protocol of scipion-em-relion, seen from a protocol that follows it. That plugin itself is never imported."""

import contextlib
import math
import re
import subprocess
import time
from pathlib import Path
from typing import Callable, List, Optional

import psutil
from pwem.objects import VolumeMask
from pyworkflow.object import Pointer
from pyworkflow.project.project import PROJECT_DBNAME, Project
from pyworkflow.protocol import Protocol, getProtocolFromDb, stop
from pyworkflow.utils import getHostFullName

from tiltvalidation.core.errors import InputError

_POLL_S = 5
_STOP_TIMEOUT_S = 300  # a queue gives a cancelled job some time to end; SLURM's default is 30 s


class RelionRun:
    """A running protocol sees the project as it was at its launch, so the state is read from the run's own database."""

    def __init__(self, project: Project, protocol: Protocol) -> None:
        if not protocol.getClassName().startswith("ProtRelion"):
            raise InputError(
                f"{protocol.getRunName()} is not a RELION protocol, and only those keep their iterations: "
                "take the classification from 3D classes or maps, and choose its output."
            )
        self.project, self.protocol = project, protocol

    def folders(self) -> List[Path]:
        """Where the iteration files are: those of the first run, and then of each that continued it."""
        return [Path(run._getExtraPath()) for run in self._lineage()]

    def particles(self) -> Pointer:
        """A pointer to the run's input particles."""
        return self._refreshed(self._lineage()[0].inputParticles)

    def mask(self) -> Optional[VolumeMask]:
        """The run's reference mask, if it has one. The copy that RELION got is deleted when the run ends."""
        pointers = [run.referenceMask for run in self._lineage() if run.hasAttribute("referenceMask")]
        given = [pointer for pointer in pointers if pointer.hasValue()]
        return self._refreshed(given[-1]).get() if given else None

    def waitForStart(self) -> None:
        """Return once RELION has begun, and so has its inputs, or once it never will."""
        while not any(self.folders()[-1].glob("*_optimiser.star")) and self.isActive():
            time.sleep(_POLL_S)

    def isActive(self) -> bool:
        """Whether more iterations may come: the run is waiting to start, or its process is alive."""
        if not Path(self.protocol.getDbPath()).exists():
            return True
        run = self._reload()
        run.getProject().closeMapper()
        return run.isActive() and not (_runsHere(run) and not _isAlive(run.getPid()))

    def startedAt(self) -> float:
        """When RELION was started, in seconds since the epoch; infinite if it has yet to start.

        Older files in the run's folder are from an earlier attempt, which Continue does not clear away.
        """
        if not Path(self.protocol.getDbPath()).exists():
            return math.inf
        run = self._reload()
        run.getProject().closeMapper()
        steps = [step for step in run.loadSteps() if step.funcName.get() == "runRelionStep"]
        if all(each.isRunning() or each.isFinished() for each in (run, *steps)) and steps:
            return steps[-1].initTime.datetime().timestamp()
        return math.inf

    def stop(self) -> None:
        """Stop the run as Scipion's Stop button does. It is marked as stopped only once it is seen to have ended."""
        run = self._reload()
        try:
            if not run.isActive():
                raise InputError(f"{run.getRunName()} had already ended.")
            if not (_runsHere(run) or run.useQueueForProtocol()):
                raise InputError(
                    f"{run.getRunName()} runs on {run.getHostFullName()}, and cannot be stopped from this machine: "
                    "run both there, or send that run to the queue."
                )
            if run.useQueueForProtocol():
                self._restoreJobIds(run)
            processes = [] if run.useQueueForProtocol() else _processTree(run.getPid())
            with contextlib.suppress(psutil.NoSuchProcess):  # MPI's processes end as soon as one is killed
                stop(run)  # not the project's stopProtocol, which would lock this database against itself
            _waitUntil(lambda: not any(map(_isAlive, processes)) and not _queuedJobs(run), run)
            run.setAborted()
            run.getError().set("Stopped by jumper analysis, as it had converged.")
            run._store()
        finally:
            run.getProject().closeMapper()

    def _restoreJobIds(self, run: Protocol) -> None:
        """Scipion keeps the job id of a run that was launched directly only in the project's own database."""
        if not run.getJobIds():
            launched = getProtocolFromDb(self.project.path, PROJECT_DBNAME, run.getObjId())
            launched.getProject().closeMapper()
            for jobId in launched.getJobIds():
                run.appendJobId(jobId)
        if not _queuedJobs(run):
            raise InputError(
                f"The queue does not list a job of {run.getRunName()}: check CHECK_COMMAND in Scipion's hosts.conf."
            )

    def _refreshed(self, pointer: Pointer) -> Pointer:
        """The pointer, which now finds its object even if that was made after this protocol's launch."""
        if pointer.hasExtended():
            self.project._updateProtocol(pointer.getObjValue())
        return pointer

    def _reload(self) -> Protocol:
        return getProtocolFromDb(self.project.path, self.protocol.getDbPath(), self.protocol.getObjId())

    def _lineage(self) -> List[Protocol]:
        runs = [self.protocol]
        while runs[0].doContinue:
            earlier = runs[0].continueRun.get()
            if earlier is None or earlier.getObjId() in [run.getObjId() for run in runs]:
                raise InputError(
                    f"{runs[0].getRunName()} continues a run that is missing: choose that run in its form."
                )
            runs.insert(0, earlier)
        return runs


def _runsHere(run: Protocol) -> bool:
    return run.isRunning() and not run.useQueueForProtocol() and run.getHostFullName() == getHostFullName()


def _queuedJobs(run: Protocol) -> List[str]:
    """Those of the run's jobs that the queue still lists as waiting or running."""
    if not run.useQueue():
        return []
    host = run.getHostConfig()
    if not (host.getCheckCommand() and host.getCancelCommand()):
        raise InputError("Scipion's hosts.conf lacks the queue's CHECK_COMMAND or CANCEL_COMMAND: add both.")
    listed = []
    for jobId in map(str, run.getJobIds()):
        command = host.getCheckCommand() % {"JOB_ID": jobId}
        reply = subprocess.run(command, shell=True, capture_output=True, text=True, errors="replace").stdout
        isDone = host.getJobDoneRegex() and re.search(host.getJobDoneRegex(), reply)
        listed += [jobId] * bool(re.search(rf"\b{jobId}\b", reply) and not isDone)
    return listed


def _waitUntil(hasEnded: Callable[[], bool], run: Protocol) -> None:
    deadline = time.monotonic() + _STOP_TIMEOUT_S
    while not hasEnded():
        if time.monotonic() > deadline:
            raise InputError(
                f"{run.getRunName()} was still running {_STOP_TIMEOUT_S} s after it was told to stop. "
                "If it is in a queue, check CANCEL_COMMAND in Scipion's hosts.conf."
            )
        time.sleep(1)


def _processTree(pid: int) -> List[int]:
    try:
        return [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    except psutil.NoSuchProcess:
        return []


def _isAlive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
