"""The command line and the REPL give Python's numbers, from a saved fit whose data file is gone."""

import io
import json
import sys

import pandas as pd
import pytest

import mixlang
from tests.frontends.cli_runner import run_cli, write_study


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    study_directory = tmp_path_factory.mktemp("study")
    write_study(study_directory)
    mixlang.Model.from_file(study_directory / "study.mix").fit(seed=1, chains=2).save(
        study_directory / "fit.nc"
    )
    rows = pd.read_csv(study_directory / "study.csv")
    rows.assign(site=rows.index // 20, n=rows.index).to_csv(study_directory / "more.csv", index=False)
    (study_directory / "study.csv").unlink()
    return study_directory


@pytest.fixture(autouse=True)
def fit(study_directory, monkeypatch):
    monkeypatch.chdir(study_directory)
    return mixlang.load("fit.nc")


def read_output_column(name, line):
    result = run_cli(*line.split(), "--format", "json")
    assert result.status == 0, result.err
    return [row[name] for row in json.loads(result.out)[0]["rows"]]


def test_effect_commands_match_the_api(fit):
    tables = {
        "marginal-means fit.nc g --at x=1": fit.marginal_means("g", at={"x": 1}),
        "marginal-means fit.nc --newdata more.csv --weights n --by site": fit.marginal_means(
            by="site", newdata="more.csv", weights="n"
        ),
        "contrasts fit.nc x --at x=0,2 --method reference": 2 * fit.fixef().loc[["b"]],
        "slopes fit.nc x --fitted-rows --target population": fit.fixef().loc[["b"]],
    }
    for line, table in tables.items():
        assert read_output_column("Estimate", line) == pytest.approx(table["Estimate"].tolist())


def test_a_table_names_its_target_and_can_be_drawn(study_directory):
    result = run_cli("marginal-means", "fit.nc", "g", "--plot", "means.svg")
    assert "Target: given levels of g" in result.out
    assert "Target: given levels of g" in (study_directory / "means.svg").read_text()


def test_validation_commands_match_the_api(fit):
    folds = fit.kfold(2, by="site", data="more.csv", seed=3)
    assert (
        read_output_column("Estimate", "kfold fit.nc -k 2 --by site --data more.csv --seed 3")[0]
        == folds.elpd
    )
    assert read_output_column("Estimate", "loo fit.nc --refit")[0] == fit.loo(refit=True).elpd
    assert (
        read_output_column("prior", "sensitivity fit.nc tau")
        == fit.sensitivity("tau").to_frame()["prior"].tolist()
    )


def test_power_command_matches_the_api(fit):
    line = "design --factor x=-1,0.5 --factor g=3 --nested g=x --repeats 4 --out plan.csv"
    assert run_cli(*line.split()).status == 0
    rows = mixlang.design(x=[-1, 0.5], g=3, nested={"g": "x"}, repeats=4)
    assert pd.read_csv("plan.csv").equals(rows)
    power = fit.model.power(rows, {"b": 1, "tau": 0.5, "sigma": 1}, "b>0", replicates=2, seed=1)
    line = "power fit.nc b>0 --data plan.csv -p b=1 -p tau=0.5 -p sigma=1 --replicates 2 --seed 1"
    assert read_output_column("width", line) == power.to_frame()["width"].tolist()


def test_analyses_run_in_the_repl(monkeypatch):
    lines = {
        ":load fit.nc": "",
        ":contrasts x --at x=0,1": "Difference in y:",
        ":slopes fit x": "Slope of y per unit of x:",
        ":sensitivity": "Power-scaling",
        ":power fit b > 0 --replicates 1 --seed 1": "From 1 simulated data set",
        ":data more.csv": "",
        "y ~ 1 + (1|g)": "",
        ":fit flat --chains 2 --seed 1": "",
        ":compare --criterion kfold --by g -k 2": "elpd_diff",
    }
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(lines)))
    result = run_cli("repl")
    assert result.status == 0, result.err
    assert [text for text in lines.values() if text not in result.out] == []
    assert [row.split()[0] for row in result.out.splitlines()[-2:]] == ["fit", "flat"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("marginal-means fit.nc --at x", "not a name and its values"),
        ("slopes fit.nc x --plot slopes.txt", "cannot be written"),
        ("slopes fit.nc x --newdata more.csv --fitted-rows", "leave one out"),
        ("kfold fit.nc --draws 10", "does not change a fit"),
        ("compare fit.nc study.mix --by g", "--criterion kfold"),
        ("design --factor g=2 --out more.csv", "not overwritten"),
    ],
)
def test_invalid_commands_are_rejected(line, message):
    result = run_cli(*line.split())
    assert (result.status, result.out) == (1, "")
    assert message in result.err


def test_reporting_commands_match_the_api(fit):
    weights = {"c": {"e": 2, "[red]": -2}}
    tables = {
        "contrasts fit.nc g --contrast c=e:2,[red]:-2": fit.contrasts("g", method=weights),
        "contrasts fit.nc x --at x=4,8 --comparison ratio": fit.contrasts(
            "x", at={"x": [4, 8]}, comparison="ratio"
        ),
        "contrasts fit.nc g --slope x": fit.contrasts("g", slope="x"),
        "derive fit.nc exp(b)": fit.derive("exp(b)"),
        "fixef fit.nc --exponentiate": fit.fixef(exponentiate=True),
        "icc fit.nc": fit.icc(),
        "r2 fit.nc --kind multilevel": fit.multilevel_R2(),
        "r2 fit.nc --kind model": fit.bayes_R2(method="model"),
        "r2 fit.nc --kind loo": fit.loo_R2(),
        "marginal-likelihood fit.nc --bridge-draws 150": fit.log_marginal_likelihood(draws=150).to_frame(),
    }
    for line, table in tables.items():
        assert read_output_column("Estimate", line) == pytest.approx(list(table["Estimate"])), line
    expected = fit.fixef(interval="hdi", p_direction=True, rope=(-1, 1))
    for name in ("l-95% HDI", "pd", "ROPE"):
        actual = read_output_column(name, "fixef fit.nc --interval hdi --p-direction --rope -1,1")
        assert actual == pytest.approx(list(expected[name]))
