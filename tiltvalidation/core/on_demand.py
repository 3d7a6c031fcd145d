"""Imports the modules of a package only when they are first used, which keeps every command quick to start."""

import importlib
from types import ModuleType


class OnDemand:
    """Stands in for a package: `OnDemand("a").b` imports and returns the module `a.b`.

    A module that uses this imports the real package under `TYPE_CHECKING`, so that editors and mypy check each use.
    """

    def __init__(self, package: str) -> None:
        self._package = package

    def __getattr__(self, name: str) -> ModuleType:
        if name.startswith("_"):  # tools such as doctest probe for special names
            raise AttributeError(name)
        return importlib.import_module(f"{self._package}.{name}")
