"""Keeps what was slow to work out, under a key that changes whenever anything that it came from does.

The cache is never needed: a damaged entry counts as absent, and one that cannot be written is not kept.
"""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any, Callable, Iterable, List, Sequence, Type, TypeVar

import platformdirs

from tiltvalidation.core.errors import InputError
from tiltvalidation.io.jobs.listing import stamp
from tiltvalidation.io.output import RESULT_FILE
from tiltvalidation.io.result_file import read_result, write_result

MAX_BYTES = 1 << 30
_PREFIX = "tiltvalidation-entry-"
_CHECKSUM = "checksum"

Record = TypeVar("Record")


def cached(record: Type[Record], files: Sequence[Path], settings: Any, compute: Callable[[], Record]) -> Record:
    """The dataclass that `compute` makes from these files and from settings that have a faithful `repr`."""
    stamps = [stamp(path) for path in files]
    code = [stamp(path) for path in _source_files()]
    entry = _folder() / f"{_PREFIX}{_digest(repr([record.__name__, stamps, settings, code]).encode())}"
    with contextlib.suppress(OSError, InputError):
        if (entry / _CHECKSUM).read_bytes() == _checksum(entry):
            value = read_result(entry, lambda _: record)
            with contextlib.suppress(OSError):
                entry.touch()
            return value
    settled = all(map(_is_settled, files))
    value = compute()
    if settled and stamps == [stamp(path) for path in files]:
        with contextlib.suppress(OSError):
            _store(entry, value)
    return value


def _folder() -> Path:
    return Path(os.environ.get("TILTVALIDATION_CACHE") or platformdirs.user_cache_dir("tiltvalidation"))


def _source_files() -> List[Path]:
    """The code that works things out. The version would not do, since it stays the same in a checkout."""
    package = Path(__file__).parents[1]
    return sorted(path for layer in ("core", "io", "analysis") for path in (package / layer).rglob("*.py"))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _checksum(entry: Path) -> bytes:
    """Of the JSON only: the array file has checksums of its own."""
    return _digest((entry / RESULT_FILE).read_bytes()).encode()


def _is_settled(path: Path) -> bool:
    """A file that changed within the last tick of its file system's clock could change again unnoticed."""
    try:
        changed_ns = path.stat().st_ctime_ns
    except OSError:
        return True
    return time.time_ns() - changed_ns > (2e7 if changed_ns % 10**9 else 2e9)


def _store(entry: Path, value: Any) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(entry, ignore_errors=True)
    staging = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=entry.parent))
    try:
        write_result(staging, "cache", value, {})
        (staging / _CHECKSUM).write_bytes(_checksum(staging))
        staging.rename(entry)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    _evict(entry.parent.glob(f"{_PREFIX}*"))


def _evict(entries: Iterable[Path]) -> None:
    """Remove what has gone unused for longest, beyond `MAX_BYTES`."""
    total = 0
    for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime_ns, reverse=True):
        total += sum(path.stat().st_size for path in entry.iterdir())
        if total > MAX_BYTES:
            shutil.rmtree(entry, ignore_errors=True)
