"""The command that analyses a classification."""

from argparse import Namespace
from typing import Any

import tiltvalidation as tv
from tiltvalidation.cli.common import (
    add_check,
    add_command,
    add_output,
    add_threads,
    check_output,
    finish,
    positive,
    running,
)
from tiltvalidation.cli.flags import add_flags, read_flags
from tiltvalidation.core.errors import InputError
from tiltvalidation.core.jumpers.options import JumperOptions

_MANY_PARTICLES = 50_000  # their tables take long enough to pay for drawing the report in a second process


def define_jumpers(group: Any) -> None:
    summary = "Has the classification converged, and how many states does it hold?"
    parser = add_command(group, "jumpers", jumpers, summary)
    parser.add_argument(
        "job",
        metavar="JOB",
        nargs="+",
        help="The classification's folder, its root name, or one of its iteration files. "
        "If it was continued in other folders, name those after it.",
    )
    add_check(parser, "the classification has converged")
    add_threads(parser)
    add_output(parser)
    add_flags(parser, "analysis", JumperOptions)
    watching = parser.add_argument_group("a running job")
    watching.add_argument("--watch", action="store_true", help="Update the result until the job ends.")
    watching.add_argument(
        "--stop-when-converged",
        action="store_true",
        help="With --watch, abort the job once it has converged and the window is full.",
    )
    watching.add_argument(
        "--idle-seconds",
        type=positive,
        metavar="N",
        help="With --watch, give up when the job writes nothing for this long. "
        "By default, ten times its slowest recent iteration.",
    )


def jumpers(args: Namespace) -> bool:
    options = read_flags(args, tv.JumperOptions)
    check_output(args)
    if args.watch:
        result = _watch(args, options)
    elif args.stop_when_converged or args.idle_seconds:
        raise InputError("--stop-when-converged and --idle-seconds apply to a running job: add --watch.")
    else:
        result = tv.analyse_jumpers(args.job, options, **running(args))
    if args.report and args.threads != 1 and result.n_particles >= _MANY_PARTICLES:
        import multiprocessing

        with multiprocessing.Pool(1) as pool:
            finish(result, args, mapper=pool.imap)
    else:
        finish(result, args)
    return result.convergence_iteration is not None


def _watch(args: Namespace, options: Any) -> Any:
    """Save each interim result without its tables and maps, and return the last."""
    print(f"Watching {args.job[-1]}", flush=True)
    stopping = {"stop_when_converged": args.stop_when_converged, "idle_seconds": args.idle_seconds}
    for result in tv.watch_jumpers(args.job, options, threads=args.threads, **stopping):
        tv.save_result(result, args.out, args.report, data_files=False)
        print(f"Iteration {result.job.last_iteration}: {tv.explain(result).headline}", flush=True)
    return result
