"""Scipion objects for stored results and the focus mask. The class says which forms and viewers accept one."""

from pathlib import Path
from typing import Any, Optional, Set

from pwem.objects import EMObject, VolumeMask
from pyworkflow.object import String

from tiltvalidation.analysis.results import load_result


class TiltValResult(EMObject):
    """A folder with a `result.json`, as the shell command writes it. Its path is relative to the project."""

    def __init__(self, folder: Optional[str] = None, headline: Optional[str] = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._folder = String(folder)
        self._headline = String(headline)

    def getFolder(self) -> Path:
        return Path(self._folder.get())

    def getHeadline(self) -> str:
        return self._headline.get("")

    def loadResult(self) -> Any:
        """The result as the Python API returns it. The working folder must be the project's."""
        return load_result(self.getFolder())

    def getFiles(self) -> Set[str]:
        return {str(path) for path in self.getFolder().rglob("*") if path.is_file()}

    def __str__(self) -> str:
        return self.getHeadline() or self.getClassName()


class TiltValTiltResult(TiltValResult):
    """A tilt-pair verdict, which can be compared with others."""


class TiltValJumperResult(TiltValResult):
    """A jumper analysis."""


class TiltValFocusMask(VolumeMask):
    """A mask around the places where the particles differ.

    Scipion copies a plain `VolumeMask` of the selected run into every mask field of a new form, including hidden ones.
    As RELION's second reference mask it would flatten those places. A subclass is used only where the user chooses it.
    """
