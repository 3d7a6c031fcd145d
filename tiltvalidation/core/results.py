"""What the results of all analyses have in common."""

import datetime
from typing import Any, ClassVar, Dict, Optional


class Result:
    """The base of every result. Each subclass is a frozen dataclass whose fields are the keys of `result.json`.

    Attributes
    ----------
    KIND : str
        The name under which results of this class are stored, as `kind` in `result.json`.
    inputs : dict of str
        The files that were analysed, by their role.
    options : dataclass
        The options that were in force.
    analysed_on : str or None
        The day of the analysis, as in "2025-03-31". It is None for a result that was stored without one.
    """

    KIND: ClassVar[str]
    inputs: Dict[str, str]
    options: Any
    analysed_on: Optional[str]

    def __post_init__(self) -> None:
        self.set_date(datetime.date.today().isoformat())

    def set_date(self, day: Optional[str]) -> None:
        """Record the day of the analysis. It is not a dataclass field, so it plays no part in comparing results."""
        object.__setattr__(self, "analysed_on", day)
