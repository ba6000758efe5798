from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from latex2mathml.converter import convert

from mixlang.syntax.latex import format_latex_equations, format_latex_expression, format_latex_program
from mixlang.syntax.parser import parse_expression, parse_program
from tests.syntax.trees import programs


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("N(mu[i], σ)", r"\mathcal{N}(\mu_{i}, \sigma)"),
        ("sigma_A:L", r"\sigma_{A{:}L}"),
        ("A:L[L[i]]", r"A{:}L_{L[i]}"),
        ("b0 + beta_x[j]", r"b_{0} + \beta_{x,j}"),
        ("a_bar", r"\bar{a}"),
        ("mom_iq", r"\text{mom}{\_}\text{iq}"),
        ("(a + b) / sqrt(c)", r"\frac{a + b}{\sqrt{c}}"),
        ("(a + b)^2 * -c", r"{(a + b)}^{2} \cdot (-c)"),
        ("a - (b - c)", "a - (b - c)"),
        ("b * (x > 1)", r"b \cdot \mathbf{1}\left[x > 1\right]"),
        ("1e-6", r"1 \times 10^{-6}"),
        ("N+(0, 1)", r"\mathcal{N}^{+}(0, 1)"),
        (r"`\input{x}`", r"{\backslash}\text{input}{\{}\text{x}{\}}"),
    ],
)
def test_typesetting(text, latex):
    assert format_latex_expression(parse_expression(text)) == latex


def test_a_model_is_one_aligned_block_of_its_equations():
    latex = format_latex_program(parse_program('data "a.csv"\ny[i] ~ t(nu, m, 1)\nm = 2'))
    assert latex == "\\begin{aligned}\ny_{i} &\\sim t(\\nu, m, 1) \\\\\nm &= 2\n\\end{aligned}"


def test_a_long_sum_is_broken_and_loses_no_term():
    first, *rest = format_latex_equations(parse_program("m = " + " + ".join(["x"] * 60)))
    assert rest
    assert all(line[:2] == ("", "") and line.right.startswith("{} +") for line in rest)
    assert "".join(line.right for line in (first, *rest)).count("x") == 60


@pytest.mark.parametrize("name", ["<b>x</b>", "50%_a", "=1+1", "[red]", "&lt;", "a#$b"])
def test_names_stay_text_in_mathml(name):
    root = ElementTree.fromstring(convert(format_latex_expression(parse_expression(f"`{name}`"))))
    assert "".join(root.itertext()) == name


@settings(max_examples=50)
@given(programs)
def test_every_model_converts_to_well_formed_mathml(program):
    for line in format_latex_equations(program):
        assert ElementTree.fromstring(convert(" ".join(line))).tag.endswith("math")
