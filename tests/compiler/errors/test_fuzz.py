"""Whatever is written, the outcome is a model that later stages can use, or a MixlangError."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from mixlang.common.errors import MixlangError
from mixlang.compiler.pipeline import check_model, recheck_model
from mixlang.compiler.resolve.incomplete_program import find_undefined_names, get_statement_keys
from mixlang.data.read import read_table
from mixlang.ir.distributions import iter_argument_exprs
from mixlang.model_data.new_data import build_design
from mixlang.results.description import describe_model
from mixlang.syntax.parser import parse_program
from tests.compiler.errors.cases import DATA, FILES, read_cases
from tests.compiler.study import draw_parameter_values, get_value

TABLE = read_table(DATA)
SOUND = [
    "y[i] ~ t(nu, mu[i], s)\nmu[i] = a + A + u[school[i]] + A:school[school[i]]\n"
    "[u[.], A:school[.]] ~ MVNormal(0, Sigma)\nnu, s, A, sigma_u, sigma_A:school ~ N(0, 1)\n"
    "centered(a) ~ N(0, 1)\nR ~ LKJCorr(2)",
    "rating[i] ~ OrderedLogistic(x + t * z[id[i]], c)\ncentered(c[.]), x, z[.] ~ N(0, 1)\nt ~ Exp(1)",
    "where age > 25\nmissing drop\nlog(y[i]) ~ Censored(N(b[id[i]] * gappy[i], 1), right=hit[i])\n"
    "b[j] ~ N(a[school[j]], 1)\na[j] = g + d[j]\ng, d[.] ~ N(0, 1) T[-1, 2]",
    'factor C levels("man", "boy", "girl") coding(poly)\nk[i] ~ ZeroInflated(p, Poisson(r[i]))\n'
    "log(r[i]) = a + C + w\nw[i] = scale(age, by=A)\na, C, w ~ N(0, 1)\np ~ Beta(1, 1)\nd = C1 - C2",
    "y[i] ~ Mixture(p, N(m, 1), N(q, 1))\nordered(m, q) ~ N(0, 1)\np ~ Dirichlet(1, 1)",
    "C[i] ~ Categorical(softmax(0, a + x, e[row[i]]))\na, x, e[.] ~ N(0, 1)",
    "[y[i], x[i]] ~ MVNormal([u[A[i], G[i]], 0], S)\nS = diag(s, 1) * R * diag(s, 1)\n"
    "u[.], s ~ N(0, 1)\nR ~ lkj(1)",
]
BAD = [case.model for path in FILES for case in read_cases(path)]
ATOM = re.compile(r'"\w*"|[\w:]+\[[\w.]\]|[\w:]+|\.')
ATOMS = sorted({atom for model in SOUND + BAD for atom in ATOM.findall(model)} | {"1e308", "[1, 2]", "(-1)"})
LINES = sorted({line for model in SOUND + BAD for line in model.split("\n")})


def mutate_model(random):
    text = random.choice(SOUND if random.random() < 0.8 else BAD)
    for _ in range(random.choice([1, 1, 2, 3])):
        old = random.choice(list(ATOM.finditer(text)))
        new = random.choice(ATOMS if random.random() < 0.5 else ATOM.findall(text))
        new = random.choice([new, new, f"({old[0]} {random.choice('+-*/^<')} {new})", f"{old[0]}[{new}]"])
        text = random.choice(
            [
                text[: old.start()] + new + text[old.end() :],
                text[: old.start()] + new + text[old.end() :],
                re.sub(rf"\b{re.escape(old[0])}(?!\w)", new, text),
                f"{text}\n{random.choice(LINES)}",
            ]
        )
    return text


def compile_and_evaluate(text):
    try:
        program = parse_program(text)
    except MixlangError:
        return
    assert all(isinstance(get_statement_keys(statement), frozenset) for statement in program.statements)
    assert "" not in find_undefined_names(program, TABLE) + find_undefined_names(program, None)
    for outcomes in (False, True):
        try:
            model = check_model(program, TABLE, has_outcomes=outcomes)
        except MixlangError as error:
            assert all(diagnostic.fix for diagnostic in error.diagnostics), str(error)
            continue
        assert "Priors" in str(describe_model(model))
        assert (
            recheck_model(program, model.table, model.transform_state, has_outcomes=outcomes).priors
            == model.priors
        )
        values, rows = (
            draw_parameter_values(model),
            build_design(model, model.table, include_outcomes=outcomes).rows,
        )
        for likelihood in model.likelihoods:
            assert all(
                len(get_value(e, rows, values)) == rows.size
                for e in iter_argument_exprs(likelihood.distribution)
            )
        for prior in model.priors:
            axis_data = model.design.get_axis_data(model.parameters[prior.names[0]].dimension)
            assert all(
                len(get_value(e, axis_data, values)) == axis_data.size
                for e in iter_argument_exprs(prior.distribution)
            )


def test_seed_models_are_valid():
    for text in SOUND:
        assert check_model(parse_program(text), TABLE).priors


@settings(max_examples=300)
@given(st.randoms(use_true_random=True))
def test_mutated_models(random):
    compile_and_evaluate(mutate_model(random))


@settings(max_examples=100)
@given(st.lists(st.sampled_from([*ATOMS, *"~=()[],+*^\n" * 20]), max_size=20).map(" ".join) | st.text())
def test_any_text(text):
    compile_and_evaluate(text)
