"""Summary rows, error values, dates and the round trip of CSV, on simulated data."""

import csv
import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mixlang.common.errors import MixlangError
from mixlang.data.levels import find_level_indices, merge_levels
from mixlang.data.read import read_table
from mixlang.tables import DisplayTable, render
from tests.data.contents import get_column_labels, get_table_contents

AGES, TIMES = np.random.default_rng(0).normal([30, 500], [6, 80], (20, 2)).round(1).T
HEADER = ["id", "age", "rt"]
ROWS = [[f"s{index}", *pair] for index, pair in enumerate(zip(AGES.tolist(), TIMES.tolist(), strict=True))]
BLANK = [None] * 3


def summarize_columns(label, function, decimal_count=2):
    return [label, *(round(float(function(values)), decimal_count) for values in (AGES, TIMES))]


MEAN, SD = summarize_columns("Mean", np.mean), summarize_columns("SD", lambda values: values.std(ddof=1))


@pytest.fixture(params=["csv", "xlsx"])
def read_rows(request, tmp_path):
    def read(rows, /, **options):
        path = tmp_path / f"data.{request.param}"
        if request.param == "csv":
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(rows)
        else:
            workbook = openpyxl.Workbook()
            for row in rows:
                workbook.active.append(row)
            workbook.save(path)
        return read_table(path, **options)

    return read


@pytest.mark.parametrize(
    "summary",
    [
        [MEAN],
        [MEAN, SD],
        [BLANK, MEAN, SD, BLANK, ["Source: simulated", None, None]],
        [["M", *MEAN[1:]], SD],
        [BLANK, ["N", 20, 20], MEAN],
        [["Mittelwert:", None, MEAN[2]]],
        [summarize_columns("Grand Total", np.sum)],
        [BLANK, summarize_columns("Min", np.min), summarize_columns("Max", np.max)],
    ],
)
def test_verified_summary_rows_are_omitted(read_rows, summary):
    assert get_table_contents(read_rows([HEADER, *ROWS, *summary])) == get_table_contents(
        read_rows([HEADER, *ROWS])
    )


def test_numeric_identifiers_stay_numeric_above_summary_rows(read_rows):
    rows = [[index, *row[1:]] for index, row in enumerate(ROWS)]
    assert get_table_contents(read_rows([HEADER, *rows, MEAN, SD]))["id"] == list(range(20))


@pytest.mark.parametrize(
    "summary",
    [
        [["Mean", 31, 480], ["SD", 5, 70]],
        [BLANK, ["SD", 5, 70]],
        [MEAN, ["alpha", 0.8, 0.7]],
        [[None, *MEAN[1:]]],
        [["keskiarvo", *MEAN[1:]], ["keskihajonta", *SD[1:]]],
        [["Mean", 31, 480], ["Mean", 29, 520]],
        [summarize_columns("Min", np.min), summarize_columns("Max", np.max)],
    ],
)
def test_probable_summary_rows_are_rejected(read_rows, summary):
    with pytest.raises(MixlangError, match=r"(?s)Row 21 .*rows=20"):
        read_rows([HEADER, *ROWS, *summary])
    assert len(read_rows([HEADER, *ROWS, *summary], rows=20)) == 20


def test_subtotal_rows_are_rejected(read_rows):
    with pytest.raises(MixlangError, match=r"Row 21 .*'A Total'"):
        read_rows([HEADER, *ROWS, summarize_columns("A Total", np.sum), *ROWS])


@pytest.mark.parametrize(
    "identifiers",
    [
        ["Total", "Partial"] * 10,
        ["Partial", "Total"] * 10,
        ["Median"] * 10 + ["Mean"] * 10,
        [*"abcdefghi", "Total", *"jklopqrstu"],
        [*"abcdefghijklopqrstu", "Max"],
        [*"abcdefghijklopqrst", "M", "N"],
    ],
)
def test_levels_named_like_statistics_are_kept(read_rows, identifiers):
    rows = [[identifier, *row[1:]] for identifier, row in zip(identifiers, ROWS, strict=True)]
    assert get_table_contents(read_rows([HEADER, *rows]))["id"] == identifiers


def test_generated_observations_are_not_summaries(tmp_path):
    rng = np.random.default_rng(1)
    for _ in range(80):
        row_count = int(rng.integers(3, 40))
        frame = pd.DataFrame({"g": rng.choice(["a", "M", "SD"], row_count), "x": np.arange(row_count) % 3})
        frame["y"] = rng.normal(rng.choice([0, 50]), rng.choice([1, 20]), row_count).round(rng.integers(3))
        frame.to_csv(tmp_path / "data.csv", index=False)
        assert len(read_table(tmp_path / "data.csv")) == row_count


@pytest.mark.parametrize(
    "error", ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#WERT!", "Err:502"]
)
@pytest.mark.parametrize("options", [{}, {"na": "-999"}])
def test_error_values_are_missing(read_rows, error, options):
    table = read_rows([["g", "y"], ["a", error], [error, 2], ["#1", 3.5]], **options)
    assert get_table_contents(table) == {"g": ["a", None, "#1"], "y": [None, 2, 3.5]}


def test_one_date_in_several_types_is_one_level():
    day = datetime.date(2024, 1, 5)
    objects = [day, pd.Timestamp(day), datetime.datetime(2024, 1, 5), np.datetime64("2024-01-05T00:00")]
    texts = ["2024-01-05", "2024-01-05 00:00:00", "2024-01-05T00:00", "2024-01-05T00:00:00.000"]
    table = read_table({"objects": objects, "texts": texts, "typed": pd.to_datetime([day] * 4)})
    assert {column.to_categorical().levels for column in table.columns.values()} == {("2024-01-05",)}


def test_labels_match_levels_across_types():
    levels = ["2024-01-05 00:00:00", "2024-01-05 09:00:00", "2024-01-06 09:00:00+00:00", "TRUE", "+2"]
    labels = [
        "2024-01-05",
        "2024-01-05T09:00",
        "2024-01-06 10:00:00+01:00",
        "1",
        "2",
        "2024-01-05 10:00+01:00",
    ]
    assert find_level_indices(labels, levels).tolist() == [0, 1, 2, 3, 4, -1]


def test_saved_spellings_of_one_date_stay_two_levels():
    columns = [
        read_table({"day": [text]}).columns["day"].labels for text in ("2024-01-05", "2024-01-05 00:00")
    ]
    assert len(merge_levels(columns)) == 2


LABELS = st.text("a'\"=+-@,;| \t\n", min_size=1, max_size=4).map(str.strip).filter(bool)


@settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(LABELS | st.sampled_from(["NA", "NULL", "+voice", "'+voice"]), min_size=1, max_size=6), LABELS
)
def test_written_csv_is_read_back_and_holds_no_formula(tmp_path, cells, name):
    name, cells = " ".join(name.split()), [*cells, "b"]
    text = render([DisplayTable(pd.DataFrame({"y": np.arange(len(cells)) + 0.5, name: cells}))], "csv")
    (path := tmp_path / "data.csv").write_text(text, encoding="utf-8", newline="")
    assert get_column_labels(read_table(path).columns[name]) == cells
    assert not any(row[1].startswith(tuple("=+-@")) for row in csv.reader(text.splitlines(keepends=True)))
