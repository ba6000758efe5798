import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mixlang.common.errors import MixlangError
from mixlang.data.read import read_table
from mixlang.model_data.new_data import build_design
from tests.compiler.study import DATA, ROWS, check_source, draw_parameter_values, evaluate_argument

MODEL = check_source(
    "where z < 9; y[i] ~ N(mu[i], 1); x_c[i] = x[i] - mean(x); "
    'mu[i] = m[A[i]] + x_c + C + b * scale(z, by=A) + c * (home[i] == "p") + u[L[i]]; '
    "u[j] ~ N(v[site[j]] + g * uranium[j], t); v[.] ~ N(0, t); m[.], x_c, C, b, c, g, t ~ N(0, 1)"
)
VALUES = draw_parameter_values(MODEL)
FITTED = evaluate_argument(MODEL, VALUES)
NEW_DATA = DATA.drop(columns="y").head(3)


def build_new_design(data, model=MODEL, **options):
    return build_design(model, read_table(data), **options)


@settings(max_examples=25)
@given(st.lists(st.integers(0, ROWS - 1), min_size=1, max_size=8))
def test_a_row_does_not_depend_on_the_others(rows):
    design = build_new_design(DATA.drop(columns=["y", "site", "uranium"]).iloc[rows])
    assert_allclose(evaluate_argument(MODEL, VALUES, design=design), FITTED[rows])


@pytest.mark.parametrize("convert_label", [float, str, lambda label: f"{label}.0"])
def test_labels_match_by_value(convert_label):
    design = build_new_design(NEW_DATA.assign(L=NEW_DATA.L.map(convert_label).astype("category")))
    assert_allclose(evaluate_argument(MODEL, VALUES, design=design), FITTED[:3])


def test_a_derived_column_may_be_supplied():
    both = NEW_DATA.assign(x_c=NEW_DATA.x - DATA.x.mean())
    for data in (both, both.drop(columns="x")):
        assert_allclose(evaluate_argument(MODEL, VALUES, design=build_new_design(data)), FITTED[:3])


def test_where_never_applies():
    assert build_new_design(NEW_DATA.assign(z=50.0)).rows.size == 3


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (NEW_DATA.assign(x_c=0.0), {}, "disagree in row 1"),
        (NEW_DATA.drop(columns="x"), {}, "no column `x`"),
        (NEW_DATA, {"include_outcomes": True}, "no column `y`"),
        (NEW_DATA.assign(z=[1, None, 2]), {}, "`z` of the new data has no value in row 2"),
        (NEW_DATA.assign(L=99), {}, '`L` is "99" in row 1'),
        (NEW_DATA.assign(C="w"), {"allow_new_levels": True}, '`C` is "w" in row 1'),
        (NEW_DATA.assign(home="P"), {}, '`home` is "P" in row 1'),
        (NEW_DATA.assign(A="x"), {"allow_new_levels": True}, r"`mean\(z, by=A\)` is not known"),
        (NEW_DATA.assign(L=99, uranium=[1, 2, 3]), {"allow_new_levels": True}, "constant within each level"),
    ],
)
def test_invalid_new_data_is_rejected(data, options, message):
    with pytest.raises(MixlangError, match=message):
        build_new_design(data, **options)


def test_an_unpooled_vector_has_no_new_levels():
    with pytest.raises(MixlangError, match="`m` is not pooled"):
        build_new_design(
            {"A": ["x"]}, check_source("y[i] ~ N(m[A[i]], 1); m[.] ~ N(0, 1)"), allow_new_levels=True
        )


def test_new_levels_extend_their_dimension_and_its_parents():
    data = NEW_DATA.assign(L=[99, 10, 5], site=["east", "south", "west"], uranium=[0.5, 0.0, 0.25])
    design = build_new_design(data, allow_new_levels=True)
    listeners = design.dimensions["L"]
    assert listeners.labels == (*MODEL.design.dimensions["L"].labels, "5", "99")
    assert [listeners.labels[code] for code in design.rows.codes["L"]] == ["99", "10", "5"]
    assert listeners.axis_data.values["uranium"][-2:].tolist() == [0.25, 0.5]
    sites = design.dimensions["site"]
    assert [sites.labels[code] for code in listeners.axis_data.codes["site"][-2:]] == ["west", "east"]
    assert sites.axis_data.size == 4


def test_a_skipped_index_may_be_absent_unless_its_location_needs_it():
    model = check_source("y[i] ~ N(a + u[L[i]], 1); u[.] ~ N(0, t); a, t ~ N(0, 1)")
    for data in (NEW_DATA.drop(columns="L"), NEW_DATA.assign(L=99)):
        assert build_new_design(data, model, excluded_effects=["u"]).rows.codes["L"].tolist() == [0, 0, 0]
    with pytest.raises(MixlangError, match="no column `L`"):
        build_new_design(NEW_DATA.drop(columns="L"), excluded_effects=["u", "v"])


def test_censoring_flags_go_with_the_outcome():
    model = check_source("y[i] ~ Censored(N(a, 1), right=flag[i]); a ~ N(0, 1)")
    assert build_new_design({"other": [1]}, model).rows.values.keys() == {"flag"}
    assert_array_equal(build_new_design(DATA, model, include_outcomes=True).rows.values["flag"], DATA.flag)


def test_a_new_row_does_not_inherit_the_latent_value_of_its_number():
    model = check_source("y[i] ~ N(b * x[i] + e[row[i]], 1); e[.] ~ N(0, t); b, t ~ N(0, 1)")
    assert build_design(model, model.table.take(np.array([5, 2]))).rows.codes["row"].tolist() == [5, 2]
    assert build_new_design(DATA.iloc[[5, 2]], model, allow_new_levels=True).rows.codes["row"].min() == ROWS
