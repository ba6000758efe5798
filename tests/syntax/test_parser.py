import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mixlang.common.errors import MixlangError
from mixlang.syntax import ast
from mixlang.syntax.parser import (
    MAX_CHARACTERS,
    MAX_NESTING_DEPTH,
    MAX_SYNTAX_ERRORS,
    is_incomplete,
    parse_expression,
    parse_formula,
    parse_program,
    read_source,
)

a, b, c = (ast.Name((letter,)) for letter in "abc")


def collect_diagnostics(text):
    with pytest.raises(MixlangError) as caught:
        parse_program(text)
    return caught.value.diagnostics


def test_each_kind_of_statement():
    text = (
        'data "C:\\new.csv"\nwhere a > 1\nmissing drop\nfactor a coding(sum) levels("x")\na, b ~ c()\na = b'
    )
    assert parse_program(text).statements == (
        ast.DataFile("C:\\new.csv"),
        ast.Where(ast.Binary(">", a, ast.Number(1))),
        ast.MissingDrop(),
        ast.Factor(a, (ast.Text("x"),), ast.Name(("sum",))),
        ast.Tilde((a, b), ast.Call(c, ())),
        ast.Definition(a, b),
    )


@pytest.mark.parametrize(
    ("text", "equivalent_text"),
    [
        ("m = a +\n  b", "m = a + b"),
        ("m = a  # first\n\n  - b", "m = a - b"),
        ("m =\n a", "m = a"),
        ("a,\nb ~\n N(0,\n sd=1\n)", "a, b ~ N(0, sd=1)"),
        ("m = a\n + f(b, by=c)", "m = a + f(b, by=c)"),
        ("where a and\n b\n or c", "where a and b or c"),
        ("m = a\n-b = c", "m = a\n(-b) = c"),
        ("Priors:\na ~ D\n2. Listeners' effects (by group): # x\ndata:\nb ~ D", "a ~ D\nb ~ D"),
        ("\ufeffa\u00a0∼\u2009N(−1, 2×b·c)\r\nL[•] ~ D\rS[·] ~ D", "a ~ N(-1, 2*b*c)\nL[.] ~ D\nS[.] ~ D"),
        ("where G ≠ “f” and x ≤ ∞ and A == ‘a’", 'where G != "f" and x <= inf and A == "a"'),
        ("µ = ﬁt + 𝜎² + e\u0301\u200b", "μ = fit + σ^2 + é"),
        ("sigma_{A:L}, b_{0} ~ D", "sigma_A:L, b_0 ~ D"),
        ("sigma_{`a b`:L} ~ D", "`sigma_a b`:L ~ D"),
        ("s ~ Cauchy+(0, 5)", "s ~ Cauchy(0, 5) T[0, ]"),
        ("s ~ N⁺(0, 1)", "s ~ N+(0, 1)"),
        ("m = N+(a)", "m = N + a"),
        ("m = -a^b^c * a", "m = (-(a^(b^c))) * a"),
        ("where not a == b or a and c", "where (not (a == b)) or (a and c)"),
        ("where a<-1", "where a < -1"),
    ],
)
def test_spellings_with_one_meaning(text, equivalent_text):
    assert parse_program(text) == parse_program(equivalent_text)


@pytest.mark.parametrize(
    "word", ["data", "where", "missing", "factor", "levels", "T", "N", "and", "or", "not"]
)
def test_no_word_is_reserved(word):
    text = "{0}[i] ~ D({0}, {0}[i]) T[0, {0}]\n{0} = {0} * {0}\nwhere {0} > 1\nfactor {0}"
    assert parse_program(text.format(word)) == parse_program(text.format(f"`{word}`"))


def test_backticks_keep_a_name_exactly():
    assert parse_expression("`µ: a#b`:x.1") == ast.Name(("µ: a#b", "x.1"))


def test_the_micro_sign_of_a_unit_stays_itself():
    assert parse_expression("dose_µg").id == "dose_\N{MICRO SIGN}g"


def test_spans_cover_the_text_of_each_node():
    _, definition = parse_program("a ~ D\r\nmu[i] = 1 +\r\n  (a + b) * f(c[i])  # note").statements
    product = definition.right.terms[1]
    assert (product.span.text, product.span.line, product.span.column) == ("(a + b) * f(c[i])", 3, 3)
    assert definition.left.span.text == "mu[i]"


def test_expressions_of_a_hypothesis():
    element = ast.Index(ast.Name(("r_L",)), (ast.Number(2), ast.Name(("Intercept",))))
    left = ast.Sum((element, ast.Name(("A1", "G1"))), ("+", "-"))
    assert parse_expression("r_L[2,Intercept]-A1:G1 > 0") == ast.Binary(">", left, ast.Number(0))


@pytest.mark.parametrize(
    ("text", "expected_span", "expected_message"),
    [
        ("a <- 3", "<-", "name = "),
        ("a = b**2", "**", "`^`"),
        ("a = 2x", "2x", "`2 * x`"),
        ("a = Divorce SE[i]", "Divorce SE", "backticks"),
        ("a ~ N(0 1)", "0 1", "`0, 1`"),
        ("where a = 3", "=", "`==`"),
        ('(G[i] = "f") ~ D', "=", "`==`"),
        ("a ~ N(0, 1);", ";", "own line"),
        ("where 1 < b < 3", "1 < b < 3", "`1 < b and b < 3`"),
        ("Priors: a ~ N(0, 1)", "Priors: a", "`Priors:a`"),
        ("missing drop:", "missing drop:", "two readings"),
        ("a ~ t(3, 1,000)", "1,000", "`1000`"),
        ("a ~ N(0,05)", "0,05", "`0.05`"),
        ("a = 0,5", ",", "decimals"),
        ("where a & b", "&", "`and`"),
        ("where a | b", "|", "`or`"),
        ("where a AND b", "AND", "`and`"),
        ("where !a", "!", "`not`"),
        ("where a <> 1", "<>", "`!=`"),
        ("where a => 1", "=>", "`>=`"),
        ('where a %in% f("x")', 'f("x")', "c("),
        ("y ~ x + (1 | g)", "|", "formula"),
        ("for (i in 1:N) {", "for (i in 1:N) {", "loop"),
        ("a = d$x", "$", "column"),
        ("a = 1 // note", "//", "`#`"),
        ("data file.csv", "file.csv", "quotes"),
        ('data "file.csv', '"', "never closed"),
        ("missing keep", "keep", "missing drop"),
        ("factor C level(1)", "level(1)", "levels("),
        ("factor A, B", ",", "one column a line"),
        ("Where a > 1", "Where", "where age"),
        ("My model", "My model", "no `~` or `=`"),
        ("a ~ N(0, 1) T[0]", "]", "two bounds"),
        ("a[] ~ D", "]", "[.]"),
        ("a ~ N(0, 1]", "(", "never closed"),
        ("a ~ N(0, 1))", ")", "closes nothing"),
        ("a ~ N(sd=1, 0)", "0", "named arguments last"),
        ("a ~ N(sd=1, sd=2)", "sd", "twice"),
        ("a = 1e999", "1e999", "too large"),
        ("a = b\x00", "\x00", "U+0000"),
        ("m = a +\nb ~ D", "+", "Nothing follows"),
        ("m = a +\nPriors:\nb ~ D", "+", "Nothing follows"),
    ],
)
def test_syntax_error_has_span_and_message(text, expected_span, expected_message):
    (diagnostic,) = collect_diagnostics(text)
    assert diagnostic.span.text == expected_span
    assert expected_message in f"{diagnostic.message} {diagnostic.fix}"


def test_unclosed_bracket_is_reported_on_its_line_and_hides_no_later_error():
    diagnostics = collect_diagnostics("y ~ D\nalpha ~ N(5, 3\nm = f(a)\nb ~ N(0, 1)\nc ~ N(0,, 1)")
    assert [diagnostic.span.line for diagnostic in diagnostics] == [2, 5]


def test_syntax_error_count_is_limited():
    assert len(collect_diagnostics("1,2,3\n" * 1000)) == MAX_SYNTAX_ERRORS


FRAGMENTS = [
    *'ab1~=+-*/^()[],:.|<!"`{}#;\n ²',
    "T[",
    "N+(",
    " and ",
    "not ",
    "where ",
    "factor ",
    "data ",
    "_",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join) | st.text(max_size=8))
def test_any_text_gives_a_tree_or_an_error_without_token_names(text):
    for read in (parse_program, parse_expression, parse_formula):
        try:
            assert isinstance(read(text), ast.Program | ast.Node)
        except MixlangError as error:
            assert not re.search(r"\b(LPAR|RSQB|WORD|NUMBER|STRAY|_?TILDE|Token|\$END)\b", str(error))


@pytest.mark.parametrize(
    "nested_expression",
    ["(" * 2000 + "a" + ")" * 2000, "-" * 2000 + "a", "a*" * MAX_NESTING_DEPTH + "a"],
    ids=len,
)
def test_deep_nesting_is_rejected(nested_expression):
    assert str(MAX_NESTING_DEPTH) in collect_diagnostics(f"m = {nested_expression}")[0].message


def test_a_long_sum_is_flat():
    assert len(parse_expression("+".join(["a"] * 3000)).terms) == 3000


def test_text_above_the_length_limit_is_rejected():
    assert "limit" in collect_diagnostics("#" * (MAX_CHARACTERS + 1))[0].message


@pytest.mark.parametrize("text", ["a ~ N(0,", "m = a +  # more", "a,", "y[i] ~", "where a and", "a ~ D\n[b"])
def test_incomplete_input(text):
    assert is_incomplete(text)


@pytest.mark.parametrize("text", ["", "a ~ N(0, 1)", "Priors:", 'a = "("', "a)", "m = a # +", "a = 2 * or"])
def test_complete_input(text):
    assert not is_incomplete(text)


def test_a_windows_file_reads_as_a_clean_one(tmp_path):
    (tmp_path / "m.mix").write_bytes("\ufeffμ ~ D\r\nb = 1\r\n".encode())
    assert read_source(tmp_path / "m.mix") == "μ ~ D\nb = 1\n"


def test_unreadable_files_name_the_cause(tmp_path):
    (tmp_path / "m.mix").write_bytes("é ~ D".encode("cp1252"))
    with pytest.raises(MixlangError, match="UTF-8"):
        read_source(tmp_path / "m.mix")
    with pytest.raises(MixlangError, match="No such file"):
        read_source(tmp_path / "absent.mix")
