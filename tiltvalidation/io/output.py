"""An output folder whose files appear whole, and which never harms a file that this program did not write."""

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Dict, Iterable, Iterator, List, Set, Tuple, Union

from tiltvalidation.core.errors import InputError

AnyPath = Union[str, "os.PathLike[str]"]

RESULT_FILE = "result.json"
REPORT_FILE = "report.html"
_LEDGER = ".tiltvalidation-outputs"  # each file that earlier runs wrote here, with its size and its job
_STAGING = ".tiltvalidation-staging-"


_Ledger = Dict[str, Tuple[int, str]]


@contextlib.contextmanager
def staged_outputs(
    folder: AnyPath, inputs: Iterable[AnyPath] = (), job: str = "simulation", adds: bool = False
) -> Iterator[Path]:
    """Yield an empty folder to write in, and move its files into `folder` once all of them are written.

    Nothing is moved if a file would replace one of `inputs`, or a file that no earlier run wrote. Unless this run only
    `adds` to the last, what is left of an earlier run of the same `job` is removed.
    """
    folder, inputs = Path(folder).resolve(), list(inputs)
    check_outputs(folder, ())
    folder.mkdir(parents=True, exist_ok=True)
    for abandoned in folder.glob(f"{_STAGING}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=_STAGING, dir=folder) as name:
        staging = Path(name)
        yield staging
        files = (path for path in staging.rglob("*") if path.is_file())
        new = {path.relative_to(staging).as_posix(): (path.stat().st_size, job) for path in files}
        check_outputs(folder, new, inputs)
        ledger = {**_read_ledger(folder), **new}
        _write_ledger(staging, folder, ledger)  # first, so that a rerun after a kill owns what was moved
        for name in sorted(new, key=lambda name: name == RESULT_FILE):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(folder / name)
        for name in [] if adds else _outdated(ledger, new, job):
            _remove_if_untouched(folder, name, ledger.pop(name)[0], inputs)
        _write_ledger(staging, folder, ledger)


def check_outputs(folder: AnyPath, names: Iterable[str], inputs: Iterable[AnyPath] = ()) -> None:
    """Refuse to write these files in `folder` if that would destroy anything. Call it before long work."""
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder: choose another output folder.")
    ours, protected = _read_ledger(folder), _resolved(inputs)
    for name in sorted(names):
        path = folder / name
        if path.resolve() in protected:
            raise InputError(f"{path} is an input and would be overwritten: choose another output folder.")
        if os.path.lexists(path) and name not in ours:
            raise InputError(f"{path} exists and is not an earlier output: move it, or choose another output folder.")


def _outdated(ledger: _Ledger, new: _Ledger, job: str) -> List[str]:
    """Another job's files stay, but for a report that would contradict the new result."""
    reports = {REPORT_FILE} if RESULT_FILE in new else set()
    return [name for name, (_, writer) in ledger.items() if name not in new and (writer == job or name in reports)]


def _remove_if_untouched(folder: Path, name: str, size: int, inputs: Iterable[AnyPath]) -> None:
    path = (folder / name).resolve()
    ours = path == folder / name and folder in path.parents and path not in _resolved(inputs)
    if ours and path.is_file() and path.stat().st_size == size:
        path.unlink()


def _resolved(paths: Iterable[AnyPath]) -> Set[Path]:
    return {Path(path).resolve() for path in paths}


def _read_ledger(folder: Path) -> _Ledger:
    ledger = folder / _LEDGER
    return json.loads(ledger.read_text()) if ledger.exists() else {}


def _write_ledger(staging: Path, folder: Path, ledger: _Ledger) -> None:
    (staging / _LEDGER).write_text(json.dumps(ledger, sort_keys=True))
    (staging / _LEDGER).replace(folder / _LEDGER)


def written_files(folder: AnyPath) -> List[str]:
    """The files in `folder` that this program wrote, as paths from the folder."""
    return [name for name in sorted(_read_ledger(Path(folder))) if Path(folder, name).is_file()]
