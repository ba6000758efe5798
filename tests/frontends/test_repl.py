import io
import os
import re
import signal
import sys
from pathlib import Path

import pexpect
import pytest

import mixlang
from mixlang.frontends.repl.completion import iter_completions
from mixlang.frontends.repl.interpreter import interpret_input
from mixlang.frontends.repl.workspace import Workspace
from tests.frontends.cli_runner import MODEL, run_cli, write_study

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    write_study(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_piped(monkeypatch):
    def run_piped(*lines):
        monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(lines)))
        return run_cli("repl")

    return run_piped


def enter_lines(*lines):
    workspace = Workspace()
    for line in lines:
        interpret_input(workspace, line, wait_for_imports=lambda: None)
    return workspace


def test_a_new_prior_replaces_only_its_part_of_a_statement():
    assert enter_lines(":load study.mix").buffer.text == MODEL
    workspace = enter_lines(":load study.mix", "tau ~ Exp(5)", "mu[i] = a + u[g[i]]", ":drop b")
    expected = MODEL.replace("sigma, tau ~ Exp(1)", "sigma ~ Exp(1)\ntau ~ Exp(5)").replace(" + b * x[i]", "")
    assert workspace.buffer.text == expected.replace("a, b ~ N(0, 10)  # wide", "a ~ N(0, 10)")


def test_undo_and_what_is_undefined():
    lines = [":data study.csv", "y[i] ~ N(a, s)", "a ~ N(0, 1)"]
    assert enter_lines(*lines).find_undefined_names() == ["s"]
    assert enter_lines(*lines, ":undo").find_undefined_names() == ["a", "s"]
    assert enter_lines(*lines, ":clear").buffer.text == 'data "study.csv"\n'


def test_lines_continue_as_in_a_file(run_piped):
    result = run_piped("mu[i] = a +", "b * x[i]", "+ c", "a ~ N(0,", "1)", ":show")
    assert mixlang.Model(result.out).program == mixlang.Model("mu[i] = a + b * x[i] + c\na ~ N(0, 1)").program


def test_a_formula_keeps_the_choice_of_rows():
    workspace = enter_lines(
        ":load study.mix", "where x > 0", 'y ~ x --family student --prior "b ~ normal(0, 3)"'
    )
    assert all(part in workspace.buffer.text for part in ("where x > 0", "t(nu", "normal(0, 3)", "study.csv"))
    assert "tau" not in workspace.buffer.text and not workspace.find_undefined_names()


def test_invalid_inputs_leave_the_model_unchanged(run_piped):
    invalid_inputs = [
        "a ~ Nromal(0, 1)",
        "a ~ N(0, 1))",
        ":data absent.csv",
        ":fixef",
        ":fitt",
        ":drop z",
        "y ~ z",
        ":",
    ]
    result = run_piped(":load study.mix", *invalid_inputs, ":show")
    assert result.out == MODEL * 2 and result.status == 1
    assert result.err.count("error:") == len(invalid_inputs) and "Traceback" not in result.err


def test_likely_typos_are_reported(run_piped):
    result = run_piped(":data study.csv", "y[i] ~ N(a, sigma)", "sigam, a ~ Exp(1)", "sigma ~ Exp(1)")
    assert "If you meant sigma" in result.err and "`sigam` has a prior" in result.err


def test_saving(run_piped):
    Path("models").mkdir()
    result = run_piped(":load study.mix", ":save models/a", ":save models/a.mix", ":save study.csv")
    assert Path("models/a.mix").read_text() == MODEL.replace("study.csv", "../study.csv")
    assert result.err.count("Wrote") == 2 and Path("study.csv").read_text().startswith("y,x,g")
    assert (
        "--force" in run_piped("a ~ N(0, 1)", ":save study.mix").err
        and Path("study.mix").read_text() == MODEL
    )


def test_saving_warns_of_read_options(run_piped):
    Path("study.csv").rename("my study.csv")
    result = run_piped(":data my study.csv --na -999", "y ~ x", ":save a.mix")
    assert result.status == 0 and "give --na -999" in result.err
    assert 'data "my study.csv"  # read with --na -999' in Path("a.mix").read_text()


def test_named_fits(run_piped):
    sampling_flags = "--draws 300 --seed 1"
    steps = [
        ":load study.mix",
        f":fit full {sampling_flags}",
        "y ~ 1",
        f":fit {sampling_flags}",
        ":save full.nc full",
    ]
    result = run_piped(*steps, ":hypothesis full b > 0", ":compare -f csv", ":load full", ":fixef")
    assert result.status == 0 and re.search(r"(?m)^full,0.0,.*\nm1,-\d\d", result.out)
    assert "m1, the latest fit, which is not of the model" in result.err
    assert mixlang.load("full.nc").model.source == MODEL


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        (":fix", [":fixef"]),
        (":data study.c", ["sv"]),
        (":plot tr", ["trace"]),
        (":fit --se", ["--sep", "--seed"]),
        ("y ~ x --family stu", ["student"]),
        ("z[i] = 2 * `Div", ["`Divorce SE`"]),
        ("a ~ LKJC", ["LKJCorr("]),
        ("a ~ N(0, sig", ["sigma"]),
    ],
)
def test_completion(prefix, expected):
    Path("other.csv").write_text("Divorce SE,y\n1,2\n")
    workspace = enter_lines(":load study.mix", ":data other.csv")
    assert [completion.text for completion in iter_completions(workspace, prefix)] == expected


@pytest.mark.skipif(sys.platform == "win32", reason="pexpect.spawn needs a pseudo-terminal")
def test_a_new_user_at_a_terminal(tmp_path):
    # No directory can be created under a file, so this home is read-only even to root.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("XDG_")}
    environment |= {"HOME": str(tmp_path / "study.csv"), "TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    repl = pexpect.spawn(
        sys.executable,
        ["-m", "mixlang", "repl"],
        env=environment,
        encoding="utf-8",
        dimensions=(50, 200),
        timeout=90,
        # A background job passes on an ignored SIGINT, unlike a user's shell.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    ready = "\x1b\\[\\?2004h"  # the line editor turns on bracketed paste as it starts to read

    def enter(line):
        repl.send(line + "\r")
        repl.expect(ready)
        return repl.before

    try:
        repl.expect(ready)
        assert "2,085 rows" in enter(f':data "{EXAMPLES / "heights.csv"}"')
        enter('where C_v != "m" and C != "m"')
        assert "closes nothing" in enter("height[i] ~ t(nu, mu[i], sigma))")
        enter("height[i] ~ t(nu, mu[i], sigma)")
        repl.expect("needs nu, mu, sigma")
        enter("mu[i] = Intercept + A +\rL[L[i]] + S[S[i]]")
        assert "did you mean `Normal`" in enter("S[.] ~ Nromal(0, sigma_S)")
        for line in ["S[.] ~ N(0, sigma_S)", "L[.] ~ N(0, sigma_L)", "Intercept ~ t(3, 156, 12)"]:
            enter(line)
        enter("A, sigma, sigma_L, sigma_S ~ t(3, 0, 12)")
        enter("nu ~ gamma(2, 0.1)")
        assert "Population effects" in enter(":fit plain --seed 1 --draws 500")

        assert "replaces" in enter("mu[i] = Intercept + A + L[L[i]] + A:L[L[i]] + S[S[i]]")
        for line in ["[L[.], A:L[.]] ~ MVNormal(0, Sigma)", "sigma_A:L ~ t(3, 0, 12)", "R ~ LKJCorr(2)"]:
            enter(line)
        repl.send(":fit endless --draws 50000\r")
        repl.expect("Sampling")
        repl.sendintr()
        repl.expect("Interrupted")
        repl.expect(ready)
        assert "cor(Intercept,A1)" in enter(":fit slope --seed 1 --draws 500")

        ranking = enter(":compare")
        assert re.search(r"slope +0\.0 .*\n+plain +-\d\d", ranking) and "endless" not in ranking
        enter(":save saved.mix")
        repl.sendeof()
        repl.expect(pexpect.EOF)
    finally:
        repl.close(force=True)
    assert repl.exitstatus == 0
    saved, example = (
        mixlang.Model.from_file(p).build_checked_model() for p in ("saved.mix", EXAMPLES / "heights.mix")
    )
    assert set(saved.parameters) == set(example.parameters) and len(saved.table) == len(example.table)
