"""The rows that the argument `data` selects, against pandas, on simulated data."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mixlang
from tests.formulas.r_calls.simulated import simulate_table

TABLE = simulate_table()
TABLE.loc[3:9, "x2"] = np.nan
TABLE.loc[20:24, "B"] = None
IS_COMPLETE = TABLE.notna().all(axis=1)
IS_EXCLUDED = (TABLE.g == "s1") & (TABLE.time > 50)


def read_outcomes(data, preamble=""):
    model = mixlang.from_r(f"{preamble}\nlmer(y ~ x1 + (1 | g), data = {data})", TABLE)
    checked = model.build_checked_model()
    return checked.design.rows.values["y"]


@pytest.mark.parametrize(
    ("data", "expected_rows"),
    [
        ("na.omit(d)", IS_COMPLETE),
        ("d[complete.cases(d), ]", IS_COMPLETE),
        ("d %>% drop_na(B) %>% droplevels", TABLE.B.notna()),
        ("d |> select(y, x1, g, x2) |> na.omit()", TABLE.x2.notna()),
        ("d %>% select(-x2) %>% drop_na()", TABLE.B.notna()),
        ("d %>% filter(., !is.na(x2) & A == 'a')", TABLE.x2.notna() & (TABLE.A == "a")),
        ("d[!is.na(d$B), ]", TABLE.B.notna()),
        ("d, subset = !is.na(x2)", TABLE.x2.notna()),
        ("d[x2 > 0]", TABLE.x2 > 0),
        ("d[-which(d$g == 's1' & d$time > 50), ]", ~IS_EXCLUDED),
        ("d[keep, ]", ~IS_EXCLUDED),
        ("d[-7, ]", TABLE.time != 6),
        ("d[-c(9, 1:3, 9), ]", ~TABLE.time.isin([0, 1, 2, 8])),
        ("subset(d[c(2, 5:100), ], x1 > 0)", TABLE.time.isin([1, *range(4, 100)]) & (TABLE.x1 > 0)),
        ("d, subset = -(11:240)", TABLE.time < 10),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_selected_rows_are_those_of_r(data, expected_rows):
    preamble = "excluded = d$g == 's1' & d$time > 50\nkeep = !excluded"

    assert_array_equal(read_outcomes(data, preamble), TABLE.y[expected_rows])


@pytest.mark.parametrize(
    ("preamble", "data"),
    [
        ("keep <- d$x3 > 0\nd$x3 <- -d$x3", "d[keep, ]"),
        ("keep <- d$x3 > 0\nd[, x3 := -x3]", "d[keep, ]"),
        ("keep <- d$x3 > 0\nd <- d[order(d$y), ]", "d[keep, ]"),
        ("keep <- x3 > 0", "d[keep, ]"),
        ("keep <- other$x3 > 0", "d[keep, ]"),
        ("", "d[keep, ]"),
        ("", "d[1:10]"),
        ("", "subset(d, x1 > 0)[-c(1, 2), ]"),
        ("", "d %>% select(y = y2, x1, g)"),
        ("", "d %>% mutate(y = y2)"),
    ],
)
def test_selection_that_depends_on_unrun_code_is_rejected(preamble, data):
    with pytest.raises(mixlang.MixlangError, match="argument `data` is code"):
        read_outcomes(data, preamble)


def test_row_numbers_apply_when_the_equations_read_the_data_again():
    source = mixlang.from_r("lmer(y ~ x1 + (1 | g), d[-c(1, 5), ])", TABLE).source
    checked = mixlang.Model(source).build_checked_model(TABLE)
    assert_array_equal(checked.design.rows.values["y"], TABLE.y.drop([0, 4]))


def test_row_numbers_are_never_confused_with_a_column_called_row():
    with pytest.raises(mixlang.MixlangError, match="with a column `row`"):
        mixlang.from_r("brm(y ~ x1, d[-1, ])", TABLE.assign(row=TABLE.n))
    with pytest.raises(mixlang.MixlangError, match="no column `row`"):
        read_outcomes("subset(d, row > 3)")
    assert_array_equal(read_outcomes("d[-1, ]", "row <- 3"), TABLE.y[1:])


@pytest.mark.parametrize("index", ["c(2, 1)", "c(1, 1)", "c(-1, 2)", "0:5"])
def test_row_numbers_that_repeat_or_reorder_rows_are_rejected(index):
    with pytest.raises(mixlang.MixlangError, match="all negative, or positive and increasing"):
        read_outcomes(f"d[{index}, ]")


@pytest.mark.parametrize(
    ("function", "expected"), [("round", np.round), ("ceiling", np.ceil)], ids=["round", "ceiling"]
)
def test_rounding_is_that_of_r(function, expected):
    values = np.arange(-30, 31) / 4
    checked = mixlang.formula(f"y ~ {function}(x)", {"y": np.sin(values), "x": values}).build_checked_model()

    (actual,) = (column for name, column in checked.design.rows.values.items() if name not in ("x", "y"))
    assert_array_equal(actual, expected(values))


@pytest.mark.parametrize(
    "data",
    ["d %>% filter(time > 5) %>% filter(x1 > mean(x1))", "subset(d, !is.na(x2) & x2 > median(x2))"],
)
def test_a_summary_of_filtered_or_incomplete_rows_is_rejected(data):
    with pytest.raises(mixlang.MixlangError, match="must precede other conditions"):
        read_outcomes(data)


def test_summaries_in_a_formula_include_the_dropped_rows():
    model = mixlang.from_r("lmer(y ~ I((x1 - mean(x1)) / sd(x1)) + x2 + (1 | g), d)", TABLE)
    expected = ((TABLE.x1 - TABLE.x1.mean()) / TABLE.x1.std())[TABLE.x2.notna()]
    columns = model.build_checked_model().design.rows.values.values()
    assert any(np.allclose(column, expected, rtol=1e-12) for column in columns)


@pytest.mark.parametrize(
    "term", ["poly(x1, 3)", "poly(x1, 2, raw = TRUE)", "ns(x1, 3)", "bs(x1)", "bs(x1, 5)"]
)
def test_a_basis_includes_the_dropped_rows(term):
    def list_columns(formula):
        model = mixlang.from_r(f"lmer({formula} + (1 | g), d)", TABLE)
        values = model.build_checked_model().design.rows.values
        return np.column_stack([column for name, column in values.items() if "x1" in name])

    expected = list_columns(f"y ~ {term}")[TABLE.x2.notna()]
    assert len(expected) < len(TABLE)
    np.testing.assert_allclose(list_columns(f"y ~ {term} + x2"), expected, atol=1e-12)


def test_droplevels_resets_contrasts_and_renumbers_levels():
    table = TABLE.assign(F=np.resize(["a", "b", "c"], len(TABLE)))
    preamble = "d$F <- factor(d$F); contrasts(d$F) <- contr.sum(3)\n"
    source = mixlang.from_r(preamble + "lmer(y ~ F + (1 | g), droplevels(d))", table).source
    assert "coding(treatment)" in source
    for data, c_number in (('droplevels(subset(d, F != "b"))', 2), ('subset(droplevels(d), F != "b")', 3)):
        model = mixlang.from_r(f"{preamble}lmer(y ~ as.numeric(F) + (1 | g), {data})", table)
        columns = model.build_checked_model().design.rows.values.values()
        assert {1, c_number} in [set(column) for column in columns]
