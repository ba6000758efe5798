"""What each way of writing a predictor computes, against the same thing in NumPy."""

import formulaic
import numpy as np
import pytest
from numpy.testing import assert_allclose

from mixlang.ir.contrasts import build_contrast_column
from mixlang.ir.expressions import Apply, Const, Data, Linear, Ref, Term
from tests.compiler.study import DATA, check_source, draw_parameter_values, evaluate_argument, evaluate_at

X, Z = DATA.x.to_numpy(), DATA.z.to_numpy()
A1 = np.where(DATA.A == "a", 1, -1)
C1, C2 = (1 * (level == DATA.C).to_numpy() - (DATA.C == "m").to_numpy() for level in "bg")


def check_normal_model(predictor, names, *others):
    model = check_source("; ".join([f"y[i] ~ N(mu[i], 1); mu[i] = {predictor}; {names} ~ N(0, 1)", *others]))
    return model, draw_parameter_values(model)


@pytest.mark.parametrize(
    ("predictor", "names", "expected"),
    [
        ("a + x + A", "a, x, A", lambda p: p["a"] + p["x"] * X + p["A1"] * A1),
        ("0 + x - z", "x, z", lambda p: p["x"] * X - p["z"] * Z),
        ("a + x + A + x:A", "a, x, A, A:x", lambda p: p["a"] + p["A1"] * A1 + (p["x"] + p["x:A1"] * A1) * X),
        ("a + (x + x:A) * x[i]", "a, x, x:A", lambda p: p["a"] + (p["x"] + p["x:A1"] * A1) * X),
        ("a + (X + X:A) * x[i]", "a, X, X:A", lambda p: p["a"] + (p["X"] + p["X:A1"] * A1) * X),
        ("(b + A) * x[i] / 2 + z[i]", "b, A", lambda p: (p["b"] + p["A1"] * A1) * X / 2 + Z),
        ("exp(a + z) * z[i]", "a, z", lambda p: np.exp(p["a"] + p["z"] * Z) * Z),
        ("log(abs(a)) + a + C", "a, C", lambda p: np.log(abs(p["a"])) + p["a"] + p["C1"] * C1 + p["C2"] * C2),
        ("-(a - b * x[i]) / (2 + exp(c))", "a, b, c", lambda p: (p["b"] * X - p["a"]) / (2 + np.exp(p["c"]))),
        ("x[i] / a / (b / z[i])", "a, b", lambda p: X * Z / p["a"] / p["b"]),
        ('ifelse(A[i] == "a", a, b * x[i])', "a, b", lambda p: np.where(A1 > 0, p["a"], p["b"] * X)),
        ("b * scale(x)", "b", lambda p: p["b"] * (X - X.mean()) / X.std(ddof=1)),
        ("b * row[i] + median(x * z)", "b", lambda p: p["b"] * np.arange(1, 73) + np.median(X * Z)),
    ],
)
def test_predictor_matches_direct_computation(predictor, names, expected):
    model, values = check_normal_model(predictor, names)
    assert_allclose(evaluate_argument(model, values), expected(values))


@pytest.mark.parametrize("function", ["mean", "sd", "median", "min", "max", "sum"])
def test_reductions_by_group_match_pandas(function):
    model, values = check_normal_model(f"b * {function}(x, by=[L, A])", "b", "where L != 2")
    kept = DATA[DATA.L != 2]
    expected = kept.groupby(["L", "A"]).x.transform({"sd": "std"}.get(function, function))
    assert_allclose(evaluate_argument(model, values), values["b"] * expected)


@pytest.mark.parametrize(
    ("coding", "formulaic_coding"),
    [
        ("sum", "sum"),
        ("treatment", "treatment"),
        ("helmert", "helmert"),
        ("successive", "diff"),
        ("poly", "poly"),
    ],
)
def test_coded_columns_match_formulaic(coding, formulaic_coding):
    model, _ = check_normal_model(
        "a + home + C + home:C", "a, home, C, home:C", f"factor home coding({coding})"
    )
    terms = model.likelihoods[0].distribution.args["mu"].terms[1:]
    ours = np.array([model.design.rows.values[term.column.key] for term in terms]).T
    home, other = f"C(home, contr.{formulaic_coding})", "C(kind, contr.sum)"
    matrix = formulaic.model_matrix(f"{home} * {other}", DATA.rename(columns={"C": "kind"}))
    assert_allclose(ours, matrix.to_numpy()[:, 1:], atol=1e-12)


def test_half_coding_and_long_polynomials():
    assert build_contrast_column("half", 2, 0).tolist() == [0.5, -0.5]
    matrix = np.array([build_contrast_column("poly", 60, k) for k in range(59)])
    assert_allclose(matrix @ matrix.T, np.eye(59), atol=1e-10)
    assert_allclose(matrix.sum(axis=1), 0, atol=1e-10)


def test_coded_names_and_descriptions():
    model, _ = check_normal_model(
        "a + C", "a, C", 'factor C levels("m", "unseen", "b", "g") coding(treatment)'
    )
    assert [(p.name, p.description) for p in model.parameters.values()][1:] == [
        ("Cb", "C = b vs m"),
        ("Cg", "C = g vs m"),
    ]


def test_a_coded_name_may_have_its_own_prior_and_appear_in_definitions():
    model, _ = check_normal_model("a + C", "a, C", "C2 ~ N(5, 2)", "last = -(C1 + C2)")
    assert [prior.distribution.args["mu"] for prior in model.priors] == [Const(0), Const(0), Const(5)]
    assert model.derived[0].expr == Linear((Term(Ref("C1"), Const(-1)), Term(Ref("C2"), Const(-1))))


def test_a_suffix_names_the_column_in_its_own_predictor():
    model = check_source(
        "y[i] ~ N(0, sigma[i]); log(sigma[i]) = Intercept_sigma + A_sigma + rest[i]; "
        "rest[i] = L_sigma[L[i]] + A_sigma:L[L[i]]; "
        "Intercept_sigma, A_sigma, tau ~ N(0, 1); L_sigma[.], A_sigma:L[.] ~ N(0, tau)"
    )
    p = draw_parameter_values(model)
    varying = evaluate_at(model, p, "L_sigma", DATA.L) + evaluate_at(model, p, "A1_sigma:L", DATA.L) * A1
    assert_allclose(
        np.log(evaluate_argument(model, p, "sd")), p["Intercept_sigma"] + p["A1_sigma"] * A1 + varying
    )


def test_derived_columns_are_terms():
    model, p = check_normal_model(
        "a + x_c + size + high",
        "a, x_c, size, high",
        'x_c[i] = x[i] - mean(x); size[i] = ifelse(z[i] > 0, "big", "small"); high[i] = k[i] > 3',
        "factor high coding(treatment)",
    )
    expected = p["a"] + p["x_c"] * (X - X.mean()) + p["size1"] * np.sign(Z) + p["high1"] * (DATA.k > 3)
    assert_allclose(evaluate_argument(model, p), expected)


def test_cells_and_indicators_replace_marginal_terms():
    model, p = check_normal_model("m[A[i]] + C + A:C", "m[.], C, A:C")
    expected = (
        evaluate_at(model, p, "m", DATA.A)
        + (p["C1"] + p["A1:C1"] * A1) * C1
        + (p["C2"] + p["A1:C2"] * A1) * C2
    )
    assert_allclose(evaluate_argument(model, p), expected)
    model, p = check_normal_model("0 + Aa + Ac + C", "Aa, Ac, C", 'Aa[i] = A[i] == "a"; Ac[i] = A[i] == "c"')
    assert_allclose(
        evaluate_argument(model, p), np.where(A1 > 0, p["Aa"], p["Ac"]) + p["C1"] * C1 + p["C2"] * C2
    )


def test_indices_are_labels_in_pairs_and_unions():
    model, p = check_normal_model('s[home[i]] - s[away[i]] + g[A[i], L[i]] - g["a", 10]', "s[.], g[.]")
    assert model.design.dimensions["away|home"].labels == tuple("pqrst")
    pairs = DATA.A + ":" + DATA.L.astype(str)
    assert len(p["g"]) == pairs.nunique()
    expected = (
        evaluate_at(model, p, "s", DATA.home)
        - evaluate_at(model, p, "s", DATA.away)
        + evaluate_at(model, p, "g", pairs)
    )
    assert_allclose(evaluate_argument(model, p), expected - evaluate_at(model, p, "g", ["a:10"]))


def test_label_pairs_with_colons_are_distinct():
    data = {"y": [1, 2], "g": ["a:b", "a"], "h": ["c", "b:c"]}
    assert (
        len(
            set(
                check_source("y[i] ~ N(u[g[i], h[i]], 1); u[.] ~ N(0, 1)", data)
                .design.dimensions["g:h"]
                .labels
            )
        )
        == 2
    )


def test_linear_parts_are_multiplied_out():
    model, _ = check_normal_model("(b + tau * v[L[i]]) * x[i] + 3", "b, v[.]", "tau ~ Exp(1)")
    terms = (Term(Ref("b"), Data("x")), Term(Ref("v", "L"), Data("x"), Ref("tau")))
    assert model.likelihoods[0].distribution.args["mu"] == Linear(terms, Const(3))
    model = check_source("flag[i] ~ Bernoulli(p[i]); cloglog(p[i]) = a + x; a, x ~ N(0, 1)")
    linear = Linear((Term(Ref("a")), Term(Ref("x"), Data("x"))))
    assert model.likelihoods[0].distribution.args["p"] == Apply("inv_cloglog", (linear,))
