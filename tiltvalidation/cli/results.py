"""The commands that take stored results."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import tiltvalidation as tv
from tiltvalidation.cli.common import (
    add_command,
    add_figures,
    add_output,
    check_output,
    finish,
    folder_of,
    print_wrapped,
)
from tiltvalidation.cli.flags import add_flags, read_flags
from tiltvalidation.core.tilt.options import CompareOptions
from tiltvalidation.io.output import REPORT_FILE, RESULT_FILE


def define_compare(group: Any) -> None:
    summary = "Rank tilt-pair results, match the states of repeated classifications, or list many jobs."
    parser = add_command(group, "compare", compare, summary)
    parser.add_argument("results", metavar="DIR", nargs="+", help="Two or more output folders of tilt or jumpers.")
    parser.add_argument("--label", action="append", help="A name for each result, in order. By default, its folder's.")
    add_output(parser)
    add_flags(parser, "comparison", CompareOptions)


def compare(args: Namespace) -> None:
    check_output(args, inputs=[folder_of(result) / RESULT_FILE for result in args.results])
    finish(tv.compare_results(args.results, args.label, read_flags(args, tv.CompareOptions)), args)


def define_report(group: Any) -> None:
    parser = add_command(group, "report", report, "Write the report and figures of a stored result.")
    parser.add_argument("result", metavar="RESULT", help="An output folder, or its result.json.")
    parser.add_argument("--out", type=Path, metavar="DIR", help="By default, the result's own folder.")
    add_figures(parser)


def report(args: Namespace) -> None:
    result, out = tv.load_result(args.result), args.out or folder_of(args.result)
    tv.save_report(result, out, args.figures)
    print_wrapped([*tv.summary_lines(result), f"Methods: {tv.methods(result)}"])
    print(f"Wrote {out / REPORT_FILE}")
