"""Declares an option once, for the Python API, the shell and Scipion's forms."""

import dataclasses
import inspect
import math
import textwrap
from typing import Any, Optional, Sequence, TypeVar, get_args

from tiltvalidation.core.errors import InputError

REQUIRED: Any = dataclasses.MISSING
OptionsClass = TypeVar("OptionsClass", bound=type)
_HELP_WIDTH = 100
_PARAMETERS = "Parameters\n----------"


def option(default: Any, label: str, help: str, *, choices: Sequence[str] = (), flag: Optional[str] = None) -> Any:
    """A field of an options dataclass.

    `label` heads its form row and ends in the unit. The shell flag is the field's name with dashes, unless
    `flag` gives another.
    """
    return dataclasses.field(
        default=default, metadata={"label": label, "help": help, "choices": tuple(choices), "flag": flag}
    )


def document_options(cls: OptionsClass) -> OptionsClass:
    """Add a numpy-style list of parameters to an options class's docstring, from the help that its fields carry."""
    if _PARAMETERS not in (cls.__doc__ or ""):
        entries = "\n".join(map(_describe_field, dataclasses.fields(cls)))
        raises = "Raises\n------\nInputError\n    If a value is out of range, or contradicts another."
        cls.__doc__ = f"{inspect.cleandoc(cls.__doc__ or '')}\n\n{_PARAMETERS}\n{entries}\n\n{raises}\n"
    return cls


def _describe_field(field: "dataclasses.Field[Any]") -> str:
    choices, value_type = field.metadata["choices"], (*get_args(field.type), field.type)[0]
    kind = f"{{{', '.join(map(repr, choices))}}}" if choices else getattr(value_type, "__name__", str(value_type))
    if field.default is None:
        kind += ", optional"
    elif field.default is not REQUIRED:
        kind += f", default {field.default:.4g}" if isinstance(field.default, float) else f", default {field.default!r}"
    text = textwrap.fill(f"{field.metadata['label']}. {field.metadata['help']}", _HELP_WIDTH)
    return f"{field.name} : {kind}\n{textwrap.indent(text, '    ')}"


def check_range(options: Any, name: str, low: float = -math.inf, high: float = math.inf) -> None:
    """Refuse the field `name` unless it is unset, or finite and between `low` and `high` inclusive."""
    value = getattr(options, name)
    if value is None or (math.isfinite(value) and low <= value <= high):
        return
    wanted = f"from {low:g} to {high:g}"
    if high == math.inf:
        wanted = "that is finite" if low == -math.inf else f"of at least {low:g}"
    raise InputError(f"{_metadata(options, name)['label']} is {value}: give a number {wanted}.")


def check_choice(options: Any, name: str) -> None:
    """Refuse the field `name` unless it holds one of its declared choices."""
    value, metadata = getattr(options, name), _metadata(options, name)
    if value not in metadata["choices"]:
        raise InputError(f"{metadata['label']} is {value!r}: choose one of {', '.join(metadata['choices'])}.")


def _metadata(options: Any, name: str) -> Any:
    return next(field.metadata for field in dataclasses.fields(options) if field.name == name)
