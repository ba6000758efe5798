import dataclasses
import pickle
import subprocess
import sys
import warnings

import pytest

import mixlang
from mixlang import MixlangError, MixlangWarning, Model
from tests.reference.datasets import get_data_path
from tests.results.synthetic_fits import LINE, SLOPES, simulate_study

DATA = simulate_study()


def fit_prior(model, data=None, **settings):
    return model.fit(data, prior_only=True, draws=50, **settings)


def list_imported_modules(script):
    process = subprocess.run(
        [sys.executable, "-c", f"import sys, mixlang\n{script}\nprint(*sys.modules)"],
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return set(process.stdout.split())


def test_importing_mixlang_imports_no_stage():
    assert {name for name in list_imported_modules("") if name.startswith(("mixlang", "numpy", "lark"))} == {
        "mixlang"
    }


def test_a_fit_and_its_summary_import_no_slow_library():
    data = DATA[["x", "y"]].to_dict("list")
    modules = list_imported_modules(f"repr(mixlang.Model({LINE!r}).fit({data}, progress=False))")
    assert not modules & {"arviz", "scipy.stats", "scipy.optimize", "matplotlib", "numba"}


def test_every_public_name_resolves():
    assert all(callable(getattr(mixlang, name)) for name in mixlang.__all__)
    assert not hasattr(mixlang, "Modle")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("chains", 0), ("chains", 2.5), ("chains", True), ("draws", -1), ("draws", "1000"), ("thin", 0)],
        *[("warmup", 0), ("seed", -1), ("seed", 2**64), ("cores", 0), ("max_depth", 99), ("progress", "no")],
        *[("target_accept", 95), ("target_accept", float("nan")), ("optimize", None), ("prior_only", "yes")],
    ],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(MixlangError, match=f"`{name}` (must|cannot) be"):
        Model(LINE).fit(DATA, **{name: value})


def test_a_generated_seed_is_recorded_and_reproduces_the_fit():
    first, second = (fit_prior(Model(LINE), DATA) for _ in range(2))
    assert not first.draws().equals(second.draws())
    assert fit_prior(Model(LINE), DATA, seed=first.seed).draws().equals(first.draws())
    assert f"seed {first.seed}" in str(first)


def test_the_data_path_is_relative_to_the_model_and_an_argument_overrides_it(tmp_path, monkeypatch):
    (tmp_path / "study").mkdir()
    DATA.to_csv(tmp_path / "study" / "rows.csv", index=False)
    (tmp_path / "study" / "line.mix").write_text('data "rows.csv"' + LINE)
    monkeypatch.chdir(tmp_path)
    model = Model.from_file("study/line.mix")
    monkeypatch.chdir("/")
    assert (model.check().nobs, model.check(DATA[:9]).nobs) == (48, 9)
    (tmp_path / "study" / "rows.csv").unlink()
    with pytest.raises(MixlangError, match=r"line\.mix, line 1: .*does not exist"):
        model.check()


def test_a_formula_model_copies_its_data():
    data = DATA.copy()
    model = mixlang.formula("y ~ x + (1|S)", data, priors=[mixlang.prior("normal(0, 3)", "b")])
    data.loc[:9, "y"] = None
    fit = fit_prior(model)
    assert (fit.nobs, fit.model.check().nobs) == (48, 48)
    assert fit.prior_summary().loc["x", "Q97.5"] == pytest.approx(3 * 1.959964)


def test_reading_options_go_through_read_data(tmp_path):
    DATA.to_csv(tmp_path / "rows.txt", sep="|", index=False)
    assert Model(LINE).check(mixlang.read_data(tmp_path / "rows.txt", sep="|")).nobs == 48


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: Model("height.mix"), "from_file"),
        (lambda: Model(None), "text of the equations"),
        (lambda: Model.from_file(None), "path"),
        (lambda: Model.from_file("absent.mix"), "absent.mix"),
        (lambda: Model(LINE).fit(), "no data"),
        (lambda: Model("y[i] ~ N(0, 1)").check(DATA), "no parameter"),
    ],
)
def test_invalid_calls_raise_specific_errors(action, message):
    with pytest.raises(MixlangError, match=message):
        action()


def test_models_and_fits_are_immutable_and_pickle():
    fit = fit_prior(mixlang.formula("y ~ A + (A|L)", DATA))
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.model == fit.model
    assert copy.fitted().equals(fit.fitted())
    assert not copy.posterior.values["sigma"].flags.writeable
    for instance, name in ((fit, "posterior"), (fit.model, "source")):
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(instance, name, None)


def test_a_model_shows_its_equations():
    model = Model(SLOPES)
    assert str(model) == SLOPES.strip()
    assert r"\sigma" in model._repr_latex_()
    assert {"Intercept", "sigma_L"} < set(model.to_pymc(DATA).named_vars)


def test_a_fit_of_the_prior_scores_by_the_prior_predictive():
    fit = Model("y[i] ~ N(a, 1)\na ~ N(0, 1)").fit({"y": [0, 0]}, prior_only=True, seed=1)
    assert fit.loo().elpd == fit.waic().elpd == pytest.approx(2 * -1.26551, abs=0.05)  # of N(0, sqrt(2))
    assert fit.loo().p == 0


def test_problems_are_warned_of_at_the_users_line_and_printed():
    with pytest.warns(MixlangWarning) as caught:
        fit = Model(LINE).fit(DATA, draws=20, seed=1, progress=False)
    assert caught[0].filename == __file__
    assert "too few effective draws" in str(caught[-1].message)
    assert all(str(warning.message) in str(fit) for warning in caught)
    with warnings.catch_warnings(action="error", category=MixlangWarning):
        assert Model(LINE).fit(DATA, seed=1, progress=False).diagnostics().ok


def test_the_books_unidentified_model_names_its_terms():
    with pytest.warns(MixlangWarning, match="rank deficient"):
        fit = mixlang.formula("height ~ C + A*G", get_data_path("exp_data.csv")).fit(seed=1, progress=False)
    assert all(f"`{name}`" in str(fit.diagnostics()) for name in ("A1", "G1", "A1:G1", "C1", "C2", "C3"))
