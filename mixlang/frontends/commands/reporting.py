"""Commands for the methods paragraph and the model table of a paper."""

import click

import mixlang
from mixlang.common.errors import MixlangError
from mixlang.frontends import terminal
from mixlang.frontends.commands.definition import register_command
from mixlang.frontends.commands.options import FIT_INPUT_OPTIONS, FORMAT_OPTION, Option
from mixlang.frontends.commands.results import FIT_ARGUMENT
from mixlang.frontends.options import CommandOptions, select_options
from mixlang.frontends.session import Session


@register_command(
    FIT_ARGUMENT,
    Option("--format -f text_format", "text by default.", type=click.Choice(["text", "latex"])),
    *FIT_INPUT_OPTIONS,
    name="methods",
)
def show_methods(session: Session, options: CommandOptions) -> None:
    """Print a methods paragraph: the model, priors, rows, sampler and versions."""
    fit = session.resolve_fit(options["fit"], options)
    terminal.write_source(fit.describe_methods(options.get("text_format", "text")))


@register_command(
    click.Argument(["fits"], nargs=-1, required=True, metavar="FIT..."),
    Option("--name", "The heading of a column. Give one for each fit.", multiple=True, metavar="TEXT"),
    Option("--level", "The coverage of the intervals; 0.95 by default.", type=float, metavar="P"),
    Option("--criteria/--no-criteria", "The ELPD, or the log-likelihood, AIC and BIC.", default=True),
    FORMAT_OPTION,
    name="model-table",
)
def show_model_table(session: Session, options: CommandOptions) -> object:
    """Tabulate saved fits side by side."""
    from mixlang.tables import DisplayTable

    targets = options["fits"]
    names = options.get("name", targets)
    if not len(set(names)) == len(names) == len(targets):
        message = f"Each of the {len(targets)} fits needs a distinct name, got {', '.join(names)}."
        raise MixlangError(message, fix="give --name once for each fit, and each fit once")
    fits = {}
    for name, target in zip(names, targets, strict=True):
        if (fit := session.find_stored_fit(target)) is None:
            raise MixlangError(f"{target} is not a saved fit.", fix="save one with fit MODEL --out FIT.nc")
        session.validate_stored_fit(fit, options, ())
        fits[name] = fit
    table = mixlang.model_table(fits, **select_options(options, ("level", "criteria")))
    is_machine_readable = options.get("format") in ("csv", "json")
    return DisplayTable(table.cells, notes=table.notes) if is_machine_readable else table
