"""Summations, log variances and other printed forms expand like their explicit equivalents."""

import numpy as np
import pandas as pd
import pytest

import mixlang


def expand_latex(latex):
    """Return the expansion of `latex` against simulated data."""
    rows = np.arange(24)
    values = np.random.default_rng(1).normal(size=(4, len(rows)))
    data = pd.DataFrame(dict(zip(("Y", "x1", "x2", "z"), values, strict=True)))
    data = data.assign(school=rows % 4, area=rows % 3, count=rows % 5)
    model = mixlang.Model.from_latex(f"$$ {latex} $$\nindex j = school\nindex k = area")
    return str(model.expand(data))


def translate_latex(latex):
    return mixlang.Model.from_latex(f"$$ {latex} $$").source


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        (
            r"a + \sum_{h=1}^{2} \gamma_{h0} x_{hij} + u_j",
            r"a + \gamma_{10} x_{1ij} + \gamma_{20} x_{2ij} + u_j",
        ),
        (r"\sum_{q=1}^2 \gamma_{0q} x_{ijq} - c", r"\gamma_{01} x_{ij1} + \gamma_{02} x_{ij2} - c"),
        (r"a - \sum_{p=1}^{2} \beta_p x_i^p", r"a - (\beta_1 x_i^1 + \beta_2 x_i^2)"),
        (r"c \sum_{h=0}^{1} (a_h + b_h)", r"c ((a_0 + b_0) + (a_1 + b_1))"),
        (r"\sum_{h=1}^{2} a_h z_{school}", r"a_1 z_{school} + a_2 z_{school}"),
        (r"\beta_2(\operatorname{x\texttt{\^{}}2})", r"\beta_2 x^2"),
    ],
)
def test_expression_equals_explicit_form(printed, expected):
    assert translate_latex(f"m = {printed}") == translate_latex(f"m = {expected}")


@pytest.mark.parametrize(
    ("latex", "message"),
    [
        (r"\sum_{h=1}^{p} a_h", "integer bounds"),
        (r"\sum_h a_h", "integer bounds"),
        (r"\sum_{h=1}^{21} a_h", "integer bounds"),
        (r"\sum_{h=2}^{1} a_h", "integer bounds"),
        (r"\sum_{h=1}^{2} a_h + b_h", "outside its summand"),
        (r"\sum_{h=1}^{2} a", "no subscript"),
        (r"\sum_{h=1}^{2}", "no subscript"),
        (r"\sum_{h=1}^{2} \sum_{q=1}^{2} a_{hq}", "Nested"),
    ],
)
def test_invalid_summation_is_rejected(latex, message):
    with pytest.raises(mixlang.MixlangError, match=message):
        translate_latex(f"m = {latex}")


def test_ln_is_a_link():
    expansion = expand_latex(r"\text{count}_{ij} \sim \text{Poisson}(L_{ij}) \\ \ln(L_{ij}) = a + b z_{ij}")
    assert "log(L[i]) = a + b * z[i]" in expansion


def test_log_variance_defines_the_standard_deviation():
    expansion = expand_latex(
        r"Y_{ij} = m + r_{ij} \\ r_{ij} \sim N(0, \sigma^2_{ij}) \\ \ln(\sigma^2_{ij}) = a + b z_{ij}"
    )
    assert "sd=sigma[i]" in expansion
    assert "log(sigma[i]) = (a + b * z[i]) / 2" in expansion


def test_residual_may_omit_a_crossed_index():
    template = r"Y_{i(j,k)} = m + U_j + W_k + R_{%s} \\ "
    template += r"U_j \sim N(0, a^2), W_k \sim N(0, b^2), R_{%s} \sim N(0, s^2)"
    assert expand_latex(template % ("ij", "ij")) == expand_latex(template % ("ijk", "ijk"))


@pytest.mark.parametrize(
    ("outcome", "term"), [("Y_{tij}", "r_{ij}"), ("Y_{ijk}", "r_{j}"), ("Y_{ijk}", "u_{ij}")]
)
def test_group_effect_is_not_a_residual(outcome, term):
    with pytest.raises(mixlang.MixlangError):
        expand_latex(rf"{outcome} = m + {term} \\ {term} \sim N(0, s^2)")


@pytest.mark.parametrize(
    ("latex", "expected"),
    [
        (r"m_{[i]} = a + b \\ a_{[i]} = c \cdot z_{[i]}", "m[i] = a[i] + b"),
        (r"m_{[i]} = a + b \\ a_{[i]} = c \cdot z_{[i]} \\ a \sim N(0, 1)", "m[i] = a + b"),
        (r"m_{[i]} = a + a_{[i]} \\ a_{[i]} = c \cdot z_{[i]}", "m[i] = a + a[i]"),
        (r"m_{[i]} = a + b \\ a_{[i]} = \log(z_{[i]})", "m[i] = a + b"),
        (r"m_{[i]} = m + z_{[i]}", "m[i] = m + z[i]"),
    ],
)
def test_bare_name_is_indexed_only_if_its_row_definition_is_unused(latex, expected):
    assert translate_latex(latex).splitlines()[0] == expected


def test_summation_over_a_group_index_is_rejected():
    model = r"Y_{ij} \sim N(m + \sum_{j=1}^{4} u_j, s^2) \\ u_j \sim N(0, t^2)"
    data = pd.DataFrame({"Y": np.arange(8.0), "school": np.arange(8) % 4})
    with pytest.raises(mixlang.MixlangError):
        mixlang.Model.from_latex(f"$$ {model} $$\nindex j = school").expand(data, default_priors=True).check(
            data
        )
