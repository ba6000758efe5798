import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mixlang
from mixlang.frontends.commands import COMMANDS
from mixlang.frontends.commands.figures import PLOT_KINDS, PREDICTIVE_CHECK_KINDS
from mixlang.frontends.commands.options import FORMAT_NAMES
from mixlang.plots.kinds import PLOT_FUNCTIONS, PREDICTIVE_CHECK_FUNCTIONS
from mixlang.tables import FORMATS
from tests.frontends.cli_runner import LEVELS, run_cli, write_study


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    write_study(directory)
    result = run_cli(
        "fit", directory / "study.mix", "--seed", 1, "--draws", 500, "--out", directory / "fit.nc"
    )
    assert result.status == 0 and "Population effects" in result.out and "\x1b" not in result.out + result.err
    return directory


@pytest.fixture(autouse=True)
def enter_study_copy(study, tmp_path, monkeypatch):
    shutil.copytree(study, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def read_command_table(*arguments):
    result = run_cli(*arguments, "--format", "csv")
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out))


def test_tables_are_those_of_python():
    fit = mixlang.load("fit.nc")
    for arguments, expected in [
        (["fixef", "fit.nc", "--probs", "0.1,0.9", "--robust"], fit.fixef(probs=[0.1, 0.9], robust=True)),
        (["parameters", "fit.nc"], fit.parameters()),
        (["hypothesis", "fit.nc", "b > 2", "a < 0"], fit.hypothesis(["b > 2", "a < 0"])),
        (["predict", "fit.nc", "--seed", 3], fit.predict(seed=3)),
        (["predict", "fit.nc", "--kind", "fitted", "--groups", "none"], fit.fitted(groups="none")),
    ]:
        assert read_command_table(*arguments)["Estimate"].tolist() == pytest.approx(
            expected["Estimate"].tolist(), rel=1e-12
        )


@pytest.mark.parametrize(
    "name", ["summary", "ranef", "coef", "varcorr", "prior-summary", "diagnostics", "waic", "loo", "check"]
)
def test_json_is_all_that_reaches_stdout(name):
    assert any(
        table["rows"] or table["notes"] for table in json.loads(run_cli(name, "fit.nc", "-f", "json").out)
    )


def test_labels_stay_text():
    assert all(level in run_cli("ranef", "fit.nc", "--group", "g").out for level in LEVELS)
    assert "'=1+1" in read_command_table("ranef", "fit.nc")["level"].tolist()


def test_a_formula_is_fitted_and_compared_with_a_saved_fit():
    ranking = read_command_table(
        "compare", "y ~ 1", "fit.nc", "--data", "study.csv", "--draws", 300, "--seed", 1
    )
    assert ranking["model"].tolist() == ["fit.nc", "y ~ 1"] and ranking["elpd_diff"][1] < -30


def test_an_expansion_runs_from_where_it_is_written():
    Path("models").mkdir()
    flags = ["--family", "student", "--prior", "sd(group=g) ~ exponential(7)", "--prior", "b=normal(0, 3)"]
    assert (
        run_cli("expand", "y ~ x + (1|g); sigma ~ x", "-d", "study.csv", *flags, "-o", "models/m.mix").status
        == 0
    )
    text = Path("models/m.mix").read_text()
    assert all(
        part in text for part in ('data "../study.csv"', "exponential(7)", "normal(0, 3)", "log(sigma")
    )
    assert run_cli("check", "models/m.mix").status == 0
    assert r"\sim" in run_cli("latex", "models/m.mix").out


def test_data_options_reach_the_models_own_file():
    Path("study.csv").write_text(Path("study.csv").read_text() + "absent,1,e\n")
    Path("study.mix").write_text(Path("study.mix").read_text() + "missing drop\n")
    assert "--na absent" in run_cli("check", "study.mix").err
    assert run_cli("check", "study.mix", "--na", "absent").status == 0


def test_a_saved_fit_serves_as_a_model_without_its_data_file():
    Path("study.mix").write_text('data "study.csv"\nwhere x > 0\ny[i] ~ N(a, 1)\na ~ N(0, 5)\n')
    assert run_cli("fit", "study.mix", "--draws", 100, "--out", "part.nc").status == 0
    rows = (pd.read_csv("study.csv")["x"] > 0).sum()
    Path("study.csv").unlink()
    assert len(read_command_table("simulate", "part.nc")) == rows


def test_simulate():
    simulated_rows = read_command_table(
        "simulate", "study.mix", *(f"-p{p}" for p in ("a=1", "b=2", "sigma=1e-9", "tau=1e-9"))
    )
    np.testing.assert_allclose(simulated_rows["y"], 1 + 2 * simulated_rows["x"], atol=1e-6)


@pytest.mark.parametrize(("kind", "name"), [("trace", "a.png"), ("dens", "a.svg"), ("forest", "a.pdf")])
def test_a_plot_replaces_only_a_plot(kind, name):
    for _ in range(2):
        assert run_cli("plot", "fit.nc", kind, "--out", name).status == 0
    assert name[2:].encode() in Path(name).read_bytes()[:400].lower()


def test_a_report_replaces_an_earlier_one():
    assert [run_cli("report", "fit.nc").status for _ in range(2)] == [0, 0]
    assert "<html" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "arguments",
    [
        ["fit", "study.mix", "--out", "study.csv"],
        ["fit", "study.mix", "--out", "study.mix"],
        ["fit", "study.mix", "--out", "nowhere/fit.nc"],
        ["simulate", "study.mix", "--out", "study.csv"],
        ["expand", "y ~ x", "--data", "study.csv", "--out", "study.mix"],
        ["plot", "study.mix", "--out", "link.png"],
        ["report", "study.mix", "--out", "study.csv"],
    ],
)
def test_other_files_are_never_overwritten(arguments, monkeypatch):
    Path("link.png").symlink_to("study.csv")
    monkeypatch.setattr(mixlang.Model, "fit", lambda *_, **__: pytest.fail("sampling started"))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run_cli(*arguments)
    assert result.status == 1 and ("not overwritten" in result.err or "no directory" in result.err)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fitt"], "No such command"),
        (["fit"], "Missing argument"),
        (["fit", "study.mix", "--draws", "many"], "--draws"),
        (["fit", "study.mix", "--chains", "0"], "chains"),
        (["fit", "study.mix", "--probs", "95"], "probs"),
        (["check", "study.mix", "--dump", "ir", "--format", "json"], "does not apply to --dump"),
        (["fit", "absent.mix"], "absent.mix"),
        (["fit", "study.csv"], "data, not a model"),
        (["fit", "y ~ x"], "--data"),
        (["fit", "y ~ x", "-d", "study.csv", "--prior", "normal(0, 1)"], "b ~ normal"),
        (["fit", "study.mix", "--family", "student"], "only to a formula"),
        (["fixef", "fit.nc", "--draws", "10"], "already made"),
        (["predict", "fit.nc", "--data", "study.csv"], "--newdata"),
        (["summary", "absent.nc"], "no fit file"),
        (["ranef", "fit.nc", "--group", "h"], "`g`"),
        (["compare", "fit.nc"], "two"),
        (["plot", "fit.nc", "--out", "a.doc"], ".png"),
        (["plot", "fit.nc", "trace", "--stat", "sd"], "stat"),
        (["simulate", "study.mix", "-p", "sigma"], "sigma=2"),
    ],
)
def test_invalid_arguments_exit_with_an_error(arguments, message):
    result = run_cli(*arguments)
    assert (result.status, result.out) == (1, "") and message in result.err


def test_ctrl_c(monkeypatch):
    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(mixlang.Model, "fit", raise_interrupt)
    assert run_cli("fit", "study.mix", "--out", "new.nc").status == 130 and not Path("new.nc").exists()


def test_a_bad_fit_warns_whenever_it_is_read():
    assert "warning:" in run_cli("fit", "study.mix", "--draws", 10, "--out", "short.nc", "-f", "json").err
    assert "warning:" in run_cli("fixef", "short.nc").err


def test_a_closed_pipe_is_quiet():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [sys.executable, "-m", "mixlang", "latex", "study.mix"]
    result = subprocess.run(command, stdout=write_descriptor, stderr=subprocess.PIPE, timeout=60)
    os.close(write_descriptor)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize(
    ("arguments", "excluded_modules"),
    [
        (["--help"], {"numpy", "lark", "rich", "prompt_toolkit"}),
        (["check", "study.mix"], {"pymc", "pytensor", "arviz"}),
        (["summary", "fit.nc"], {"pymc", "pytensor", "arviz"}),
    ],
)
def test_light_commands_import_nothing_heavy(arguments, excluded_modules):
    code = "import sys; from mixlang.frontends.cli import main; assert main() == 0; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True, timeout=60)
    assert not excluded_modules & set(output.splitlines()[-1].split())


def test_help_and_the_manual_are_complete():
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text(encoding="utf-8")
    for name in COMMANDS:
        assert f"mixlang {name}" in run_cli(name, "--help").out and f"`{name}" in manual
    assert (set(PLOT_KINDS), set(PREDICTIVE_CHECK_KINDS)) == (
        set(PLOT_FUNCTIONS),
        set(PREDICTIVE_CHECK_FUNCTIONS),
    )
    assert set(FORMAT_NAMES) == set(FORMATS)
