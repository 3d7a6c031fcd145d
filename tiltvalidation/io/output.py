"""An output folder that holds one whole result, and in which no work of the user's is ever lost."""

import contextlib
import logging
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any, Iterable, Iterator, List, Set, Union

from tiltvalidation.core.errors import InputError
from tiltvalidation.io.ledger import LEDGER_FILE, Ledger, describe_file, has_content, read_ledger, write_ledger

AnyPath = Union[str, "os.PathLike[str]"]

RESULT_FILE = "result.json"
REPORT_FILE = "report.html"
SET_ASIDE_FOLDER = "set-aside"
_SIMULATIONS = ("simulation", "simulated images")  # jobs whose files are data to analyse, and belong to no result
_STAGING = ".tiltvalidation-staging-"
_LOCK = ".tiltvalidation-lock"


@contextlib.contextmanager
def staged_outputs(
    folder: AnyPath, inputs: Iterable[AnyPath] = (), job: str = "simulation", adds: bool = False
) -> Iterator[Path]:
    """Yield an empty folder to write in, and move its files into `folder` once all of them are written.

    Nothing is moved if a file would replace one of `inputs`, or a file that no earlier run wrote. Unless this run only
    `adds` to the last, it displaces every file of the earlier result, or of the same simulation, but for its inputs.
    A displaced file is deleted only if the same kind of `job` wrote it and it is untouched. Others are set aside.
    """
    folder, inputs = Path(folder).resolve(), list(inputs)
    check_outputs(folder, ())
    folder.mkdir(parents=True, exist_ok=True)
    with _staging_folder(folder) as staging:
        yield staging
        files = (path for path in staging.rglob("*") if path.is_file())
        new = {path.relative_to(staging).as_posix(): describe_file(path, job) for path in files}
        with _lock(folder):
            check_outputs(folder, new, inputs)
            old = read_ledger(folder) or {}
            outdated = [] if adds else _outdated(folder, old, new, job, _resolved(inputs))
            displaced = [name for name in old if name in new or name in outdated]
            precious = [name for name in displaced if old[name].job != job or not has_content(folder / name, old[name])]
            _set_aside(folder, precious)
            write_ledger(folder, {**old, **new}, staging)  # first, so that a rerun after a kill owns what was moved
            for name in sorted(new, key=lambda name: name == RESULT_FILE):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).replace(folder / name)
            _delete(folder, outdated)
            write_ledger(folder, {**{name: old[name] for name in old if name not in outdated}, **new}, staging)


def check_outputs(folder: AnyPath, names: Iterable[str], inputs: Iterable[AnyPath] = ()) -> None:
    """Refuse to write these files in `folder` if that would destroy anything. Call it before long work."""
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, not a folder: choose another output folder.")
    protected = _resolved(inputs)
    present = {name: os.path.lexists(folder / name) for name in sorted(names)}
    ours = read_ledger(folder)  # after looking, since another run lists its files before it moves them in
    for name, exists in present.items():
        path = folder / name
        if path.resolve() in protected:
            raise InputError(f"{path} is an input and would be overwritten: choose another output folder.")
        if path.parent.is_file():
            raise InputError(f"{path.parent} is a file, not a folder: move it, or choose another output folder.")
        if exists and ours is None:
            raise InputError(
                f"{folder / LEDGER_FILE} is damaged, so earlier outputs cannot be told from your own files: "
                "choose another output folder, or move this one away."
            )
        if exists and name not in (ours or {}):
            raise InputError(f"{path} exists and is not an earlier output: move it, or choose another output folder.")


def written_files(folder: AnyPath) -> List[str]:
    """The files in `folder` that this program wrote, as paths from the folder."""
    return [name for name in sorted(read_ledger(Path(folder)) or {}) if Path(folder, name).is_file()]


def withdraw_outputs(folder: AnyPath) -> None:
    """Take this program's files out of a folder. Edited ones are set aside, and the user's own stay."""
    folder = Path(folder).resolve()
    if not folder.is_dir():
        return
    with _lock(folder):
        old = read_ledger(folder)
        if old is None:
            _set_aside(folder, [path.name for path in folder.glob("[!.]*") if path.name != SET_ASIDE_FOLDER])
        else:
            _set_aside(folder, [name for name, entry in old.items() if not has_content(folder / name, entry)])
            _delete(folder, old)
        (folder / LEDGER_FILE).unlink(missing_ok=True)


def final_folder(staging: Path) -> Path:
    """The absolute folder into which the files that are written in `staging` will be moved."""
    return staging.absolute().parents[1]


@contextlib.contextmanager
def _staging_folder(folder: Path) -> Iterator[Path]:
    """A run holds a lock in its staging folder, so one that is not locked was left by a run that was killed."""
    with contextlib.ExitStack() as stack:
        with _lock(folder):
            for other in folder.glob(f"{_STAGING}*"):
                with contextlib.suppress(OSError), _lock(other, timeout=0):
                    shutil.rmtree(other)
            own = Path(tempfile.mkdtemp(prefix=_STAGING, dir=folder))
            stack.callback(shutil.rmtree, own, ignore_errors=True)
            stack.enter_context(_lock(own))
        (own / "files").mkdir()
        yield own / "files"


def _lock(folder: Path, timeout: float = -1) -> Any:
    """The system releases it if its process dies. Whoever may write in the folder may take it."""
    import filelock  # here, so that --help stays quick

    return filelock.FileLock(folder / _LOCK, timeout, mode=0o666)


def _outdated(folder: Path, old: Ledger, new: Ledger, job: str, inputs: Set[Path]) -> List[str]:
    """The earlier files that nothing new replaces, and that would pass for a part of the new output if they stayed."""
    return [
        name
        for name, entry in old.items()
        if (entry.job == job or (RESULT_FILE in new and entry.job not in _SIMULATIONS))
        and name not in new
        and (folder / name).resolve() not in inputs
    ]


def _set_aside(folder: Path, names: List[str]) -> None:
    """Move files into a new subfolder under their own names, where no pattern such as `group_*.star` finds them."""
    names = sorted(name for name in names if os.path.lexists(folder / name))
    if not names:
        return
    stamp, earlier = time.strftime("%Y-%m-%d_%H%M%S"), len(list(folder.glob(f"{SET_ASIDE_FOLDER}/*")))
    target = folder / SET_ASIDE_FOLDER / f"{earlier + 1:03d}_{stamp}"
    target.mkdir(parents=True)
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(str(folder / name), target / name)
    listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    logging.getLogger(__name__).warning(
        "Earlier outputs that may have been edited, or that another analysis wrote, are now in %s: %s.", target, listed
    )


def _delete(folder: Path, names: Iterable[str]) -> None:
    """Delete files, and the subfolders that this leaves empty."""
    for name in names:
        (folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            for parent in list(Path(name).parents)[:-1]:
                (folder / parent).rmdir()


def _resolved(paths: Iterable[AnyPath]) -> Set[Path]:
    return {Path(path).resolve() for path in paths}
