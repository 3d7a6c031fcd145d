"""The stack of the first particle in a RELION STAR file, found without reading the rest of the file."""

import os
import re
from typing import Optional

from tiltvalidation.io.files import open_text

_HEAD_BYTES = 1 << 20  # room for thousands of optics groups
_IMAGE = re.compile(rb"""(?:^|\s)(?:"\d+@([^"\n]+)"|'\d+@([^'\n]+)'|\d+@(\S+))""")


def first_stack(path: str) -> Optional[str]:
    """None if no image is named as `number@stack`. Subtomograms are named without a number."""
    with open_text(path) as stream:
        found = _IMAGE.search(stream.read(_HEAD_BYTES))
    return os.fsdecode(next(filter(None, found.groups()))) if found else None
