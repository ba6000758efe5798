"""Delimited text files: encodings, separators, headers and column types."""

import csv
import io
import subprocess
import sys

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mixlang.common.errors import MixlangError
from mixlang.data.read import read_table
from mixlang.data.table import AmbiguousColumn, CategoricalColumn, NumericColumn
from tests.data.contents import get_column_labels, get_column_values, get_table_contents
from tests.reference.datasets import get_data_path

CLEAN = "site,dose,y\nZürich,0.5,1234.5\nKöln,1.25,-2\nZürich,2,NA\n"
EXPECTED = {"site": ["Zürich", "Köln", "Zürich"], "dose": [0.5, 1.25, 2], "y": [1234.5, -2, None]}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "points for thousands": GERMAN.replace("1234", "1.234"),
    "spaces for thousands": GERMAN.replace("1234", "1\u202f234"),
    "commas for thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "Excel's hint": "sep=;\n" + GERMAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "Windows text": GERMAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 1),
    "all quoted": "\n".join(",".join(f'"{c}"' for c in line.split(",")) for line in CLEAN.splitlines()),
    "padded": CLEAN.replace(",", " , ").replace("Köln", "\u00a0Köln"),
    "typeset minus": CLEAN.replace("-", "−"),
    "empty rows": CLEAN.replace("\nKöln", "\n\n,,\n  \nKöln") + ",,\n\n",
    "title": "Trial 2, as entered\n\n" + CLEAN,
    "title from a sheet": "Trial results;;\nExported;2024;\n;;\n".replace(";2024", " 2024;") + GERMAN,
    "comments": "# made by a script\n# version 2\n" + CLEAN,
    "note below": CLEAN + ",,\nSource: invented,,\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators on rows": CLEAN.replace("\n", ",\n").replace("y,\n", "y\n"),
    "write.csv": '"","site","dose","y"\n"1","Zürich",0.5,1234.5\n"2","Köln",1.25,-2\n"3","Zürich",2,NA\n',
    "write.table": '"site" "dose" "y"\n"1" "Zürich" 0.5 1234.5\n"2" "Köln" 1.25 -2\n"3" "Zürich" 2 NA\n',
    "SPSS": "\ufeffsite;dose;y\nZürich;,5;1234,5\nKöln;1,25;-2\nZürich;2; \n",
}


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, **options):
        path = tmp_path / "data.txt"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return read_content


@pytest.mark.parametrize("variant", VARIANTS)
def test_all_variants_give_expected_table(read_content, variant):
    table = read_content(VARIANTS[variant])
    assert get_table_contents(table) == EXPECTED
    assert table.row_numbers.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "mark", "as_decimal", "as_thousands"),
    [('g,y\na,"1,234"\nb,"2,500"\n', ",", 1.234, 1234), ("g;y\na;1.234\nb;2.500\n", ".", 1.234, 1234)],
)
def test_ambiguous_decimal_mark_requires_option(read_content, text, mark, as_decimal, as_thousands):
    table = read_content(text)
    assert get_column_values(table.columns["g"]) == ["a", "b"]
    column = table.columns["y"]
    assert f"1{mark}234" in column.cause
    assert f'decimal="{mark}"' in column.fix and f"--thousands {mark}" in column.fix
    assert get_column_values(read_content(text, decimal=mark).columns["y"])[0] == as_decimal
    assert get_column_values(read_content(text, thousands=mark).columns["y"])[0] == as_thousands


def test_decimal_mark_is_inferred_from_other_columns(read_content):
    assert get_table_contents(read_content("x;y;n\n0,5;1,234;1.500\n2,5;2,500;12\n")) == {
        "x": [0.5, 2.5],
        "y": [1.234, 2.5],
        "n": [1500, 12],
    }


def test_lists_of_answers_do_not_turn_points_into_thousands(read_content):
    assert get_column_values(read_content('picked,y\n"1,2",1.234\n"2,3",2.500\n').columns["y"]) == [
        1.234,
        2.5,
    ]


@pytest.mark.parametrize("ids", [["007", "7"], ["1.1", "1.10"], ["9007199254740992", "9007199254740993"]])
def test_distinct_ids_remain_distinct(read_content, ids):
    assert get_column_labels(read_content(f"id,y\n{ids[0]},1\n{ids[1]},2\n").columns["id"]) == ids


def test_equal_numbers_are_one_level(read_content):
    assert get_column_labels(read_content("id,y\n308,1\n308.0,2\n").columns["id"]) == ["308", "308"]


def test_only_unquoted_na_is_missing_among_labels(read_content):
    text = 'g,y\n"NA",1\nNA,2\nNone,3\nEU,4\n'
    assert get_column_values(read_content(text).columns["g"]) == ["NA", None, "None", "EU"]
    assert get_column_values(read_content(text, na="").columns["g"]) == ["NA", "NA", "None", "EU"]


@pytest.mark.parametrize("word", ["café", "Größe", "Niño", "µg", "Tromsø", "a–b’"])
def test_cp1252_is_detected_from_one_word(read_content, word):
    assert get_column_values(read_content(f"g,y\n{word},1\nb,2\n".encode("cp1252")).columns["g"]) == [
        word,
        "b",
    ]


def test_na_option_sets_missing_values(read_content):
    assert get_table_contents(read_content("g,y\n?,-999\nb,2\n", na=["?", -999])) == {
        "g": [None, "b"],
        "y": [None, 2],
    }


@pytest.mark.parametrize(
    ("cells", "expected_text"),
    [
        (["4.1", "5", "absent"], ["'absent'", "row 3"]),
        (["4.1", "5.2", "6.3", "absent", "absent", "absent", "absent"], ["'absent'", "row 4"]),
        (["2024-01-05", "2024-02-05", "2024-01-05"], ["dates"]),
        (["01/02/2024", "03/02/2024"], ["dates"]),
        (["12:30", "13:45"], ["times"]),
        (["45%", "50%"], ["unit", "45%"]),
        ([f"{n} kg" for n in range(50, 70)], ["unit"]),
    ],
)
def test_ambiguous_column_reports_cause(read_content, cells, expected_text):
    column = read_content("x,y\n" + "".join(f"{cell},1\n" for cell in cells)).columns["x"]
    assert isinstance(column, AmbiguousColumn) and all(word in column.cause for word in expected_text)
    assert get_column_labels(column) == cells


def test_truth_values_infinities_and_doses(read_content):
    table = read_content("ok,x,dose\nTRUE,Inf,5 mg\nfalse,-Inf,10 mg\n")
    assert get_table_contents(table) == {
        "ok": [1, 0],
        "x": [float("inf"), -float("inf")],
        "dose": ["5 mg", "10 mg"],
    }


def test_duplicate_headers_fail_only_when_used(read_content):
    table = read_content("y,x,x,z,z\n1,2,3,7,7\n4,5,6,8,8\n")
    with pytest.raises(MixlangError, match=r"(?s)duplicate.*x_1 or x_2"):
        table.columns["x"].to_categorical()
    assert [get_column_values(table.columns[name]) for name in ("x_1", "x_2", "z")] == [
        [2, 5],
        [3, 6],
        [7, 8],
    ]


def test_a_blank_line_in_a_single_column_is_a_missing_value(read_content):
    assert get_table_contents(read_content("y\n1\n\n3\n\n")) == {"y": [1, None, 3]}


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ("a,b\n1,2\n3,4,5\n6,7\n8,9\n", "Line 3 .* 3 cells"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "Line 4 .* 2 cells"),
        ("y\n1,5\n2,5\n3,5\n", "decimal commas"),
        ("id,y\n1,1,5\n2,2,5\n3,3,5\n", "2 names"),
        ('y,note\n1,"open\n2,x\n3,z\n', "not closed"),
        ("1,2\n3,4\n", "no header"),
        ("Length, cm;Mass, kg\n1,5;2,5\n3,5;4,5\n", "separated by ',' or ';'"),
        ("g,y\na,1\nb,2\nTotal,3\n", "rows=2"),
        ("g,y\na,1\nb,2\nc,3\nd,4\ne,5\n,15\n", "rows=5"),
        ("", "no table"),
        (bytes(range(256)) * 4, "not a text file"),
    ],
)
def test_read_error_names_cause(read_content, text, expected_text):
    with pytest.raises(MixlangError, match=expected_text):
        read_content(text)


def test_options_resolve_read_errors(read_content):
    assert get_table_contents(read_content("y\n1,5\n2,5\n", sep=";")) == {"y": [1.5, 2.5]}
    assert get_table_contents(read_content("g,y\na,1\nb,2\nTotal,3\n", rows=2)) == {
        "g": ["a", "b"],
        "y": [1, 2],
    }
    assert get_table_contents(read_content("a,b\n1,2\n3,4\n", skip=1)) == {"1": [3], "2": [4]}
    assert get_table_contents(read_content("g,y\nЖ,1\n".encode("koi8-r"), encoding="koi8-r")) == {
        "g": ["Ж"],
        "y": [1],
    }


@pytest.mark.parametrize(
    "options",
    [{"decimal": ";"}, {"delimiter": ","}, {"sheet": 1}, {"encoding": "x"}, {"skip": -1}, {"sep": "ab"}],
)
def test_invalid_option_is_rejected(read_content, options):
    with pytest.raises(MixlangError, match=next(iter(options))):
        read_content(CLEAN, **options)


def test_paths_are_local_files(tmp_path):
    (tmp_path / "heights.csv").write_text(CLEAN)
    for path, expected_text in [
        ("https://example.invalid/a.csv", "URL"),
        (tmp_path, "not a file"),
        (tmp_path / "hieghts.csv", "did you mean .*heights.csv"),
    ]:
        with pytest.raises(MixlangError, match=expected_text):
            read_table(path)


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(st.text('ab,;"é|', min_size=1), st.floats(-1e9, 1e9), st.integers(-9, 9)), min_size=1),
    st.sampled_from(",;\t"),
)
def test_csv_module_output_round_trips(read_content, rows, sep):
    text = io.StringIO()
    csv.writer(text, delimiter=sep).writerows([("g", "x", "n"), *rows])
    table = read_content(text.getvalue(), sep=sep, decimal=".", rows=len(rows))
    assert list(zip(*get_table_contents(table).values(), strict=True)) == rows


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
@pytest.mark.parametrize("name", ["exp_data", "pdb_diamonds", "radon"])
def test_real_files_agree_with_pandas(tmp_path, name, quoting):
    path = tmp_path / "semicolons.csv"
    pd.read_csv(get_data_path(f"{name}.csv")).to_csv(path, sep=";", index=False, quoting=quoting)
    table, frame = read_table(path), pd.read_csv(path, sep=";")
    assert get_table_contents(table) == frame.astype(object).where(frame.notna(), None).to_dict("list")
    assert all(isinstance(column, NumericColumn | CategoricalColumn) for column in table.columns.values())


def test_simple_csv_needs_no_slow_import(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN, encoding="utf-8")
    code = "import sys, mixlang; mixlang.read_data(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path / "a.csv"], text=True).split()
    assert not {"clevercsv", "rdata", "pyreadstat", "python_calamine", "scipy"} & set(loaded)
