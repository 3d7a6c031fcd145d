"""Tilt-pair validation and jumper analysis for cryo-EM, as a Scipion plugin, a command and a library.

The public names load on first use, so importing the package loads neither numpy nor Scipion.
"""

import importlib
from typing import Any, List

__version__ = "1.0.0"
_logo = "logo.png"
_references = ["Russo2014", "Chen2014"]

_PUBLIC = {
    "core.density": ["DensityMap", "mirror"],
    "core.errors": ["InputError"],
    "core.geometry": ["rotations_as_euler", "rotations_from_euler"],
    "core.jumpers.options": ["ClassificationOptions", "JumperOptions"],
    "core.matching.options": ["AlignOptions", "TiltImageOptions"],
    "core.particles": ["Particles"],
    "core.sphere.options": ["DirectionOptions"],
    "core.tilt.directions": ["Directions"],
    "core.tilt.options": ["CompareOptions", "PlanOptions", "SimulateOptions", "TiltOptions"],
    "io.directions": ["read_directions"],
    "io.images.mrc": ["read_map", "write_map"],
    "io.particles": ["read_particles", "write_particles"],
    "analysis.align": ["align_particles"],
    "analysis.compare": ["compare_results"],
    "analysis.tilt.directions": ["describe_directions"],
    "analysis.jumpers.classification": ["analyse_jumpers", "regroup"],
    "analysis.tilt.maps": ["validate_maps"],
    "analysis.tilt.plan": ["plan_experiment"],
    "analysis.tilt.refinement": ["follow_refinement"],
    "analysis.results": ["load_result"],
    "analysis.simulate.pairs": ["simulate_directions", "simulate_pairs"],
    "analysis.simulate.classification": ["simulate_classification"],
    "analysis.simulate.images": ["simulate_tilt_images"],
    "analysis.tilt.angles": ["validate_directions", "validate_tilt"],
    "analysis.jumpers.watch": ["watch_jumpers"],
    "report.figures": ["draw_figure", "figures_of"],
    "report.save": ["save_report", "save_result"],
    "report.wording": ["explain", "methods", "summary_lines"],
}
_MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name in _MODULE_OF:
        return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
    if name != "Plugin":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import pwem

    class Plugin(pwem.Plugin):
        """Needs no binaries: everything runs in Scipion's own Python."""

    globals()[name] = Plugin
    return Plugin


def __dir__() -> List[str]:
    return sorted({*globals(), *__all__})
