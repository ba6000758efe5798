"""LaTeX in model files, at the prompt and in saved fits."""

import io
import sys
from pathlib import Path

import pytest

import mixlang
from tests.frontends.cli_runner import run_cli, write_study

LATEX = r"""\begin{align}
y_i &\sim N(a + b x_i,
   \sigma^2) \\
a, b &\sim N(0, 25) \\
\sigma &\sim \text{Exp}(1)
\end{align}
"""


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    write_study(tmp_path)
    (tmp_path / "paper.tex").write_text('data "study.csv"\n' + LATEX)
    monkeypatch.chdir(tmp_path)


def run_repl(monkeypatch, text, *arguments):
    monkeypatch.setattr(sys, "stdin", io.StringIO(text))
    return run_cli("repl", *arguments)


def test_command_reads_a_tex_file_with_normal_scale():
    assert "--normal-scale" in run_cli("check", "paper.tex").err
    assert "Normal(0, 25)" in run_cli("check", "paper.tex", "--normal-scale", "sd", "--dump", "ir").out
    assert (
        "prior a ~ Normal(0, 5)"
        in run_cli("check", "paper.tex", "--normal-scale", "variance", "--dump", "ir").out
    )


@pytest.mark.parametrize("target", ["study.mix", "y ~ x"])
def test_normal_scale_is_an_error_for_other_models(target):
    result = run_cli("check", target, "--data", "study.csv", "--normal-scale", "sd")
    assert result.status != 0
    assert "applies only to" in result.err


def test_output_of_the_latex_command_is_a_model_file():
    Path("copy.tex").write_text(run_cli("latex", "study.mix").out)
    assert (
        run_cli("check", "copy.tex", "--dump", "ir").out
        == run_cli("check", "study.mix", "--dump", "ir").out
        != ""
    )


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        (":data study.csv\n" + LATEX, ["--normal-scale", "variance"]),
        (":data study.csv\n% mixlang: normal_scale variance\n" + LATEX, []),
        (":load paper.tex --normal-scale variance\n", []),
    ],
)
def test_repl_reads_pasted_and_loaded_latex(monkeypatch, text, arguments):
    assert run_repl(monkeypatch, text + ":check\n:save model.mix\n", *arguments).status == 0
    assert "a, b ~ N(0, var=25)" in Path("model.mix").read_text()


@pytest.mark.parametrize("order", [1, -1])
def test_repl_finds_an_ambiguous_scale_across_two_pastes(monkeypatch, order):
    lines = [r"y_i \sim N(a, \sigma^2)", r"a \sim N(0, 25)"][::order]
    result = run_repl(monkeypatch, "\n".join(lines))
    assert result.status != 0
    assert "variance" in result.err


def test_saved_fit_holds_the_translation():
    model = mixlang.Model.from_file("paper.tex", "sd")
    model.fit_ml().save("fit.nc")
    assert mixlang.load("fit.nc").model.source == model.source
    assert "\\" not in model.source


def test_refit_of_a_saved_fit_cites_the_translation():
    mixlang.Model.from_file("paper.tex", "sd").fit_ml().save("fit.nc")
    with pytest.raises(mixlang.MixlangError, match=r"paper\.tex \(translated\), line"):
        mixlang.load("fit.nc").model.check({"other": [1.0, 2.0]})


def test_saved_fit_refits_if_no_equation_reads_the_column_of_an_index():
    data = {"y": [0.1, 0.5, 0.2, 0.9], "school": ["a", "a", "b", None]}
    fit = mixlang.Model.from_latex("$$y_{ij} \\sim N(a, \\sigma^2)$$\nindex j = school").fit_ml(data)
    fit.save("fit.nc")
    loaded = mixlang.load("fit.nc")
    assert loaded.model.fit_ml(loaded.data).log_likelihood == pytest.approx(fit.log_likelihood)
