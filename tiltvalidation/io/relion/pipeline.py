"""Declares the outputs of an External job to RELION's pipeline, in the terms of the project's own version."""

from pathlib import Path
from typing import Dict, Iterable, Optional, Union

from tiltvalidation.io.star.read import read_star
from tiltvalidation.io.star.write import write_star

NODES_FILE = "RELION_OUTPUT_NODES.star"
# The first word of a type decides in which of RELION's file browsers the output appears.
_NODE_TYPES: Dict[str, Dict[str, Union[int, str]]] = {
    "3.1": {"particles": 3, "map": 6, "mask": 7, "log": 13},
    "4": {
        "particles": "ParticlesData.star.relion",
        "map": "DensityMap.mrc",
        "mask": "Mask3D.mrc",
        "log": "LogFile.pdf.relion",
    },
    "5": {
        "particles": "ParticleGroupMetadata.star.relion",
        "map": "DensityMap.mrc",
        "mask": "Mask3D.mrc",
        "log": "LogFile.pdf.relion",
    },
}


def write_output_nodes(job: Path, names: Iterable[str]) -> None:
    """Declare those of these files in the job's folder that a later job can take, and the PDF."""
    version = pipeline_version(job)
    kinds = {job / name: _kind_of(job, name) for name in sorted(names)}
    types = {path.as_posix(): _NODE_TYPES[version][kind] for path, kind in kinds.items() if kind}
    type_label = "rlnPipeLineNodeType" if version == "3.1" else "rlnPipeLineNodeTypeLabel"
    write_star(
        job / NODES_FILE, {"output_nodes": {"rlnPipeLineNodeName": list(types), type_label: list(types.values())}}
    )


def pipeline_version(job: Path) -> str:
    """The version of RELION that launched a job, from the columns of its pipeline's table of nodes.

    Version 3.1 numbers the types, 4 names them, and 5 adds the depth of each name. Without a pipeline, the newest.
    """
    for path in (job / "job_pipeline.star", Path("default_pipeline.star")):
        nodes = read_star(path, keep=()).find("pipeline_nodes") if path.is_file() else None
        if nodes is not None:
            if "rlnPipeLineNodeTypeLabel" not in nodes.labels:
                return "3.1"
            return "5" if "rlnPipeLineNodeTypeLabelDepth" in nodes.labels else "4"
    return "5"


def _kind_of(job: Path, name: str) -> Optional[str]:
    path = job / name
    if path.suffix == ".star":
        labels = {label for table in read_star(path, keep=()).tables for label in table.labels}
        if "rlnReferenceImage" in labels:  # a list of starting maps, which goes into a job's field for the reference
            return "map"
        return "particles" if labels & {"rlnImageName", "rlnTomoParticleName"} else None
    if path.suffix == ".mrc" and not name.startswith("differences/"):  # those are to look at, and in units of noise
        return "mask" if "mask" in path.name else "map"
    return "log" if name.endswith(".pdf") and "/" not in name else None
