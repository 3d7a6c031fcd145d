"""Reads STAR files: small ones whole, and chosen columns of huge ones in bounded memory."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Collection, Dict, List, Optional, Tuple

import numpy as np

from tiltvalidation.core.errors import InputError
from tiltvalidation.io.files import TruncatedError, read_head
from tiltvalidation.io.output import AnyPath
from tiltvalidation.io.star.scan import Line, Rows, scan_star
from tiltvalidation.io.text.cells import compact_cells, hash_cells, split_image_names
from tiltvalidation.io.text.table import INDEX_SUFFIX, Table

_PARTICLE_BLOCKS = ("particles", "images", "", "noname")
_STAR_START = rb"(?:\s|#.*\n)*data_\S*\s*(?:#.*\n\s*)*(?:loop)?_"


@dataclass(frozen=True)
class StarFile:
    """The tables of a STAR file, in order. Labels have no leading underscore."""

    source: str
    tables: Tuple[Table, ...]
    comments: Tuple[str, ...]  # the comment lines above the first block, without their `#`

    def find(self, name: str) -> Optional[Table]:
        """The first table of the block `data_<name>`, if there is one."""
        return next((table for table in self.tables if table.name == name), None)

    def table(self, name: str) -> Table:
        """The first table of the block `data_<name>`."""
        table = self.find(name)
        if table is None:
            raise InputError(f"{self.source} has no block data_{name}: check that it is the right file, and whole.")
        return table

    def particles(self) -> Table:
        """The table of particles, under any of the names that programs give it."""
        others = [table for table in self.tables if table.name not in ("optics", "general")]
        if not others:
            raise TruncatedError(f"{self.source} holds no particles: check that it is the right file, and whole.")
        table = min(others, key=lambda table: (not table.is_loop, table.name not in _PARTICLE_BLOCKS))
        if sum(other.name == table.name and other.is_loop for other in others) > 1:
            raise InputError(
                f"{self.source} has more than one table in data_{table.name}: "
                "join particle files with relion_star_handler --combine."
            )
        return table


def is_star(path: AnyPath) -> bool:
    """Whether a file is meant as a STAR file, by its name or its first lines."""
    return Path(path).suffix.lower() in (".star", ".xmd") or bool(re.match(_STAR_START, read_head(path)))


def read_star(
    path: AnyPath,
    keep: Optional[Collection[str]] = None,
    hashed: Collection[str] = (),
    until: Optional[str] = None,
    image_names: Collection[str] = (),
) -> StarFile:
    """Read a STAR file, checking every row for its number of values.

    Only the columns in `keep` are held (all by default); labels that the file lacks are no error until they are used.
    Columns in `hashed` are held as a uint64 a row. Nothing is read after the block named `until`.
    Columns in `image_names` are parted as they are read, since their stacks repeat and whole names do not: see
    `Table.image_places`.
    """
    source = str(path)
    comments: List[str] = []
    drafts: List[_Draft] = []
    for piece in scan_star(path):
        if isinstance(piece, Rows):
            drafts[-1].add_rows(piece)
            continue
        if drafts and piece.raw.endswith(b"\n"):
            drafts[-1].closed = True
        name = _block_name(piece)
        if name is not None and drafts and drafts[-1].name == until:
            break
        if name is not None:
            drafts.append(_Draft(source, name, keep, hashed, image_names))
        elif piece.words:
            _add_keyword(drafts, piece, source)
        elif not drafts and piece.raw.strip():
            comments.append(_decode(piece.raw).strip().lstrip("#").strip())
    if not drafts:
        raise TruncatedError(
            f"{path} holds no data_ block: check that it is a whole STAR file, with LF or CRLF line ends."
        )
    return StarFile(source, tuple(draft.finish() for draft in drafts if draft.labels), tuple(comments))


@dataclass
class _Draft:
    """A table whose pieces are still being gathered."""

    source: str
    name: str
    keep: Optional[Collection[str]]
    hashed: Collection[str]
    image_names: Collection[str]
    is_loop: bool = False
    closed: bool = False
    labels: Dict[str, int] = field(default_factory=dict)  # to the column's index
    pieces: Dict[str, List[np.ndarray]] = field(default_factory=dict)
    lines: List[np.ndarray] = field(default_factory=list)

    def successor(self, is_loop: bool) -> "_Draft":
        return _Draft(self.source, self.name, self.keep, self.hashed, self.image_names, is_loop)

    def add_label(self, line: Line) -> None:
        label = _decode(line.words[0][1:])
        if label in self.labels:
            raise InputError(
                f"{self.source}, line {line.number}: the label {label} is repeated. Remove or rename one of the two."
            )
        self.labels[label], self.closed = len(self.labels), False
        if self.keep is None or label in self.keep or label in self.hashed:
            self.pieces[label] = []
        if not self.is_loop:
            self.lines = self.lines or [np.array([line.number])]
            if label in self.pieces:
                self._add_cells(label, np.array([_unquote(b" ".join(line.words[1:]))]))

    def add_rows(self, rows: Rows) -> None:
        for label in filter(self.labels.__contains__, list(self.pieces)):
            self._add_cells(label, rows.column(self.labels[label]))
        self.lines.append(rows.lines)
        self.closed = False

    def finish(self) -> Table:
        cells = {
            label: np.concatenate(self.pieces.pop(label) or [np.empty(0, np.uint64 if label in self.hashed else "S1")])
            for label in list(self.pieces)
        }
        lines = np.concatenate(self.lines or [np.empty(0, np.int64)])
        return Table(self.source, self.name, tuple(self.labels), cells, lines, self.closed, self.is_loop)

    def _add_cells(self, label: str, cells: np.ndarray) -> None:
        if label in self.image_names:
            cells, indices = split_image_names(cells)
            self.pieces.setdefault(label + INDEX_SUFFIX, []).append(indices)
        self.pieces[label].append(hash_cells(cells) if label in self.hashed else compact_cells(cells))


def _block_name(line: Line) -> Optional[str]:
    return _decode(line.words[0][5:]) if len(line.words) == 1 and line.words[0].startswith(b"data_") else None


def _add_keyword(drafts: List[_Draft], line: Line, source: str) -> None:
    if drafts and line.words == [b"loop_"]:
        drafts.append(drafts[-1].successor(is_loop=True))
    elif drafts and line.words[0].startswith(b"_"):
        if drafts[-1].is_loop and not line.in_loop:
            drafts.append(drafts[-1].successor(is_loop=False))
        drafts[-1].add_label(line)
    elif b"\r" in line.raw.strip():
        raise InputError(f"{source} has the line ends of classic Mac OS (CR): save it with LF or CRLF.")
    else:
        error = InputError if line.raw.endswith(b"\n") else TruncatedError
        raise error(
            f"{source}, line {line.number}: {_decode(line.raw.strip()[:40])!r} stands outside any table. "
            "Check that this is a whole STAR file, saved as UTF-8, and start comments with #."
        )


def _decode(raw: bytes) -> str:
    return raw.decode("utf-8", "replace")


def _unquote(word: bytes) -> bytes:
    return word[1:-1] if len(word) > 1 and word[:1] == word[-1:] and word[:1] in b"\"'" else word
