"""Elided terms, priors on numbered names and restated equations translate like their explicit forms."""

import numpy as np
import pytest

import mixlang
from tests.latex.twins import load_twins, simulate_data


def translate_latex(latex):
    bound = "K = 3\n" if "K" in latex else ""
    return mixlang.Model.from_latex(f"{bound}$$ {latex} $$").source.removeprefix(bound)


PREDICTOR = r"m = \beta_0 + \beta_1 x + \beta_2 z \\ "
STACK = r"(u_j, v_j) \sim N"
MATRIX = r"\begin{pmatrix} a & c \\ c & b \end{pmatrix}"


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        (r"m = \sum^{2}_{k=1} b_k x_k", "m = b_1 x_1 + b_2 x_2"),
        (r"m = \sum_{k=2}^K b_k", "m = b_2 + b_3"),
        (r"m = a + b_1 x_{i1} + \dots + b_3 x_{i3} - c", "m = a + b_1 x_{i1} + b_2 x_{i2} + b_3 x_{i3} - c"),
        (r"m = b_1 x^1 + \cdots + b_K x^K", "m = b_1 x^1 + b_2 x^2 + b_3 x^3"),
        (PREDICTOR + r"\beta_k \sim N(0, 1)", PREDICTOR + r"\beta_1, \beta_2 \sim N(0, 1)"),
        (PREDICTOR + r"\beta_k \sim N(0, 1), k = 0, 1", PREDICTOR + r"\beta_0, \beta_1 \sim N(0, 1)"),
        (
            PREDICTOR + r"\beta_1 \sim N(0, 2) \\ \beta_k \sim N(0, 1)",
            PREDICTOR + r"\beta_1 \sim N(0, 2) \\ \beta_2 \sim N(0, 1)",
        ),
        (r"m &= a (b + c) \\ &= a b + a c", "m = a (b + c)"),
        (r"\text{logit}(p) = \log\frac{p}{1 - p} = a", r"\text{logit}(p) = a"),
        (
            r"y_i \sim \text{Bern}(p_i) \\ p_i = \Pr(y_i = 1) = \Phi(a)",
            r"y_i \sim \text{Bern}(p_i) \\ p_i = \Phi(a)",
        ),
        (r"\log\frac{P(y_i = 1)}{P(y_i = 0)} = a", r"\text{logit}(P(y_i = 1)) = a"),
        (r"y \sim N(m, s) \\ m = a + b x", r"y_i \sim N(m, s) \\ m = a + b x"),
        (r"y = a + b x + u \\ u \sim N(0, s)", r"y_i = a + b x + u_i \\ u_i \sim N(0, s)"),
        (r"m = a + b \ \ \ (2)", "m = a + b"),
        (r"m = a + b \;\; (2) + c", "m = a + b (2) + c"),
        (r"m = a & \text{(Achsenabschnitt)}", "m = a"),
        (r"a \sim N(0, 1) \;\; \text{T}[0, 1]", r"a \sim N(0, 1) \text{T}[0, 1]"),
        (rf"{STACK}(0, \Omega = {MATRIX})", f"{STACK}(0, {MATRIX})"),
        (rf"{STACK}(0, G) : G = {MATRIX}", rf"{STACK}(0, G) \\ G = {MATRIX}"),
        (
            r"y_n \sim N(u_{subj[n]}, 1) \\ u_i \sim N(0, 1)",
            r"y_n \sim N(u_{subj[n]}, 1) \\ u_{subj} \sim N(0, 1)",
        ),
    ],
)
def test_abbreviation_equals_explicit_form(printed, expected):
    assert translate_latex(printed) == translate_latex(expected)


@pytest.mark.parametrize(
    ("latex", "message"),
    [
        (r"m = b_1 x_1 + \dots + b_p x_p", "bounds are known"),
        (r"m = b_1 x_1 + \dots + b_3 z_3", "one index"),
        (r"m = b_1 x_1 + \dots + b_3 x_4", "one index"),
        (r"m = a - b_1 + \dots + b_3", "not expected"),
        (r"m = a + \langle x \rangle", "Angle brackets"),
        (r"m = \langle x, b \rangle", "Angle brackets"),
        (r"m = a + b \\ a = c + d \\ m = c + b", "differ after substitution"),
        (r"a = b = 1", "differ after substitution"),
        (r"m \sim N(0, 1) \\ = a", "chain"),
        (r"m = u_{g[i],1} + u_{h[i],2} \\ (u_1, u_2) \sim N(0, \Sigma)", "both `g` and `h`"),
    ],
)
def test_abbreviation_without_one_reading_is_rejected(latex, message):
    with pytest.raises(mixlang.MixlangError, match=message):
        translate_latex(latex)


def test_markdown_around_a_display_is_skipped():
    text = "> **Model #1** (simulated):\n> $$m = a$$\n>\n<div>\\[ a = b + c \\]</div>"
    assert mixlang.Model.from_latex(text).source == translate_latex(r"m = a \\ a = b + c")


def test_quotation_mark_inside_a_display_is_not_a_comparison():
    with pytest.raises(mixlang.MixlangError, match="outside the mathematics"):
        mixlang.Model.from_latex("> $$m = a\n> + b$$")


def test_column_value_without_an_entry_is_rejected():
    model = mixlang.Model.from_latex(load_twins()["column_selects_the_entry_of_a_stack"].latex)
    with pytest.raises(mixlang.MixlangError, match="not among its declared levels"):
        model.check(simulate_data().assign(arm=np.arange(48) // 16 + 1))


@pytest.mark.parametrize("seed", range(10))
def test_combined_form_is_dropped_only_if_it_has_every_term(seed):
    rng = np.random.default_rng(seed)
    levels, terms = [], []
    for index in range(rng.integers(2, 5)):
        summands = [f"g_{{{index}{number}}} w_{number}" for number in range(rng.integers(1, 4))]
        levels.append(f"b_{index} = {' + '.join(summands)}")
        terms += [f"x_{index} {summand}" for summand in summands]
    first_level = " + ".join(f"b_{index} x_{index}" for index in range(len(levels)))
    latex = r" \\ ".join([f"m = {first_level}", *levels])
    terms = list(rng.permutation(terms))
    assert translate_latex(rf"{latex} \\ m = {' + '.join(terms)}") == translate_latex(latex)
    with pytest.raises(mixlang.MixlangError, match="differ after substitution"):
        translate_latex(rf"{latex} \\ m = {' + '.join(terms[1:])}")
