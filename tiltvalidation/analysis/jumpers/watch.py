"""Follows a classification while it runs, and can stop it once it has converged."""

import contextlib
import dataclasses
import math
import os
import time
from pathlib import Path
from typing import Callable, Iterator, List, Optional, Tuple

import numpy as np

from tiltvalidation.analysis.jumpers.classification import JobPaths, analyse_job, job_paths
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.jumpers.job import Note
from tiltvalidation.core.jumpers.options import JumperOptions
from tiltvalidation.core.jumpers.result import JumperResult
from tiltvalidation.io.files import TruncatedError
from tiltvalidation.io.jobs.history import HistoryReader, JobHistory, list_job
from tiltvalidation.io.jobs.listing import Listing, NoIterationsError, names_in, stamp
from tiltvalidation.io.relion import job as relion_job

FULL_WINDOW = 10  # iterations from convergence on before a job is stopped, unless the options set a window
FIRST_WAIT_S = 24 * 3600  # a job may wait in a queue, and nothing says yet how long an iteration takes
MIN_WAIT_S = 600
WAIT_ITERATIONS = 10
RECENT_ITERATIONS = 5
_RUNNING = ("unfinished", "unknown")


def watch_jumpers(
    job: JobPaths,
    options: Optional[JumperOptions] = None,
    *,
    stop_when_converged: bool = False,
    stop: Optional[Callable[[], None]] = None,
    is_active: Optional[Callable[[], bool]] = None,
    poll_seconds: float = 5,
    idle_seconds: Optional[float] = None,
    threads: Optional[int] = None,
) -> Iterator[JumperResult]:
    """Yield a result whenever the job has a new whole iteration or has ended. The last one yielded is final.

    The job need not have started. If `is_active` is given, it says when the job has ended. Otherwise the job's files
    do, or their not changing for `idle_seconds`; by default that is ten times the slowest iteration.

    With `stop_when_converged`, the job is stopped once it has converged and the window is full: by calling `stop` if
    that is given, or else through RELION's own abort file.
    """
    watcher = _Watcher(job_paths(job), options or JumperOptions(), threads)
    stopper = _Stopper(stop_when_converged, stop)
    shown = None
    while True:
        inactive = not is_active() if is_active else stopper.has_killed  # asked first, so the last files are then seen
        result = watcher.look()
        if inactive or (not is_active and watcher.has_ended()):
            notes: List[str] = []
            break
        if watcher.idle_seconds() > (idle_seconds or (math.inf if is_active else watcher.patience())):
            notes = ["gave_up_waiting"]
            break
        if result:
            shown = stopper.consider(result)
            yield shown
        time.sleep(poll_seconds)
    final = _with_notes(stopper.finish(watcher.final()), notes)
    if not shown or (shown.job, shown.notes) != (final.job, final.notes):
        yield final


class _Watcher:
    """Looks at a job's folder, and reads what is new in it."""

    def __init__(self, paths: List[Path], options: JumperOptions, threads: Optional[int]) -> None:
        self._paths, self._options, self._threads = paths, options, threads
        self._reader = HistoryReader(threads, watched=True)
        self._listing: Optional[Listing] = None
        self._result: Optional[JumperResult] = None
        self._seen: Optional[List[str]] = None
        self._complaint = ""
        self._is_quiet = False
        self._changed_at = time.monotonic()

    def look(self) -> Optional[JumperResult]:
        """The result, if there is a new whole iteration. Bad input is refused once it is seen twice running."""
        seen = [stamp(folder / name) for folder in self._folders() for name in names_in(folder)]
        self._is_quiet, self._seen = seen == self._seen, seen
        if self._is_quiet and not self._complaint:
            return None
        earlier, self._complaint = self._complaint, ""
        try:
            listing, read = self._read()
            if self._result and self._result.job.data_stamps == read.data_stamps:
                return None
            self._result = analyse_job(self._paths, listing, read, self._options, self._threads)
            return self._result
        except (NoIterationsError, TruncatedError, FileNotFoundError):
            return None
        except InputError as error:
            if str(error) == earlier:
                raise
            self._complaint = str(error)
            return None
        finally:
            self._changed_at = time.monotonic()

    def final(self) -> JumperResult:
        """The result as things stand. What is missing or half written now will stay so."""
        listing, read = self._read()
        return analyse_job(self._paths, listing, read, self._options, self._threads)

    def has_ended(self) -> bool:
        """By its own account, and with nothing written since the look before."""
        if not self._is_quiet:
            return False
        if self._listing is None:
            return any(relion_job.exit_status(folder) for folder in self._folders())
        reached = self._result.job.last_iteration if self._result else 0
        limits = self._listing.planned_iterations, self._options.last_iteration
        return bool(self._listing.exit_status) or any(reached >= limit for limit in limits if limit)

    def idle_seconds(self) -> float:
        return time.monotonic() - self._changed_at

    def patience(self) -> float:
        """How long a live job could stay silent. An iteration on a subset is scaled up to all the particles."""
        if self._result is None or self._listing is None:
            return FIRST_WAIT_S
        with contextlib.suppress(OSError, ValueError):
            times = [files.data[0].stat().st_mtime for files in self._listing.iterations[-RECENT_ITERATIONS - 1 :]]
            visited = max(min(self._result.history.visited_fraction[-RECENT_ITERATIONS:]), 0.01)
            return max(WAIT_ITERATIONS * max(np.diff(times)) / visited, MIN_WAIT_S)
        return FIRST_WAIT_S

    def _read(self) -> Tuple[Listing, JobHistory]:
        self._listing = list_job(self._paths, self._options.last_iteration)
        return self._listing, self._reader.read(self._listing)

    def _folders(self) -> List[Path]:
        path = self._paths[-1]
        return [path, path / "extra"] if path.is_dir() else [path.parent]


class _Stopper:
    """Stops the job, once, when more iterations would add nothing."""

    def __init__(self, enabled: bool, stop: Optional[Callable[[], None]]) -> None:
        self._enabled, self._stop = enabled, stop
        self._abort_file: Optional[Path] = None
        self.has_killed = False

    def consider(self, result: JumperResult) -> JumperResult:
        if self._enabled and _has_enough(result) and not (self.has_killed or self._abort_file):
            if self._stop:
                self._stop()
                self.has_killed = True
            elif path := _abort_file(result):
                with contextlib.suppress(OSError):
                    path.touch()
                    self._abort_file = path
        return self._with_warning(result)

    def finish(self, result: JumperResult) -> JumperResult:
        """The abort file is taken away again, or it would stop the job's next continuation at once."""
        if self._abort_file and result.job.status not in _RUNNING:
            self._abort_file.unlink(missing_ok=True)
        obeyed = self._abort_file and result.job.status == "aborted"
        if obeyed or (self.has_killed and result.job.status != "finished"):
            return dataclasses.replace(result, job=dataclasses.replace(result.job, status="stopped"))
        return self._with_warning(result)

    def _with_warning(self, result: JumperResult) -> JumperResult:
        path = _abort_file(result)
        able = self._stop or (path and os.access(path.parent, os.W_OK))
        return _with_notes(result, ["cannot_stop"] if self._enabled and not able else [])


def _has_enough(result: JumperResult) -> bool:
    """Converged, with a full window since. A gradient run is left to end, since only then does it classify all."""
    history = result.history
    if result.convergence_iteration is None or result.job.status not in _RUNNING or history.mini_batches:
        return False
    steady = len(history.iterations) - history.iterations.index(result.convergence_iteration)
    return steady >= (result.options.window or FULL_WINDOW)


def _abort_file(result: JumperResult) -> Optional[Path]:
    return relion_job.abort_file(Path(result.job.data_files[0])) if result.job.program == "relion" else None


def _with_notes(result: JumperResult, codes: List[str]) -> JumperResult:
    return dataclasses.replace(result, notes=result.notes + [Note(code, result.job.last_iteration) for code in codes])
