"""Finds the iterations of a RELION classification, through its continuations and past what earlier runs left."""

import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Dict, List, Optional, Sequence, Tuple

from tiltvalidation.core.jumpers.job import Note
from tiltvalidation.io.jobs.listing import (
    IterationFiles,
    Listing,
    check_iteration_count,
    check_no_gaps,
    names_in,
    only_root,
)
from tiltvalidation.io.relion.iteration import Settings, read_settings, sibling

ABORT_FILE = "RELION_JOB_ABORT_NOW"
_EXIT_FILES = {"finished": "SUCCESS", "failed": "FAILURE", "aborted": "ABORTED"}
_ITERATION_FILE = re.compile(r"(.+)_it([0-9]{3,9})_([^/]+\.(?:star|mrcs?|bild))")
_CLOCK_SLACK_S = 1.0


@dataclass(frozen=True)
class _Saved:
    number: int
    data: Path
    optimiser: Settings


def find_root(path: Path) -> Optional[Path]:
    """The output root (RELION's `--o`) of the latest continuation, given a folder, a root or an iteration's file."""
    match = _ITERATION_FILE.fullmatch(path.name)
    if match and path.is_file():
        path = path.with_name(match[1])
    for folder in (path, path / "extra"):
        roots = _roots_in(folder)
        if roots:
            parents = {_parent(folder / name) for name in roots}
            return folder / only_root([name for name in roots if folder / name not in parents] or roots, folder)
    return _latest(path.parent, path.name) if path.name in _roots_in(path.parent) else None


def named_iteration(path: Path) -> Optional[int]:
    match = _ITERATION_FILE.fullmatch(path.name)
    return int(match[2]) if match else None


def list_job(roots: Sequence[Path], last_iteration: Optional[int]) -> Listing:
    """The history that ends in the last of `roots`. Each root continues the one before it."""
    roots = list(roots)
    while (parent := _parent(roots[0])) and parent not in roots:
        roots.insert(0, parent)
    saved: List[_Saved] = []
    notes: List[Note] = []
    for root in roots:
        run, stale = _current_run(root)
        if saved:
            notes.append(Note("continued", run[0].number))
        saved = _join(saved, run)
    notes += [Note("stale_iterations", each.number, str(each.data)) for each in stale[:1]]
    status = _exit_status_after(run[-1])
    planned = next(filter(None, (each.optimiser.count("rlnNumberOfIterations") for each in reversed(run))), None)
    if last_iteration is not None and saved[0].number <= last_iteration < saved[-1].number:
        saved = [each for each in saved if each.number <= last_iteration]
    known = [each.optimiser for each in saved if each.optimiser.source]
    gradient = any(map(_is_gradient, known))
    whole_passes = bool(known) and not gradient and not any(o.count("rlnDoFastSubsetOptimisation") for o in known)
    iterations = [_describe(each, whole_passes) for each in saved]
    check_iteration_count(iterations)
    iterations, spacing = _without_gaps(iterations, may_be_sparse=gradient or not known)
    notes += [Note("sparse_iterations")] * (spacing > 1)
    return Listing("relion", iterations, status, planned, gradient, notes)


def exit_status(folder: Path, since: float = -math.inf) -> Optional[str]:
    """How a job in this folder last ended, if it left word since that time."""
    markers = {status: folder / f"RELION_JOB_EXIT_{word}" for status, word in _EXIT_FILES.items()}
    left = [(path.stat().st_mtime, status) for status, path in markers.items() if path.is_file()]
    return max(left)[1] if left and max(left)[0] >= since else None


def abort_file(data_file: Path) -> Optional[Path]:
    """The file whose creation stops the job, if that was started with `--pipeline_control`."""
    optimiser = read_settings(data_file, "optimiser")
    control = optimiser.argument("--pipeline_control")
    if control is None:
        return None
    folder = _from_project(optimiser, data_file.parent, control)
    return folder / ABORT_FILE if folder.is_dir() else None


def _from_project(optimiser: Settings, folder: Path, name: str) -> Path:
    """A path in a job's command. It starts at the project, which lies as far above the job as its `--o` is long."""
    output = Path(optimiser.text("rlnOutputRootName") or optimiser.argument("--o") or "").parent
    try:
        return folder / Path(name).relative_to(output)
    except ValueError:
        return Path(*folder.parts[: max(len(folder.parts) - len(output.parts), 1)]) / name


def _roots_in(folder: Path) -> Dict[str, List[Tuple[int, Path]]]:
    """Each root's data files, by rising iteration."""
    roots: Dict[str, List[Tuple[int, Path]]] = {}
    for match in filter(None, map(_ITERATION_FILE.fullmatch, names_in(folder))):
        if match[3] == "data.star" and not match[1].startswith("."):
            roots.setdefault(match[1], []).append((int(match[2]), folder / match[0]))
    return {name: sorted(files) for name, files in roots.items()}


def _latest(folder: Path, name: str) -> Path:
    """The end of the chain of continuations that starts at this root."""
    parents = {other: _parent(folder / other) for other in _roots_in(folder)}
    for _ in parents:
        children = [other for other, parent in parents.items() if parent == folder / name]
        if children:
            name = only_root(children, folder)
    return folder / name


def _parent(root: Path) -> Optional[Path]:
    """The root that this one continues. Another seed there means that a new run has since replaced it."""
    optimiser = read_settings(_roots_in(root.parent)[root.name][0][1], "optimiser")
    parent = _named_parent(root, optimiser) or _implied_parent(root)
    if parent is None:
        return None
    seeds = optimiser, read_settings(_roots_in(parent.parent)[parent.name][0][1], "optimiser")
    return parent if len({each.text("rlnRandomSeed") for each in seeds} - {None}) < 2 else None


def _named_parent(root: Path, optimiser: Settings) -> Optional[Path]:
    continued = optimiser.argument("--continue") or ""
    match = _ITERATION_FILE.fullmatch(Path(continued).name)
    if not match:
        return None
    parent = _from_project(optimiser, root.parent, continued).with_name(match[1])
    return parent if parent != root and parent.name in _roots_in(parent.parent) else None


def _implied_parent(root: Path) -> Optional[Path]:
    """`run_ct20` continues whichever of `run` and its other continuations started last before it."""
    family = re.sub(r"(_ct[0-9]+)+$", "", root.name)
    starts = {name: files[0][0] for name, files in _roots_in(root.parent).items()}
    relatives = [name for name in starts if re.fullmatch(rf"{re.escape(family)}(_ct[0-9]+)*", name)]
    earlier = [name for name in relatives if starts[name] < starts[root.name]]
    return root.with_name(max(earlier, key=starts.__getitem__)) if earlier and family != root.name else None


def _join(parent: List[_Saved], child: List[_Saved]) -> List[_Saved]:
    """A continuation starts by writing its first iteration again. The parent's copy is the one known to be whole."""
    kept = [each for each in parent if each.number <= child[0].number]
    return kept + [each for each in child if not kept or each.number > kept[-1].number]


def _current_run(root: Path) -> Tuple[List[_Saved], List[_Saved]]:
    """A root's iterations, and the later ones that an earlier run left and the present one has not overwritten."""
    files = _roots_in(root.parent)[root.name]
    saved = [_Saved(number, data, read_settings(data, "optimiser")) for number, data in files]
    ends = [row for row in range(1, len(saved)) if not _follows(saved[row - 1], saved[row])]
    end = min([*ends, _older_from(saved)])
    return saved[:end], saved[end:]


def _follows(before: _Saved, after: _Saved) -> bool:
    """Within one run the command and the seed change only where the job was continued."""
    old, new = before.optimiser, after.optimiser
    same_run = old.command == new.command and old.text("rlnRandomSeed") == new.text("rlnRandomSeed")
    if same_run or not (old.command and new.command):
        return True
    return named_iteration(Path(new.argument("--continue") or "")) in (before.number, after.number)


def _older_from(saved: List[_Saved]) -> int:
    """The row from which files are older than those before them, as when the same command was run again.

    Copying and editing change times too, so every kind of file must show that one break, and no other.
    """
    breaks = []
    for ending in ("data.star", "model.star", "optimiser.star"):
        paths = [sibling(each.data, ending) for each in saved]
        if all(path.is_file() for path in paths):
            times = [path.stat().st_mtime for path in paths]
            rows = [row for row in range(1, len(times)) if times[row] < times[row - 1]]
            clean = len(rows) == 1 and times[-1] < times[rows[0] - 1] - _CLOCK_SLACK_S
            breaks.append(rows[0] if clean else len(saved))
    return breaks[0] if len(breaks) > 1 and len(set(breaks)) == 1 else len(saved)


def _exit_status_after(last: _Saved) -> Optional[str]:
    """Word that is older than the last iteration, or of success before the planned end, is from an earlier run."""
    written = (last.optimiser.source or last.data).stat().st_mtime
    status = exit_status(last.data.parent, written - _CLOCK_SLACK_S)
    early = last.number < (last.optimiser.count("rlnNumberOfIterations") or 0)
    return None if status == "finished" and early else status


def _is_gradient(optimiser: Settings) -> bool:
    return bool(optimiser.count("rlnDoGradientRefine") or optimiser.count("rlnDoStochasticGradientDescent"))


def _describe(saved: _Saved, whole_passes: bool) -> IterationFiles:
    size = saved.optimiser.number("rlnSgdSubsetSize")
    if whole_passes if size is None else size <= 0:
        size = math.inf
    model = sibling(saved.data, "model.star")
    moved = saved.optimiser.number("rlnChangesOptimalClasses")
    followed = model.is_file() and sibling(saved.data, "sampling.star").is_file()
    return IterationFiles(saved.number, [saved.data], model if model.is_file() else None, size, moved, followed)


def _without_gaps(iterations: List[IterationFiles], may_be_sparse: bool) -> Tuple[List[IterationFiles], int]:
    """The iterations that form a history, and their spacing.

    Gradient runs save every tenth or so. Gentle clean leaves the last, and any that other jobs have used.
    """
    gaps = [after.number - before.number for before, after in zip(iterations, iterations[1:])]
    if may_be_sparse and len(gaps) > 1:
        spacing = Counter(gaps[:-1]).most_common(1)[0][0]
    elif gaps and min(gaps) > 1:
        return iterations[-1:], 1
    else:
        spacing = 1
    check_no_gaps(iterations, spacing)
    return iterations, spacing
