import base64
import io
import re
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import mixlang
from mixlang.frontends.report import page as report_page
from mixlang.frontends.report import write_report
from mixlang.frontends.report.mathml import can_align, typeset_equations
from tests.frontends.cli_runner import LEVELS, MODEL, run_cli, write_study
from tests.results.synthetic_fits import CHAINS, DRAWS, SLOPES, make_synthetic_fit

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.mix"))


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.links, self.rows, self.text = source, set(), [], [], ""
        self.in_cell = False
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]
        if tag == "tr":
            self.rows.append([])
        elif tag == "td":
            self.rows[-1].append("")
            self.in_cell = True

    def handle_endtag(self, tag):
        self.in_cell &= tag != "td"

    def handle_data(self, data):
        self.text += data
        if self.in_cell:
            self.rows[-1][-1] += data

    def find_rows(self, label):
        return [row[1:] for row in self.rows if row[:1] == [label]]


def write_and_parse_report(fit, directory):
    write_report(fit, directory / "report.html")
    return Page((directory / "report.html").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Of 63 rows, one has no outcome and two fail the condition. Three draws diverged."""
    directory = tmp_path_factory.mktemp("private")
    write_study(directory)
    path = directory / "study.csv"
    path.write_text(path.read_text() + ",0,e\n1,99,e\n1,98,e\n")
    diverging = np.arange(CHAINS * DRAWS).reshape(CHAINS, DRAWS) < 3
    source = MODEL.replace('"study.csv"', f'"{path.as_posix()}"\nwhere x < 50\nmissing drop')
    fit = make_synthetic_fit(source, path, diverging=diverging)
    return fit, write_and_parse_report(fit, directory), directory


def test_the_page_needs_nothing_else(study):
    _, page, _ = study
    assert not page.tags & {"script", "link", "iframe", "object"}
    assert not re.search(r"url\(|@import|https?://", page.source)
    images = [link for link in page.links if not link.startswith("#")]
    assert len(images) == 8 and "not drawn" not in page.text
    for image in images:
        assert base64.b64decode(image.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")
    assert all(f'id="{link[1:]}"' in page.source for link in page.links if link.startswith("#"))


def test_the_numbers_are_the_fits(study):
    fit, page, _ = study
    b = fit.posterior.values["b"]
    prior, estimate = page.find_rows("b")[:2]
    assert prior == ["Normal(0, 10)", "-19.60", "19.60"]
    expected = [b.mean(), b.std(), *np.quantile(b, [0.025, 0.975])]
    assert list(map(float, estimate[:4])) == pytest.approx(expected, abs=0.005)
    counts = ("In the source", "Left out by the condition", "Dropped for missing values", "Used")
    assert [page.find_rows(name)[0][0] for name in counts] == ["63", "2", "1", "60"]
    for claim in ("to 60 rows", "the 6 levels of g", "4 chains", "gave 1,000 draws", "3 diverged"):
        assert claim in page.text
    assert f"density of {page.find_rows('elpd_loo')[0][0]} " in page.text


def test_a_bad_fit_says_so_at_the_top(study):
    top, _, rest = study[1].source.partition('<h2 id="methods">')
    assert "This fit has 1 warning" in top and "3 of 1" in rest and "Remedy" in rest


def test_labels_are_escaped_and_directories_are_omitted(study):
    _, page, directory = study
    assert all(page.find_rows(level) for level in LEVELS) and "b" not in page.tags
    assert "study.csv" in page.text and directory.name not in page.source


def test_an_ordinal_prior_from_the_repl(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ordinal = next(path for path in EXAMPLES if path.stem == "ordinal")
    steps = f':load "{ordinal}"\n:fit --prior-only --draws 50 --seed 1\n:report'
    monkeypatch.setattr(sys, "stdin", io.StringIO(steps))
    assert run_cli("repl").status == 0
    text = Page(Path("report.html").read_text(encoding="utf-8")).text
    assert "from the prior alone" in text and "Estimates are prior means" in text
    assert not re.search("R-hat was|No-U-Turn|elpd_loo|not drawn", text)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_no_latex_is_left_in_the_equations(path):
    lines = typeset_equations(mixlang.Model.from_file(path).program)
    page = Page("".join(part for line in lines for part in line))
    assert "∼" in page.text.replace("~", "∼") and not re.search(r"[\\{}&]", page.text)
    assert all(tag.startswith("m") or tag == "wbr" for tag in page.tags)


@pytest.mark.parametrize(("name", "aligned"), [("b", True), ("a_long_name" * 4, False)])
def test_equations_too_wide_to_align_flow_as_text(name, aligned):
    assert (
        can_align(typeset_equations(mixlang.Model(f"y[i] ~ N({name}, 1)\n{name} ~ N(0, 1)").program))
        == aligned
    )


@pytest.mark.parametrize("label", LEVELS[:5])
def test_a_label_in_an_equation_stays_text(label):
    ((_, _, right),) = typeset_equations(mixlang.Model(f'y[i] ~ N(a * (g[i] == "{label}"), 1)').program)
    page = Page(str(right))
    assert f"“{label}”" in page.text and "b" not in page.tags


def test_outcomes_beyond_the_limit_are_named_and_not_drawn(monkeypatch):
    monkeypatch.setattr(report_page, "MAX_PLOTTED_OUTCOMES", 1)
    monkeypatch.setattr(report_page, "_render_figure", lambda description, _: description)
    fit = make_synthetic_fit("y[i] ~ N(a, 2)\nx[i] ~ N(a, 2)\na ~ N(0, 1)")

    text = " ".join(report_page._render_predictive_checks(fit))

    assert "the first 1 of 2 outcomes. Use fit.pp_check(response=) for x." in text
    assert "Calibration of y" in text
    assert "Calibration of x" not in text


def test_terms_beyond_the_limit_are_named_and_not_drawn(monkeypatch):
    monkeypatch.setattr(report_page, "MAX_PLOTTED_TERMS", 1)
    monkeypatch.setattr(report_page, "_render_figure", lambda _, make_figure: make_figure())

    note, figure = report_page._render_group_figure(make_synthetic_fit(SLOPES), "L")

    assert "the first 1 of 2 terms of L." in note
    assert [axes.get_xlabel() for axes in figure.axes] == ["Intercept"]
