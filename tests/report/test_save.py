import base64
import dataclasses
import json
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import tiltvalidation as tv
from tests.report.results import MARKUP, result
from tiltvalidation.core.errors import InputError
from tiltvalidation.report.page import render_html


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("name", ["comparison", "plan", "directions", "map", "alignment", "refinement", "converged"])
def test_a_stored_result_gives_the_same_self_contained_report(name, tmp_path):
    tv.save_result(result(name), tmp_path, data_files=False)
    html = (tmp_path / "report.html").read_bytes().decode()
    assert render_html(tv.load_result(tmp_path)) == html
    page = Page(html)
    assert tv.explain(result(name)).headline in page.text
    assert not page.tags & {"script", "link", "iframe"}
    assert "url(" not in page.text
    assert len(page.links) == sum(plot.reported for plot in tv.figures_of(result(name)).values())
    for link in page.links:
        kind, svg = link.split(",")
        assert kind == "data:image/svg+xml;base64"
        assert ElementTree.fromstring(base64.b64decode(svg)).tag.endswith("svg")


def test_markup_and_undecodable_bytes_in_a_file_name_show_as_text(tmp_path):
    tv.save_result(dataclasses.replace(result("plan"), inputs={"<i>": f"{MARKUP}\udce9.star"}), tmp_path)
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert f"<i>{MARKUP}?.star" in page.text
    assert not page.tags & {"script", "i"}


def test_result_json_holds_the_verdict_in_words(tmp_path):
    tv.save_result(result("mirrored"), tmp_path, report=False)
    explanation = json.loads((tmp_path / "result.json").read_text())["explanation"]
    assert (explanation["tone"], explanation["headline"]) == ("bad", "The map has the opposite hand.")
    assert not (tmp_path / "report.html").exists()


def test_a_report_added_later_leaves_the_other_outputs_in_place(tmp_path):
    tv.save_result(result("noise"), tmp_path, report=False)
    before = {path.name for path in tmp_path.iterdir()}
    tv.save_report(result("noise"), tmp_path, figure_formats=["svg"])
    assert {path.name for path in tmp_path.iterdir()} == before | {"report.html", "figures"}
    assert {path.name for path in (tmp_path / "figures").iterdir()} == {
        f"{name}.svg" for name in tv.figures_of(result("noise"))
    }


def test_an_unknown_figure_format_is_refused_and_writes_nothing(tmp_path):
    with pytest.raises(InputError, match=r"'jpg'.*png, pdf, svg"):
        tv.save_result(result("plan"), tmp_path, figure_formats=["jpg"])
    assert list(tmp_path.glob("[!.]*")) == []


@pytest.mark.parametrize(
    ("name", "report", "loaded"),
    [
        ("validated", False, []),
        ("converged", False, []),
        ("alignment", True, ["jinja2"]),
        ("plan", True, ["jinja2", "matplotlib"]),
    ],
)
def test_saving_loads_no_library_that_it_does_not_need(name, report, loaded, tmp_path):
    tv.save_result(result(name), tmp_path, report=False, data_files=False)
    program = (
        "import sys, tiltvalidation as tv; found = tv.load_result(sys.argv[1]); tv.summary_lines(found);"
        f"tv.save_result(found, sys.argv[1], report={report}, data_files=False);"
        "print(*sorted({'jinja2', 'matplotlib', 'matplotlib.pyplot'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).split() == loaded
