"""Scipion finds everything that the plugin declares, and the forms follow the options."""

import configparser
import dataclasses
import json
from pathlib import Path

import pytest
from pwem import Domain
from pyworkflow.viewer import DESKTOP_TKINTER

import tiltvalidation
from tiltvalidation import protocols
from tiltvalidation.core.matching.options import AlignOptions
from tiltvalidation.core.sphere.options import DirectionOptions
from tiltvalidation.core.tilt.options import CompareOptions, PlanOptions, TiltOptions
from tiltvalidation.protocols.forms import readOptions
from tiltvalidation.protocols.protocol_subset import PairLimits
from tiltvalidation.report.references import REFERENCES

HELD_BY_SCIPION = {"pixel_angstrom", "map_pixel_angstrom"}
SHARED_WITH_TILT_OPTIONS = {"symmetry", "diameter_angstrom"}
FORMS = [  # the protocol, the options, and those of their fields that do not apply
    ("ProtTiltValAngles", TiltOptions, {"untilted_pattern"}),
    ("ProtTiltValMaps", TiltOptions, {"untilted_pattern"}),
    ("ProtTiltValMaps", AlignOptions, HELD_BY_SCIPION | SHARED_WITH_TILT_OPTIONS),
    ("ProtTiltValRefinement", TiltOptions, {"untilted_pattern"}),
    ("ProtTiltValRefinement", AlignOptions, HELD_BY_SCIPION | SHARED_WITH_TILT_OPTIONS),
    ("ProtTiltValImportDirections", TiltOptions, {"pairing", "untilted_pattern", "turn_deg"}),
    ("ProtTiltValImportDirections", DirectionOptions, set()),
    ("ProtTiltValCompare", CompareOptions, set()),
    ("ProtTiltValPlan", PlanOptions, set()),
    ("ProtTiltValSubset", PairLimits, set()),
]
OTHER_TEXT = {"symmetry": "D7", "pairing": 2, "contrast": 2, "ctf": 2, "keep_rest": True, "seed": 7}


def menu_entries(items):
    for item in items:
        yield from [(item["value"], item["text"])] if item["tag"] == "protocol" else menu_entries(item["children"])


def form_for(name, options_class):
    """A new protocol that shows the fields of these options, and the options that it should give."""
    protocol = Domain.getProtocols()[name]()
    for switch, value in {"source": 1, "doTest": options_class is TiltOptions}.items():
        if protocol.getParam(switch):
            protocol.setAttributeValue(switch, value)
    if options_class is not TiltOptions:
        return protocol, options_class()
    protocol.stageTilt.set(10)
    return protocol, TiltOptions(10)


def test_the_menu_holds_exactly_the_protocols_that_scipion_discovers():
    menus = configparser.ConfigParser()
    menus.read(Path(tiltvalidation.__file__).with_name("protocols.conf"))
    listed = {entry for menu in menus["PROTOCOLS"].values() for entry in menu_entries(json.loads(menu))}
    found = {name for name, each in Domain.getProtocols().items() if each.__module__.startswith("tiltvalidation.")}

    assert found == set(protocols.__all__)
    # Scipion's own text starts with the plugin's name, after which its menu has room for two letters.
    assert listed == {(name, f"{getattr(protocols, name)._label} (tiltvalidation)") for name in found}
    assert len({text[:5] for _, text in listed}) == len(found)


@pytest.mark.parametrize("name", protocols.__all__)
def test_a_new_protocol_has_help_everywhere_and_a_summary_and_is_refused_without_a_traceback(name):
    protocol = Domain.getProtocols()[name]()

    assert protocol.getClassLabel().startswith("tiltvalidation - ")
    assert protocol.getHelpText()
    assert [field for field, param in protocol.getDefinition().iterParams() if not param.getHelp()] == []
    assert protocol.summary() == protocol.getParsedMethods() == ["No result yet."]
    assert not any("Traceback" in error for error in protocol.validate())
    assert not set(protocol.getPossibleOutputs()) & set(vars(protocol))


@pytest.mark.parametrize("name", protocols.__all__)
def test_analyze_results_opens_our_viewer_for_a_protocol_with_a_result_and_for_that_result(name):
    protocol = Domain.getProtocols()[name]()
    result_class = protocol.getPossibleOutputs().get("outputResult")
    viewers = Domain.findViewers(protocol, DESKTOP_TKINTER)

    ours = [viewer for viewer in viewers if viewer.__module__.startswith("tiltvalidation.")]
    assert ours == (viewers[:1] if result_class else [])
    if result_class:
        assert Domain.findViewers(result_class(), DESKTOP_TKINTER)[:1] == ours


@pytest.mark.parametrize("name", protocols.__all__)
def test_every_input_names_classes_that_scipion_knows(name):
    for _, param in Domain.getProtocols()[name]().getDefinition().iterPointerParams():
        assert all(Domain.findClass(each.strip()) for each in param.pointerClass.get().split(","))


@pytest.mark.parametrize("name", ["ProtTiltValMaps", "ProtTiltValAngles"])
def test_the_diameter_has_its_wizard(name):
    wizards = Domain.findWizards(Domain.getProtocols()[name](), DESKTOP_TKINTER)

    assert {field: wizard.__name__ for field, wizard in wizards.items()} == {"diameter": "TiltValDiameterWizard"}


def test_the_logo_templates_and_citations_are_found():
    module = Domain.getPlugins()["tiltvalidation"]

    assert Path(protocols.ProtTiltValMaps.getPluginLogoPath()).is_file()
    assert {each.name for each in module._pluginInstance.getTemplates()} == {"rank_and_validate", "classify_and_refine"}
    for key, reference in REFERENCES.items():
        entry = module._bibtex[key]
        assert f"{entry['journal']} {entry['volume']}, {entry['pages'].replace('--', '–')}." in reference.full


@pytest.mark.parametrize(("name", "options_class", "_"), FORMS)
def test_an_untouched_form_gives_the_defaults(name, options_class, _):
    protocol, defaults = form_for(name, options_class)

    assert readOptions(protocol, options_class) == defaults


@pytest.mark.parametrize(("name", "options_class", "left_out"), FORMS)
def test_a_form_reaches_every_option(name, options_class, left_out):
    protocol, defaults = form_for(name, options_class)
    for field, param in protocol.getDefinition().iterParams():
        if getattr(param, "optionsClass", None) is options_class:
            default = getattr(defaults, param.optionField.name)
            other = OTHER_TEXT.get(param.optionField.name) or (default / 2 if default else 20)
            protocol.setAttributeValue(field, other)

    changed = dataclasses.asdict(readOptions(protocol, options_class))

    assert {field for field, value in changed.items() if value == getattr(defaults, field)} == left_out
