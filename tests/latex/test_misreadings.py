"""Input that resembles another form translates as printed, or is rejected with the cause."""

import pytest

import mixlang


def translate_latex(latex):
    return mixlang.Model.from_latex(f"$$ {latex} $$").source


def format_terms(values):
    return " + ".join(r"\dots" if value is ... else rf"\beta_{value} x_i^{value}" for value in values)


SLOPES = r"m = \beta_1 x + \beta_2 z \\ "
ENTRIES = r"m_i = u_{g[i],%d} + u_{g[i],%d} z_i \\ "


@pytest.mark.parametrize("statement", ["m = a + b x_i", r"m = \log(x)", r"a \sim N(0, 1)", "m = a + b,"])
@pytest.mark.parametrize(
    "number",
    ["    (3)", "\t(2.1)", "   (2a).", r"   \left(3\right)", r"\quad (A1)", r"\qquad\qquad (2a)", "& (A.1)"],
)
def test_equation_number_is_skipped(statement, number):
    assert translate_latex(statement + number) == translate_latex(statement)


def test_equation_numbers_are_skipped_in_lines_without_delimiters():
    source = mixlang.Model.from_latex("\\mu_i = a + b x_i     (3)\n\\nu = c     (4)").source
    assert source == "mu_i = a + b * x_i\nnu = c\n"


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        (r"m = a   (1), \quad a = c   (2)", r"m = a \\ a = c"),
        (r"a \sim \text{Exponential}    (1)", r"a \sim \text{Exponential}(1)"),
        (r"m = \log   (2) \\ a = \log_{10} (2)", r"m = \log(2) \\ a = \log_{10}(2)"),
        (r"m = \text{logit}^{-1}   (2)", r"m = \text{logit}^{-1}(2)"),
        (r"m = a +    (2)", "m = a + 2"),
        (r"m = \beta (A1)", r"m = \beta \cdot A1"),
        ("m = " + format_terms([1, 3, ..., 7]), "m = " + format_terms([1, 3, 5, 7])),
        ("m = " + format_terms([1, 2, ..., 4]), "m = " + format_terms([1, 2, 3, 4])),
        (r"m = b_1 x + b_3 x^3 + \dots + b_7 x^7", "m = b_1 x + b_3 x^3 + b_5 x^5 + b_7 x^7"),
        (r"m = b_0 + b_1 x_{1i} + \dots + b_3 x_{3i}", "m = b_0 + b_1 x_{1i} + b_2 x_{2i} + b_3 x_{3i}"),
        (r"m = \sum_{h=0}^{1} b_h x_i^h", "m = b_0 x_i^{0.0} + b_1 x_i^1"),
        (r"m = b_0 x^0 + \dots + b_2 x^2", "m = b_0 x^{0.0} + b_1 x^1 + b_2 x^2"),
        (
            SLOPES + r"\beta_h \sim N(0, 2^{-h})",
            SLOPES + r"\beta_1 \sim N(0, 2^{-1}) \\ \beta_2 \sim N(0, 2^{-2})",
        ),
        (r"m = a + \beta_1|x_i| - c|z - 1|", r"m = a + \beta_1 \cdot |x_i| - c \cdot |z - 1|"),
        (
            SLOPES + r"\beta_h \sim N(0, \text{sd} = \tau^h)",
            SLOPES + r"\beta_1 \sim N(0, \text{sd} = \tau^1) \\ \beta_2 \sim N(0, \text{sd} = \tau^2)",
        ),
        (r"m = \log|x|", r"m = \log(|x|)"),
    ],
)
def test_printed_form_equals_explicit_form(printed, expected):
    assert translate_latex(printed) == translate_latex(expected)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("is_named", [False, True])
def test_every_entry_of_a_stack_has_its_group(first, is_named):
    numbers = first, first + 1
    stack = r"\mathbf{u}_j" if is_named else rf"(u_{{j,{first}}}, u_{{j,{first + 1}}})^\top"
    source = translate_latex(ENTRIES % numbers + stack + r" \sim \text{MVNormal}(0, \Sigma)")
    assert f"[u_{first}_g, u_{first + 1}_g] ~" in source


@pytest.mark.parametrize(
    ("latex", "message"),
    [
        ("m = b x_i (3)", "an equation number, and a factor"),
        (r"m = b x_i\;(2a) \\ b = c", "two readings"),
        (r"m = b x_i \, (2)", "an equation number, and a factor"),
        ("m = b    (A1)", "an equation number, and a factor"),
        ("m = " + format_terms([1, 3, ..., 8]), "not evenly spaced"),
        ("m = " + format_terms([1, 2, 4, ..., 8]), "not evenly spaced"),
        ("m = " + format_terms([1, ..., 5, 7]), "not evenly spaced"),
        (r"m = \beta_0 + " + format_terms([2, ..., 6]), "not evenly spaced"),
        (SLOPES + r"\beta_h \sim N(0, h) \\ h = 2", "the index of this prior"),
        (SLOPES + r"\beta_h \sim N(0, \tau^h)", "a scale, and a variance"),
        (r"m = b_1 x - b_3 x^3 + b_5 x^5 + \dots + b_9 x^9", "not evenly spaced"),
        (r"\beta_1, \beta_3, \dots, \beta_7 \sim N(0, 1)", "not consecutive"),
        (SLOPES + r"\beta_k \sim N(0, 1), k = 1, 3, \dots, 7", "must be consecutive"),
        ("m = |a + b|x| + c|", "not expected"),
    ],
)
def test_form_with_two_readings_is_rejected(latex, message):
    with pytest.raises(mixlang.MixlangError, match=message):
        translate_latex(latex)


@pytest.mark.parametrize(
    "line",
    [
        "### Constraint: $a>0$",
        r"## Level 2: \(a = b + c\)",
        r"# $$a \sim N(0, 1)$$",
        r"Model #2 has $a \sim N(0, 1)$",
        "**Null model (a = 0)**",
    ],
)
def test_relation_in_a_heading_is_rejected(line):
    with pytest.raises(mixlang.MixlangError, match="two readings: a part of the model"):
        mixlang.Model.from_latex(f"$$m = a$$\n{line}")


@pytest.mark.parametrize("line", [r"### Prior of $\alpha$", "**Priors (sd = 1)**", "# d$y = d$x"])
def test_heading_without_a_statement_is_skipped(line):
    assert mixlang.Model.from_latex(f"$$m = a$$\n{line}").source == "m = a\n"
