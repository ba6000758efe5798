import pytest
from hypothesis import given, settings

from mixlang.syntax.parser import parse_expression, parse_program
from mixlang.syntax.printer import LINE_WIDTH, format_expression, format_program
from tests.syntax.trees import programs


@settings(max_examples=150)
@given(programs)
def test_printing_then_parsing_is_the_identity(program):
    assert parse_program(format_program(program)) == program


@pytest.mark.parametrize(
    "text",
    [
        "a - (b - c)",
        "(a + b) + c",
        "a / (b * c)",
        "(-a)^2",
        "-a^2",
        "(a^b)^c",
        "a^-b",
        "(a < b) == c",
        "not (-a)",
        "(a or b) and not c",
        "N+(0, 1)",
        "N + (a + b)",
        "`Divorce SE`[i] * 1e-6",
        "N(0, sd=2) T[, 3]",
    ],
)
def test_only_the_needed_brackets_are_printed(text):
    assert format_expression(parse_expression(text)) == text


@pytest.mark.parametrize("text", ['(G[i] == "f") ~ Bernoulli(p)\n', "y ~ `N` + (a + b)\n", "where -x > 1\n"])
def test_statements_print_as_written(text):
    assert format_program(parse_program(text)) == text


def test_a_long_statement_that_starts_with_a_sign_stays_its_own():
    program = parse_program("a = 1\n-a, " + "b, " * 60 + "c ~ D")
    assert parse_program(format_program(program)) == program


def test_long_sums_and_lists_are_broken_over_lines():
    names = [f"b{k}" for k in range(80)]
    program = parse_program(
        f"mu[i] = {' + '.join(names)}\n{', '.join(names)} ~ N(0, 1)\n[{', '.join(names)}] ~ D"
    )
    text = format_program(program)
    assert max(map(len, text.splitlines())) <= LINE_WIDTH
    assert parse_program(text) == program
