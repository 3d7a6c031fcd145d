"""A row for each result, taken from its `result.json` alone, so that hundreds are listed in a moment."""

from typing import Any, Mapping

from tiltvalidation.core.errors import InputError
from tiltvalidation.core.runs.result import JobRow


def job_row(label: str, document: Mapping[str, Any]) -> JobRow:
    """`document` holds the keys of a tilt-pair or jumper result."""
    try:
        return _row(label, document)
    except KeyError as error:
        raise InputError(
            f"{label} is not a whole tiltvalidation result, as it lacks {error}: analyse it again."
        ) from None


def _row(label: str, document: Mapping[str, Any]) -> JobRow:
    day, headline = document.get("analysed_on"), document.get("explanation", {}).get("headline", "")
    if document["kind"] == "jumpers":
        numbers = document["n_particles"], document["n_classes"], document["n_states"]
        return JobRow(label, "jumpers", day, _convergence(document), *numbers, headline=headline)
    tilt_deg, kappa = (None, None) if document["verdict"] == "no_signal" else (document["tilt_deg"], document["kappa"])
    return JobRow(label, "tilt", day, document["verdict"], document["n_pairs"], None, None, tilt_deg, kappa, headline)


def _convergence(document: Mapping[str, Any]) -> str:
    if document["convergence_iteration"] is not None:
        return "converged"
    return "not_converged" if document["moved_fraction"] else "convergence_unknown"
