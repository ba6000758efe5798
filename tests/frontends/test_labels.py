"""Levels that look like markup stay text, from the data file to each output."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

import mixlang
from tests.frontends.cli_runner import LEVELS, MODEL, run_cli, write_study
from tests.plots.figure_inspection import get_rendered_texts
from tests.results.synthetic_fits import make_synthetic_fit


@pytest.fixture(scope="module")
def fit_path(tmp_path_factory):
    write_study(directory := tmp_path_factory.mktemp("labels"))
    make_synthetic_fit(MODEL, directory / "study.csv").save(directory / "fit.nc")
    return directory / "fit.nc"


def extract_cells(html):
    return {cell.text for cell in ElementTree.fromstring(f"<div>{html}</div>").iter("td")}


def test_tables(fit_path):
    def render_ranef(format):
        return run_cli("ranef", fit_path, "--format", format).out

    assert set(LEVELS) <= set(render_ranef("text").split())
    assert set(LEVELS) == {
        row["level"] for table in json.loads(render_ranef("json")) for row in table["rows"]
    }
    in_csv = {row["level"] for row in csv.DictReader(io.StringIO(render_ranef("csv")))}
    assert in_csv == {level.replace("=", "'=") for level in LEVELS}
    assert set(LEVELS) <= extract_cells(
        MarkdownIt().enable("table").render(markdown := render_ranef("markdown"))
    )
    assert r"\$x\$" in markdown  # which GitHub and Jupyter would typeset
    assert set(LEVELS) <= extract_cells(mixlang.load(fit_path).ranef()._repr_html_())
    in_latex = {line.split(" & ")[0].strip() for line in render_ranef("latex").splitlines()}
    bold = r"\textless{}b\textgreater{}x\textless{}/b\textgreater{}"
    assert {bold, "=1+1", "{[}red{]}", r"50\%\_a", r"\$x\$"} <= in_latex


@pytest.mark.parametrize(
    ("make_figure", "template"),
    [
        (lambda fit: fit.plot("ranef"), "{}"),
        (lambda fit: fit.plot("trace", parameters="u"), "u[{}]"),
        (lambda fit: fit.plot("lines", x="g"), "{}"),
        (lambda fit: fit.pp_check("dens", by="g", ndraws=2), "g = {}"),
        (lambda fit: mixlang.plot_intervals(dict.fromkeys(LEVELS, fit)), "{}"),
    ],
    ids=["ticks", "axis labels", "factor", "titles", "legend"],
)
def test_plots(fit_path, make_figure, template):
    assert set(map(template.format, LEVELS)) <= set(get_rendered_texts(make_figure(mixlang.load(fit_path))))
