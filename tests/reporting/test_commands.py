import docx
import pytest

import mixlang
from mixlang.frontends.report.page import _render_conditional_effects
from tests.frontends.cli_runner import run_cli


@pytest.fixture(scope="module")
def fit_path(fit, tmp_path_factory):
    fit.save(path := tmp_path_factory.mktemp("fits") / "fit.nc")
    return path


def test_conditional_effects_writes_a_figure(fit_path, tmp_path):
    path = tmp_path / "effects.svg"
    result = run_cli(
        "conditional-effects", fit_path, "x:g", "--points", "--group-lines", "subject", "-o", path
    )
    assert result.status == 0, result.err
    assert "Thin lines" in path.read_text(encoding="utf-8")


@pytest.mark.parametrize("format", ["text", "latex"])
def test_methods_prints_the_paragraph(fit_path, format):
    expected = mixlang.load(fit_path).describe_methods(format)
    assert run_cli("methods", fit_path, "--format", format).out == expected + "\n"


def test_model_table_matches_python(fit, fit_path):
    result = run_cli("model-table", fit_path, "--name", "full", "--no-criteria", "--level", 0.9, "-f", "csv")
    expected = mixlang.model_table({"full": fit}, level=0.9, criteria=False).render("csv")
    assert result.out == expected + "\n"
    assert "distinct name" in run_cli("model-table", fit_path, fit_path).err
    assert "not a saved fit" in run_cli("model-table", "y ~ x").err


def test_table_commands_write_word(fit, fit_path, tmp_path):
    path = tmp_path / "table.docx"
    assert run_cli("fixef", fit_path, "--out", path).status == 0
    (table,) = docx.Document(path).tables
    assert [row.cells[0].text for row in table.rows[1:]] == list(fit.fixef().index)
    assert run_cli("model-table", fit_path, "--no-criteria", "--out", path).status == 0
    assert "has no use" in run_cli("fixef", fit_path, "--out", path, "--format", "csv").err
    assert "must end in .docx" in run_cli("fixef", fit_path, "--out", tmp_path / "table.csv").err


def test_report_draws_conditional_effects(fit):
    (fragment,) = _render_conditional_effects(fit)
    assert '<img alt="The conditional effects on y' in fragment
