"""The shortcut for columns of words must agree with the full detection of a column's type."""

import random

import pandas as pd

from mixlang.data.read import read_table
from mixlang.data.readers import dataframes

CELLS = ["a", "B2", "g10", "g9", "NA", "null", "nan", "Inf", "infant", "true", "FALSE", "May 3, 2020", "may"]
CELLS += ["Err:502", "#N/A", "e5", "x ", " x", "é", "e\u0301", "1", "2.5", "", None]


def describe_column(cells):
    column = read_table(pd.DataFrame({"x": pd.Series(cells, dtype="str")})).columns["x"]
    labels = column.to_categorical()
    return type(column), labels.levels, labels.codes.tolist()


def test_shortcut_does_not_change_any_column(monkeypatch):
    rng = random.Random(1)
    columns = [rng.choices(rng.sample(CELLS, rng.randint(1, 3)), k=6) for _ in range(300)]
    actual = list(map(describe_column, columns))
    monkeypatch.setattr(dataframes, "read_word_labels", lambda cells: None)
    assert actual == list(map(describe_column, columns))
