"""`Model.from_latex(model.latex())` has the statements of `model`, and so its density."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import mixlang
from mixlang.latex.reader import translate_latex
from mixlang.latex.rewriting import rewrite_tree
from mixlang.latex.writer import format_latex_model
from mixlang.syntax import ast
from mixlang.syntax.parser import parse_program
from tests.generated.formula_cases import generate_case
from tests.reference.run import load_cases, load_model
from tests.syntax.trees import ADVERSARIAL_NAMES
from tests.terms.catalog import TERMS, build_model

pytestmark = pytest.mark.filterwarnings("ignore::mixlang.MixlangWarning")

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.mix"))
REFERENCE_CASES = {name: case for name, case in load_cases("*").items() if "must_mention" not in case}
DISTRIBUTION_SYNONYMS = {"normal": "N", "n": "N", "student_t": "t"}


def normalize_statements(statements):
    """Return `statements` with the synonyms that typeset alike unified, and with no file paths."""

    def normalize_node(node):
        match node:
            case ast.Call(function) if function.id.lower() in DISTRIBUTION_SYNONYMS:
                return replace(node, function=ast.Name((DISTRIBUTION_SYNONYMS[function.id.lower()],)))
            case ast.DataFile(path) | ast.MatrixInput(_, str(path)):
                return replace(node, path=Path(path).name)
        return node

    statements = [rewrite_tree(statement, normalize_node) for statement in statements]
    return sorted(statements, key=lambda statement: isinstance(statement, ast.Tilde | ast.Definition))


def assert_same_statements(statements):
    actual = parse_program(translate_latex(format_latex_model(statements)).text).statements
    assert normalize_statements(actual) == normalize_statements(statements)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_example_compiles_to_the_same_model_on_its_own_files(path):
    model = mixlang.Model.from_file(path)
    assert mixlang.Model.from_latex(model.latex()).format_stage("ir") == model.format_stage("ir")


@pytest.mark.parametrize("name", REFERENCE_CASES)
def test_reference_model_keeps_its_statements(name):
    assert_same_statements(load_model(name, REFERENCE_CASES[name]).program.statements)


@pytest.mark.parametrize("name", TERMS)
def test_formula_term_keeps_its_statements(name):
    assert_same_statements(build_model(name).program.statements)


def test_generated_formulas_keep_their_statements():
    models = []
    for case in map(generate_case, range(25)):
        with suppress(mixlang.MixlangError):  # some generated designs are invalid
            models.append(
                mixlang.formula(case.formulas, case.build_table(), coding=case.coding, missing="drop")
            )
    assert len(models) > 12
    for model in models:
        assert_same_statements(model.program.statements)


@pytest.mark.parametrize(
    "text",
    [
        "m = b0 + b_0 + b_j + b[j] + b_x[j] + σ + sigma + σ_L + a_bar + a_bar_x + x.1 + _a + a_",
        'm = theta[1] + theta1 + a["x y"] + a[308] + u[g[i], h[i]] + u[C_v[school[j]]] + u[TANK]',
        "m = sigma_A:L + A_sigma:L[L[i]] + A1:b_0:c + `a:b` + `Divorce SE`[i] + mean(x) + mean(x_1) + x_bar",
        'y[i] ~ N(m, s) weight w[i] where g[i] == "a" and x[i] > 0 auxiliary',
        "y[i] ~ N(m, sd=s^2)\nz[i] ~ N(0, 10)\nw[i] ~ N(0, var=tau00)",
        'm = mean(g == "a", by=[g, h]) + ifelse(k == 1, 2, 3) + e^x + pi + abs(x) * floor(y) / log2(z)',
        'f(.) ~ Spline(sd=s, basis="cc")\nm[i] = f(x[i]) * `for` + `and` + T + P(x) + 1e-6 * -2.5e20',
        "index j = g\ny_ij = b0_j + gamma_00 + e_ij, for i = 1, ..., n\nb0_j ~ N(0, 1) for `a b` j = 1..8",
        "[a[.], b[.]] ~ MVNormal([0], [[s^2, r], [r, t^2]])\n[a, b, c, d] ~ N+(0, 1) T[, 2]",
        'where x > 1\nfactor g levels("50%", "$") coding(treatment)\nmissing drop\nresponses a, b\nm = 1',
    ],
)
def test_names_indices_and_clauses_that_typeset_alike_stay_distinct(text):
    assert_same_statements(parse_program(text).statements)


def test_positional_square_stays_a_standard_deviation():
    model = mixlang.Model("y[i] ~ N(a, 10)\na ~ N(0, 10^2)")
    assert mixlang.Model.from_latex(model.latex()).source == "y[i] ~ N(a, 10)\na ~ N(0, sd=10^2)\n"


PRINTABLE_TEXT = st.text("abij_01.σ %\\{}^“”'\"-,:$", min_size=1, max_size=5)
PARTS = st.sampled_from([*ADVERSARIAL_NAMES, "j", "e", "b_0", "b0", "mu_j", "for", "P"]) | PRINTABLE_TEXT
NAMES = st.builds(ast.Name, st.lists(PARTS, min_size=1, max_size=2).map(tuple))
NUMBERS = st.builds(ast.Number, st.floats(0, allow_infinity=False).map(abs))
INDICES = st.recursive(
    st.sampled_from([ast.Name(("i",)), ast.Name(("j",))]),
    lambda inner: st.builds(ast.Index, NAMES, st.tuples(inner)),
)
INDEX_LISTS = st.lists(
    INDICES | st.just(ast.Dot()) | NUMBERS | st.builds(ast.Text, PRINTABLE_TEXT), min_size=1, max_size=2
)


def generate_compound_expressions(inner):
    keywords = st.lists(st.tuples(st.sampled_from([ast.Name(("sd",)), ast.Name(("k",))]), inner), max_size=1)
    functions = st.sampled_from(["exp", "sqrt", "abs", "log10", "Phi", "f", "my_f", "mean"])
    operators = st.sampled_from(["*", "/", "^", "==", "<=", "and", "or"])
    return st.one_of(
        st.builds(
            lambda name, arg, named: ast.Call(ast.Name((name,)), (arg,), tuple(named)),
            functions,
            inner,
            keywords,
        ),
        st.builds(ast.Unary, st.sampled_from(["-", "not"]), inner),
        st.builds(ast.Binary, operators, inner, inner),
        st.builds(
            lambda first, second, sign: ast.Sum((first, second), ("+", sign)),
            inner,
            inner,
            st.sampled_from("+-"),
        ),
    )


EXPRESSIONS = st.recursive(
    NAMES | NUMBERS | st.builds(ast.Index, NAMES, INDEX_LISTS.map(tuple)),
    generate_compound_expressions,
    max_leaves=6,
)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(NAMES, EXPRESSIONS)
def test_generated_definition_keeps_its_tree(name, expression):
    assume(name.id != "inf")
    assert_same_statements([ast.Definition(name, expression)])
