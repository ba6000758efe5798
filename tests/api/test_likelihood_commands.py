"""Likelihood fits on the command line, and beside a posterior. The data are simulated."""

import io

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import mixlang
from tests.frontends.cli_runner import run_cli, write_study


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    write_study(path := tmp_path_factory.mktemp("likelihood"))
    result = run_cli("fit", path / "study.mix", "--method", "reml", "--out", path / "reml.nc")
    assert result.status == 0 and "Method: REML" in result.out
    return path


def read_csv_output(*arguments):
    result = run_cli(*arguments, "--format", "csv")
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out))


@pytest.mark.parametrize(
    ("arguments", "call"),
    [
        (["fixef", "--probs", "0.05,0.95"], lambda fit: fit.fixef(level=0.9)),
        (["varcorr"], lambda fit: fit.VarCorr().to_frame()),
        (["parameters"], lambda fit: fit.parameters()),
        (["predict", "--kind", "fitted", "--groups", "none"], lambda fit: fit.fitted(groups="none")),
        (["predict", "--kind", "residuals"], lambda fit: fit.residuals()),
        (["predict", "--seed", "3"], lambda fit: fit.predict(seed=3)),
        (["slopes", "x"], lambda fit: fit.slopes("x")),
        (["marginal-means", "x"], lambda fit: fit.marginal_means("x")),
        (["anova"], lambda fit: fit.anova()),
        (["confint", "b", "--method", "wald"], lambda fit: fit.confint("b", method="wald")),
    ],
)
def test_commands_print_the_tables_of_a_saved_fit(directory, arguments, call):
    expected = call(mixlang.Model.from_file(directory / "study.mix").fit_ml())
    output = read_csv_output(arguments[0], directory / "reml.nc", *arguments[1:])
    assert_allclose(output[list(expected.columns)], expected)


def test_anova_compares_a_saved_fit_with_a_formula(directory):
    reduced = directory / "reduced.nc"
    run_cli("fit", "y ~ 1 + (1|g)", "--data", directory / "study.csv", "--method", "ml", "--out", reduced)
    assert read_csv_output("anova", directory / "reml.nc", reduced).npar.tolist() == [3, 4]


@pytest.mark.parametrize(
    "command", ["loo", "waic", "kfold", "sensitivity", "prior-summary", "compare-ml", "plot", "report"]
)
def test_commands_that_need_draws_say_so(directory, command):
    result = run_cli(command, directory / "reml.nc")
    assert result.status == 1 and "requires posterior draws" in result.err


@pytest.mark.parametrize(
    "options",
    [
        ["--method", "ml", "--chains", "2"],
        ["--quadrature-points", "5"],
        ["--method", "ml", "--probs", "0.1,0.5"],
    ],
)
def test_inapplicable_options_are_rejected(directory, options):
    result = run_cli("fit", directory / "study.mix", *options)
    assert result.status == 1 and options[-2] in result.err


def test_compare_ml_pairs_each_estimate(directory):
    model = mixlang.Model.from_file(directory / "study.mix")
    fit, likelihood_fit = model.fit(seed=1, chains=2, progress=False), model.fit_ml()
    table = fit.compare_ml()
    for column, source in (("Bayes", fit), ("ML", likelihood_fit)):
        expected = [*source.fixef().Estimate, *source.VarCorr().to_frame().Estimate]
        assert_allclose(table[column, "Estimate"], expected)
    assert sum(len(axes.get_yticks()) for axes in table.plot().axes) == len(table)
