"""Every kind of result: how it is stored, and how it is opened again."""

import importlib
from pathlib import Path
from typing import Any, Mapping, NamedTuple, Optional

from tiltvalidation.io.output import AnyPath
from tiltvalidation.io.result_file import read_result, write_result


class _Kind(NamedTuple):
    """Modules are given by name, so that a command imports only what its own result needs."""

    subject: str  # the folder under core/ whose result.py holds the record
    record: str
    writer: Optional[str]  # the module under analysis/ whose write_files(result, folder) adds tables and maps


_KINDS = {
    "tilt": _Kind("tilt", "TiltResult", "outputs.tilt"),
    "comparison": _Kind("tilt", "Comparison", None),
    "plan": _Kind("tilt", "Plan", None),
    "directions": _Kind("sphere", "DirectionStatistics", "outputs.directions"),
    "alignment": _Kind("matching", "Alignment", "outputs.alignment"),
    "map": _Kind("matching", "MapValidation", "outputs.map"),
    "refinement": _Kind("matching", "RefinementProgress", None),
    "jumpers": _Kind("jumpers", "JumperResult", "outputs.jumpers"),
}


def kind_of(result: Any) -> str:
    """The name under which this result is stored, as `kind` in `result.json`."""
    return {kind.record: name for name, kind in _KINDS.items()}[type(result).__name__]


def load_result(path: AnyPath) -> Any:
    """Open a stored result of any kind, given its folder or its `result.json`."""
    return read_result(path, _record_class)


def write_result_files(result: Any, folder: Path, extra: Mapping[str, Any], data_files: bool = True) -> None:
    """Write `result.json` into an empty folder and, with `data_files`, the result's tables and maps."""
    name = kind_of(result)
    writer = _KINDS[name].writer
    if writer and data_files:
        importlib.import_module(f"tiltvalidation.analysis.{writer}").write_files(result, folder)
    write_result(folder, name, result, extra)


def _record_class(name: str) -> type:
    kind = _KINDS[name]
    return getattr(importlib.import_module(f"tiltvalidation.core.{kind.subject}.result"), kind.record)
