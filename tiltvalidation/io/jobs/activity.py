"""Which files in a job's folder have been written while it was watched, and in what order."""

import contextlib
import math
from pathlib import Path
from typing import Dict, Iterable, Optional, Sequence, Tuple

from tiltvalidation.io.jobs.listing import IterationFiles, names_in


class Activity:
    """Compares each look at the folder with the one before, so the clocks of the machines need not agree.

    At the first look every file counts as old, unless it was written after the time `started`.
    """

    def __init__(self, started: float = math.inf) -> None:
        self._started = started
        self._looks = 0
        self._files: Dict[Path, Tuple[int, int]] = {}  # size and time of writing, at the latest look
        self._written_at: Dict[Path, float] = {}  # the look at which each file had changed; absent for old files

    def __contains__(self, path: Path) -> bool:
        return path in self._files

    def look(self, folders: Iterable[Path]) -> bool:
        """Note what has been written in these folders, and say whether anything has changed."""
        before, self._files = self._files, {}
        for path in (folder / name for folder in folders for name in names_in(folder)):
            with contextlib.suppress(OSError):
                status = path.stat()
                self._files[path] = status.st_size, status.st_mtime_ns
                if self._files[path] != before.get(path) and (self._looks or status.st_mtime >= self._started):
                    self._written_at[path] = self._looks
        self._looks += 1
        return self._looks == 1 or self._files != before

    def is_new(self, path: Path) -> bool:
        """Whether a file has been written during the watch."""
        return path in self._written_at

    def written_last(self, iterations: Sequence[IterationFiles]) -> Optional[int]:
        """The position of the iteration that was written last, or None if all of them are old."""
        looks = [max(self._look_of(path) for path in files.data) for files in iterations]
        return None if max(looks) < 0 else len(looks) - 1 - looks[::-1].index(max(looks))

    def _look_of(self, path: Path) -> float:
        has_just_appeared = path not in self._files and any(path.parent == each.parent for each in self._files)
        return self._looks if has_just_appeared and path.exists() else self._written_at.get(path, -1)
