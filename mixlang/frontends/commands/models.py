"""Commands whose input is a model."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mixlang.common.atomic_write import validate_output_path, write_output
from mixlang.common.deferred import pause_garbage_collection
from mixlang.common.errors import MixlangError
from mixlang.frontends import terminal
from mixlang.frontends.commands.definition import register_command
from mixlang.frontends.commands.options import (
    FIT_INPUT_OPTIONS,
    FORMAT_OPTION,
    MODEL_INPUT_OPTIONS,
    SEED_OPTION,
    SUMMARY_OPTION_NAMES,
    SUMMARY_OPTIONS,
    Option,
    make_format_option,
    make_integer_option,
)
from mixlang.frontends.likelihood import call_fit_method, convert_probs_to_level
from mixlang.frontends.options import CommandOptions, reject_options, select_options
from mixlang.frontends.session import Session, get_data_file, is_formula_text, parse_data2_option

if TYPE_CHECKING:
    import pandas as pd

    from mixlang.api.model import Model

MODEL_ARGUMENT = click.Argument(["model"])
PARAM_OPTION = Option(
    "--param -p", "A true value, as sigma=2 or theta=-1,0,1. Repeatable.", multiple=True, metavar="NAME=X"
)
QUADRATURE_OPTION = make_integer_option(
    "--quadrature-points",
    "For maximum likelihood: adaptive quadrature in place of the Laplace approximation.",
)
METHOD_OPTIONS = (
    Option(
        "--method fit_method",
        "Sample the posterior (the default), or maximise the likelihood or the restricted likelihood.",
        type=click.Choice(["bayes", "ml", "reml"], case_sensitive=False),
    ),
    QUADRATURE_OPTION,
)
OUTPUT_FILE_OPTION = Option("--out -o", "Write a new file.", metavar="FILE")


@register_command(
    MODEL_ARGUMENT,
    Option("--out -o", "Save the fit in this file.", metavar="FIT.nc"),
    *METHOD_OPTIONS,
    FORMAT_OPTION,
    *SUMMARY_OPTIONS,
    *FIT_INPUT_OPTIONS,
    name="fit",
)
def fit_model(session: Session, options: CommandOptions) -> object:
    """Fit a model and print its summary.

    MODEL is a .mix file, a quoted formula, or a saved fit to fit again.
    """
    with pause_garbage_collection():
        from mixlang.results.summary_table import validate_probs

    if "probs" in options:
        validate_probs(options["probs"])
        if options.get("fit_method", "bayes") != "bayes":
            convert_probs_to_level(options["probs"])
    if "out" in options:
        from mixlang.storage.netcdf import validate_fit_path

        validate_fit_path(options["out"])
    model_fit = session.create_fit(options["model"], options)
    if "out" in options:
        model_fit.save(options["out"])
    return call_fit_method(model_fit, "summary", **select_options(options, SUMMARY_OPTION_NAMES))


@register_command(
    MODEL_ARGUMENT,
    Option(
        "--dump",
        "Print an intermediate form of the compiler instead.",
        type=click.Choice(["ast", "resolved", "ir", "density"]),
    ),
    FORMAT_OPTION,
    *MODEL_INPUT_OPTIONS,
    name="check",
)
def check_model(session: Session, options: CommandOptions) -> object:
    """Check and describe a model, without sampling.

    Shows what each term multiplies, the codings and each prior's range, or the model's errors.
    """
    if "dump" not in options:
        return session.resolve_model(options["model"], options).check()
    reject_options(options, ["format"], "does not apply to --dump", "remove one of the two")
    terminal.write_source(session.resolve_model(options["model"], options).format_stage(options["dump"]))
    return None


@register_command(
    MODEL_ARGUMENT,
    Option("--out -o", "Write a new model file.", metavar="MODEL.mix"),
    Option("--default-priors", "Give each parameter without a prior the default of formulas.", is_flag=True),
    *MODEL_INPUT_OPTIONS,
    name="expand",
)
def expand_model(session: Session, options: CommandOptions) -> None:
    """Write a formula or textbook notation out as plain equations.

    A formula gets every prior. Those for other parameters follow a semicolon: "y ~ x + (1|g); sigma ~ x".
    """
    path = validate_output_path(options["out"]) if "out" in options else None
    if is_formula_text(options["model"]):
        write_expansion(session.build_formula_model(options["model"], options), path, session, options)
        return
    model = session.resolve_model(options["model"], options)
    model = model.expand(default_priors=bool(options.get("default_priors")))
    if path is None:
        terminal.write_source(model.source.rstrip("\n"))
        return

    from mixlang.frontends.source_edits import set_data_file, set_matrix_files, warn_of_read_options

    source = set_matrix_files(model.source, None, path.parent, model.base_directory)
    if data_file := options.get("data") or get_data_file(model):
        source = set_data_file(
            source, *session.get_data_source({**options, "data": str(data_file)}), path.parent
        )
    write_output(path, source)
    warn_of_read_options(source)


def write_expansion(model: Model, path: Path | None, session: Session, options: CommandOptions) -> None:
    """Print the source of `model`, or write it to `path` with the data file in `options`."""
    from mixlang.frontends.source_edits import set_data_file, set_matrix_files, warn_of_read_options

    source = set_matrix_files(model.source, parse_data2_option(options), path.parent if path else Path())
    if path is None:
        terminal.write_source(source.rstrip("\n"))
    else:
        source = set_data_file(source, *session.get_data_source(options), base_directory=path.parent)
        write_output(path, source)
        warn_of_read_options(source)


@register_command(MODEL_ARGUMENT, *MODEL_INPUT_OPTIONS, name="latex")
def print_latex(session: Session, options: CommandOptions) -> None:
    """Typeset a model's equations for a methods section."""
    terminal.write_source(session.resolve_model(options["model"], options).latex())


@register_command(
    MODEL_ARGUMENT,
    PARAM_OPTION,
    OUTPUT_FILE_OPTION,
    make_format_option("csv"),
    *MODEL_INPUT_OPTIONS,
    SEED_OPTION,
    name="simulate",
    format="csv",
)
def simulate_data(session: Session, options: CommandOptions) -> object:
    """Draw data from a model.

    The predictors are the data's. Parameters that are not set are drawn from their priors.
    """
    path, values = (
        validate_output_path(options["out"]) if "out" in options else None,
        parse_param_options(options),
    )
    simulated_rows = session.resolve_model(options["model"], options).simulate(
        params=values, **select_options(options, ["seed"])
    )
    return write_or_return_rows(simulated_rows, path, options)


def write_or_return_rows(rows: pd.DataFrame, path: Path | None, options: CommandOptions) -> object:
    """Write `rows` to `path` in the format in `options` or, if `path` is None, return them as a table."""
    from mixlang.tables import DisplayTable, render

    table = DisplayTable(rows.reset_index(drop=True))
    if path is None:
        return table
    write_output(path, render(table, options.get("format", "csv")) + "\n")
    return None


def parse_param_options(options: CommandOptions) -> dict[str, Any]:
    """Parse the `--param` values in `options` into true values by parameter name."""
    return dict(map(_parse_true_value, options.get("param", ())))


def _parse_true_value(text: str) -> tuple[str, Any]:
    name, _, value = (part.strip() for part in text.rpartition("="))
    try:
        if name:
            return name, json.loads(value) if value.startswith(("[", "{")) else _parse_numbers(value)
    except ValueError:
        pass
    raise MixlangError(f"--param {text} is not a name and its value.", fix="write sigma=2 or theta=-1,0,1")


def _parse_numbers(text: str) -> float | list[float]:
    return list(map(float, text.split(","))) if "," in text else float(text)
