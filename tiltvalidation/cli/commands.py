"""What each command does. Those that take `--check` return whether it passes.

They call the package's public names, which load on first use, so a command imports only what it runs.
"""

import sys
import textwrap
from argparse import Namespace
from pathlib import Path
from typing import Any, Optional, Sequence

import tiltvalidation as tv
from tiltvalidation.cli.flags import read_flags
from tiltvalidation.core.errors import InputError
from tiltvalidation.io.output import REPORT_FILE, RESULT_FILE, check_outputs, staged_outputs

_TEXT_WIDTH = 100
_MANY_PARTICLES = 50_000  # their tables take long enough to pay for drawing the report in a second process


def tilt(args: Namespace) -> bool:
    options = read_flags(args, tv.TiltOptions)
    if args.tilted is None:
        if args.map:
            raise InputError("--map aligns the images of two particle files: give both UNTILTED and TILTED.")
        result = tv.validate_directions(tv.read_directions(args.untilted, args.columns, args.max_tilt_deg), options)
    elif args.map:
        from tiltvalidation.analysis.outputs.map import BEST_MAP_FILE, TILTED_FILE, UNTILTED_FILE

        _check_output(args, [BEST_MAP_FILE, UNTILTED_FILE, TILTED_FILE], [args.untilted, args.tilted, *args.map])
        alignment = read_flags(args, tv.AlignOptions)
        result = tv.validate_maps(args.untilted, args.tilted, args.map, options, alignment, **_running(args))
    else:
        result = tv.validate_tilt(args.untilted, args.tilted, options)
    _finish(result, args)
    return result.verdict == "validated"


def jumpers(args: Namespace) -> bool:
    options = read_flags(args, tv.JumperOptions)
    _check_output(args)
    if args.watch:
        result = _watch(args, options)
    elif args.stop_when_converged or args.idle_seconds:
        raise InputError("--stop-when-converged and --idle-seconds apply to a running job: add --watch.")
    else:
        result = tv.analyse_jumpers(args.job, options, **_running(args))
    if args.report and args.threads != 1 and result.n_particles >= _MANY_PARTICLES:
        import multiprocessing

        with multiprocessing.Pool(1) as pool:
            _finish(result, args, mapper=pool.imap)
    else:
        _finish(result, args)
    return result.convergence_iteration is not None


def align(args: Namespace) -> None:
    from tiltvalidation.analysis.outputs.alignment import PARTICLES_FILE

    _check_output(args, [PARTICLES_FILE], [args.particles, args.map])
    _finish(tv.align_particles(args.particles, args.map, read_flags(args, tv.AlignOptions), **_running(args)), args)


def compare(args: Namespace) -> None:
    _check_output(args, inputs=[_folder_of(result) / RESULT_FILE for result in args.results])
    _finish(tv.compare_results(args.results, args.label, read_flags(args, tv.CompareOptions)), args)


def follow(args: Namespace) -> None:
    _check_output(args)
    options = read_flags(args, tv.TiltOptions), read_flags(args, tv.AlignOptions)
    _finish(tv.follow_refinement(args.untilted, args.tilted, args.job, *options, args.source, **_running(args)), args)


def directions(args: Namespace) -> None:
    table = tv.read_directions(args.table, args.columns, args.max_tilt_deg)
    _finish(tv.describe_directions(table, read_flags(args, tv.DirectionOptions)), args)


def plan(args: Namespace) -> None:
    _finish(tv.plan_experiment(read_flags(args, tv.PlanOptions)), args)


def report(args: Namespace) -> None:
    result, out = tv.load_result(args.result), args.out or _folder_of(args.result)
    tv.save_report(result, out, args.figures)
    _print_wrapped([*tv.summary_lines(result), f"Methods: {tv.methods(result)}"])
    print(f"Wrote {out / REPORT_FILE}")


def simulate_pairs(args: Namespace) -> None:
    with staged_outputs(args.out) as staging:
        for side, particles in zip(("untilted", "tilted"), tv.simulate_pairs(read_flags(args, tv.SimulateOptions))):
            tv.write_particles(staging / f"{side}.star", particles)
    print(f"Wrote untilted.star and tilted.star in {args.out}")


def simulate_directions(args: Namespace) -> None:
    drawn = tv.simulate_directions(read_flags(args, tv.SimulateOptions))
    tv.save_result(tv.describe_directions(drawn), args.out, report=False)
    print(f"Wrote directions.csv and directions.star in {args.out}")


def simulate_images(args: Namespace) -> None:
    files = tv.simulate_tilt_images(args.out, read_flags(args, tv.TiltImageOptions))
    print(f"Wrote {files.untilted.name}, {files.tilted.name}, their images and {files.map.name} in {args.out}")


def simulate_classification(args: Namespace) -> None:
    print(f"Wrote the job {tv.simulate_classification(args.out, read_flags(args, tv.ClassificationOptions))}")


def demo(args: Namespace) -> None:
    truth = tv.TiltImageOptions()
    files = tv.simulate_tilt_images(args.out / "pairs", truth)
    stage = tv.TiltOptions(truth.tilt_deg, truth.axis_deg)
    results = {
        "tilt": tv.validate_maps(files.untilted, files.tilted, [files.map], stage, progress=sys.stderr.isatty()),
        "jumpers": tv.analyse_jumpers(tv.simulate_classification(args.out / "classification")),
    }
    for name, result in results.items():
        tv.save_result(result, args.out / name)
        _print_wrapped([tv.explain(result).headline])
    print(f"\nThe simulated data are in {args.out}. Open these reports:")
    for name in results:
        print(f"  {(args.out / name / REPORT_FILE).resolve()}")


def _watch(args: Namespace, options: Any) -> Any:
    """Save each interim result without its tables and maps, and return the last."""
    print(f"Watching {args.job[-1]}", flush=True)
    stopping = {"stop_when_converged": args.stop_when_converged, "idle_seconds": args.idle_seconds}
    for result in tv.watch_jumpers(args.job, options, threads=args.threads, **stopping):
        tv.save_result(result, args.out, args.report, data_files=False)
        print(f"Iteration {result.job.last_iteration}: {tv.explain(result).headline}", flush=True)
    return result


def _running(args: Namespace) -> Any:
    return {"threads": args.threads, "progress": sys.stderr.isatty()}


def _check_output(args: Namespace, names: Sequence[str] = (), inputs: Sequence[Any] = ()) -> None:
    """Refuse an unusable output folder before the long work, not after it."""
    check_outputs(args.out, [RESULT_FILE, *names], inputs)


def _folder_of(result: str) -> Path:
    return Path(result).parent if Path(result).is_file() else Path(result)


def _finish(result: Any, args: Namespace, **saving: Any) -> None:
    out: Optional[Path] = args.out
    if out:
        tv.save_result(result, out, args.report, figure_formats=args.figures, **saving)
    _print_wrapped(tv.summary_lines(result))
    if out:
        print(f"Wrote {out / (REPORT_FILE if args.report else RESULT_FILE)}")


def _print_wrapped(lines: Sequence[str]) -> None:
    for line in lines:
        print(textwrap.fill(line, _TEXT_WIDTH, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False))
