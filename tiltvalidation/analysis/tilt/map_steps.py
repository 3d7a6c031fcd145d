"""`validate_maps` in steps that share a folder, so that a queue can spread them and a killed run can resume."""

import shutil
from pathlib import Path
from typing import Any, Optional, Sequence

from tiltvalidation.analysis.images import MapInput, ParticleInput
from tiltvalidation.analysis.tilt.maps import judge_maps
from tiltvalidation.analysis.tilt.pair_alignment import Preparation, Share, align_share, prepare_pairs
from tiltvalidation.analysis.workers import workers
from tiltvalidation.core.matching.options import AlignOptions
from tiltvalidation.core.matching.result import MapValidation
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.io.output import AnyPath, staged_outputs
from tiltvalidation.io.result_file import read_result, write_result

_PREPARATION = "preparation"


def prepare_validation(
    untilted: ParticleInput,
    tilted: Optional[ParticleInput],
    maps: Sequence[MapInput],
    options: TiltOptions,
    align_options: AlignOptions,
    folder: AnyPath,
    threads: Optional[int] = None,
) -> None:
    """Check the inputs and calibrate. Batches that an earlier preparation left in the folder are removed."""
    with workers(threads) as run:
        prepared = prepare_pairs(untilted, tilted, maps, options, align_options, run)
    for earlier in Path(folder).glob(_batch_name("*", "*")):
        shutil.rmtree(earlier)
    _store(Path(folder, _PREPARATION), prepared)


def align_batch(folder: AnyPath, index: int, n_batches: int, threads: Optional[int] = None) -> None:
    """Align one of `n_batches` parts of the images, counted from 0. The poses do not depend on their number."""
    prepared = _load(Path(folder, _PREPARATION), Preparation)
    with workers(threads) as run:
        _store(Path(folder, _batch_name(index, n_batches)), align_share(prepared, run, index, n_batches))


def finish_validation(
    folder: AnyPath, n_batches: int, maps: Sequence[MapInput], threads: Optional[int] = None
) -> MapValidation:
    """Test and rank the maps, which must be those that were prepared."""
    shares = [_load(Path(folder, _batch_name(index, n_batches)), Share) for index in range(n_batches)]
    with workers(threads) as run:
        return judge_maps(_load(Path(folder, _PREPARATION), Preparation), shares, maps, run)


def _batch_name(index: object, n_batches: object) -> str:
    return f"batch_{index}_of_{n_batches}"


def _store(folder: Path, record: Any) -> None:
    with staged_outputs(folder, job="alignment step") as staging:
        write_result(staging, type(record).__name__.lower(), record, {})


def _load(folder: Path, record_class: type) -> Any:
    return read_result(folder, lambda _: record_class)
