"""Results, files and commands of a model in level form are those of its combined form."""

import re
from pathlib import Path

import numpy as np
import pytest

import mixlang
from mixlang.frontends.cli import main
from mixlang.notation.desugar import desugar_program
from mixlang.syntax.parser import parse_program
from mixlang.syntax.printer import format_program
from tests.generated import invariance_cases, posterior_cases
from tests.notation.textbook_models import DATA, TWINS

ROOT = Path(__file__).resolve().parents[2]
MODELS = {name: (printed, twin, priors) for name, printed, twin, priors in TWINS}
LEVEL_FORM, COMBINED_FORM, PRIORS = MODELS["raudenbush_slopes_as_outcomes"]


def assert_unchanged(source, columns):
    program = parse_program(source)
    assert desugar_program(program, columns) is program


@pytest.mark.parametrize(
    "path",
    sorted([*ROOT.glob("examples/*.mix"), *ROOT.glob("tests/reference/**/*.mix")]),
    ids=lambda path: path.stem,
)
def test_core_model_file_is_unchanged(path):
    source = path.read_text(encoding="utf-8")
    row_names = set(re.findall(r"([\w.]+)\[i\]", source))
    assert_unchanged(source, row_names - set(re.findall(r"([\w.]+)\[i\]\)? *=[^=]", source)))


@pytest.mark.parametrize("seed", range(10))
def test_generated_core_model_is_unchanged(seed):
    case = posterior_cases.generate_case(seed)
    assert_unchanged(case.source, list(case.data))
    case = invariance_cases.generate_case(np.random.default_rng(seed))
    assert_unchanged(case.create_model(case.data).source, list(case.data))


def test_names_with_underscores_keep_their_meaning_in_a_core_model():
    source = "y_i[i] ~ N(b_j + b_i * x_ij[i] + u_j[j[i]], sigma_j)\nu_j[.] ~ N(0, tau_00)"
    assert_unchanged(source, ["y", "y_i", "x", "x_ij", "j"])


def test_column_with_a_subscript_in_its_name_is_that_column():
    data = DATA.rename(columns={"score": "y_i", "ses": "x_i"})
    assert mixlang.Model("y_i ~ N(a + b * x_i, s)").expand(data).source == "y_i[i] ~ N(a + b * x_i[i], s)\n"


@pytest.mark.parametrize("name", MODELS)
def test_printing_and_expanding_keep_the_program(name):
    printed, _, priors = MODELS[name]
    program = parse_program(f"{printed}\n{priors}")
    assert parse_program(format_program(program)) == program
    desugared = desugar_program(program, list(DATA))
    assert parse_program(format_program(desugared)) == desugared
    assert_unchanged(format_program(desugared), list(DATA))


@pytest.mark.parametrize("name", ["raudenbush_slopes_as_outcomes", "gelman_group_predictor"])
def test_estimates_equal_those_of_the_formula(name):
    formula, labels = {
        "raudenbush_slopes_as_outcomes": ("score ~ sector + ses + (ses | school)", ["g00", "g01", "g10"]),
        "gelman_group_predictor": ("score ~ size + ses + (1 | school)", ["gamma_0", "gamma_1", "beta"]),
    }[name]
    fit, expected = mixlang.Model(MODELS[name][0]).fit_ml(DATA), mixlang.formula(formula, DATA).fit_ml()
    np.testing.assert_allclose(fit.fixef().loc[labels].iloc[:, :2], expected.fixef().iloc[:, :2], rtol=1e-4)
    for method in ("ranef", "coef"):
        actual_tables, expected_tables = (getattr(each, method)()["school"] for each in (fit, expected))
        actual, reference = actual_tables[labels[0]], expected_tables["Intercept"]
        np.testing.assert_allclose(actual.iloc[:, 0], reference.iloc[:, 0], atol=1e-4)


def test_summary_of_a_likelihood_fit_shows_no_implicit_prior():
    summary = str(mixlang.Model(MODELS["raudenbush_tau_matrix"][0]).fit_ml(DATA).summary())
    assert "score[i] ~ N(" in summary
    assert "flat()" not in summary


def test_saved_fits_reload_and_predict_on_other_columns(tmp_path):
    source = f"index k = rater\n{LEVEL_FORM}"  # no equation reads `rater`
    new_data = DATA[["school", "sector", "ses"]].assign(b0=1.0, r=2.0, ses_ij=3.0, u0=4.0)
    expected = mixlang.Model(COMBINED_FORM).fit_ml(DATA).predict(new_data)
    mixlang.Model(source).fit_ml(DATA).save(tmp_path / "ml.nc")
    np.testing.assert_allclose(mixlang.load(tmp_path / "ml.nc").predict(new_data), expected, atol=1e-5)

    settings = {
        "chains": 1,
        "warmup": 50,
        "draws": 20,
        "seed": 1,
        "progress": False,
        "file": tmp_path / "fit.nc",
    }
    with pytest.warns(UserWarning):
        fit, reused = (mixlang.Model(f"{source}\n{PRIORS}").fit(DATA, **settings) for _ in range(2))
    loaded = mixlang.load(tmp_path / "fit.nc")
    assert loaded.model.source == fit.model.source
    np.testing.assert_allclose(loaded.fitted(new_data), fit.fitted(DATA))
    np.testing.assert_allclose(reused.fixef(), fit.fixef())


def test_simulation_draws_the_outcome_of_an_error_equation():
    design = DATA.drop(columns="score")
    params = {"g00": 100, "g01": 0, "g10": 0, "sigma": 0.1, "sigma_u0": 0.1, "sigma_u1": 0.1}
    simulated = mixlang.Model(f"{LEVEL_FORM}\n{PRIORS}").simulate(design, params, seed=1)
    assert set(simulated) == {*design, "score"}
    np.testing.assert_allclose(simulated["score"], 100, atol=2)


def list_priors(model):
    return sorted(model.check().priors["Prior"])


@pytest.mark.parametrize(
    ("source", "formula", "family"),
    [
        (LEVEL_FORM, "score ~ sector + ses + (ses | school)", "gaussian"),
        ("count_i ~ t(nu, a + b * ses_i, s)", "count ~ ses", "student"),
        ("count_i ~ LogNormal(Intercept + sex + ses, s)", "count ~ sex + ses", "lognormal"),
        ("count_i ~ NegBinomial(exp(a + b * ses_i), k)", "count ~ ses", "negbinomial"),
        ("count_i ~ OrderedLogistic(b * ses_i, theta)", "count ~ ses", "cumulative"),
        ("Pr(passed_i = 1) = logit^-1(a + b * ses_i)", "passed ~ ses", "bernoulli"),
    ],
)
def test_default_priors_are_those_of_the_formula(source, formula, family):
    data = DATA.assign(score=50 * DATA.score, count=DATA["count"].clip(upper=5))
    actual = mixlang.Model(source).expand(data, default_priors=True)
    expected = mixlang.formula(formula, data, family=family)
    assert [text for text in list_priors(actual) if "MV" not in text] == [
        text for text in list_priors(expected) if "MV" not in text
    ]
    assert actual.source.count("centered(") == expected.source.count("centered(")


def test_default_priors_keep_written_ones_and_reject_a_nonlinear_predictor():
    source = (
        mixlang.Model("score_i ~ N(a + b * ses_i, s)\nb ~ N(7, 1)").expand(DATA, default_priors=True).source
    )
    assert re.findall(r"^b ~ .*", source, re.MULTILINE) == ["b ~ N(7, 1)"]
    with pytest.raises(mixlang.MixlangError, match="no default prior for `a` and `b`"):
        mixlang.Model("score_i ~ N(a * exp(b * ses_i), s)").expand(DATA, default_priors=True)


def test_expand_command_writes_a_model_that_checks(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("students.csv", index=False)
    Path("models").mkdir()
    Path("levels.mix").write_text(f'data "students.csv"\n{LEVEL_FORM}\n', encoding="utf-8")
    assert main(["check", "levels.mix"]) != 0
    assert main(["expand", "levels.mix", "--default-priors", "--out", "models/complete.mix"]) == 0
    assert main(["check", "models/complete.mix"]) == 0
    Path("levels.mix").write_text(f"{LEVEL_FORM}\n{PRIORS}\n", encoding="utf-8")
    capsys.readouterr()
    assert main(["check", "levels.mix", "--data", "students.csv"]) == 0
    assert "b1[j] = g10 + u1[j]" in capsys.readouterr().out
