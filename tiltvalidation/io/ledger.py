"""The hidden file in an output folder that lists what this program wrote there.

It is how a rerun tells its own earlier files from the user's, and an untouched file from an edited one.
"""

import json
import zlib
from pathlib import Path, PurePosixPath
from typing import Dict, NamedTuple, Optional

LEDGER_FILE = ".tiltvalidation-outputs"
_CHUNK_BYTES = 1 << 20


class Entry(NamedTuple):
    """A file as it was written."""

    size: int
    job: str  # the kind of result, or the simulation, that it belongs to
    checksum: Optional[int] = None  # CRC-32. Release 1.0 stored none, so any of its files may have been edited


Ledger = Dict[str, Entry]  # by the file's path from the folder


def describe_file(path: Path, job: str) -> Entry:
    """The entry for a file as it is now."""
    checksum = 0
    with path.open("rb") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
        return Entry(stream.tell(), job, checksum)


def has_content(path: Path, entry: Entry) -> bool:
    """Whether a file is known to be just as the entry describes it. Dates play no part, since copies change them."""
    is_alike = path.is_file() and not path.is_symlink() and path.stat().st_size == entry.size
    return is_alike and describe_file(path, entry.job) == entry


def read_ledger(folder: Path) -> Optional[Ledger]:
    """The folder's ledger, which is empty if there is none. None means that it is damaged."""
    try:
        ledger = {name: Entry(*entry) for name, entry in json.loads((folder / LEDGER_FILE).read_bytes()).items()}
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None
    is_sound = all(_is_inside(PurePosixPath(name)) and isinstance(entry.job, str) for name, entry in ledger.items())
    return ledger if is_sound else None


def write_ledger(folder: Path, ledger: Ledger, staging: Path) -> None:
    """Replace the folder's ledger in one step, by way of the folder `staging`."""
    (staging / LEDGER_FILE).write_text(json.dumps(ledger, sort_keys=True))
    (staging / LEDGER_FILE).replace(folder / LEDGER_FILE)


def _is_inside(name: PurePosixPath) -> bool:
    return bool(name.parts) and not name.is_absolute() and ".." not in name.parts
