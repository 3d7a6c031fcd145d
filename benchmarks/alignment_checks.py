"""The confirmed resolution and the fitted pixel size, on maps that were spoilt in known ways.

    python -m benchmarks.alignment_checks --betagal DIR [--work DIR] [--only SECTION ...]

Needs RELION, the maps and tools in ../shared, and the experimental images. `interfaces` also needs Scipion.
"""

import dataclasses
import tempfile
from pathlib import Path
from typing import Dict, cast

import numpy as np

from benchmarks.alignment import PROGRAM, Rows, run_sections
from benchmarks.alignment_data import (
    SPECIMENS,
    Pairs,
    experimental_pairs,
    filtered,
    overfitted,
    tilt_pairs,
    with_random_phases,
)
from benchmarks.measure import run
from tiltvalidation.analysis.results import load_result
from tiltvalidation.analysis.tilt.maps import validate_maps
from tiltvalidation.core.density import DensityMap, mirror
from tiltvalidation.core.matching.result import MapValidation
from tiltvalidation.core.tilt.options import TiltOptions
from tiltvalidation.io.images.mrc import read_map, write_map

SIMULATED = (("80S ribosome", 0.05), ("GroEL", 0.05), ("GroEL", 1.0), ("apoferritin", 0.3))
LIMITS_ANGSTROM = np.linspace(10, 25, 20)


def phases(work: Path) -> Rows:
    """Maps that are noise beyond 10 to 25 A: by random phases and, in turn, by masked, symmetric noise."""
    yield "Images", "Maps", "Within 20%", "Over a shell beyond", "Median ratio", "Taken to have made the map", "Missed"
    for name, pairs in _sets(work).items():
        density, ratios, beyond, made, missed = read_map(pairs.path("map.mrc")), [], 0, 0, []
        for seed, limit in enumerate(LIMITS_ANGSTROM):
            spoilt = with_random_phases(density, 1 / limit, seed=seed)
            result = _validate(pairs, overfitted(density, 1 / limit, pairs.specimen, seed) if seed % 2 else spoilt)
            found = result.confirmed_to_angstrom or np.inf
            ratios.append(found / limit)
            beyond += int((1 / found - 1 / limit) * density.box_px * density.pixel_angstrom > 1)
            made += bool(result.confirmation and result.confirmation.images_made_map)
            missed += [f"{limit:.0f} as {found:.3g}"] * bool(abs(ratios[-1] - 1) > 0.2)
        yield (
            name,
            len(ratios),
            len(ratios) - len(missed),
            beyond,
            float(np.median(ratios)),
            made,
            ", ".join(missed),
        )


def pixel(work: Path) -> Rows:
    """The error of the fitted pixel size, by the error of the header."""
    factors = (None, 0.85, 0.96, 1, 1.15)
    yield "Images", "Header 1.0", *(f"{factor - 1:+.0%}" for factor in factors[1:] if factor), "Validated"
    sets = _sets(work)
    sets["GroEL, SNR 0.01"] = tilt_pairs(work, SPECIMENS["GroEL"], 0.01, 100)
    del sets["GroEL, SNR 1"]
    for name, pairs in sets.items():
        density = read_map(pairs.path("map.mrc"))
        true = density.pixel_angstrom
        results = [
            _validate(pairs, dataclasses.replace(density, pixel_angstrom=true * factor if factor else 1.0))
            for factor in factors
        ]
        fitted = [each.fitted_map_pixel_angstrom for each in results]
        errors = [f"{each / true - 1:+.2%}" if each else "none" for each in fitted]
        yield name, *errors, sum(each.verdict == "validated" for each in results)


def experimental(work: Path) -> Rows:
    """The constructed pairs of experimental images, which belong to half 1."""
    yield "Map", "Verdict", "Tilt", "Axis", "Kappa", "Outliers", "Confirmed to, A", "Made the map"
    pairs = experimental_pairs(work)
    other = read_map(pairs.path("half2.mrc"))
    maps = {
        "half 2": other,
        "half 2, mirrored": mirror(other),
        "half 2, cut off at 15 A": filtered(other, lambda length: length < 1 / 15),
        "half 2, all phases random": with_random_phases(other),
        "GroEL": SPECIMENS["GroEL"].make(),
        "half 1": read_map(pairs.path("half1.mrc")),
        "both halves": read_map(pairs.path("full.mrc")),
    }
    for name, density in maps.items():
        found = _validate(pairs, density)
        numbers = found.tilt_deg, found.axis_deg, found.kappa, f"{found.outlier_fraction:.0%}"
        made = found.confirmation and found.confirmation.images_made_map
        yield name, found.verdict, *numbers, found.confirmed_to_angstrom, str(made)


def interfaces(work: Path) -> Rows:
    """The experimental pairs, and a map of 3.54 A a pixel that is noise beyond 15 A and whose header is wrong."""
    yield "Through", "Header, A", "Verdict", "Confirmed to, A", "Fitted pixel, A", "Output map's pixel, A"
    pairs = experimental_pairs(work)
    spoilt = with_random_phases(read_map(pairs.path("map.mrc")), 1 / 15)
    for name, validate in (("shell", _in_shell), ("Scipion", _in_scipion)):
        for header in (1.0, 3.9):
            write_map(pairs.path("spoilt.mrc"), dataclasses.replace(spoilt, pixel_angstrom=header))
            found = validate(pairs)
            pixels = found.fitted_map_pixel_angstrom, found.best_map.pixel_angstrom
            yield name, header, found.verdict, found.confirmed_to_angstrom, *pixels


def _in_shell(pairs: Pairs) -> MapValidation:
    words = "tilt untilted.star tilted.star --map spoilt.mrc --tilt 10 --axis 35 --sym D2 --out validation"
    run([*PROGRAM, *words.split()], cwd=pairs.folder)
    return cast(MapValidation, load_result(pairs.path("validation")))


def _in_scipion(pairs: Pairs) -> MapValidation:
    import tests.scipion.conftest  # noqa: F401  # isort: skip  # gives Scipion a temporary home, so it comes first
    from tests.scipion import projects, tilt_runs
    from tiltvalidation.protocols import ProtTiltValMaps

    with tempfile.TemporaryDirectory() as folder, projects.new_project(folder) as project:
        imported = tilt_runs.import_pairs(project, pairs.path("untilted.star"), pairs.path("tilted.star"))
        maps = [tilt_runs.import_maps(project, pairs.path("spoilt.mrc"))]
        form = {**tilt_runs.STAGE, **tilt_runs.ONE_THREAD, "symmetry": "D2"}
        return projects.run(
            project, ProtTiltValMaps, inputPairs=imported, inputMaps=maps, **form
        ).outputResult.loadResult()


def _sets(work: Path) -> Dict[str, Pairs]:
    simulated = {f"{name}, SNR {snr:g}": tilt_pairs(work, SPECIMENS[name], snr, 100) for name, snr in SIMULATED}
    return {"experimental": experimental_pairs(work), **simulated}


def _validate(pairs: Pairs, density: DensityMap) -> MapValidation:
    options = TiltOptions(10, 35, pairs.specimen.symmetry)
    return validate_maps(pairs.path("untilted.star"), pairs.path("tilted.star"), [density], options, threads=1)


if __name__ == "__main__":
    run_sections(__doc__, phases, pixel, experimental, interfaces)
