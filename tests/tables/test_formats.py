import csv
import io
import json
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from mixlang.common.errors import MixlangError
from mixlang.tables import FORMATS, DisplayTable, render
from mixlang.tables.cells import format_rounded

LABELS = ["<b>x</b>", "=1+1", "[red]", "50%_a", "a|b", "*a*", "_a_", "`a`", "&amp;", "a\\b", "[a](b)", "-1"]
FRAME = pd.DataFrame({"Estimate": -np.pi, "Est.Error": 0.25}, pd.Index(LABELS, name="level"))
TABLE = DisplayTable(FRAME, "<i>title</i>", ("# <u>note</u>",))


def extract_first_cells(html):
    root = ElementTree.fromstring(f"<div>{html}</div>")
    assert not [tag for tag in ("b", "i", "u", "em", "a", "code", "h1") if root.findall(f".//{tag}")]
    return [row[0].text for row in root.findall(".//tbody/tr")]


def test_labels_stay_text_in_html_and_markdown():
    assert extract_first_cells(render([TABLE], "html")) == LABELS
    assert extract_first_cells(MarkdownIt().enable("table").render(render([TABLE], "markdown"))) == LABELS


def test_labels_stay_text_in_latex():
    latex = render([TABLE], "latex")
    for escaped in (r"50\%\_a", r"\textless{}b\textgreater{}", "{[}red{]}", r"a\textbackslash{}b", "$-3.14$"):
        assert escaped in latex
    assert {len(re.findall(r"(?<!\\)&", line)) for line in latex.splitlines() if line.endswith(r"\\")} == {2}


def test_csv_is_unrounded_and_runs_nothing():
    _, *rows = csv.reader(io.StringIO(render([TABLE], "csv")))
    assert [row[0] for row in rows] == [label.replace("=", "'=") for label in LABELS]
    assert {float(row[1]) for row in rows} == {-np.pi}


def test_json_is_unrounded_and_strict():
    frame = pd.DataFrame({"x": [np.pi, np.nan, np.inf], "name": ["a", None, "c"]}, index=["p", "q", "r"])
    (table,) = json.loads(render([DisplayTable(frame, "t", ("n",))], "json"), parse_constant=pytest.fail)
    assert [list(row.values()) for row in table["rows"]] == [
        ["p", np.pi, "a"],
        ["q", None, None],
        ["r", "Inf", "c"],
    ]
    assert (table["title"], table["notes"]) == ("t", ["n"])


def test_several_tables_make_one_csv():
    tables = [
        DisplayTable(pd.DataFrame({"a": [1]}), "one"),
        DisplayTable(pd.DataFrame()),
        DisplayTable(pd.DataFrame({"b": [2]}), "two"),
    ]
    assert render(tables, "csv") == "table,a,b\none,1,\ntwo,,2"


@pytest.mark.parametrize("format", FORMATS)
def test_control_characters_are_escaped(format):
    label = "\x1b[31mred\x9b\r"
    table = DisplayTable(pd.DataFrame({label: [label]}, pd.Index([label], name=label)), label, (label,))
    assert not re.search("[\x1b\x9b\r]", render([table, table], format))


def test_text_lines_up_and_rounds_each_row_by_its_error():
    columns = {"Estimate": [156.234, -0.000312], "Est.Error": [1.2, 0.00011], "Bulk_ESS": [812.4, 3000.9]}
    assert render([DisplayTable(pd.DataFrame(columns, ["高さ", "slope"]), "Effects")]).splitlines() == [
        "Effects",
        "        Estimate  Est.Error  Bulk_ESS",
        "高さ   156.23       1.20          812",
        "slope   -0.00031    0.00011      3001",
    ]


@given(st.floats(-100, 100), st.floats(1, 10), st.integers(-12, 12))
def test_rounding_is_small_beside_the_error_at_any_scale(ratio, error, power):
    error *= 10.0**power
    text = format_rounded(ratio * error, error)
    assert abs(float(text) - ratio * error) <= 0.1001 * error and len(text) < 16


def test_a_table_is_independent_of_its_source_frame():
    frame = pd.DataFrame({"a": [1]})
    table = DisplayTable(frame)
    frame.loc[0, "a"] = 2
    assert render(table, "csv") == "a\n1"


def test_unknown_format():
    with pytest.raises(MixlangError, match="markdown"):
        render([TABLE], "md")
