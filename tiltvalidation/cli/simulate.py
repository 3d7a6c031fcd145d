"""The commands that make data with a known answer."""

import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import tiltvalidation as tv
from tiltvalidation.cli.common import add_command, print_wrapped
from tiltvalidation.cli.flags import add_flags, read_flags
from tiltvalidation.core.jumpers.options import ClassificationOptions
from tiltvalidation.core.matching.options import TiltImageOptions
from tiltvalidation.core.tilt.options import SimulateOptions
from tiltvalidation.io.output import REPORT_FILE, staged_outputs


def define_simulate(group: Any) -> None:
    summary = "Make input with a known answer."
    kinds = group.add_parser("simulate", help=summary, description=summary).add_subparsers(
        title="what to simulate", metavar="KIND", required=True
    )
    for name, run, options, what in (
        ("pairs", simulate_pairs, SimulateOptions, "Two particle files with orientations."),
        ("directions", simulate_directions, SimulateOptions, "Directions from a Fisher distribution."),
        ("images", simulate_images, TiltImageOptions, "A map, and noisy images of tilt pairs."),
        ("classification", simulate_classification, ClassificationOptions, "A RELION job's files."),
    ):
        parser = add_command(kinds, name, run, what)
        parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="The output folder.")
        add_flags(parser, "simulation", options)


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


def define_demo(group: Any) -> None:
    parser = add_command(group, "demo", demo, "Run both analyses on simulated data.")
    parser.add_argument("--out", type=Path, default=Path("demo"), metavar="DIR", help="The folder. Default: demo.")


def demo(args: Namespace) -> None:
    truth = tv.TiltImageOptions()
    files = tv.simulate_tilt_images(args.out / "pairs", truth)
    stage = tv.TiltOptions(truth.tilt_deg, truth.axis_deg)
    with_images = tv.ClassificationOptions(images=True)
    results = {
        "tilt": tv.validate_maps(files.untilted, files.tilted, [files.map], stage, progress=sys.stderr.isatty()),
        "jumpers": tv.analyse_jumpers(tv.simulate_classification(args.out / "classification", with_images)),
    }
    for name, result in results.items():
        tv.save_result(result, args.out / name)
        print_wrapped([tv.explain(result).headline])
    print(f"\nThe simulated data are in {args.out}. Open these reports:")
    for name in results:
        print(f"  {(args.out / name / REPORT_FILE).resolve()}")
