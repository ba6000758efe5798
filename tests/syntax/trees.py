"""Strategies for syntax trees, with names chosen to look like keywords and markup."""

from hypothesis import strategies as st

from mixlang.syntax import ast
from mixlang.syntax.identifiers import LINE_BREAKS

ADVERSARIAL_NAMES = (
    *(
        "a",
        "b",
        "i",
        "N",
        "T",
        "t",
        "data",
        "where",
        "missing",
        "drop",
        "factor",
        "levels",
        "and",
        "or",
        "not",
    ),
    *(
        "sigma_A",
        "σ_L",
        "x.1",
        "µ",
        "Divorce SE",
        "a:b",
        "2x",
        "a`b",
        "#",
        "~",
        "=",
        "N+",
        "<b>",
        "50%_a",
        "\\",
    ),
)
labels = st.text(st.characters(codec="utf-8", exclude_characters=LINE_BREAKS), max_size=4)
parts = st.sampled_from(ADVERSARIAL_NAMES) | labels.filter(bool)


def generate_tuples(items, min_size=1):
    return st.lists(items, min_size=min_size, max_size=3).map(tuple)


names = st.builds(ast.Name, generate_tuples(parts)) | st.builds(ast.Name, st.tuples(parts))
numbers = st.builds(ast.Number, st.floats(0, allow_infinity=False).map(abs))
BINARY_OPERATORS = ("*", "/", "^", "==", "!=", "<", "<=", ">", ">=", "and", "or")


def generate_compound_exprs(inner):
    keywords = st.dictionaries(names, inner, max_size=2).map(
        lambda keyword_values: tuple(keyword_values.items())
    )
    signed = generate_tuples(st.tuples(inner, st.sampled_from("+-")))
    return st.one_of(
        st.builds(ast.Index, names, generate_tuples(inner | st.just(ast.Dot()))),
        st.builds(ast.Call, names, generate_tuples(inner, 0), keywords),
        st.builds(ast.Unary, st.sampled_from(["-", "not"]), inner),
        st.builds(ast.Binary, st.sampled_from(BINARY_OPERATORS), inner, inner),
        st.builds(lambda first, rest: ast.Sum(*zip((first, "+"), *rest, strict=True)), inner, signed),
        st.builds(ast.Vector, generate_tuples(inner)),
        st.builds(ast.Truncation, inner, st.none() | inner, st.none() | inner),
    )


expressions = st.recursive(
    names | numbers | st.builds(ast.Text, labels), generate_compound_exprs, max_leaves=6
)
statements = st.one_of(
    st.builds(ast.DataFile, labels),
    st.builds(ast.Where, expressions),
    st.just(ast.MissingDrop()),
    st.builds(ast.Factor, names, st.none() | generate_tuples(expressions), st.none() | names),
    st.builds(ast.Tilde, generate_tuples(expressions), expressions),
    st.builds(ast.Definition, expressions, expressions),
)
programs = st.builds(ast.Program, generate_tuples(statements, 0))
